"""Shrinks a failing trial until nothing more can go, without slipping to another fault.

A smaller case may fail for another reason than the original. The guard against this is that no move
may give the case a feature that it lacked. So whatever the minimal case needs in order to fail, the
original had too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.features.extract import (
    NEUTRAL,
    VALUE_FEATURES,
    Features,
    dtype_features,
    features,
)
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.plans.cost import is_costly_if_accepted
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.refit import refit
from poolfuzz.fuzz.reduce.move import Candidate, Move
from poolfuzz.fuzz.reduce.moves import MOVES, has_mismatched_operand
from poolfuzz.fuzz.runtime.verdict import Trial

# Features that an attempt may gain, since they come of simplifying and hardly cause a fault.
_HARMLESS = {*NEUTRAL, "stride given", "batch > 1", "channels > 1", "unbatched operand"}
# A smaller input makes an argument huge beside it, and a dropped pool leaves its sizes unnamed.
_HARMLESS |= {"huge argument", "many elements"}


class Attempt(NamedTuple):
    """A simpler trial to run, and the terms on which its failure counts."""

    trial: Trial
    allowed: Features  # all that the case may have, whatever values it is tried on
    same_check: bool = False  # it must fail the very same check, and not just a similar one


# Runs an attempt. Returns its case, with values on which it still fails in the same way, or None.
StillFails = Callable[[Attempt], Case | None]


def reduce(
    trial: Trial, still_fails: StillFails, backend: Backend, moves: Sequence[Move] = MOVES
) -> Iterator[Trial]:
    """Shrinks a failing trial, and yields the smallest one so far after each attempt.

    `trial` must fail, and its case must be pinned to one variant. `still_fails` alone decides what
    counts as the same failure. `backend` only rules out the cases that it cannot run.

    Each trial yielded is the given one, or one that `still_fails` has accepted, so the caller may
    stop at any time. The last is a local minimum: no move offers an untried case that still fails.
    Nothing is yielded if there is nothing to attempt.

    For example, this keeps whatever it takes to have a dilation, and removes the rest:

        def still_fails(attempt):
            case = attempt.trial.case
            return case if any(step.args.get("dilation") for step in case.steps) else None

        smallest = trial
        for smallest in reduce(trial, still_fails, backend):
            print(smallest.case.dumps())

    The cost is one call of `still_fails` for each yield, and that may be a compilation. So no case
    is attempted twice, and the boldest moves come first. The number of attempts has no limit.
    """
    if trial.earlier:  # a cache confuses calls that are alike, so the last cannot shrink alone
        yield from _drop_earlier_calls(trial, still_fails)
        return
    reduction = _Reduction(trial, still_fails, backend)
    has_shrunk = True
    while has_shrunk:  # one move's success may open the way for a move that came before it
        before = reduction.smallest
        for move in moves:
            yield from reduction.exhaust(move)
        has_shrunk = reduction.smallest is not before


def _drop_earlier_calls(trial: Trial, still_fails: StillFails) -> Iterator[Trial]:
    """Drops each earlier call that the failure does not need, the latest first. One stays."""
    allowed = features(Plan(trial.case))
    for at in reversed(range(len(trial.earlier))):
        shorter = replace(trial, earlier=trial.earlier[:at] + trial.earlier[at + 1 :])
        if shorter.earlier and still_fails(Attempt(shorter, allowed)):
            trial = shorter
        yield trial


class _Reduction:
    """The state of one `reduce`: the smallest failing trial so far, and the cases already seen."""

    def __init__(self, trial: Trial, still_fails: StillFails, backend: Backend) -> None:
        self._still_fails, self._backend = still_fails, backend
        self._seen: set[int] = set()
        self._accept(trial)

    def _accept(self, trial: Trial) -> None:
        self.smallest = trial
        self._plan = Plan(trial.case)
        self._features = features(self._plan)
        self._seen.add(fingerprint(trial.case))

    def exhaust(self, move: Move) -> Iterator[Trial]:
        """Attempts each of the move's candidates, and yields the smallest trial after each.

        When one is accepted, the move is asked again about the new case. The walk goes on from the
        same position in the new list, since the like of those before it has just been rejected.
        """
        candidates, position = self._candidates(move), 0
        while position < len(candidates):
            attempt = self._attempt_for(candidates[position])
            if attempt and (failing := self._still_fails(attempt)):
                self._accept(replace(self.smallest, case=failing))
                candidates = self._candidates(move)
            else:
                position += 1
            if attempt:
                yield self.smallest

    def _candidates(self, move: Move) -> list[Candidate]:
        with np.errstate(all="ignore"):
            return [c if isinstance(c, Candidate) else Candidate(c) for c in move(self._plan)]

    def _attempt_for(self, candidate: Candidate) -> Attempt | None:
        """Returns the attempt that tests a candidate, or None if it is not worth a run.

        It is not if it cannot run, has been seen, is much larger, or gains a feature.
        """
        current = self._plan
        plan = runnable_plan(self._backend, candidate.case, current)
        if plan is None or (key := fingerprint(plan.case)) in self._seen:
            return None
        self._seen.add(key)
        allowed = self._features | candidate.may_gain
        if len(plan.stages) < len(current.stages):
            # A dropped step's result becomes an input, and its values were there all along.
            allowed |= frozenset(VALUE_FEATURES) | dtype_features(current)
        is_larger = plan.work > 4 * current.work + 2**12  # as a square of one long axis is
        if is_larger or gains_features(allowed, features(plan)):
            return None
        return Attempt(replace(self.smallest, case=plan.case), allowed, candidate.same_check)


def runnable_plan(backend: Backend, candidate: Case, origin: Plan) -> Plan | None:
    """Returns the plan of a case that a move has made from `origin`, with its operands refitted.

    Returns None if the case cannot be made consistent, would cost far more than `origin`, or is one
    that the backend cannot run.
    """
    most_work = 4 * origin.work + 2**22  # a square of one long axis may not fit into the memory
    if candidate.input.layout.span > most_work:
        return None
    with suppress(Undefined, BadInput, Invalid), np.errstate(all="ignore"):
        refitted = refit(candidate, keep_operands=has_mismatched_operand(origin))
        plan = Plan(backend.adapt(refitted))
        is_costly = plan.work > most_work or is_costly_if_accepted(plan)
        return None if is_costly or backend.cannot_run(plan) else plan
    return None


def gains_features(before: Features, after: Features) -> bool:
    """Whether `after` has a feature, beyond those of `before`, that could set off another fault."""
    # "with OPERATOR" only names a step, and a move may swap an operator for a plainer one.
    return any(not new.startswith("with ") for new in after - before - _HARMLESS)


def fingerprint(case: Case) -> int:
    """Returns a hash of a case and its values, without the cost of printing the values."""
    arrays = [None if t.values is None else t.values.tobytes() for t in case.tensors()]
    return hash((case.without_values().dumps(), *arrays))
