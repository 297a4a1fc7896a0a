"""What each view operator does to a layout, and when it is invalid.

A rule returns the layouts of the results, or `Copy` if the result has storage of its own.
"""

from math import prod
from typing import NamedTuple

from poolfuzz.cases import limits
from poolfuzz.cases.errors import Undefined, require
from poolfuzz.cases.keys import parse_key
from poolfuzz.cases.layout import Layout, Shape, dense_strides

Dims = list[tuple[int, int]]  # size and stride


class Copy(NamedTuple):
    shape: Shape


def _dims(x: Layout) -> Dims:
    return list(zip(x.shape, x.strides))


def _layout(dims: Dims, offset: int) -> Layout:
    return Layout(tuple(size for size, _ in dims), tuple(stride for _, stride in dims), offset)


def _sequence(value: int | Shape) -> Shape:
    return value if isinstance(value, tuple) else (value,)


def wrap(dim: int, rank: int) -> int:
    if not rank:
        raise Undefined("operators differ in which dimensions a scalar has")
    require(-rank <= dim < rank, "dimension out of range")
    return dim % rank


def index(x: Layout, key: str) -> Layout:
    items = list(parse_key(key))
    if items.count(...) > 1:
        raise Undefined("a key has more than one ellipsis")
    if not x.shape and any(isinstance(item, int) for item in items):
        raise Undefined("a scalar is indexed")
    spare = len(x.shape) - sum(isinstance(item, int | slice) for item in items)
    require(spare >= 0, "too many indices")
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * spare
    source, dims, offset = iter(_dims(x)), [], x.offset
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
    return _layout(dims, offset)


def narrow(x: Layout, dim: int, start: int, length: int) -> Layout:
    dims, dim = _dims(x), wrap(dim, len(x.shape))
    size, stride = dims[dim]
    require(-size <= start <= size, "index out of range")
    start += size if start < 0 else 0
    require(0 <= length <= size - start, "length out of range")
    dims[dim] = (length, stride)
    return _layout(dims, x.offset + start * stride)


def select(x: Layout, dim: int, index: int) -> Layout:
    dims = _dims(x)
    size, stride = dims.pop(wrap(dim, len(dims)))
    require(-size <= index < size, "index out of range")
    return _layout(dims, x.offset + index % size * stride)


def transpose(x: Layout, dim0: int, dim1: int) -> Layout:
    dims = _dims(x)
    a, b = wrap(dim0, len(dims)), wrap(dim1, len(dims))
    dims[a], dims[b] = dims[b], dims[a]
    return _layout(dims, x.offset)


def permute(x: Layout, dims: int | Shape) -> Layout:
    order = [wrap(dim, len(x.shape)) for dim in _sequence(dims)]
    require(sorted(order) == list(range(len(x.shape))), "not a permutation")
    return _layout([_dims(x)[dim] for dim in order], x.offset)


def expand(x: Layout, size: int | Shape) -> Layout:
    sizes = _sequence(size)
    added = len(sizes) - len(x.shape)
    require(added >= 0, "wrong tuple length")
    if any(new < -1 for new in sizes):
        raise Undefined("PyTorch does not check for sizes below -1")
    require(all(new >= 0 for new in sizes[:added]), "negative size")
    dims = [(new, 0) for new in sizes[:added]]
    for new, (old, stride) in zip(sizes[added:], _dims(x)):
        require(new in (-1, old) or old == 1, "expanding a dimension that is not 1")
        dims.append((old, stride) if new in (-1, old) else (new, 0))
    return _layout(dims, x.offset)


def squeeze(x: Layout, dim: int | Shape | None) -> Layout:
    rank = len(x.shape)
    chosen = range(rank) if dim is None else [wrap(one, rank) for one in _sequence(dim)]
    require(len(set(chosen)) == len(chosen), "dimension repeated")
    return _layout([d for i, d in enumerate(_dims(x)) if d[0] != 1 or i not in chosen], x.offset)


