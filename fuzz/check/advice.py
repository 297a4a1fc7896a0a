"""Finds another way to write a wrong call, and shows by experiment that it is right."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.check.pieces import Piece
from poolfuzz.fuzz.check.spellings import Spelling, equivalents
from poolfuzz.fuzz.check.trials import ALL_VARIANTS_WORK, Tried, cost, try_case
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import FATAL, PASS, Trial
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.strategies.near import reshaped, thinner

MOST_SPELLINGS, MOST_FATAL_SPELLINGS = 10, 3  # each try of a crash or a hang may cost a timeout
CONFIRMING_WORKERS, MOST_WORKERS = 2, 10


class Advisor:
    """Looks for a workaround for one failure of one piece."""

    def __init__(self, runner: Runner, piece: Piece, failure: Tried, repeats: int) -> None:
        """`repeats` is how often a case must be run for this fault to show, if it is unsteady."""
        self._runner, self._piece, self._failure, self._repeats = runner, piece, failure, repeats

    def workaround(self, others: Sequence[Piece]) -> Spelling | None:
        """Returns a spelling that is right where the piece failed, or None if none is.

        The spelling has passed on the very values that failed, and on all that the piece is run on.
        Nor is it wrong under the transforms of `others`, the pieces that hold the same call.
        """
        is_fatal = self._failure.verdict.check in FATAL
        most = MOST_FATAL_SPELLINGS if is_fatal else MOST_SPELLINGS
        for spelling in islice(equivalents(self._piece.case), most):
            with suppress(BadInput, Undefined):
                if self._is_right(spelling.case, others) and self._beats_original(spelling.case):
                    return spelling
        return None

    def _is_right(self, case: Case, others: Sequence[Piece]) -> bool:
        """Returns whether the case passes, and is not wrong under the transforms of `others`."""
        runner, samples = self._runner, self._piece.samples
        # A large case is slow to run, and most spellings fail on one entry of its batch too.
        thinnest = list(thinner(case))[-1:] if cost(case) > ALL_VARIANTS_WORK else []
        if any(try_case(runner, each, ()).verdict != PASS for each in thinnest):
            return False
        if try_case(runner, case, samples).verdict != PASS:
            return False
        for transforms in {each.case.transforms for each in others} - {case.transforms}:
            with suppress(BadInput, Undefined):
                if try_case(runner, replace(case, transforms=transforms), samples).is_wrong:
                    return False
        return True

    def _beats_original(self, case: Case) -> bool:
        """Returns whether the case passes on the failing values where the original fails on them.

        Some faults show in one process and not in the next, where a pass would prove nothing. So
        both run in fresh workers until the original has failed in CONFIRMING_WORKERS of them.
        """
        runner, failed = self._runner, self._failure.verdict.case
        if failed is None:  # a refusal, which has no values and does not come and go
            return True
        rewritten = _in_place_of(failed, case)
        # All the values are written out, since a default pattern would differ in another dtype.
        values = [each.reshape(-1) for each in Oracle(Plan(failed)).expect().values]
        timeout = runner.short_timeout(3) if self._failure.verdict.check == "hang" else None
        original = Trial(failed.without_values(), repeats=self._repeats, timeout=timeout)
        confirmations = 0
        for _ in range(MOST_WORKERS):
            runner.worker.stop()
            if runner.replay(Trial(rewritten, repeats=self._repeats), samples=[values]) != PASS:
                return False
            if runner.replay(original, samples=[values]).status == "fail":
                confirmations += 1
            if confirmations == CONFIRMING_WORKERS:
                return True
        return False


def _in_place_of(failed: Case, rewritten: Case) -> Case:
    """Returns the rewritten case with the shape, transforms and modes of the one that failed.

    Raises Undefined if it cannot be written for that shape.
    """
    if rewritten.input.shape != failed.input.shape:
        if (smaller := reshaped(rewritten, failed.input.shape)) is None:
            raise Undefined("it cannot be written at that size")
        rewritten = smaller
    dtype = rewritten.input.dtype
    transforms = []
    for transform in failed.transforms:
        if transform.operands:
            operands = tuple(replace(t, dtype=dtype, values=None) for t in transform.operands)
            transform = replace(transform, operands=operands)
        transforms.append(transform)
    rewritten = replace(rewritten, dynamic=failed.dynamic, modes=failed.modes)
    return replace(rewritten, transforms=tuple(transforms))
