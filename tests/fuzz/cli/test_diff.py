"""`poolfuzz diff` on real torch. Each side gets its own faults of plants.py.

The search is bounded by --cases, so that a slow machine runs the same programs as a fast one.
"""

import re
import subprocess
from pathlib import Path

import pytest
from support import PLANTS, ROOT, a_cause, a_finding, case, poolfuzz, python_of

from poolfuzz.findings.storage.store import Store
from poolfuzz.fuzz.runtime.builds import is_same_build
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search import campaign
from poolfuzz.fuzz.search.difference import Unwatched, compare
from poolfuzz.strategies.space import Space

MORE_PLANTS = Path(__file__).with_name("diff_plants.py")


def preload(path, plant):
    lines = ["import os, runpy", f"os.environ['PLANT'] = {plant!r}"]
    lines += [f"runpy.run_path({str(file)!r})" for file in (PLANTS, MORE_PLANTS)]
    path.write_text("\n".join(lines))
    return str(path)


@pytest.fixture
def diff(tmp_path):
    def run(base, change, op="avg_pool2d", cases=4):
        sides = ("--base-preload", preload(tmp_path / "base.py", base))
        sides += ("--preload", preload(tmp_path / "change.py", change))
        narrow = ("--op", op, "--transform", "none", "--cases", cases, "--seed", 1, "--jobs", 1)
        done = poolfuzz(
            *("diff", "--backend", "torch", *sides, *narrow, "--store", tmp_path, "--json"),
            env={"PLANT_MARKS": str(tmp_path / "marks")},
        )
        assert done.json["status"] == done.returncode
        return done

    return run


def titles(done, key):
    return [cause["title"].partition(" when ")[2] for cause in done.json[key]]


def test_a_fault_on_both_sides_is_green(diff):
    done = diff("ceil", "ceil")
    assert (done.returncode, done.json["broken"], done.json["fixed"]) == (0, [], [])
    assert done.json["comparisons"] > 0


def test_it_names_what_a_change_breaks_and_what_it_fixes(diff):
    done = diff("ceil", "divisor")
    assert done.returncode == 1
    assert (titles(done, "broken"), titles(done, "fixed")) == (["divisor_override"], ["ceil_mode"])


def test_a_change_that_only_fixes_is_green(diff):
    done = diff("ceil", "none")
    assert (done.returncode, titles(done, "fixed")) == (0, ["ceil_mode"])


def test_lost_support_is_broken(diff):
    done = diff("none", "lacking")
    assert done.returncode == 1
    assert "NotImplementedError" in done.json["broken"][0]["detail"]


def test_stored_cases_come_first_and_the_store_is_left_alone(diff, tmp_path):
    made = case([1, 1, 3, 3], ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True}))
    with Store(tmp_path, create=True) as store:
        store.put(a_cause("A", a_finding("old", made).with_history(is_fixed=True), state="fixed"))
    assert titles(diff("none", "ceil", op="square"), "broken") == ["ceil_mode"]
    with Store(tmp_path) as store:
        assert [(cause.lead.id, cause.state) for cause in store.causes()] == [("old", "fixed")]


@pytest.mark.parametrize(
    ("base", "change", "before"),
    [
        ("raising", "ceil", "fail: rejects-valid"),
        ("abort", "ceil", "fail: crash"),
        ("lacking", "ceil", "unsupported"),
        ("ceil", "worse", "fail: values"),
        ("ceil", "huge", "fail: values"),
        ("ceil", "random", "fail: values"),
        ("raising", "abort", "fail: rejects-valid"),
    ],
)
def test_a_failure_that_gets_worse_or_gives_another_result_is_broken(diff, base, change, before):
    done = diff(base, change)
    assert (done.returncode, titles(done, "broken")[0]) == (1, "ceil_mode")
    assert done.json["broken"][0]["base"].startswith(before)
    assert f"on the base: {before}" in done.stderr


@pytest.mark.parametrize(
    ("base", "change"),
    [
        *((each, each) for each in ("flaky", "seldom", "random", "unwritten", "cached", "abort")),
        ("raising", "reworded"),
        ("ceil", "rounded"),
    ],
)
def test_builds_that_fail_alike_raise_no_alarm(diff, base, change):
    done = diff(base, change, cases={"seldom": 12, "cached": 6}.get(base, 4))  # these are rarer
    assert (done.json["broken"], done.json["incomplete"], done.json["fixed"]) == ([], [], [])


