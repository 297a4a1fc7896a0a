"""The types of tensor parameters that take only some values: indices, and a variance.

The default pattern and the search's patterns know nothing of such limits. plans/restrictions.py
asks these types for values that respect them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.resize import without_dim
from poolfuzz.cases.model.values import default_values
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import TensorParameter


class Restricted(TensorParameter):
    """A tensor that not all values suit. Each method concerns the argument `name` of `stage`."""

    def admitted(self, values: Array, stage: Stage, name: str) -> Array:
        """Returns the values, with each one that does not suit changed to one that does."""
        raise NotImplementedError

    def default_values(self, stage: Stage, name: str) -> Array:
        """Returns the flat values of a tensor that gives none."""
        tensor = stage.args[name]
        return self.admitted(default_values(tensor.layout.size, DTYPES[tensor.dtype]), stage, name)

    def drawn_values(self, stage: Stage, name: str, rng: np.random.Generator) -> Array:
        """Returns flat values for a search, if its patterns have given none."""
        return self.default_values(stage, name)


class NonNegative(Restricted):
    """A tensor such as a variance."""

    def admitted(self, values: Array, stage: Stage, name: str) -> Array:
        return np.asarray(np.abs(values))


@dataclass(frozen=True, kw_only=True, eq=False)
class Index(Restricted):
    """A tensor of positions along one dimension of the step's input."""

    size: Callable[[Stage, str], int]  # of that dimension
    counts_from_end: bool = True  # whether a position may be negative
    dtype: str | None = "int64"
    is_implied: bool = True
    is_differentiable: bool = False

    def in_range(self, values: Array, stage: Stage, name: str) -> Array:
        """Marks the values that are valid positions."""
        size = self.size(stage, name)
        return np.asarray((values >= (-size if self.counts_from_end else 0)) & (values < size))

    def admitted(self, values: Array, stage: Stage, name: str) -> Array:
        wrapped = values % max(self.size(stage, name), 1)
        return np.where(self.in_range(values, stage, name), values, wrapped)

    def default_values(self, stage: Stage, name: str) -> Array:
        """Counts down from the last position, and starts again if the positions run out."""
        downwards = -1 - np.arange(stage.args[name].layout.size)
        return np.asarray(downwards % max(self.size(stage, name), 1))

    def drawn_values(self, stage: Stage, name: str, rng: np.random.Generator) -> Array:
        """Draws positions that are shuffled, ascending, random, or only the first and the last."""
        count, size = stage.args[name].layout.size, max(self.size(stage, name), 1)
        style = rng.random()
        if style < 0.35:
            positions = np.resize(rng.choice(size, min(count, size), replace=False), count)
        elif style < 0.45:
            positions = np.arange(count) % size
        elif style < 0.85:
            positions = rng.integers(size, size=count)
        else:
            positions = rng.integers(2, size=count) * (size - 1)
        if self.counts_from_end and rng.random() < 0.4:
            positions = positions - size * rng.integers(2, size=count)
        return np.asarray(positions)

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        """Also drops each dimension, since an index's rank need not follow its input's."""
        if isinstance(value, Tensor) and len(value.shape) > 1:
            yield from (without_dim(value, dim) for dim in range(len(value.shape)))
        yield from super().smaller(value, shape)

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        """Also keeps the positions within a dimension that has shrunk from `old` to `new`."""
        value = super().renumbered(value, old, new)
        if not isinstance(value, Tensor) or value.values is None or not new:
            return value
        return replace(value, values=np.asarray(np.clip(value.values, -new, new - 1)))

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        """Yields positions that are all 0, and then all -1, which keep a repeat and a sign."""
        if isinstance(value, Tensor) and value.values is not None and value.values.any():
            yield replace(value, values=np.array(0))
            if value.values.min() < 0 and value.values.ndim:
                yield replace(value, values=np.array(-1))
