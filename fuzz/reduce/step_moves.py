"""Moves that remove steps and the names between them, so that a graph becomes a chain."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np

from poolfuzz.cases.model.case import INPUT, Case, Step, Tensor, Transform
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.graph import (
    chained,
    retargeted,
    rewired,
    spelled_out,
    taken_name,
    used_names,
)
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.oracles.expectation import Oracle


def _result(plan: Plan, position: int, index: int) -> Iterator[Tensor]:
    """Yields a step's result, as the reference computes it, in the form of an input tensor.

    It comes contiguous, then in the step's own layout, and then with infinity wherever the
    reference has no bound on its error, as after an overflow. Nothing comes if the result is
    invalid or undefined.
    """
    flow = plan.stages[position].results[index]
    head = replace(plan.case, steps=plan.case.steps[: position + 1])
    head = replace(head, transforms=(), results=(), modes=(), earlier=())
    with suppress(Undefined):
        if not (expected := Oracle(Plan(head)).expect()).invalid:
            dtype, result = DTYPES[flow.dtype], expected.results[index]
            values = dtype.round(np.array(result.data)).reshape(-1)
            tensor = Tensor(flow.shape, flow.dtype, values=values)
            yield from (tensor, tensor.laid_out(flow.layout))
            is_unbounded = np.isinf(result.bound()).reshape(-1)
            if dtype.is_float and is_unbounded.any():
                infinities = np.copysign(np.inf, values)
                yield replace(tensor, values=np.where(is_unbounded, infinities, values))


def _named(plan: Plan, name: str) -> Iterator[Tensor]:
    """Yields tensors that can stand for a name, whether that is an input's or a result's."""
    if tensor := plan.case.named_inputs.get(name):
        yield replace(tensor, is_shared=False)
    for position, stage in enumerate(plan.stages):
        if name in stage.step.names:
            yield from _result(plan, position, stage.step.names.index(name))


def _starting_from(case: Case, source: Tensor, steps: Sequence[Step], name: str) -> Case:
    """Returns the case of `steps`, with `source` as its input in place of the value `name`.

    The old input becomes a further input, since a later step may still use it.
    """
    if name == INPUT:
        return replace(case, steps=tuple(steps))
    taken = {*used_names(case), *case.inputs}
    spare = next(f"x{number}" for number in count() if f"x{number}" not in taken)
    renamed = {name: INPUT, INPUT: spare}
    inputs = {n: replace(t, is_shared=False, buffer=False) for n, t in case.named_inputs.items()}
    return replace(
        case,
        input=source,
        inputs={renamed.get(n, n): tensor for n, tensor in inputs.items() if n != name},
        steps=tuple(rewired(step, renamed) for step in steps),
        transforms=retargeted(case, {name: INPUT}),
        results=tuple(renamed.get(each, each) for each in case.results),
    )


def _without_step(case: Case, position: int) -> Case:
    """Returns the case without a step. Whatever used its result takes its source instead."""
    case = spelled_out(case)
    gone = case.steps[position]
    renamed = dict.fromkeys(gone.names, gone.on or INPUT)
    steps = tuple(rewired(step, renamed) for step in case.with_step(position).steps)
    return chained(replace(case, steps=steps))


def _ancestry(case: Case, position: int) -> Case:
    """Returns the case of one step, with just those steps that make what it uses."""
    case = spelled_out(case)
    kept: list[Step] = []
    for step in case.steps[position::-1]:
        if not kept or any(name in later.uses for later in kept for name in step.names):
            kept.insert(0, step)
    return chained(replace(case, steps=tuple(kept), results=()))


def fewer_steps(plan: Plan) -> Iterator[Case]:
    """Drops the transforms, the last steps, the first steps, or any one step."""
    case, steps = plan.case, plan.case.steps
    if case.transforms:
        yield replace(case, transforms=())
    if case.results:
        yield replace(case, results=())
    for length in range(1, len(steps)):
        yield replace(case, steps=steps[:length])
    if not case.is_chain:
        yield from (_ancestry(case, position) for position in range(1, len(steps)))
    # What the first steps hand to the next one becomes the input.
    for at in reversed(range(1, min(len(steps), len(plan.stages) + 1))):
        on, rest = steps[at].on, (replace(steps[at], on=None), *steps[at + 1 :])
        for source in _named(plan, on) if on else _result(plan, at - 1, steps[at - 1].take):
            yield _starting_from(case, source, rest, on or taken_name(steps[at - 1]))
    for position, operator in enumerate(plan.operators):
        if len(steps) > 1:
            yield case.with_step(position)
        if len(steps) > 1 and not case.is_chain:
            yield _without_step(case, position)
        if position and case.transforms and operator.stand_in:
            yield case.with_step(position, operator.stand_in.in_place_of(steps[position]))


def _acting_on(transform: Transform, names: Sequence[str]) -> Transform:
    """Returns the transform on some of its inputs, with the tangents or `in_dims` that remain."""
    gone = {at for at, name in enumerate(transform.wrt) if name not in names}
    if transform.in_dims:
        dims = tuple(dim for at, dim in enumerate(transform.in_dims) if at not in gone)
        transform = replace(transform, in_dims=dims)
    elif transform.name == "jvp" and transform.operands:
        tangents = tuple(each for at, each in enumerate(transform.operands) if at not in gone)
        transform = replace(transform, operands=tangents)
    return replace(transform, wrt=tuple(names))


def _on_fewer_inputs(case: Case) -> Iterator[Case]:
    """Makes all transforms act on the first input, or one of them on fewer inputs or on that."""
    if all(transform.wrt == (INPUT,) for transform in case.transforms):
        return
    yield replace(case, transforms=retargeted(case, dict.fromkeys(case.inputs)))
    for position, transform in enumerate(case.transforms):
        before, after = case.transforms[:position], case.transforms[position + 1 :]
        options = [replace(transform, wrt=(INPUT,))]
        if len(names := transform.wrt) > 1:
            options = [_acting_on(transform, [name]) for name in names]
            options += [_acting_on(transform, [n for n in names if n != one]) for one in names]
        yield from (replace(case, transforms=(*before, new, *after)) for new in options)


def fewer_names(plan: Plan) -> Iterator[Case]:
    """Takes a name out of a transform, a result or an argument, or chains a step to the last.

    An argument that was given by name becomes a constant.
    """
    case = plan.case
    yield from _on_fewer_inputs(case)
    for name in case.results:
        yield replace(case, results=tuple(other for other in case.results if other != name))
    for position, step in enumerate(case.steps):
        for parameter, name in step.references.items():
            for tensor in _named(plan, name) if parameter != OUT else ():
                constant = replace(tensor, buffer=False)
                yield case.with_step(position, step.with_args(**{parameter: constant}))
        if step.on:
            linked = case.with_step(position, replace(step, on=None))
            if position and step.on in (before := case.steps[position - 1]).names:
                taking = replace(before, take=before.names.index(step.on))
                linked = linked.with_step(position - 1, taking)
            yield linked
    yield case  # refitting drops the names that nothing uses
