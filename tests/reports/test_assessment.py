"""Which of the things that a run dropped or left make it incomplete."""

from xml.etree import ElementTree

import pytest
from report_records import NIGHT_BEFORE, found, report, run
from support import case

from poolfuzz.findings.run import Tally
from poolfuzz.findings.storage.store import Queued
from poolfuzz.fuzz.search.problems import of_harness
from poolfuzz.reports.assessment import assess

DILATED = case([1, 4, 4], ("max_pool2d", {"kernel_size": 2, "dilation": 2}))
PLAIN = case([1, 4, 4], ("max_pool2d", {"kernel_size": 2}))


@pytest.mark.parametrize(
    ("beside", "waiting", "check", "status"),
    [
        (found(state="known"), DILATED, "values", 0),
        (found(state="known"), PLAIN, "values", 3),
        (found(state="known", check="rejects-valid"), DILATED, "values", 3),
        (found(state="known", backend="jax"), DILATED, "values", 3),
        (found(state="known", is_changed=True), DILATED, "values", 3),
        (found(state="fixed"), DILATED, "values", 3),
        (found(check="layout"), DILATED, "layout", 3),  # lesser news, which nobody has marked
    ],
)
def test_a_waiting_failure_is_excused_only_by_a_marked_cause(beside, waiting, check, status):
    queue = [Queued("a", "run", "xla", "cpu", waiting, check)]
    assert assess([run(fail_on="medium")], [beside], [], queue).status == status


@pytest.mark.parametrize(
    ("counts", "status"),
    [({"unchecked": 9}, 0), ({"unchecked": 9, "unchecked_unmarked": 1}, 3), ({"waiting": 9}, 0)],
)
def test_a_dropped_failure_is_excused_only_by_a_marked_cause(counts, status):
    assert assess([run(tally=counts)], [], [], []).status == status


@pytest.mark.parametrize(
    ("counts", "is_problem"),
    [
        ({"programs": 10**6, "harness_errors": 1}, True),
        ({"programs": 1000, "unexplained_losses": 10}, False),
        ({"programs": 1000, "unexplained_losses": 11}, True),
        ({"programs": 1000, "unexplained_errors": 11}, True),
        ({"programs": 20, "unexplained_errors": 2}, False),
    ],
)
def test_a_fault_of_ours_always_counts_and_stray_failures_when_they_are_many(counts, is_problem):
    assert bool(list(of_harness(Tally(**counts)))) == is_problem


def test_what_is_pending_is_named_with_the_silent_wrong_result_first():
    lesser = [found(key, check="layout", minimized=False) for key in "abc"]
    pending = [*lesser, found("z", check="gradient", minimized=False)]
    (reason,) = assess([run()], [], pending, []).incomplete
    assert reason.startswith("xla: 4 findings pending: max_pool2d gradient is wrong (z); ")
    assert reason.endswith("; and 1 more")


def test_what_a_retired_backend_left_pending_does_not_spoil_every_night():
    runs = run("jax", NIGHT_BEFORE), run("xla"), run("xla", "2030-01-03T03:00:00.000+00:00")
    assert assess(runs, [], [found(backend="jax", minimized=False)], []).status == 0


def test_a_backend_that_nobody_named_and_that_is_not_installed_is_only_mentioned(tmp_path):
    absent = Tally(status="unavailable", reason="no module", is_excused=True)
    (record := run()).backends["jax"] = absent
    markdown = report(tmp_path, "md", record)
    assert "Status 0: right." in markdown and "| jax | not run |" in markdown
    assert ElementTree.fromstring(report(tmp_path, "junit")).get("errors") == "0"
