"""Runs a case's steps on a storage, so that views alias as they do in PyTorch."""

from collections.abc import Mapping, Sequence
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
from poolfuzz.cases.plans.dependence import differentiable
from poolfuzz.cases.table import family_files
from poolfuzz.oracles import families
from poolfuzz.oracles.bits import reinterpreted
from poolfuzz.oracles.family import Computed, Reference, error_of
from poolfuzz.oracles.graph import Node, Part
from poolfuzz.oracles.links import Link, linear
from poolfuzz.oracles.quantized import quantized
from poolfuzz.oracles.tolerance import Value

REFERENCES: dict[str, Reference] = {
    name: compute for file in family_files(families) for name, compute in file.REFERENCES.items()
}


class Evaluation(NamedTuple):
    """What running all steps gives: the last step's results, and the graph that leads there."""

    results: list[Value]
    machine: "Machine"  # with the storages as they are afterwards
    origin: Part  # of the result that the last step passes on


@dataclass(eq=False)
class _Storage:
    """The flat memory behind a tensor. Views share it, so each sees the others' writes."""

    value: Value
    origin: Part  # how it follows from the inputs, as long as nothing is written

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

    def origin_of(self, flow: Flow) -> Part:
        """Returns how the tensor `flow`, flattened in row-major order, follows from the inputs."""
        if flow.layout.is_plain and flow.layout.size == len(self.value.data):
            return self.origin
        return Node(
            [self.origin], lambda: [linear(flow.layout.positions().reshape(-1, 1), np.ones(1))]
        )


class Machine:
    """Runs steps one at a time, and holds the storage of every named tensor.

    `inputs` has the flat storage of each input, or None for one that lies in the first's storage.
    """

    def __init__(self, inputs: Mapping[str, Array | None]) -> None:
        storages = {
            name: _Storage(Value(flat), name) for name, flat in inputs.items() if flat is not None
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

        Raises Undefined if a step with windows gets inexact indices or samples. The error of any
        other argument is for its reference to carry into the result.
        """
        tensors: dict[str, Array] = {}
        for parameter, name in stage.step.references.items():
            value = self.named[name].read(stage.operands[parameter])
            error = value.bound()
            is_exact = parameter == OUT or not error.any()
            if stage.axes and not is_exact and parameter not in differentiable(stage.operator):
                raise Undefined(f"{name} is a tensor argument, and has several legal values")
            tensors |= {parameter: value.data, error_of(parameter): error}
        return tensors

    def _origin(self, stage: Stage, parameter: str, constants: dict[str, Array]) -> Part:
        """Returns where the elements of one of the stage's tensor arguments come from."""
        if parameter in constants:
            return constants[parameter]
        return self.named[stage.step.references[parameter]].origin_of(stage.operands[parameter])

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
                further = [self._origin(stage, name, constants) for name in computed.operands]
                node = Node(
                    [holder.origin_of(stage.source), *further], partial(_links, stage, computed)
                )
                storages = [_Storage(value.map(np.ravel), node) for value in results]
        elif not stage.aliases:  # a view that has to copy, as a reshape may
            copy = reinterpreted(self.source(stage), stage.source.dtype, stage.result.dtype)
            storages = [_Storage(copy.map(np.ravel), holder.origin_of(stage.source))]
        self.named.update(zip(stage.step.names, storages))
        self.previous = storages[stage.step.take]
        return results


def _links(stage: Stage, computed: Computed) -> list[Link]:
    """Returns the step's links. Raises Undefined if they take a named argument for a constant."""
    for parameter in differentiable(stage.operator):
        if parameter in stage.operands and parameter not in computed.operands:
            raise Undefined(f"the reference of {stage.step.op} has no derivative by {parameter}")
    return computed.links()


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
    return Evaluation(results, machine, machine.previous.origin_of(last.result))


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
