"""Which failure is minimized next, and which is dropped for want of room."""

from dataclasses import replace

from support import PLANTS, a_cause, a_finding, case

from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.backlog import ROOM, Backlog
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.knowledge import Briefing
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.oracles.checks import Mismatch


def pool(**args):
    return case([2, 3, 9, 9], ("avg_pool2d", {"kernel_size": 3, "padding": 1, **args}))


def failure(check):
    verdict = Verdict("fail", Mismatch(check, "detail"), pool())
    return Failure(verdict, a_finding("", pool(), check, minimized=False), key=check)


def test_every_silent_wrong_result_goes_before_any_lesser_failure():
    backlog = Backlog(hangs_first=False)
    for check in ("hang", "layout", "rejects-valid", "crash", *["gradient"] * 5):
        backlog.add(failure(check), None)
    taken = [backlog.next_suspect().check for _ in range(9)]
    assert taken == [*["gradient"] * 5, "crash", "layout", "rejects-valid", "hang"]


def test_a_full_backlog_drops_what_looks_known_first():
    backlog = Backlog(hangs_first=False)
    for like in ("known", "known", *[None] * (ROOM - 1)):
        backlog.add(failure("layout" if like else "values"), like)
    assert [each.check for each in backlog.dropped] == ["layout"]


def test_a_full_backlog_counts_what_it_drops_and_keeps_the_rare_kind():
    backlog, seen = Backlog(hangs_first=True), failure("values")
    backlog.add(seen, "rare")
    for _ in range(ROOM + 9):
        backlog.add(seen, "common")
    assert (len(list(backlog)), len(backlog.dropped)) == (ROOM, 10)
    assert len(backlog.lookalikes["rare"]) == 1


def test_work_on_a_lesser_failure_makes_way_for_a_wrong_result_and_is_not_lost(monkeypatch):
    monkeypatch.setenv("PLANT", "ceil,unchecked")
    with Runner(Target("torch", preload=str(PLANTS))) as runner:
        triage, report = Triage(runner), Report()
        triage.add(Failure.of(runner, runner.replay(pool(divisor_override=0))))
        triage.step()
        triage.add(Failure.of(runner, runner.replay(pool(ceil_mode=True))))
        triage.step()
        triage.tell(report)
        assert (len(report.pending), len(report.queued)) == (2, 2)
        while triage.has_work:
            triage.step()
        triage.tell(report)
    assert [cause.lead.check for cause in report.conclusions.found] == ["values", "accepts-invalid"]
    assert report.pending == {}


def test_old_failures_that_delay_a_fix_go_first_and_no_case_is_queued_twice(monkeypatch):
    monkeypatch.setenv("PLANT", "unchecked")
    mended = a_finding("m", pool(ceil_mode=True), "values", "ceil_mode", observed="digest")
    mended = replace(mended, versions={"torch": "an older one"})
    with Runner(Target("torch", preload=str(PLANTS))) as runner:
        triage, report = Triage(runner), Report()
        suspect = Failure.of(runner, runner.replay(pool(divisor_override=0)))
        triage.add(suspect)
        triage.learn(Briefing([a_cause("M", mended)]), [mended])
        like_it, unlike = Waiting(mended.case, "values"), Waiting(pool(), "values")
        again = Waiting(suspect.case, suspect.check)
        triage.resume({"like it": like_it, "unlike": unlike, "again": again})
        triage.step()
        triage.tell(report)
    assert report.settled == {"like it", "again"}
    assert list(report.queued) == [suspect.id]
