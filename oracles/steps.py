"""Runs a case's steps on a storage, so that views alias as they do in PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.families.via import ZERO_POINTS
from poolfuzz.cases.model.case import INPUT
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.values import spread
from poolfuzz.cases.model.windows import Fractional, Sliding
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT, Flow, Stage
from poolfuzz.cases.table import family_files
from poolfuzz.oracles import families
from poolfuzz.oracles.bits import reinterpreted
from poolfuzz.oracles.family import Reference, error_of
from poolfuzz.oracles.links import Link, linear
from poolfuzz.oracles.quantized import quantized
from poolfuzz.oracles.tolerance import Value

Linker = Callable[[], list[Link]]  # builds links on demand, since only derivatives need them
REFERENCES: dict[str, Reference] = {
    name: compute for file in family_files(families) for name, compute in file.REFERENCES.items()
}


class Evaluation(NamedTuple):
    """What running all steps gives: the last step's results, and the links that lead there."""

    results: list[Value]
    machine: "Machine"  # with the storages as they are afterwards
    linkers: Sequence[Linker]

    def links(self) -> list[Link]:
        return [link for linker in self.linkers for link in linker()]


def _reading(flow: Flow) -> list[Link]:
    """Returns the links that pick a tensor's elements out of its storage."""
    if flow.layout.is_plain and flow.layout.size == flow.storage:
        return []
    return [linear(flow.layout.positions().reshape(-1, 1), np.ones(1))]


@dataclass(eq=False)
class _Storage:
    """The flat memory behind a tensor. Views share it, so each sees the others' writes."""

    value: Value
    linkers: tuple[Linker, ...] = ()  # from the input to here

    def read(self, flow: Flow) -> Value:
        stored = self.value.map(flow.layout.window)
        return reinterpreted(stored, flow.stored_as or flow.dtype, flow.dtype)

    def write(self, flow: Flow, value: Value) -> None:
        stored = reinterpreted(value.reshaped(flow.shape), flow.dtype, flow.stored_as or flow.dtype)
        # The old arrays may be the caller's inputs, or part of a result that was read before.
        data, error = self.value.data.copy(), self.value.bound().copy()
        flow.layout.window(data)[...] = stored.data
        flow.layout.window(error)[...] = stored.bound()
        self.value = Value(data, error)

    def linkers_to(self, flow: Flow) -> tuple[Linker, ...]:
        """Returns the linkers from the case's input to the elements of the tensor `flow`."""
        return (*self.linkers, lambda: _reading(flow))


class Machine:
    """Runs steps one at a time, and holds the storage of every named tensor.

    `inputs` has the flat storage of each input, or None for one that lies in the first's storage.
    """

    def __init__(self, inputs: Mapping[str, Array | None]) -> None:
        storages = {
            name: _Storage(Value(flat)) for name, flat in inputs.items() if flat is not None
        }
        self.named = {name: storages.get(name, storages[INPUT]) for name in inputs}
        self.previous = self.named[INPUT]

    def _holder(self, stage: Stage) -> _Storage:
        return self.named[stage.step.on] if stage.step.on else self.previous

    def source(self, stage: Stage) -> Value:
        """Returns the present value of the stage's input."""
        return self._holder(stage).read(stage.source)

    def operands(self, stage: Stage) -> dict[str, Array]:
        """Returns the stage's tensor arguments that are given by name, and their errors.

        Raises Undefined if a step with windows gets an inexact one, as its reference ignores that
        error.
        """
        tensors: dict[str, Array] = {}
        for parameter, name in stage.step.references.items():
            value = self.named[name].read(stage.operands[parameter])
            error = value.bound()
            if stage.axes and parameter != OUT and error.any():
                raise Undefined(f"{name} is a tensor argument, and has several legal values")
            tensors |= {parameter: value.data, error_of(parameter): error}
        return tensors

    def run(self, stage: Stage, constants: dict[str, Array]) -> list[Value] | None:
        """Runs one step, whose constant tensor arguments are `constants`.

        Returns the results if the step's reference made new tensors. Returns None after a view or
        a write, whose results are to be read from the storage `previous`.
        """
        holder = self._holder(stage)
        results = None
        storages = [holder] * len(stage.results)
        if not stage.operator.is_view:
            arguments = constants | self.operands(stage)
            computed = _reference(stage)(stage, self.source(stage), arguments)
            if (destination := stage.destination) and not stage.resizes:
                written = self.named[stage.step.args[OUT]] if OUT in stage.operands else holder
                written.write(destination, computed.results[0])
            if not stage.aliases:
                results = computed.results
                linkers = (*holder.linkers_to(stage.source), computed.links)
                storages = [_Storage(value.map(np.ravel), linkers) for value in results]
        elif not stage.aliases:  # a view that has to copy, as a reshape may
            copy = reinterpreted(self.source(stage), stage.source.dtype, stage.result.dtype)
            storages = [_Storage(copy.map(np.ravel), holder.linkers_to(stage.source))]
        self.named.update(zip(stage.step.names, storages))
        self.previous = storages[stage.step.take]
        return results


