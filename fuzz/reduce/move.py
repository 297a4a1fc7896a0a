"""What a move is: a function that proposes simpler versions of a case.

A move takes the plan of the smallest failing case so far, and yields cases, the boldest first. It
runs nothing. It need not keep a case consistent either: the reducer refits the operands, and drops
what cannot run, has been tried, or gains a feature. For example:

    def without_modes(plan): yield replace(plan.case, modes=())

A move must be deterministic, and no two moves may undo each other, since each step back and forth
costs a run. To add one, list it in `moves.MOVES`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from poolfuzz.cases.features.extract import Features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan


class Candidate(NamedTuple):
    """A proposed case, with its own terms for being accepted.

    A move yields this instead of a bare case if the reducer's usual guard against slipping to
    another fault would be too strict or too lax for it.
    """

    case: Case
    may_gain: Features = frozenset()  # features that it may have although the original lacks them
    same_check: bool = False  # it must fail the very same check, and not just a similar one


Move = Callable[[Plan], Iterator[Case | Candidate]]
