"""Runs one piece of a script on one backend: on made-up values, and then on the script's own."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.plans.plan import SHARED_STORAGE, Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.check.pieces import Piece
from poolfuzz.fuzz.runtime.runner import ON_SAMPLE, Runner, Sample
from poolfuzz.fuzz.runtime.verdict import PASS, Verdict
from poolfuzz.strategies.near import thinner

ALL_VARIANTS_WORK = 2**16  # a larger case gets one cotangent and one batching
ALL_VALUES_WORK = 2**23  # a larger one gets the further kinds of values on a smaller batch
LEAVE_OUT = "test it by other means, or leave that backend out"


class Tried(NamedTuple):
    """What came of `try_case`: the first verdict that was not a pass, or else a pass."""

    verdict: Verdict
    case: Case  # on which it came, without values
    is_partial: bool = False  # whether something had passed by then

    @property
    def is_wrong(self) -> bool:
        """Whether it failed or was refused. A refusal counts, since the model cannot run there."""
        return self.verdict.status == "fail" or self.verdict.is_refusal

    @property
    def is_on_own_values(self) -> bool:
        return self.verdict.reason == ON_SAMPLE


def cost(case: Case) -> int:
    """Estimates the work of running the case, in elements. Each derivative adds as much again."""
    plan = Plan(variants(case)[0])
    return plan.work * (1 + plan.derivative_order)


def _affordable(case: Case) -> Case:
    """Returns the case on a batch small enough for every set of values, or on the smallest."""
    work = cost(case)
    for smaller in thinner(case):
        if work <= ALL_VALUES_WORK:
            break
        with suppress(BadInput, Undefined):
            work, case = cost(smaller), smaller
    return case


def _pinned_if_large(case: Case) -> Case:
    """Returns a small case as it is, and of a large one only the middle variant."""
    options = variants(case)
    return options[len(options) // 2] if cost(case) > ALL_VARIANTS_WORK else case


def _within_abilities(backend: Backend, case: Case) -> Case:
    """Drops the modes and shared storage that the backend lacks, where no result changes."""
    plan = Plan(variants(case)[0])
    lacking = plan.abilities - backend.abilities
    case = replace(case, modes=tuple(mode for mode in case.modes if mode not in lacking))
    if SHARED_STORAGE in lacking and not plan.trace.writes:
        case = case.map_tensors(lambda tensor: replace(tensor, is_shared=False))
    return case


def what_is_lost(backend: Backend, piece: Piece) -> Gap | None:
    """Returns a gap if the backend gets the piece without something that could matter.

    That is a cast by autocast, or the strides of a storage that a step reads directly.
    """
    case, received = piece.case, backend.adapt(piece.case)
    if "autocast" not in backend.abilities and any(call.was_cast for call in piece.calls):
        return Gap("it was run without autocast, which casts it", "cast its input yourself")
    reads_storage = any(each.reads_storage for each in Plan(variants(case)[0]).operators)
    if reads_storage and received.input.layout != case.input.layout:
        reason = "it reads a storage, and was run on a copy with other strides"
        return Gap(reason, "give it a contiguous tensor")
    return None


def _derivatives(backend: Backend, case: Case) -> Iterator[Case]:
    """Yields the case, and also its `vjp` form for a JAX backend that runs torch's autograd."""
    yield case
    if backend.runs_autograd(case):  # its users have jax.grad too
        yield replace(case, transforms=tuple(replace(t, name="vjp") for t in case.transforms))


def try_case(runner: Runner, case: Case, samples: Sequence[Sample]) -> Tried:
    """Runs a case without values at its real size, on made-up values and on `samples`.

    Made-up values come first, since a failure on those can be shown to anyone.
    """
    has_passed = fell_back = False
    for real in _derivatives(runner.backend, _within_abilities(runner.backend, case)):
        smaller = _affordable(real)
        for trial in dict.fromkeys((smaller, real)):
            fitting = samples if trial is real else ()  # they have the real size
            pinned = _pinned_if_large(trial)
            verdict = runner.replay(pinned, varied=trial is smaller, samples=fitting)
            if verdict != PASS:
                is_partial = has_passed or verdict.reason == ON_SAMPLE
                return Tried(verdict, trial, is_partial)
            has_passed = True
            fell_back = fell_back or verdict.fell_back
    return Tried(replace(PASS, fell_back=fell_back), case)
