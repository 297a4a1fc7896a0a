"""Decides whether PyTorch promises what a write does to the other tensors of a case."""

from collections.abc import Sequence

import numpy as np

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.operator import OUT, Flow, Stage
from poolfuzz.cases.operators.restricted import Index


def overlap(first: Flow, second: Flow) -> bool:
    """Whether two tensors have an element in the same place of the same storage."""
    if first.home != second.home or not (first.layout.size and second.layout.size):
        return False
    return bool(np.isin(first.layout.positions(), second.layout.positions()).any())


def _open_storages(stages: Sequence[Stage]) -> set[str]:
    """Returns the storages of which PyTorch leaves open whether they alias another."""
    unsure = [(s.source, s.result) for s in stages if s.is_unsure]
    given = [(s.operands[OUT], s.results[0]) for s in stages if OUT in s.operands]
    return {flow.home for pair in unsure + given for flow in pair}


def _check_resize(case: Case, name: str) -> None:
    """Raises Undefined unless the resized `out` is a further input that nothing else uses."""
    uses = [*case.results, *(used for step in case.steps for used in step.uses)]
    if name not in case.inputs or case.inputs[name].is_shared or uses.count(name) > 1:
        raise Undefined("a resize leaves open what else reads that storage")


def _is_the_destination(flow: Flow, stage: Stage, before: Sequence[Stage]) -> bool:
    """Whether `flow` is the very tensor that the stage writes to.

    Equal layouts are not enough, since PyTorch also compares the strides of dimensions of size 1.
    """
    if stage.region is None:
        return flow is stage.source
    # Python ends `x[key] += 1` by assigning the view to its own place.
    taken = (s for s in before if s.operator.is_view and s.source is stage.source)
    return any(s.result is flow and s.args.get("key") == stage.args["key"] for s in taken)


def _goes_through_indices(stage: Stage) -> bool:
    return any(isinstance(each, Index) for each in stage.operator.parameters.values())


def check_write(case: Case, stage: Stage, before: Sequence[Stage]) -> None:
    """Raises Undefined if the stage writes, and PyTorch does not say what comes of it."""
    if (destination := stage.destination) is None:
        return
    if destination.home in _open_storages(before):
        raise Undefined("a write follows a step that is free to copy or not, such as a reshape")
    if stage.resizes:
        _check_resize(case, stage.step.args[OUT])
    read = [flow for key, flow in stage.operands.items() if key != OUT]
    if OUT in stage.operands:
        read.append(stage.source)
    elif not _goes_through_indices(stage):  # each element may be made from itself
        read = [flow for flow in read if not _is_the_destination(flow, stage, before)]
    if any(overlap(flow, destination) for flow in read):
        raise Undefined("a write's source and destination overlap")
