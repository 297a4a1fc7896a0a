"""Fewer steps, and fewer names between them: a graph becomes a chain wherever it can."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.errors import Undefined
from poolfuzz.cases.model import INPUT, Case, Tensor
from poolfuzz.cases.parameters import smaller
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.resize import resized
from poolfuzz.oracles.expectation import Oracle


def _result(plan: Plan, position: int, index: int) -> Iterator[Tensor]:
    """A step's result as a tensor: contiguous, and then in the layout that the step gives it."""
    flow = plan.stages[position].results[index]
    head = replace(plan.case, steps=plan.case.steps[: position + 1], transforms=())
    with suppress(Undefined):
        if not (expected := Oracle(Plan(head)).expect()).invalid:
            values = DTYPES[flow.dtype].round(np.array(expected.results[index].data))
            made = Tensor(flow.shape, flow.dtype, values=values.reshape(-1))
            yield from (made, made.laid_out(flow.layout))


def _named(plan: Plan, name: str) -> Iterator[Tensor]:
    if tensor := {INPUT: plan.case.input, **plan.case.inputs}.get(name):
        yield tensor
    for position, stage in enumerate(plan.stages):
        if name in stage.step.names:
            yield from _result(plan, position, stage.step.names.index(name))


def fewer_steps(plan: Plan) -> Iterator[Case]:
    case, steps = plan.case, plan.case.steps
    if case.transforms:
        yield replace(case, transforms=())
    for count in range(1, len(steps)):
        yield replace(case, steps=steps[:count])
    # What the first steps hand to the next one becomes the input.
    for count in reversed(range(1, min(len(steps), len(plan.stages) + 1))):
        on, rest = steps[count].on, (replace(steps[count], on=None), *steps[count + 1 :])
        for source in _named(plan, on) if on else _result(plan, count - 1, steps[count - 1].take):
            yield replace(case, input=source, steps=rest)
    for position, operator in enumerate(plan.operators):
        if len(steps) > 1:
            yield case.with_step(position)
        if position and case.transforms and operator.stand_in:
            yield case.with_step(position, operator.stand_in.in_place_of(steps[position]))


def fewer_names(plan: Plan) -> Iterator[Case]:
    case = plan.case
    for position, step in enumerate(case.steps):
        for parameter, name in step.references.items():
            for tensor in _named(plan, name):
                constant = replace(tensor, buffer=False)
                yield case.with_step(position, step.with_args(**{parameter: constant}))
        if step.on:
            chained = case.with_step(position, replace(step, on=None))
            if position and step.on in (before := case.steps[position - 1]).names:
                taking = replace(before, take=before.names.index(step.on))
                chained = chained.with_step(position - 1, taking)
            yield chained
    yield case  # refitting drops the names that nothing uses


def smaller_inputs(plan: Plan) -> Iterator[Case]:
    for name, tensor in plan.case.inputs.items():
        for dim, size in enumerate(tensor.shape):
            for new in smaller(size):
                less = resized(tensor, (*tensor.shape[:dim], new, *tensor.shape[dim + 1 :]))
                yield replace(plan.case, inputs={**plan.case.inputs, name: less})
