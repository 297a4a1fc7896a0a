"""What a move offers to the reducer."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from poolfuzz.cases.features.extract import Features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan


class Leap(NamedTuple):
    """A simpler case for which the usual guard against slipping to another fault is not right."""

    case: Case
    adds: Features = frozenset()  # the features that it may gain
    same_check: bool = False  # it is so far off that it must fail the very same check


Move = Callable[[Plan], Iterator[Case | Leap]]
