"""Moves for a case with several inputs: smaller ones, and less storage that they share."""

from collections.abc import Iterator
from dataclasses import replace

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.resize import resized, without_dim
from poolfuzz.cases.operators.parameters import smaller
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.reduce.argument_moves import without_dimension


def separate_inputs(plan: Plan) -> Iterator[Case]:
    """Gives an input that shares storage its own, or else a smaller offset."""
    for name, tensor in plan.case.inputs.items():
        if tensor.is_shared:
            yield plan.case.with_inputs({name: replace(tensor, is_shared=False, offset=0)})
            for offset in smaller(tensor.offset, 0):
                yield plan.case.with_inputs({name: replace(tensor, offset=offset)})


def smaller_inputs(plan: Plan) -> Iterator[Case]:
    """Shortens one dimension of one further input."""
    for name, tensor in plan.case.inputs.items():
        for dim, size in enumerate(tensor.shape):
            for new in smaller(size):
                less = resized(tensor, (*tensor.shape[:dim], new, *tensor.shape[dim + 1 :]))
                yield plan.case.with_inputs({name: less})


def _shorter(tensor: Tensor, dim: int, by: int) -> Tensor:
    """Shortens a dimension if it is long enough. `dim` counts from the end, as in broadcasting."""
    sizes = list(tensor.shape)
    if -dim <= len(sizes) and sizes[dim] > by:
        sizes[dim] -= by
    return resized(tensor, tuple(sizes))


def smaller_across_tensors(plan: Plan) -> Iterator[Case]:
    """Drops or shortens one dimension in all inputs at once.

    Where a step needs the sizes of several tensors to agree, none of them can shrink alone.
    """
    case, rank = plan.case, len(plan.case.input.shape)
    if len(case.steps) + len(case.inputs) < 2:
        return
    inputs = case.named_inputs.items()
    for dim in range(rank) if rank > 1 else ():
        flat = {name: without_dim(t, dim) for name, t in inputs if len(t.shape) == rank}
        steps = tuple(without_dimension(step, dim, rank) for step in case.steps)
        yield replace(case.with_inputs(flat), steps=steps)
    for dim, size in enumerate(case.input.shape, -rank) if case.inputs else ():
        for new in smaller(size):
            yield case.with_inputs({name: _shorter(t, dim, size - new) for name, t in inputs})
