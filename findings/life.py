"""The life of a finding: every change of state that there is. Its cause's state follows from it."""

from enum import Enum, auto

from poolfuzz.findings.finding import State


class Event(Enum):
    """Time is no event: a red finding stays red until one of these ends that."""

    SEEN = auto()  # it failed again
    CHANGED = auto()  # its case now gives another wrong result
    CURED = auto()  # it met the rule of fuzz/search/recheck.py, and the run never saw it
    MARKED = auto()  # someone marked its cause, or `--known` lists it
    SPLIT = auto()  # someone moved it to a cause of its own, which nobody has marked


_NEXT: dict[Event, dict[State, State]] = {
    Event.SEEN: {"fixed": "regressed"},
    Event.CHANGED: {"new": "regressed", "known": "regressed", "fixed": "regressed"},
    Event.CURED: {"new": "fixed", "known": "fixed", "regressed": "fixed"},
    Event.MARKED: {"new": "known", "regressed": "known"},
    Event.SPLIT: {"known": "new"},
}


def after(state: State, event: Event) -> State:
    """The state after the event. What the table leaves out stays as it is."""
    return _NEXT[event].get(state, state)


def first_state(siblings: set[State]) -> State:
    """The state of a finding that is seen for the first time, given those of its cause's others."""
    if "known" in siblings:
        return "known"
    return "regressed" if siblings == {"fixed"} else "new"