def unsqueeze(x: Layout, dim: int) -> Layout:
    dims = _dims(x)
    dim = wrap(dim, len(dims) + 1)
    dims.insert(dim, (1, prod(dims[dim]) if dim < len(dims) else 1))
    return _layout(dims, x.offset)


def reshape(x: Layout, shape: int | Shape) -> Layout | Copy:
    sizes = _sequence(shape)
    require(all(size >= -1 for size in sizes) and sizes.count(-1) <= 1, "negative size")
    rest = prod(size for size in sizes if size != -1)
    require(rest or -1 not in sizes, "ambiguous size")
    sizes = tuple(x.size // rest if size == -1 else size for size in sizes)
    require(prod(sizes) == x.size, "element count differs")
    if not x.size:
        return Layout(sizes, dense_strides(sizes), x.offset)
    # Merge neighbours that are evenly spaced; each new dimension must then divide one such run.
    runs: Dims = []
    for size, stride in _dims(x):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    strides, (left, step) = [], runs.pop() if runs else (1, 1)
    for size in reversed(sizes):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return Copy(sizes)
        strides.append(step)
        left, step = left // size, step * size
    return Layout(sizes, tuple(reversed(strides)), x.offset)


def view(x: Layout, size: int | Shape) -> Layout | Copy:
    return reshape(x, size)  # the trace refuses the copy, if it knows the strides


def flatten(x: Layout, start_dim: int, end_dim: int) -> Layout | Copy:
    shape = x.shape or (1,)
    first, last = wrap(start_dim, len(shape)), wrap(end_dim, len(shape))
    require(first <= last, "dimensions out of order")
    if first == last and x.shape:
        return x
    return reshape(x, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


def split(x: Layout, split_size: int | Shape, dim: int) -> list[Layout]:
    size = x.shape[wrap(dim, len(x.shape))]
    if isinstance(split_size, tuple):
        lengths = list(split_size)
        if not lengths:
            raise Undefined("there are no results")
        require(min(lengths) >= 0 and sum(lengths) == size, "sections do not add up")
    else:
        require(split_size > 0 or split_size == size == 0, "size not positive")
        limits.within(size // max(split_size, 1), limits.JACOBIAN_PASSES, "the number of results")
        lengths = [min(split_size, size - at) for at in range(0, size, split_size or 1)] or [0]
    return [narrow(x, dim, sum(lengths[:i]), length) for i, length in enumerate(lengths)]


def unfold(x: Layout, dimension: int, size: int, step: int) -> Layout:
    dims, dim = _dims(x), wrap(dimension, len(x.shape))
    length, stride = dims[dim]
    require(step > 0, "stride not positive")
    require(0 <= size <= length, "length out of range")
    dims[dim] = ((length - size) // step + 1, stride * step)
    return _layout([*dims, (size, stride)], x.offset)


def diagonal(x: Layout, offset: int, dim1: int, dim2: int) -> Layout:
    dims = _dims(x)
    a, b = wrap(dim1, len(dims)), wrap(dim2, len(dims))
    require(a != b, "dimension repeated")
    (rows, down), (columns, across) = dims[a], dims[b]
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset * across if offset > 0 else -offset * down
    kept = [dim for i, dim in enumerate(dims) if i not in (a, b)]
    return _layout([*kept, (length, down + across)], x.offset + (start if length else 0))


def as_strided(x: Layout, size: Shape, stride: Shape, storage_offset: int | None) -> Layout:
    size, stride = _sequence(size), _sequence(stride)
    require(len(size) == len(stride), "wrong tuple length")
    require(min(size + stride, default=0) >= 0 and (storage_offset or 0) >= 0, "negative size")
    if not x.size:
        raise Undefined("an empty tensor has no promised storage")
    return Layout(size, stride, x.offset if storage_offset is None else storage_offset)
