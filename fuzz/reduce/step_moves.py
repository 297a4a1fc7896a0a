"""Fewer steps, and fewer names between them: a graph becomes a chain wherever it can."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np

from poolfuzz.cases.model.case import INPUT, Case, Step, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.graph import chained, rewired, spelled_out, taken_name, used_names
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.oracles.expectation import Oracle


def _result(plan: Plan, position: int, index: int) -> Iterator[Tensor]:
    """A step's result as a tensor: contiguous, in the step's own layout, and overflowed."""
    flow = plan.stages[position].results[index]
    head = replace(plan.case, steps=plan.case.steps[: position + 1])
    head = replace(head, transforms=(), results=(), modes=(), earlier=())
    with suppress(Undefined):
        if not (expected := Oracle(Plan(head)).expect()).invalid:
            dtype, result = DTYPES[flow.dtype], expected.results[index]
            values = dtype.round(np.array(result.data)).reshape(-1)
            made = Tensor(flow.shape, flow.dtype, values=values)
            yield from (made, made.laid_out(flow.layout))
            is_open = np.isinf(result.bound()).reshape(-1)
            if dtype.is_float and is_open.any():
                yield replace(made, values=np.where(is_open, np.copysign(np.inf, values), values))


def _named(plan: Plan, name: str) -> Iterator[Tensor]:
    if tensor := plan.case.named_inputs.get(name):
        yield replace(tensor, is_shared=False)
    for position, stage in enumerate(plan.stages):
        if name in stage.step.names:
            yield from _result(plan, position, stage.step.names.index(name))


def _starting_from(case: Case, source: Tensor, steps: Sequence[Step], name: str) -> Case:
    """The value that had this name is now the input, and the old input is a further one."""
    if name == INPUT:
        return replace(case, steps=tuple(steps))
    spare = next(
        n for n in map("x{}".format, count()) if n not in used_names(case) | {*case.inputs}
    )
    new = {name: INPUT, INPUT: spare}
    inputs = {n: replace(t, is_shared=False, buffer=False) for n, t in case.named_inputs.items()}
    return replace(
        case,
        input=source,
        inputs={new.get(n, n): tensor for n, tensor in inputs.items() if n != name},
        steps=tuple(rewired(step, new) for step in steps),
        results=tuple(new.get(each, each) for each in case.results),
    )


def _without_step(case: Case, position: int) -> Case:
    """What used its result takes its source instead."""
    case = spelled_out(case)
    gone = case.steps[position]
    new = dict.fromkeys(gone.names, gone.on or INPUT)
    return chained(
        replace(case, steps=tuple(rewired(s, new) for s in case.with_step(position).steps))
    )


def _ancestry(case: Case, position: int) -> Case:
    """One step, with just those that make what it uses."""
    case, kept = spelled_out(case), list[Step]()
    for step in case.steps[position::-1]:
        if not kept or any(name in later.uses for later in kept for name in step.names):
            kept.insert(0, step)
    return chained(replace(case, steps=tuple(kept), results=()))


def fewer_steps(plan: Plan) -> Iterator[Case]:
    case, steps = plan.case, plan.case.steps
    if case.transforms:
        yield replace(case, transforms=())
    if case.results:
        yield replace(case, results=())
    for length in range(1, len(steps)):
        yield replace(case, steps=steps[:length])
    for position in range(len(steps) - 1) if not case.is_chain else ():
        yield _ancestry(case, position + 1)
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


def fewer_names(plan: Plan) -> Iterator[Case]:
    case = plan.case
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
