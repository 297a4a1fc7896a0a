"""A cause shows its repair as something to paste."""

import pytest
from report_records import SCRIPT, Tags, fill, found, report
from support import case, poolfuzz

from poolfuzz.cases.repairs import REPAIRS
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.workaround import workaround
from poolfuzz.fuzz.cli.describe import describe_cause
from poolfuzz.reports import frames
from poolfuzz.reports.bug import bug_report

TWO_POOLS = case([1, 4, 4], ("avg_pool2d", {"kernel_size": 2}), ("max_pool2d", {"kernel_size": 2}))


def repaired(repair="batched", operator="max_pool2d"):
    return found(case=TWO_POOLS, evidence=Evidence(operator, "a kernel", repair))


def long_accounts(folder, cause):
    shown = poolfuzz("triage", "show", cause.id, "--store", fill(folder, cause)).stdout
    return shown, bug_report(cause.lead, SCRIPT, cause), Tags(report(folder, "html")).text


@pytest.mark.parametrize(
    ("at_fault", "replaced"),
    [("max_pool2d", "max_pool2d"), ("avg_pool2d", "avg_pool2d"), ("slice_scatter", "avg_pool2d")],
)
def test_the_repaired_step_is_the_one_at_fault_or_else_the_first(at_fault, replaced):
    usage, _, statements = workaround(repaired(operator=at_fault)).source.partition("\n")
    assert replaced in usage and replaced in statements


def test_every_account_of_a_cause_has_its_workaround(tmp_path):
    cause, summary = repaired(), REPAIRS["batched"].summary
    assert describe_cause(cause).splitlines()[3:] == [f"  workaround: {summary}"]
    for text in long_accounts(tmp_path, cause):
        assert summary in text and workaround(cause).source in text
    for frame in (frames.causes_frame(tmp_path), frames.findings_frame(tmp_path)):
        assert frame.loc[0, ["operator", "repair"]].tolist() == ["max_pool2d", "batched"]


@pytest.mark.parametrize("repair", [None, "of a later release"])
def test_without_a_repair_that_is_known_here_there_is_no_workaround(tmp_path, repair):
    for text in (describe_cause(repaired(repair)), *long_accounts(tmp_path, repaired(repair))):
        assert "workaround" not in text.lower()


def test_a_repair_that_does_not_fit_the_case_is_only_named():
    assert workaround(repaired("ellipsis as slices")).source == ""
