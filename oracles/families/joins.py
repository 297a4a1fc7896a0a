"""`clone`, `cat` and the scatters: each element is one of the input's or of the other tensor's."""

from collections.abc import Callable

import numpy as np

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors, operand
from poolfuzz.oracles.links import copying
from poolfuzz.oracles.tolerance import Value


def _joined(x: Value, other: Value, join: Callable[[Array, Array], Array]) -> Computed:
    """Returns the tensor that `join` makes of `x` and `other`.

    `join` is applied to positions and not to values, which tells the source of each element. The
    positions in `other` are numbered after those in `x`.
    """
    count = x.data.size
    of_x, of_other = np.arange(count), count + np.arange(other.data.size)
    sources = join(of_x.reshape(x.data.shape), of_other.reshape(other.data.shape)).ravel()
    data = np.append(x.data, other.data)[sources]
    error = np.append(x.bound(), other.bound())[sources]
    return Computed([Value(data, error)], lambda: [copying(sources, sources < count, data)])


def cat(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    dim = stage.args["dim"]
    return _joined(x, operand(tensors, "other"), lambda *both: np.concatenate(both, dim))


def scatter(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    def join(of_x: Array, of_other: Array) -> Array:
        assert stage.region
        stage.region.window(of_x.reshape(-1))[...] = of_other
        return of_x

    return _joined(x, operand(tensors, "src"), join)


def clone(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    return Computed([x])


_VIEWS = ("slice", "select", "diagonal", "as_strided")
REFERENCES = {"cat": cat, "clone": clone, **{f"{view}_scatter": scatter for view in _VIEWS}}