def _reference(stage: Stage) -> Reference:
    plain = REFERENCES[stage.operator.family]
    return partial(quantized, plain) if stage.args.get(VIA) in ZERO_POINTS else plain


def evaluate(
    stages: Sequence[Stage], inputs: Mapping[str, Array | None], tensors: Sequence[dict[str, Array]]
) -> Evaluation:
    """Runs the stages on `inputs`, as `Machine` takes them.

    `tensors` holds each step's constant tensor arguments. Raises Invalid or Undefined if the values
    make the case so, as an index that is out of range does.
    """
    machine = Machine(inputs)
    for stage, constants in zip(stages, tensors):
        computed = machine.run(stage, constants)
    last = stages[-1]
    if computed is None:
        results = [machine.previous.read(flow) for flow in last.results]
    else:
        results = [value.reshaped(flow.shape) for value, flow in zip(computed, last.results)]
    return Evaluation(results, machine, machine.previous.linkers_to(last.result))


def winners(stage: Stage, x: Value) -> Value | None:
    """Returns the indices that the forward pool of a backward stage gives for `x`.

    Returns None for a fractional pool, because its backward call lacks the samples.
    """
    if isinstance(stage.axes[0], Fractional):
        return None
    operator = stage.operator.forward
    pool = Stage(stage.step, operator, stage.args, stage.source, stage.results * 2, stage.axes)
    return REFERENCES[operator.family](pool, x, {}).results[1]


def natural_indices(stage: Stage, x: Value) -> Array:
    """Returns the `indices` for a step that gives no values for them.

    They are natural, which means that a max pool could have returned them.
    """
    rank, shape = stage.operator.rank, stage.args["indices"].shape
    if stage.operator.is_backward and (indices := winners(stage, x)):
        return indices.data.reshape(shape)
    # Each index falls in its own window, on a tap chosen by a fixed pattern.
    flat = np.zeros(shape, np.int64)
    for position, axis in enumerate(stage.axes):
        count = shape[position - rank]
        steps = np.arange(count).reshape(-1, *[1] * (rank - position - 1))
        if isinstance(axis, Sliding):
            starts = steps * axis.stride - axis.padding
        else:
            starts = steps * (axis.size - axis.width) // max(count - 1, 1)
        taps = (spread(prod(shape)) * 7**position % 1 * axis.width).astype(np.int64).reshape(shape)
        flat = flat * axis.size + np.clip(starts + taps, 0, axis.size - 1)
    return flat


def natural_samples(stage: Stage) -> Array:
    """Returns the `_random_samples` for a step that gives no values for them, within [0, 1)."""
    tensor = stage.args["_random_samples"]
    return DTYPES[tensor.dtype].round(spread(tensor.layout.size) * 0.99)
