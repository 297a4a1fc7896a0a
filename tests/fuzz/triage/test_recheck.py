"""When a cause is fixed, and when it only looks so. Real torch, with faults that come and go."""

import signal
from dataclasses import replace

import psutil
import pytest
from nights import PLAIN
from support import a_cause, a_finding, case, poolfuzz, start

from poolfuzz.findings.finding import History
from poolfuzz.findings.review.known import Known
from poolfuzz.findings.storage.store import Store
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage import code_digest
from poolfuzz.fuzz.triage.examiner import Examiner
from poolfuzz.fuzz.triage.knowledge import Briefing
from poolfuzz.fuzz.triage.recheck import FRESH_WORKERS, has_changed
from poolfuzz.oracles.checks import Mismatch

RUN = ("run", "--backend", "torch", "--op", "avg_pool2d", "--dtype", "float32", "--json")
RUN += ("--transform", "none", "--known", PLAIN, "--seed", 1, "--jobs", 1)
# Each worker counts itself, and reads what to do with ceil_mode from a file that is no code.
PRELOAD = """
import itertools
import os
from pathlib import Path

import torch.nn.functional as F

here = Path(__file__).parent
with open(here / "workers", "a") as log:
    log.write("x")
number, fault = len((here / "workers").read_text()), (here / "fault").read_text()
real, calls = F.avg_pool2d, itertools.count()


def avg_pool2d(x, *args, **options):
    result = real(x, *args, **options)
    if not options.get("ceil_mode", args[3:4] == (True,)):
        return result
    if fault == "crash":
        os.abort()
    if fault in ("wrong", f"worker {number}"):
        return result + 1
    if fault.startswith("unless forked from ") and not fault.endswith(f" {os.getppid()}"):
        return result + 1
    if fault == "by process":
        return result + os.getppid() % 1000 + 2
    if fault == "otherwise":
        return result + 2
    if fault == "in the end" and next(calls) > 3:
        return result + 1
    if fault == "partial" and x.flatten().tolist() != [1]:
        return result + 1
    return result


F.avg_pool2d = avg_pool2d
"""
CEILING = case([1, 1, 1], ("avg_pool2d", {"kernel_size": 1, "ceil_mode": True}), values=[1])


def wrong(value):
    excerpt = {"start": 0, "observed": [value], "wrong": [True]}
    return Verdict("fail", Mismatch("values", "", excerpt=excerpt), CEILING)


STORED = a_finding("a", CEILING, "values", "ceil_mode", observed=wrong(2.0).observed)


class Plant:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "plant.py"
        self.file.write_text(PRELOAD)

    def set(self, fault):
        (self.folder / "fault").write_text(fault)
        (self.folder / "workers").write_text("")

    @property
    def workers(self):
        return len((self.folder / "workers").read_text())

    def run(self, fault, cases=1):
        self.set(fault)
        more = ("--cases", cases, "--preload", self.file, "--store", self.folder)
        return poolfuzz(*RUN, *more)


