"""The states of a cause, and the events that move it from one to another."""

from enum import Enum, auto
from typing import Literal, get_args

State = Literal["new", "known", "fixed", "regressed"]
STATES: tuple[State, ...] = get_args(State)
ALARMING = ("new", "regressed")


class Event(Enum):
    """What can happen to a cause. Time alone changes nothing: a new cause stays new."""

    SEEN = auto()  # it failed again
    RETURNED = auto()  # a finding of it that was fixed fails again, or gives another wrong result
    WORSENED = auto()  # it gives a silent wrong result, where it was only known to be loud
    CURED = auto()  # all its findings met the rule of fuzz/triage/recheck.py, and no run saw it
    MARKED = auto()  # someone marked it, or `--known` lists it
    SPLIT = auto()  # someone split it from a cause, whose mark is not about it


_NEXT: dict[Event, dict[State, State]] = {
    Event.SEEN: {"fixed": "regressed"},
    Event.RETURNED: {"new": "regressed", "known": "regressed", "fixed": "regressed"},
    Event.WORSENED: {"known": "regressed", "fixed": "regressed"},
    Event.CURED: {"new": "fixed", "known": "fixed", "regressed": "fixed"},
    Event.MARKED: {"new": "known", "regressed": "known"},
    Event.SPLIT: {"known": "new"},
}


def after(state: State, event: Event) -> State:
    """Returns the state after the event. A state that the table leaves out stays as it is."""
    return _NEXT[event].get(state, state)
