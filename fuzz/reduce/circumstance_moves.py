"""Moves that simplify a call's circumstances: its modes, and the earlier calls before it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.features.extract import program_features
from poolfuzz.cases.model.case import Case, Change
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.operators.parameters import as_tuple, smaller
from poolfuzz.cases.plans.earlier import LAYOUTS
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.refit import refit
from poolfuzz.fuzz.reduce.move import Candidate


def fewer_circumstances(plan: Plan) -> Iterator[Case]:
    """Drops all modes and earlier calls, or one of them, or the need to resize an operand."""
    case = plan.case
    if case.modes or case.earlier:
        yield replace(case, modes=(), earlier=())
    for mode in case.modes:
        yield replace(case, modes=tuple(other for other in case.modes if other != mode))
    for at in range(len(case.earlier)):
        yield replace(case, earlier=case.earlier[:at] + case.earlier[at + 1 :])
    if any(stage.resizes for stage in plan.stages):
        with suppress(Undefined, BadInput):
            yield refit(case)


def earlier_call_alone(plan: Plan) -> Iterator[Candidate]:
    """Proposes each earlier call as the whole case, since it may be wrong all by itself."""
    for number, call in enumerate(plan.earlier, 1):
        alone = call.case.with_values(call.shifted_values(number))
        yield Candidate(alone, may_gain=program_features(call))


def _plainer(change: Change) -> Iterator[Change]:
    if change.kind != "values":
        yield Change("values")
    if change.kind == "layout":
        names = list(LAYOUTS)
        yield from (replace(change, to=name) for name in names[: names.index(change.to)])
    elif change.kind == "size":
        yield from (replace(change, to=by) for by in (1, *smaller(change.to)))
    elif isinstance(change.to, tuple):
        yield from (replace(change, to=item) for item in dict.fromkeys(as_tuple(change.to)))
    elif type(change.to) is int:
        yield from (replace(change, to=less) for less in smaller(change.to, 0))


def plainer_changes(plan: Plan) -> Iterator[Case]:
    """Makes one earlier call differ from the last call in a plainer way."""
    earlier = plan.case.earlier
    for at, change in enumerate(earlier):
        for new in _plainer(change):
            yield replace(plan.case, earlier=(*earlier[:at], new, *earlier[at + 1 :]))
