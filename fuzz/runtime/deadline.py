"""The end of a run's time, as every worker of a lane sees it.

A lane has workers besides its own, for its bases and for rechecks, and each is made deep inside
triage. So the deadline is not passed along, but holds for all calls inside `supervised`.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from typing import NamedTuple

from poolfuzz.cases.model.case import Case


class OutOfTime(Exception):
    """The run's time ended before a call did. That is no verdict on the call."""

    case: Case | None = None  # that was cut short, unless it was a batch


class Supervision(NamedTuple):
    deadline: float = inf  # a reading of time.monotonic()
    on_long_call: Callable[[Case], None] = lambda case: None  # is told while it still runs


_UNSUPERVISED = Supervision()
_CURRENT = ContextVar("supervision", default=_UNSUPERVISED)


@contextmanager
def supervised(seconds: float, on_long_call: Callable[[Case], None]) -> Iterator[None]:
    """Makes this thread's calls to workers raise OutOfTime once `seconds` have passed."""
    token = _CURRENT.set(Supervision(time.monotonic() + seconds, on_long_call))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def require_time() -> None:
    if time.monotonic() > _CURRENT.get().deadline:
        raise OutOfTime


def tell_of_long_call(case: Case) -> None:
    _CURRENT.get().on_long_call(case)
