"""Views that reorder, repeat or skip elements by their strides."""

from collections.abc import Iterator
from typing import Any

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Layout, Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Flow, Outcome, Stage
from poolfuzz.cases.operators.parameters import Dimension, Dimensions, Integer, Integers, as_tuple
from poolfuzz.cases.operators.views import (
    dims_of,
    layout_of,
    refusing_long_steps,
    usable_stride,
    view_operator,
    wrap,
)

EXPAND_NOTHING = Step("expand", {"size": (-1,)})
# The scatters in joins.py share these with their views.
DIAGONAL_PARAMETERS = {
    "offset": Integer(default=0),
    "dim1": Dimension(default=0),
    "dim2": Dimension(default=1),
}
DIAGONAL_OFFSET = Feature[Stage]("diagonal offset", lambda stage: stage.args["offset"])
AS_STRIDED_PARAMETERS = {
    "size": Integers(avoids_zero=True),
    "stride": Integers(avoids_zero=True),
    "storage_offset": Integer(default=None),
}
STORAGE_OFFSET = Feature[Stage]("storage_offset", lambda s: s.args["storage_offset"] is not None)


def transpose(x: Layout, dim0: int, dim1: int) -> Layout:
    dims = dims_of(x)
    a, b = wrap(dim0, len(dims)), wrap(dim1, len(dims))
    dims[a], dims[b] = dims[b], dims[a]
    return layout_of(dims, x.offset)


def permute(x: Layout, dims: int | Shape) -> Layout:
    order = [wrap(dim, len(x.shape)) for dim in as_tuple(dims)]
    require(sorted(order) == list(range(len(x.shape))), "not a permutation")
    return layout_of([dims_of(x)[dim] for dim in order], x.offset)


def expand(x: Layout, size: int | Shape) -> Layout:
    sizes = as_tuple(size)
    added = len(sizes) - len(x.shape)
    require(added >= 0, "wrong tuple length")
    require(-1 not in sizes[:added], "negative size")
    dims = [(new, 0) for new in sizes[:added]]
    for new, (old, stride) in zip(sizes[added:], dims_of(x)):
        require(new < 0 or old in (new, 1), "expanding a dimension that is not 1")
        dims.append((old, stride) if new in (-1, old) else (new, 0))
    if any(new < -1 for new in sizes):
        raise Undefined("PyTorch does not check for sizes below -1")
    return layout_of(dims, x.offset)


def unfold(x: Layout, dimension: int, size: int, step: int) -> Layout:
    dims, dim = dims_of(x), wrap(dimension, len(x.shape))
    length, stride = dims[dim]
    require(step > 0, "stride not positive")
    require(0 <= size <= length, "length out of range")
    count = (length - size) // step + 1
    dims[dim] = (count, usable_stride(count, stride * step))
    return layout_of([*dims, (size, stride)], x.offset)


def diagonal(x: Layout, offset: int, dim1: int, dim2: int) -> Layout:
    dims = dims_of(x)
    a, b = wrap(dim1, len(dims)), wrap(dim2, len(dims))
    require(a != b, "dimension repeated")
    (rows, down), (columns, across) = dims[a], dims[b]
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset * across if offset > 0 else -offset * down
    kept = [dim for i, dim in enumerate(dims) if i not in (a, b)]
    return layout_of([*kept, (length, down + across)], x.offset + (start if length else 0))


def as_strided(x: Layout, size: Shape, stride: Shape, storage_offset: int | None) -> Layout:
    size, stride = as_tuple(size), as_tuple(stride)
    require(len(size) == len(stride), "wrong tuple length")
    require(min(size + stride, default=0) >= 0 and (storage_offset or 0) >= 0, "negative size")
    if not x.size:
        raise Undefined("an empty tensor has no promised storage")
    offset = x.offset if storage_offset is None else storage_offset
    if 0 in size:  # nothing is read, however far away
        return Layout(size, tuple(usable_stride(0, s) for s in stride), min(offset, limits.STORAGE))
    return Layout(size, tuple(map(usable_stride, size, stride)), offset)


