"""Which store each job of the nightly workflow gets, also when it is run again.

The workflow's own steps run against a model of the Actions cache: an entry never changes, and a
key finds its exact match, or else the newest entry that begins with it.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / ".github/workflows/nightly.yml").read_text())
EVERY_JOB = ("plan", "shard", "report")


class JobFailed(Exception):
    pass


class Job:
    """A store is the list of the attempts that were merged into it, or None if there is none."""

    def __init__(self, cache, run, attempt, releases, folder):
        self.cache, self.folder, self.store, self.started_from = cache, folder, None, None
        self.context = {
            "github.run_id": str(run),
            "github.run_attempt": str(attempt),
            "env.RELEASES": releases,
        }
        self.context["env.START"] = self.filled(WORKFLOW["env"].get("START", ""))

    def filled(self, text):
        return re.sub(r"\$\{\{ (\S+) }}", lambda found: self.context.get(found[1], ""), text)

    def holds(self, condition):
        comparisons = re.findall(r"(steps\.\S+) ([=!])= '(\w*)'", condition)
        return all(
            (self.context.get(name, "") == value) == (sign == "=")
            for name, sign, value in comparisons
        )

    def take(self, step):
        uses, script, outputs = step.get("uses", ""), step.get("run", ""), {}
        if not self.holds(step.get("if", "")):
            return
        if uses.startswith("actions/cache/restore@"):
            outputs = self.restore(step["with"])
        elif uses.startswith("actions/cache/save@") and self.store is not None:
            self.cache.setdefault(self.filled(step["with"]["key"]), self.store)
        elif script.startswith("ci/nightly.sh"):
            self.started_from = self.store or []
            attempt = self.filled("${{ github.run_id }}.${{ github.run_attempt }}")
            self.store = [*self.started_from, attempt]
        elif "FOUND" in step.get("env", {}):
            outputs = self.shell(script, self.filled(step["env"]["FOUND"]))
        for name, value in outputs.items():
            self.context[f"steps.{step.get('id')}.outputs.{name}"] = value

    def restore(self, inputs):
        key = self.filled(inputs["key"])
        prefixes = [key, *self.filled(inputs.get("restore-keys", "")).split()]
        found = [key] if key in self.cache else []
        found += [each for p in prefixes for each in reversed(self.cache) if each.startswith(p)]
        if not found:
            if inputs.get("fail-on-cache-miss"):
                raise JobFailed("no cache")
            return {}
        if not inputs.get("lookup-only"):
            self.store = [*(self.store or []), *self.cache[found[0]]]
        return {"cache-hit": str(found[0] == key).lower(), "cache-matched-key": found[0]}

    def shell(self, script, found):
        output = self.folder / "output"
        output.touch()
        given = {"FOUND": found, "GITHUB_RUN_ID": self.context["github.run_id"]}
        environment = {**os.environ, **given, "GITHUB_OUTPUT": str(output)}
        done = subprocess.run(
            ["bash", "-ec", script], env=environment, cwd=self.folder, capture_output=True
        )
        if done.returncode:
            raise JobFailed(done.stdout.decode())
        if self.store is None and (self.folder / "nightly" / "store").is_dir():
            self.store = []
        return dict(line.split("=") for line in output.read_text().split())


@pytest.fixture
def cache():
    return {}


@pytest.fixture
def night(cache, tmp_path_factory):
    """Runs some jobs of one attempt, and gives the store that they all started from."""

    def night(run, attempt=1, jobs=EVERY_JOB, releases="pinned"):
        starts = []
        for name in jobs:
            job = Job(cache, run, attempt, releases, tmp_path_factory.mktemp(name))
            for step in WORKFLOW["jobs"][name]["steps"]:
                job.take(step)
            if name != "plan":
                starts.append(job.started_from)
        assert all(start == starts[0] for start in starts)
        return starts[0]

    return night


def test_each_night_starts_from_the_last_one_with_the_same_releases(night):
    assert night(9) == []
    assert night(10, releases="latest") == []
    assert night(11) == ["9.1"]
    assert night(12) == ["9.1", "11.1"]
    assert night(13, releases="latest") == ["10.1"]


@pytest.mark.parametrize("jobs", [EVERY_JOB, ("shard", "report"), ("report",)])
def test_a_re_run_starts_from_the_night_before_and_the_next_night_from_the_re_run(night, jobs):
    night(1)
    assert night(1, 2, jobs) == []
    night(2)
    assert night(2, 2, jobs) == night(2, 3, jobs) == ["1.2"]
    assert night(3) == ["1.2", "2.3"]


def test_the_re_run_of_an_old_night_does_not_undo_the_nights_since(night):
    for run in (1, 2, 3):
        night(run)
    assert night(2, 2) == ["1.1"]
    assert night(4) == ["1.1", "2.1", "3.1"]


@pytest.mark.parametrize("jobs", [EVERY_JOB, ("shard", "report"), ("report",)])
def test_a_re_run_whose_start_was_dropped_from_the_cache_fails(night, cache, jobs):
    night(1)
    night(2)
    for key in list(cache)[:-1]:
        del cache[key]
    with pytest.raises(JobFailed):
        night(2, 2, jobs)
