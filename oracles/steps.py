"""Runs a case's steps on a storage, so that views alias as they do in PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.dtypes import DTYPES, Array
from poolfuzz.cases.family import Flow, Stage
from poolfuzz.cases.layout import Layout
from poolfuzz.cases.operators import family_files
from poolfuzz.cases.values import spread
from poolfuzz.cases.windows import Fractional, Sliding
from poolfuzz.oracles import families
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.links import Link, linear
from poolfuzz.oracles.tolerance import Value

REFERENCES: dict[str, Callable[[Stage, Value, Tensors], Computed]] = {
    family: each for file in family_files(families) for family, each in file.REFERENCES.items()
}


class Evaluation(NamedTuple):
    results: list[Value]
    base: Value  # the input's storage afterwards
    linkers: list[Callable[[], list[Link]]]

    def links(self) -> list[Link]:
        return [link for linker in self.linkers for link in linker()]


def _reading(flow: Flow) -> list[Link]:
    if flow.layout.is_plain and flow.layout.size == flow.storage:
        return []
    return [linear(flow.layout.positions().reshape(-1, 1), np.ones(1))]


def _written(storage: Value, layout: Layout, value: Value) -> Value:
    data, error = storage.data.copy(), storage.bound().copy()
    layout.window(data)[...], layout.window(error)[...] = value.data, value.bound()
    return Value(data, error)


def evaluate(
    stages: Sequence[Stage], base: Array, tensors: Sequence[dict[str, Array]]
) -> Evaluation:
    """`tensors` holds each step's tensor arguments."""
    storage = first = Value(base)
    results: list[Value] | None = None
    linkers: list[Callable[[], list[Link]]] = []
    for stage, arguments in zip(stages, tensors):
        results = None
        if stage.operator.role == "view" and stage.aliases:
            continue
        x = storage.map(stage.source.layout.window)
        linkers.append(partial(_reading, stage.source))
        if stage.operator.role == "view":
            storage = x.map(np.ravel)
            continue
        computed = REFERENCES[stage.operator.family](stage, x, arguments)
        linkers.append(computed.links)
        if stage.aliases:
            changed = _written(storage, stage.source.layout, computed.results[0])
            storage, first = changed, changed if storage is first else first
        else:
            results = computed.results
            storage = results[stage.step.take].map(np.ravel)
    last = stages[-1]
    linkers.append(partial(_reading, last.result))
    if results is None:
        return Evaluation([storage.map(f.layout.window) for f in last.results], first, linkers)
    shaped = [value.reshaped(flow.shape) for value, flow in zip(results, last.results)]
    return Evaluation(shaped, first, linkers)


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
    if stage.operator.role == "backward" and (found := winners(stage, x)):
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
