"""Views of a part: `index`, and `narrow`, `select` and `split`, which it can stand for."""

from collections.abc import Iterator

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Layout, Shape
from poolfuzz.cases.operators.keys import WHOLE, Item, Key, format_key, parse_key
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import Args, Dimension, Integer, Integers
from poolfuzz.cases.operators.views import (
    dims_of,
    layout_of,
    refusing_long_steps,
    view_operator,
    wrap,
)

IDENTITY = Step("index", {"key": ":"})


def index(x: Layout, key: str) -> Layout:
    """Returns the layout of `x[key]`, where `key` is text such as "1:, ..., None"."""
    items = list(parse_key(key))
    if not x.shape and any(isinstance(item, int) for item in items):
        raise Undefined("a scalar is indexed")
    spare = len(x.shape) - sum(isinstance(item, int | slice) for item in items)
    require(spare >= 0, "too many indices")
    if items.count(...) > 1:
        steps = [item.step for item in items if isinstance(item, slice) and item.step is not None]
        require(min(steps, default=1) > 0, "slice step not positive")
        raise Undefined("a key has more than one ellipsis")
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * spare
    source = iter(dims_of(x))
    dims = []
    offset = x.offset
    for item in items:
        if item is None:
            dims.append((1, 1))
            continue
        size, stride = next(source)
        if isinstance(item, slice):
            require(item.step is None or item.step > 0, "slice step not positive")
            start, stop, step = item.indices(size)
            length = len(range(start, stop, step))
            dims.append((length, stride * step if length > 1 else stride))
        else:
            assert isinstance(item, int)
            require(-size <= item < size, "index out of range")
            start = item % size
        offset += start * stride
    return layout_of(dims, offset)


def narrow(x: Layout, dim: int, start: int, length: int) -> Layout:
    dims, dim = dims_of(x), wrap(dim, len(x.shape))
    size, stride = dims[dim]
    require(-size <= start <= size, "index out of range")
    start += size if start < 0 else 0
    require(0 <= length <= size - start, "length out of range")
    dims[dim] = (length, stride)
    return layout_of(dims, x.offset + start * stride)


def select(x: Layout, dim: int, index: int) -> Layout:
    dims = dims_of(x)
    size, stride = dims.pop(wrap(dim, len(dims)))
    require(-size <= index < size, "index out of range")
    return layout_of(dims, x.offset + index % size * stride)


def split(x: Layout, split_size: int | Shape, dim: int) -> list[Layout]:
    size = x.shape[wrap(dim, len(x.shape))]
    if isinstance(split_size, tuple):
        lengths = list(split_size)
        require(min(lengths, default=0) >= 0 and sum(lengths) == size, "sections do not add up")
        if not lengths:
            raise Undefined("there are no results")
    else:
        require(split_size > 0 or split_size == size == 0, "size not positive")
        limits.within(size // max(split_size, 1), limits.JACOBIAN_PASSES, "the number of results")
        lengths = [min(split_size, size - at) for at in range(0, size, split_size or 1)] or [0]
    return [narrow(x, dim, sum(lengths[:i]), length) for i, length in enumerate(lengths)]


def _indexing(stage: Stage, item: Item) -> Iterator[Step]:
    """Yields the `index` step that applies `item` to the stage's `dim`."""
    dim = wrap(stage.args["dim"], len(stage.source.shape))
    yield IDENTITY.with_args(key=format_key([*[WHOLE] * dim, item]))


def _narrow_as_index(stage: Stage) -> Iterator[Step]:
    start = stage.args["start"] % max(stage.source.shape[stage.args["dim"]], 1)
    return _indexing(stage, slice(start, start + stage.args["length"]))


def _split_as_index(stage: Stage) -> Iterator[Step]:
    lengths = [flow.shape[stage.args["dim"]] for flow in stage.results[: stage.step.take + 1]]
    return _indexing(stage, slice(sum(lengths[:-1]), sum(lengths)))


def _narrow_adjoint(stage: Stage) -> tuple[Step, Shape]:
    """Returns the step that computes the gradient, and the shape of that step's input."""
    dim, shape = stage.args["dim"], stage.source.shape
    start = stage.args["start"] % max(shape[dim], 1)
    bounds = {"dim": dim, "start": start, "end": start + stage.args["length"]}
    return Step("slice_scatter", bounds), shape


def _slice_steps(args: Args) -> list[int]:
    return [item.step or 1 for item in parse_key(args["key"]) if isinstance(item, slice)]


_INDEX = view_operator(
    index,
    {"key": Key()},
    plain={"key": "1:"},
    call=lambda operator, x, given: f"{x}[{given['key']}]",
)
OPERATORS = [
    refusing_long_steps(_INDEX, _slice_steps),
    view_operator(
        narrow,
        {"dim": Dimension(), "start": Integer(), "length": Integer()},
        plain={"dim": 0, "start": 0, "length": 1},
        general_forms=_narrow_as_index,
        adjoint=_narrow_adjoint,
    ),
    view_operator(
        select,
        {"dim": Dimension(), "index": Integer()},
        plain={"dim": 0, "index": 0},
        general_forms=lambda stage: _indexing(stage, stage.args["index"]),
        adjoint=lambda stage: (Step("select_scatter", stage.step.args), stage.source.shape),
    ),
    view_operator(
        split,
        {"split_size": Integers(), "dim": Dimension(default=0)},
        plain={"split_size": 1},
        has_several_results=lambda args: True,
        general_forms=_split_as_index,
    ),
]
