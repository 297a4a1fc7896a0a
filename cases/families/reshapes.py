"""Views that keep the elements' order: `reshape`, and those that it can stand for."""

from collections.abc import Iterator
from math import prod

from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.errors import require
from poolfuzz.cases.model.layout import Layout, Shape, dense_strides
from poolfuzz.cases.operators.operator import Flow, Outcome, Stage
from poolfuzz.cases.operators.parameters import Dimension, Dimensions, Integers, as_tuple
from poolfuzz.cases.operators.views import (
    NOT_VIEWABLE,
    Copy,
    Dims,
    dims_of,
    layout_of,
    view_operator,
    wrap,
)


def squeeze(x: Layout, dim: int | Shape | None) -> Layout:
    rank = len(x.shape)
    chosen = range(rank) if dim is None else [wrap(one, rank) for one in as_tuple(dim)]
    require(len(set(chosen)) == len(chosen), "dimension repeated")
    dropped = [at for at in chosen if x.shape[at] == 1]
    return layout_of([pair for at, pair in enumerate(dims_of(x)) if at not in dropped], x.offset)


def unsqueeze(x: Layout, dim: int) -> Layout:
    dims = dims_of(x)
    dim = wrap(dim, len(dims) + 1)
    dims.insert(dim, (1, prod(dims[dim]) if dim < len(dims) else 1))
    return layout_of(dims, x.offset)


def reshape(x: Layout, shape: int | Shape) -> Layout | Copy:
    """Returns the layout of a view with the new shape, or Copy if no strides can give it."""
    sizes = as_tuple(shape)
    require(all(size >= -1 for size in sizes) and sizes.count(-1) <= 1, "negative size")
    rest = prod(size for size in sizes if size != -1)
    require(rest or -1 not in sizes, "ambiguous size")
    sizes = tuple(x.size // rest if size == -1 else size for size in sizes)
    require(prod(sizes) == x.size, "element count differs")
    if not x.size:
        return Layout(sizes, dense_strides(sizes), x.offset)
    # Merge neighbouring dimensions into runs of evenly spaced elements. A view exists if the new
    # dimensions, taken from the innermost, divide up one run after another.
    runs: Dims = []
    for size, stride in dims_of(x):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    strides = []
    left, step = runs.pop() if runs else (1, 1)  # what remains of the run, and its stride
    for size in reversed(sizes):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return Copy(sizes)
        strides.append(step)
        left, step = left // size, step * size
    return Layout(sizes, tuple(reversed(strides)), x.offset)


def view(x: Layout, size: int | Shape) -> Layout | Copy:
    return reshape(x, size)


def flatten(x: Layout, start_dim: int, end_dim: int) -> Layout | Copy:
    shape = x.shape or (1,)
    first, last = wrap(start_dim, len(shape)), wrap(end_dim, len(shape))
    require(first <= last, "dimensions out of order")
    if first == last and x.shape:
        return x
    return reshape(x, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


def _without_copy(source: Flow, outcome: Outcome) -> Outcome:
    """Makes `view` invalid where it would need a copy. With unknown strides, it may raise."""
    require(outcome.aliases or not source.promised, NOT_VIEWABLE)
    return outcome._replace(may_raise=not source.promised)


def _as_reshape(stage: Stage) -> Iterator[Step]:
    yield Step("reshape", {"shape": stage.result.shape})


OPERATORS = [
    view_operator(squeeze, {"dim": Dimensions(default=None)}, general_forms=_as_reshape),
    view_operator(unsqueeze, {"dim": Dimension()}, plain={"dim": 0}, general_forms=_as_reshape),
    view_operator(
        view,
        {"size": Integers(avoids_zero=True)},
        checked=_without_copy,
        plain={"size": (2, 2)},
        general_forms=_as_reshape,
    ),
    view_operator(reshape, {"shape": Integers()}, plain={"shape": (2, 2)}, may_copy=True),
    view_operator(
        flatten,
        {"start_dim": Dimension(default=0), "end_dim": Dimension(default=-1)},
        may_copy=True,
        general_forms=_as_reshape,
    ),
]
