"""The table of states, and how the states of older stores open."""

from dataclasses import replace

import pytest
from support import case

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.life import Event, after, first_state

STATES = ("new", "known", "fixed", "regressed")
TABLE = {
    Event.SEEN: ("new", "known", "regressed", "regressed"),
    Event.CHANGED: ("regressed", "regressed", "regressed", "regressed"),
    Event.CURED: ("fixed", "fixed", "fixed", "fixed"),
    Event.MARKED: ("known", "known", "fixed", "known"),
    Event.SPLIT: ("new", "new", "fixed", "regressed"),
}
KNOWN = Finding("a", "torch", "values", case([1, 2], ("square", {})), (), state="known", cause="A")


@pytest.mark.parametrize("event", Event)
def test_each_event_on_each_state(event):
    assert tuple(after(state, event) for state in STATES) == TABLE[event]


@pytest.mark.parametrize(
    ("siblings", "state"),
    [
        (set(), "new"),
        ({"new", "fixed"}, "new"),
        ({"known", "fixed"}, "known"),
        ({"fixed"}, "regressed"),
    ],
)
def test_a_further_finding_takes_after_its_cause(siblings, state):
    assert first_state(siblings) == state


@pytest.mark.parametrize(
    ("marks", "state"),
    [({}, "new"), ({"is_listed": True}, "known"), ({"note": "Seen."}, "known")],
)
def test_an_older_stores_known_finding_is_red_unless_it_was_marked(marks, state):
    record = replace(KNOWN, **marks).to_json()
    del record["judged"], record["code"]
    assert Finding.from_json(record) == replace(KNOWN, **marks, state=state)