def _within_storage(source: Flow, outcome: Outcome) -> Outcome:
    """Checks that `as_strided` stays inside a storage whose layout and length are known."""
    layout = outcome.results[0].layout
    if not source.promised:
        raise Undefined("as_strided reads a tensor whose layout is not promised")
    if layout.size and layout.span > source.storage and source.open_ended:
        raise Undefined("a case does not say how far a strided input's storage goes on")
    require(not layout.size or layout.span <= source.storage, "view past the storage")
    return outcome


class _Permutation(Dimensions):
    """The `dims` of `permute`, which must stay a permutation while the case shrinks."""

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        if isinstance(value, tuple) and shape:
            yield tuple(dim % len(shape) for dim in value)
        yield from super().smaller(value, shape)

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        kept = [d % rank for d in as_tuple(value) if d % rank != dim]
        return tuple(d - 1 if d > dim else d for d in kept)


class _ExpandedSizes(Integers):
    """The `size` of `expand`, whose last items belong to the input's dimensions."""

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        if len(as_tuple(value)) < rank:
            return value
        at = len(value) - rank + dim
        return value[:at] + value[at + 1 :]


def _as_permute(stage: Stage) -> Iterator[Step]:
    order = list(range(len(stage.source.shape)))
    a, b = stage.args["dim0"], stage.args["dim1"]
    order[a], order[b] = order[b], order[a]
    yield Step("permute", {"dims": tuple(order)})


def _with_fewer_dimensions(step: Step) -> Iterator[Step]:
    size, stride = as_tuple(step.args["size"]), as_tuple(step.args["stride"])
    if len(size) < 2:
        return
    for at in range(len(size)):
        yield step.with_args(size=size[:at] + size[at + 1 :], stride=stride[:at] + stride[at + 1 :])


def _overlaps(stage: Stage) -> bool:
    return stage.result.layout.shares_memory and not stage.source.layout.shares_memory


def _has_gaps(stage: Stage) -> bool:
    layout = stage.result.layout
    return layout.span - layout.offset > layout.size


_SPACING = (
    Feature("overlapping view", _overlaps, is_unusual=True),
    Feature("view with gaps", _has_gaps),
)
_UNFOLD = view_operator(
    unfold,
    {"dimension": Dimension(), "size": Integer(avoids_zero=True), "step": Integer()},
    plain={"dimension": 0, "size": 1, "step": 1},
    features=_SPACING,
)
_AS_STRIDED = view_operator(
    as_strided,
    AS_STRIDED_PARAMETERS,
    checked=_within_storage,
    plain={"size": (2, 2), "stride": (1, 2)},
    reads_storage=True,
    plainer_steps=_with_fewer_dimensions,
    features=(
        *_SPACING,
        Feature("zero stride", lambda stage: 0 in stage.result.layout.strides, is_unusual=True),
        STORAGE_OFFSET,
    ),
)

OPERATORS = [
    view_operator(
        transpose,
        {"dim0": Dimension(), "dim1": Dimension()},
        plain={"dim0": 0, "dim1": 1},
        general_forms=_as_permute,
    ),
    view_operator(permute, {"dims": _Permutation()}, plain={"dims": (1, 0)}),
    view_operator(expand, {"size": _ExpandedSizes(avoids_zero=True)}, plain={"size": (2, 2)}),
    refusing_long_steps(_UNFOLD, lambda args: [args["step"]]),
    view_operator(
        diagonal,
        DIAGONAL_PARAMETERS,
        features=(DIAGONAL_OFFSET,),
        adjoint=lambda stage: (Step("diagonal_scatter", stage.step.args), stage.source.shape),
    ),
    refusing_long_steps(
        _AS_STRIDED, lambda args: as_tuple(args["stride"]) + as_tuple(args["storage_offset"])
    ),
]
