"""Reduces a failing trial until nothing more can go, without slipping to another fault.

The guard against slipping is that no move may give the case a feature that it lacked: whatever
the minimal case fails of, the original had all that it takes.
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
from poolfuzz.fuzz.reduce.move import Leap, Move
from poolfuzz.fuzz.reduce.moves import MOVES, has_mismatched_operand
from poolfuzz.fuzz.runtime.verdict import Trial

_HARMLESS = {*NEUTRAL, "stride given", "batch > 1", "channels > 1", "unbatched operand"}
# A smaller input makes an argument huge beside it, and a dropped pool leaves its sizes unnamed.
_HARMLESS |= {"huge argument", "many elements"}


class Attempt(NamedTuple):
    trial: Trial
    allowed: Features  # all that the case may have, whatever values it is tried on
    same_check: bool = False


# Gives the case with the values on which it still fails in the same way, if there are any.
StillFails = Callable[[Attempt], Case | None]


def fitted(backend: Backend, candidate: Case, origin: Plan) -> Plan | None:
    """A changed case made whole, if it can be and the backend can run it."""
    most = 4 * origin.work + 2**22  # a square of one long axis may not fit into the memory
    if candidate.input.layout.span > most:
        return None
    with suppress(Undefined, BadInput, Invalid), np.errstate(all="ignore"):
        whole = refit(candidate, keep_operands=has_mismatched_operand(origin))
        plan = Plan(backend.adapt(whole))
        is_costly = plan.work > most or is_costly_if_accepted(plan)
        return None if is_costly or backend.cannot_run(plan) else plan
    return None


def gains(before: Features, after: Features) -> bool:
    return any(not new.startswith("with ") for new in after - before - _HARMLESS)


def fingerprint(case: Case) -> int:
    arrays = [None if t.values is None else t.values.tobytes() for t in case.tensors()]
    return hash((case.with_values([None] * len(arrays)).dumps(), *arrays))


def reduce(
    trial: Trial, still_fails: StillFails, backend: Backend, moves: Sequence[Move] = MOVES
) -> Iterator[Trial]:
    """Yields the smallest failing trial so far, after each attempt."""
    if trial.earlier:  # a cache confuses calls that are alike, so the last cannot shrink alone
        return _fewer_calls(trial, still_fails)
    return _Descent(trial, still_fails, backend).run(moves)


def _fewer_calls(trial: Trial, still_fails: StillFails) -> Iterator[Trial]:
    has = features(Plan(trial.case))
    for at in reversed(range(len(trial.earlier))):
        shorter = replace(trial, earlier=trial.earlier[:at] + trial.earlier[at + 1 :])
        if shorter.earlier and still_fails(Attempt(shorter, has)):
            trial = shorter
        yield trial


class _Descent:
    def __init__(self, trial: Trial, still_fails: StillFails, backend: Backend) -> None:
        self.still_fails, self.backend = still_fails, backend
        self.tried: set[int] = set()
        self._accept(trial)

    def _accept(self, trial: Trial) -> None:
        self.trial, self.plan = trial, Plan(trial.case)
        self.features = features(self.plan)
        self.tried.add(fingerprint(trial.case))

    def run(self, moves: Sequence[Move]) -> Iterator[Trial]:
        before = None
        while self.trial is not before:
            before = self.trial
            for move in moves:
                yield from self._exhaust(move)

    def _offers(self, move: Move) -> list[Leap]:
        with np.errstate(all="ignore"):
            return [each if isinstance(each, Leap) else Leap(each) for each in move(self.plan)]

    def _exhaust(self, move: Move) -> Iterator[Trial]:
        offers, position = self._offers(move), 0
        while position < len(offers):
            attempt = self._worth_running(offers[position])
            if attempt and (case := self.still_fails(attempt)):
                self._accept(replace(self.trial, case=case))
                offers = self._offers(move)  # from the same place: what came before has just failed
            else:
                position += 1
            if attempt:
                yield self.trial

    def _worth_running(self, offer: Leap) -> Attempt | None:
        plan = fitted(self.backend, offer.case, self.plan)
        if plan is None or (key := fingerprint(plan.case)) in self.tried:
            return None
        self.tried.add(key)
        allowed = self.features | offer.adds
        if len(plan.stages) < len(self.plan.stages):  # a dropped step's values were there all along
            allowed |= frozenset(VALUE_FEATURES) | dtype_features(self.plan)
        is_larger = plan.work > 4 * self.plan.work + 2**12  # as a square of one long axis is
        if is_larger or gains(allowed, features(plan)):
            return None
        return Attempt(replace(self.trial, case=plan.case), allowed, offer.same_check)
