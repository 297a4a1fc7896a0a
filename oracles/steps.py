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
from poolfuzz.oracles.links import Link, linear
from poolfuzz.oracles.operands import Reference, error_of, overlaid
from poolfuzz.oracles.quantized import quantized
from poolfuzz.oracles.tolerance import Value

Linker = Callable[[], list[Link]]
REFERENCES: dict[str, Reference] = {
    family: each for file in family_files(families) for family, each in file.REFERENCES.items()
}


class Evaluation(NamedTuple):
    results: list[Value]
    machine: "Machine"  # with the storages as they are afterwards
    linkers: Sequence[Linker]

    def links(self) -> list[Link]:
        return [link for linker in self.linkers for link in linker()]


def _reading(flow: Flow) -> list[Link]:
    if flow.layout.is_plain and flow.layout.size == flow.storage:
        return []
    return [linear(flow.layout.positions().reshape(-1, 1), np.ones(1))]


@dataclass(eq=False)
class _Storage:
    """Views share one, so that each sees what is written through another."""

    value: Value
    linkers: tuple[Linker, ...] = ()  # from the input to here

    def read(self, flow: Flow) -> Value:
        stored = self.value.map(flow.layout.window)
        return reinterpreted(stored, flow.stored_as or flow.dtype, flow.dtype)

    def write(self, flow: Flow, value: Value) -> None:
        stored = reinterpreted(value.reshaped(flow.shape), flow.dtype, flow.stored_as or flow.dtype)
        self.value = overlaid(self.value, flow.layout, stored)

    def read_as(self, flow: Flow) -> tuple[Linker, ...]:
        reading: Linker = partial(_reading, flow)
        return (*self.linkers, reading)


class Machine:
    """The storages of one run. `inputs` holds that of each input, or None for the first one's."""

    def __init__(self, inputs: Mapping[str, Array | None]) -> None:
        own = {name: _Storage(Value(array)) for name, array in inputs.items() if array is not None}
        self.named = {name: own.get(name, own[INPUT]) for name in inputs}
        self.previous = self.named[INPUT]

    def _holder(self, stage: Stage) -> _Storage:
        return self.named[stage.step.on] if stage.step.on else self.previous

    def source(self, stage: Stage) -> Value:
        return self._holder(stage).read(stage.source)

    def operands(self, stage: Stage) -> dict[str, Array]:
        """The tensor arguments that are given by name, and the bounds on their errors."""
        found: dict[str, Array] = {}
        for parameter, name in stage.step.references.items():
            value = self.named[name].read(stage.operands[parameter])
            is_exact_only = stage.axes and parameter != OUT
            if is_exact_only and value.bound().any():
                raise Undefined(f"{name} is a tensor argument, and has several legal values")
            found |= {parameter: value.data, error_of(parameter): value.bound()}
        return found

    def run(self, stage: Stage, constants: dict[str, Array]) -> list[Value] | None:
        """Gives the results, unless they are views of the source's storage."""
        held, results = self._holder(stage), None
        made = [held] * len(stage.results)
        linkers = held.read_as(stage.source)
        if not stage.operator.is_view:
            arguments = constants | self.operands(stage)
            computed = _reference(stage)(stage, self.source(stage), arguments)
            if (destination := stage.destination) and not stage.resizes:
                written = self.named[stage.step.args[OUT]] if OUT in stage.operands else held
                written.write(destination, computed.results[0])
            if not stage.aliases:
                results = computed.results
                made = [_Storage(v.map(np.ravel), (*linkers, computed.links)) for v in results]
        elif not stage.aliases:
            copy = reinterpreted(self.source(stage), stage.source.dtype, stage.result.dtype)
            made = [_Storage(copy.map(np.ravel), linkers)]
        self.named.update(zip(stage.step.names, made))
        self.previous = made[stage.step.take]
        return results


def _reference(stage: Stage) -> Reference:
    plain, zero_point = REFERENCES[stage.operator.family], ZERO_POINTS.get(stage.args.get(VIA, ""))
    return plain if zero_point is None else partial(quantized, plain)


def evaluate(
    stages: Sequence[Stage], inputs: Mapping[str, Array | None], tensors: Sequence[dict[str, Array]]
) -> Evaluation:
    """`tensors` holds each step's constant tensor arguments."""
    machine, last = Machine(inputs), stages[-1]
    *_, computed = (machine.run(stage, constants) for stage, constants in zip(stages, tensors))
    held = machine.previous
    if computed is None:
        results = [held.read(flow) for flow in last.results]
    else:
        results = [value.reshaped(flow.shape) for value, flow in zip(computed, last.results)]
    return Evaluation(results, machine, held.read_as(last.result))


def winners(stage: Stage, x: Value) -> Value | None:
    """The indices that the forward pool of a backward stage gives, if its arguments settle them."""
    if isinstance(stage.axes[0], Fractional):
        return None
    operator = stage.operator.forward
    pool = Stage(stage.step, operator, stage.args, stage.source, stage.results * 2, stage.axes)
    return REFERENCES[operator.family](pool, x, {}).results[1]


def natural_indices(stage: Stage, x: Value) -> Array:
    """The indices that a case means when it gives none: such as a max pool could have made."""
    rank, shape = stage.operator.rank, stage.args["indices"].shape
    if stage.operator.is_backward and (found := winners(stage, x)):
        return found.data.reshape(shape)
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
    tensor = stage.args["_random_samples"]
    return DTYPES[tensor.dtype].round(spread(tensor.layout.size) * 0.99)
