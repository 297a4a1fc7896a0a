"""Other ways to write a step, such as `(3, 3)` for `3`. The reference checks that they agree."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.cases.model.case import Case, Step
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.operators.keys import Key
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import Dimension
from poolfuzz.cases.operators.per_axis import per_axis, per_axis_parameters
from poolfuzz.cases.plans.build import in_dtype
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.source import call
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import sibling
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.tolerance import Value
from poolfuzz.strategies.value_sets import further_value_sets

_AT_THIS_SIZE = " at this size"


class Spelling(NamedTuple):
    """A case with one step written in another way, and the words that describe the change.

    `limit` ends the advice, if the new spelling does not hold in general.
    """

    case: Case
    position: int  # of the step that is written in another way
    old: str  # the words for what fails, and for what may work
    new: str
    limit: str = ""

    def advice(self, backend: str) -> str:
        return f"{self.old} fails on {backend}; {self.new} works{self.limit}"


class _Rewrite(NamedTuple):
    """A candidate for a Spelling: the new step, before it is shown to compute the same."""

    step: Step
    old: str
    new: str
    limit: str = ""


def _with(step: Step, changed: dict[str, Any]) -> _Rewrite:
    """Returns the step with these arguments changed, described by those arguments alone."""

    def written(args: Any) -> str:
        return ", ".join(f"{name}={args[name]!r}" for name in changed if name in args)

    before = written(step.args)
    old = f"`{before}`" if before else f"leaving out `{'`, `'.join(changed)}`"
    is_one_value = len(changed) == 1 and changed.keys() <= step.args.keys()
    new = repr(*changed.values()) if is_one_value else written(changed)
    return _Rewrite(step.with_args(**changed), old, f"`{new}`")


def _as_call(step: Step, other: Step, limit: str = "") -> _Rewrite:
    """Returns `other` in the place of `step`, described by the whole of both calls."""
    wired = replace(other, take=0, on=step.on, names=step.names[step.take : step.take + 1])
    same = replace(step, args=other.args) if other.op == step.op else wired
    return _Rewrite(same, f"`{call(step)}`", f"`{call(other)}`", limit)


def _per_axis(stage: Stage) -> Iterator[_Rewrite]:
    """Yields each per-axis argument as a full tuple or one number, and then all as tuples."""
    step, rank = stage.step, stage.operator.rank
    known = per_axis_parameters(stage.operator).keys() & stage.operator.parameters.keys()
    given = {name: value for name, value in stage.args.items() if name in known}
    if "stride" in given and not given["stride"]:
        given["stride"] = given["kernel_size"]
    full = {name: per_axis(value, rank) for name, value in given.items() if value is not None}
    unlike = {name: value for name, value in full.items() if value != step.args.get(name)}
    for name, value in full.items():
        if name in step.args or name == "stride":
            plainer = (value, value[0]) if len(set(value)) == 1 else (value,)
            yield from (_with(step, {name: v}) for v in plainer if v != step.args.get(name))
    spelled = {name: value for name, value in unlike.items() if name in (*step.args, "stride")}
    yield from (_with(step, changed) for changed in (spelled, unlike) if changed)


def _rewrites(stage: Stage) -> Iterator[_Rewrite]:
    """Yields candidates for the stage's step, the smallest changes first. Some are wrong."""
    step, operator = stage.step, stage.operator
    with suppress(Invalid):
        yield from _per_axis(stage)
    for name, value in step.args.items():
        parameter = operator.parameters[name]
        if isinstance(parameter, Key | Dimension):
            for other in parameter.smaller(value, stage.source.shape):
                yield _as_call(step, step.with_args(**{name: other}), _AT_THIS_SIZE)
        if not parameter.is_required:
            limit = "" if value == parameter.default else _AT_THIS_SIZE
            yield _Rewrite(step.without(name), f"`{name}={value!r}`", "leaving it out", limit)
    if stage.args.get("return_indices") is False:
        yield _with(step, {"return_indices": True})._replace(limit=", with the indices dropped")
    if not operator.is_write:
        yield from (_as_call(step, other, _AT_THIS_SIZE) for other in operator.general_forms(stage))
    for family, args in operator.siblings(stage.axes):
        if other_operator := sibling(operator, family=family):
            kept = {k: v for k, v in step.args.items() if k in other_operator.parameters}
            yield _as_call(step, Step(other_operator.name, {**kept, **args}), _AT_THIS_SIZE)


def _are_equal(wanted: Sequence[Value], got: Sequence[Value]) -> bool:
    return len(got) >= len(wanted) and all(
        a.data.shape == b.data.shape and np.allclose(a.data, b.data, 1e-12, 1e-12, equal_nan=True)
        for a, b in zip(wanted, got)
    )


def _compute_the_same(case: Case, other: Case) -> bool:
    """Returns whether the reference gives both cases the same results and the same writes.

    They are compared on every set of made-up values. `other` may give further results.
    """
    with suppress(BadInput, Undefined):
        original, rewritten = (Oracle(Plan(replace(each, transforms=()))) for each in (case, other))
        plan = rewritten.plan
        if plan.trace.invalid or len(plan.tensors) != len(original.plan.tensors):
            return False
        value_sets = chain([None], (values for _, values in further_value_sets(original.plan)))
        return all(
            _are_equal(a.results, b.results)
            and _are_equal([*a.bases.values()], [*b.bases.values()])
            for a, b in (
                (original.expect(values), rewritten.expect(values)) for values in value_sets
            )
        )
    return False


def _until(case: Case, position: int) -> Case:
    return replace(case, steps=case.steps[: position + 1], results=())


def equivalents(given: Case) -> Iterator[Spelling]:
    """Yields other ways to write the case, the nearest first. No backend has run them yet.

    The last ones convert the input, with `x.contiguous()` or `x.float()`.
    """
    case = given.without_values()
    traced = trace(case)
    if traced.invalid:
        return
    seen = {case}
    for position, stage in enumerate(traced.stages):
        for step, *words in _rewrites(stage):
            other = case.with_step(position, step)
            # The step itself must be the same, and not only in what later ones take from it.
            pairs = {(_until(case, position), _until(other, position)), (case, other)}
            if other not in seen and all(_compute_the_same(*pair) for pair in pairs):
                yield Spelling(other, position, *words)
            seen.add(other)
    x = case.input
    reads_storage = any(stage.operator.reads_storage for stage in traced.stages)
    if not (x.layout.is_contiguous or traced.writes or reads_storage):
        dense = replace(case, input=replace(x, strides=None, offset=0))
        yield Spelling(dense, 0, f"an input with strides {x.strides}", "`x.contiguous()`")
    if DTYPES[x.dtype].is_half and not traced.writes:
        yield Spelling(in_dtype(case, "float32"), 0, x.dtype, "`x.float()`")
