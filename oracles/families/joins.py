"""`clone`, `cat` and the scatters: each element is one of the input's or of the other tensor's."""

from collections.abc import Callable

import numpy as np

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.links import Link, linear
from poolfuzz.oracles.operands import operand
from poolfuzz.oracles.tolerance import Value


def _joined(x: Value, other: Value, join: Callable[[Array, Array], Array]) -> Computed:
    """`join` arranges the positions in `x`, and those in `other`, which follow them."""
    count = x.data.size
    ours, theirs = np.arange(count), count + np.arange(other.data.size)
    sources = join(ours.reshape(x.data.shape), theirs.reshape(other.data.shape)).ravel()
    data = np.append(x.data, other.data)[sources]

    def links() -> list[Link]:
        copying = linear(sources[:, None], sources[:, None] < count)
        return [copying._replace(constant=np.where(sources < count, 0, data))]

    return Computed([Value(data, np.append(x.bound(), other.bound())[sources])], links)


def cat(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    dim = stage.args["dim"]
    return _joined(x, operand(tensors, "other"), lambda *both: np.concatenate(both, dim))


def scatter(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    def join(ours: Array, theirs: Array) -> Array:
        assert stage.region
        stage.region.window(ours.reshape(-1))[...] = theirs
        return ours

    return _joined(x, operand(tensors, "src"), join)


def clone(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    return Computed([x])


_VIEWS = ("slice", "select", "diagonal", "as_strided")
REFERENCES = {"cat": cat, "clone": clone, **{f"{view}_scatter": scatter for view in _VIEWS}}
