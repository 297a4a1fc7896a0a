"""The table of states."""

import pytest
from report_records import finding

from poolfuzz.findings.cause import state_of_whole
from poolfuzz.findings.life import Event, after

STATES = ("new", "known", "fixed", "regressed")
TABLE = {
    Event.SEEN: ("new", "known", "regressed", "regressed"),
    Event.WORSENED: ("new", "regressed", "regressed", "regressed"),
    Event.RETURNED: ("regressed", "regressed", "regressed", "regressed"),
    Event.CURED: ("fixed", "fixed", "fixed", "fixed"),
    Event.MARKED: ("known", "known", "fixed", "known"),
    Event.SPLIT: ("new", "new", "fixed", "regressed"),
}


@pytest.mark.parametrize("event", Event)
def test_each_event_on_each_state(event):
    assert tuple(after(state, event) for state in STATES) == TABLE[event]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (("new", "known"), "known"),
        (("new", "fixed"), "new"),
        (("known", "regressed"), "regressed"),
        (("fixed", "known"), "known"),
        (("fixed", "fixed"), "fixed"),
    ],
)
def test_the_state_of_a_cause_that_is_made_of_several(parts, expected):
    findings = [finding(is_fixed=state == "fixed") for state in parts]
    assert state_of_whole(findings, parts) == expected


def test_a_cause_is_not_fixed_while_one_of_its_findings_fails():
    assert state_of_whole([finding("a", is_fixed=True), finding("b")], ["fixed"]) == "regressed"