@pytest.fixture
def plant(tmp_path):
    return Plant(tmp_path)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Gives a runner whose next worker is the first with the fault."""
    plant = Plant(tmp_path_factory.mktemp("plant"))
    with Runner(Target("torch", preload=str(plant.file))) as runner:

        def with_fault(fault):
            runner.worker.stop()
            plant.set(fault)
            return runner, plant

        yield with_fault


def rechecked(runner, finding, *siblings):
    examiner = Examiner(runner)
    examiner.knowledge.learn(Briefing([a_cause("A", finding, *siblings)]))
    examiner.replay_stored([finding])
    return examiner.conclusions.rechecked[finding.id]


def test_a_case_has_changed_when_its_check_error_or_wrong_result_has():
    assert not has_changed(STORED, wrong(2.0000001))
    assert has_changed(STORED, wrong(4.0))
    assert not has_changed(STORED, wrong(4.5e-41))  # stray memory
    assert has_changed(replace(STORED, check="rejects-valid"), wrong(2.0))


def states(done):
    return [cause["state"] for cause in done.json["causes"]]


@pytest.mark.parametrize(
    ("fault", "changes", "is_cured", "workers"),
    [
        ("none", {}, True, 2 + FRESH_WORKERS),
        ("wrong", {}, False, 1),
        ("worker 12", {"versions": {"torch": "1.0"}}, False, 12),
        ("none", {"history": History(is_fixed=True)}, False, 1),
        ("none", {"check": "crash"}, False, 2),
        ("none", {"failures": 1, "runs": 2}, False, 2),
        ("none", {"observed": ""}, False, 2),  # it reads stray memory
        ("none", {"check": "crash", "history": History(code="another")}, True, 2 + FRESH_WORKERS),
        ("none", {"check": "crash", "versions": {"torch": "1.0"}}, True, 2 + FRESH_WORKERS),
    ],
)
def test_only_what_could_be_cured_gets_ten_workers(planted, fault, changes, is_cured, workers):
    runner, plant = planted(fault)
    found = rechecked(runner, replace(STORED, **changes))
    assert (found.is_cured, plant.workers) == (is_cured, workers)


def test_a_wrong_result_whose_cause_also_crashes_is_unsteady(planted):
    runner, _ = planted("none")
    assert not rechecked(runner, STORED, replace(STORED, id="b", check="crash")).is_cured


def test_a_fault_that_spares_all_forks_of_one_process_is_not_cured(planted):
    runner, _ = planted("none")
    runner.start()
    planted(f"unless forked from {psutil.Process(runner.worker.pid).ppid()}")
    found = rechecked(runner, STORED)
    assert (found.is_cured, found.verdict.status, found.lucky_passes) == (False, "fail", 1)


@pytest.mark.parametrize(("fault", "is_changed"), [("otherwise", True), ("by process", False)])
def test_a_wrong_result_has_changed_only_if_new_processes_agree(planted, fault, is_changed):
    runner, _ = planted(fault)
    found = rechecked(runner, STORED)
    assert (found.verdict.check, found.is_changed) == ("values", is_changed)


@pytest.mark.parametrize(("fault", "is_changed"), [("wrong", True), ("in the end", False)])
def test_a_crash_has_changed_only_if_one_call_fails_in_another_way(planted, fault, is_changed):
    runner, _ = planted(fault)
    found = rechecked(runner, replace(STORED, check="crash"))
    assert (found.verdict.check, found.is_changed) == ("values", is_changed)


def test_a_pending_failure_is_not_dropped_for_one_pass(planted):
    runner, _ = planted("worker 3")
    pending = replace(STORED, minimized=False).with_history(last_seen="2001-01-01")
    assert rechecked(runner, pending).verdict.status == "fail"


def test_a_fault_of_one_worker_in_three_is_never_fixed_by_luck(plant):
    plant.run("wrong", cases=4)
    done = plant.run("worker 3")
    assert (done.returncode, states(done)) == (1, ["new"])
    assert done.json["findings"][0]["failure_rate"] < 1
    assert states(plant.run("none")) == ["new"]


def test_a_crash_is_fixed_only_once_the_code_has_changed(plant):
    assert states(plant.run("crash", cases=4)) == ["new"]
    survived = plant.run("none")
    assert (survived.returncode, states(survived)) == (1, ["new"])
    assert "no fix until the code under test changes" in survived.stderr
    plant.file.write_text(f"{PRELOAD}# mended\n")
    mended = plant.run("none")
    assert (mended.returncode, states(mended)) == (0, ["fixed"])


def test_a_cause_that_the_search_sees_is_not_fixed_though_its_own_case_passes(plant):
    (finding,) = plant.run("wrong", cases=4).json["findings"]
    with Store(plant.folder) as store:
        cause = store.cause(finding["id"])
        store.put(cause.with_findings(replace(cause.lead, case=CEILING)))
    done = plant.run("partial", cases=4)
    assert states(done) == ["new"]
    assert not [line for line in done.stderr.splitlines() if line.startswith("fixed ")]


def test_a_cause_that_a_killed_run_stored_is_red_in_the_next(tmp_path):
    with start(*RUN, "--time", "1h", "--store", tmp_path, plant="ceil") as process:
        try:
            next(line for line in process.stderr if line.startswith("new "))
        finally:
            process.send_signal(signal.SIGKILL)
    done = poolfuzz(*RUN, "--cases", 1, "--store", tmp_path, plant="ceil")
    assert (done.returncode, states(done)) == (1, ["new"])
    assert "1 from before this run" in done.stderr


@pytest.mark.parametrize(("fault", "state"), [("none", "fixed"), ("worker 5", "new")])
def test_a_check_fixes_a_stored_finding_by_the_same_rule(planted, tmp_path, fault, state):
    runner, _ = planted("wrong")
    failure = runner.replay(CEILING)
    with Explainer.opened(runner, tmp_path, Known()) as explainer:
        cause, finding = explainer.explain(failure)
    failure = runner.replay(finding.case)
    planted(fault)
    with Explainer.opened(runner, tmp_path, Known()) as explainer:
        explainer.explain(failure)
    with Store(tmp_path) as store:
        assert store.cause(cause.id).state == state


def test_the_digest_follows_a_packages_source_and_not_its_place(tmp_path, monkeypatch):
    def digest(folder, source):
        (package := tmp_path / folder / "torch").mkdir(parents=True)
        (package / "__init__.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(package.parent))
        return code_digest._digest.__wrapped__(Target("torch"), ())

    assert digest("a", "x = 1") == digest("b", "x = 1") != digest("c", "x = 2")
