"""`clone`, `flip`, `cat` and the scatters: each element is a copy of one of their tensors'."""

from collections.abc import Callable, Sequence

import numpy as np

from poolfuzz.cases.families.cat import members
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors, operand
from poolfuzz.oracles.links import linear
from poolfuzz.oracles.tolerance import Value


def numbered(values: Sequence[Value]) -> list[Array]:
    """Returns, in each tensor's shape, its elements' positions when all are laid end to end."""
    starts = np.cumsum([0, *(value.data.size for value in values)])
    pairs = zip(starts, (value.data for value in values))
    return [np.arange(start, start + data.size).reshape(data.shape) for start, data in pairs]


def end_to_end(values: Sequence[Value]) -> Value:
    """Returns the tensors as one flat vector, which is where a step's links start."""
    data = np.concatenate([value.data.ravel() for value in values])
    return Value(data, np.concatenate([value.bound().ravel() for value in values]))


def rearranged(
    x: Value, tensors: Tensors, names: Sequence[str], arrange: Callable[..., Array]
) -> Computed:
    """Returns the tensor that `arrange` makes of `x` and the tensor arguments `names`.

    `arrange` is applied to positions and not to values, which tells the source of each element.
    """
    values = [x, *(operand(tensors, name) for name in names)]
    sources = np.ravel(arrange(*numbered(values)))
    result = end_to_end(values).map(lambda flat: flat[sources])
    return Computed([result], lambda: [linear(sources[:, None], np.ones(1))], tuple(names))


def cat(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    listed = members(stage.args)
    others = [name for name in listed if name]

    def join(*positions: Array) -> Array:
        of = dict(zip([None, *others], positions))
        return np.concatenate([of[name] for name in listed], stage.args["dim"])

    return rearranged(x, tensors, others, join)


def scatter(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    def join(of_x: Array, of_src: Array) -> Array:
        assert stage.region
        stage.region.window(of_x.reshape(-1))[...] = of_src
        return of_x

    return rearranged(x, tensors, ["src"], join)


def flip(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    return rearranged(x, tensors, [], lambda of_x: np.flip(of_x, stage.args["dims"]))


def clone(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    return Computed([x])


_VIEWS = ("slice", "select", "diagonal", "as_strided")
REFERENCES = {
    "cat": cat,
    "clone": clone,
    "flip": flip,
    **{f"{view}_scatter": scatter for view in _VIEWS},
}