def test_to_fix_one_of_a_cases_two_faults_breaks_nothing(diff):
    done = diff("ceil,divisor", "ceil")
    assert (done.returncode, titles(done, "fixed")) == (0, ["divisor_override"])
    assert titles(done, "partly_fixed") == ["ceil_mode, divisor_override"]


def test_a_partly_fixed_cause_leaves_no_failure_like_it_unexamined(tmp_path, monkeypatch):
    # On a slow machine, the time that a red campaign gives to such checks runs out.
    monkeypatch.setattr(campaign, "LEAST_RECHECK_SECONDS", 0)
    monkeypatch.setattr(campaign, "RECHECK_SHARE", 0)
    base = Target("torch", preload=preload(tmp_path / "base.py", "ceil,divisor"))
    change = Target("torch", preload=preload(tmp_path / "change.py", "ceil"))
    space = Space(ops=("avg_pool2d",), transforms=())
    options = campaign.Options((change,), tmp_path, seed=1, space=space, cases=6, jobs=2)
    difference = compare(options, base, [], Unwatched())
    assert (len(difference.partly_fixed), difference.broken, difference.incomplete) == (1, [], [])


@pytest.mark.parametrize("plant", ["glitch", "stumble"])
def test_a_failure_that_is_seen_once_on_the_change_is_incomplete(diff, tmp_path, plant):
    done = diff("none", plant)
    assert (done.returncode, done.json["broken"]) == (3, [])
    assert "on the change alone did not recur" in done.json["incomplete"][-1]


def test_it_says_what_each_side_loaded(tmp_path):
    sides = ("--base-python", python_of("xla"), "--op", "square", "--cases", 1)
    done = poolfuzz("diff", "--backend", "torch", *sides, "--json", cwd=tmp_path)
    assert done.json["base"]["versions"] != done.json["change"]["versions"]
    for side, stack in (("base", "xla"), ("change", "torch")):
        release, path = (done.json[side][key]["torch"] for key in ("versions", "paths"))
        assert Path(path).is_relative_to(Path(python_of(stack)).parent.parent)
        assert f"{side}: {python_of(stack)}\n  torch {release} from {path}\n" in done.stderr


def test_a_side_that_does_not_start_is_named(diff):
    done = diff("import", "none")
    assert done.returncode == 3
    assert [reason.partition(":")[0] for reason in done.json["incomplete"]] == ["torch of the base"]


def test_one_build_on_both_sides_is_bad_usage(tmp_path):
    (tmp_path / "link.py").symlink_to(PLANTS)
    for sides in ((), ("--preload", PLANTS, "--base-preload", "link.py")):
        done = poolfuzz("diff", "--backend", "torch", *sides, cwd=tmp_path)
        assert (done.returncode, "the same build" in done.stderr) == (2, True)


def test_an_environment_is_the_same_however_it_is_spelled(tmp_path):
    def wrapper(name, variable=""):
        (tmp_path / name).write_text(f'#!/bin/sh\n{variable} exec {python} "$@"\n')
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    def is_same(other):
        return is_same_build(Target("torch"), Target("torch", str(other)))

    python = Path(python_of("torch"))
    (tmp_path / "link").symlink_to(python.parent.parent)
    assert is_same(python.with_name("python3"))
    assert is_same(tmp_path / "link" / "bin" / "python")
    assert is_same(wrapper("plain"))
    assert not is_same(wrapper("with-flags", "XLA_FLAGS=--xla_cpu_enable_fast_math"))
    assert not is_same(python_of("xla"))  # a link to the same Python


def test_the_manuals_workflow_takes_the_merges_first_parent_for_its_base(tmp_path):
    workflow = (ROOT / "docs" / "diff.md").read_text().partition("```yaml")[2]
    assert "vars." not in workflow
    history = """
        git init -qb main origin && cd origin
        git config user.name a && git config user.email a@example.org
        echo old >file && git add . && git commit -qm old
        git switch -qc request && touch new && git add . && git commit -qm request
        git switch -q main && echo newer >file && git commit -qam newer
        git merge -q --no-edit request && cd ..
    """
    depth = re.search(r"fetch-depth: (\d+)", workflow)[1]
    checkout = f'git clone -q --depth {depth} "file://$PWD/origin" change'
    script = "\n".join([history, checkout, re.search("run: (git .*)", workflow)[1]])
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    assert (tmp_path / "base" / "file").read_text() == "newer\n"
    assert not (tmp_path / "base" / "new").exists()
