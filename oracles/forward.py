"""What each family of operators computes, in float64 or exact integers."""

from collections.abc import Callable, Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.errors import Undefined, require
from poolfuzz.cases.family import Stage
from poolfuzz.cases.views import reduced_dims
from poolfuzz.oracles import tolerance
from poolfuzz.oracles.links import Choice, Either, Linear, Link, Piece, Power, linear
from poolfuzz.oracles.tolerance import Value, close, magnitude, settled
from poolfuzz.oracles.windows import Windows, divisors, windows

Tensors = Mapping[str, Array]  # a step's tensor arguments


class Computed(NamedTuple):
    results: list[Value]  # in row-major order, of any shape
    links: Callable[[], list[Link]]  # only derivatives need them


def _total(taps: Value, dtype: Dtype, divisor: Array | int = 1) -> Value:
    """The sum along the last dimension, divided. Integers are divided towards zero."""
    sums, size = taps.data.sum(-1), magnitude(taps.data).sum(-1)
    terms, accumulator = taps.data.shape[-1], dtype.accumulator
    rounded_up = size * (1 + terms * accumulator.roundoff * 2)
    error = np.where(rounded_up < accumulator.highest, 0.0, np.inf)
    if taps.error is not None:
        error = error + taps.error.sum(-1)
    if not dtype.is_float:
        return Value(np.sign(sums) * np.sign(divisor) * (np.abs(sums) // np.abs(divisor)), error)
    error = (error + size * tolerance.summation(terms, dtype)) / np.abs(divisor)
    return settled(sums / divisor, error + (size > 0) * (terms * dtype.tiny), dtype)


def _raised(x: Value, exponent: float, dtype: Dtype) -> Value:
    data = x.data**exponent
    if not dtype.is_float:
        return settled(
            data, np.where(magnitude(x.data) ** 2 < dtype.highest, x.bound(), np.inf), dtype
        )
    error = magnitude(data) * tolerance.power(exponent, data, dtype) + (x.data != 0) * dtype.tiny
    if x.error is not None:
        for edge in ((x.data - x.error) ** exponent, (x.data + x.error) ** exponent):
            error = error + np.where(close(edge, data, None), 0, np.abs(edge - data))
        error = np.where(x.error == np.inf, np.inf, error)
    overflowed = np.isinf(data) & np.isfinite(x.data)
    unsettled = (x.data == -np.inf) & bool(exponent % 1)  # pow gives infinity, and sqrt NaN
    return settled(data, np.where(overflowed | unsettled, np.inf, error), dtype)


def _maxima(x: Value, frame: Windows, dtype: Dtype) -> tuple[Value, Array]:
    """Each window's maximum, and the taps that may be it."""
    taps = frame.gather(x.data, -np.inf if dtype.is_float else dtype.lowest)
    best = taps.max(-1)
    if x.error is None:
        candidates, error = taps == best[..., None], None
    else:
        errors = frame.gather(x.error, 0)
        floor = np.where(errors == np.inf, -np.inf, taps - errors).max(-1, keepdims=True)
        candidates = taps + errors >= floor
        error = errors.max(-1)
        candidates |= (error == np.inf)[..., None]
    return Value(best, error), (candidates | (taps != taps)) & frame.inside


def _indices(frame: Windows, candidates: Array) -> Value:
    positions = np.broadcast_to(frame.positions, candidates.shape)
    first = np.take_along_axis(positions, candidates.argmax(-1)[..., None], -1)[..., 0]
    choices = candidates.sum(-1)

    def legal(observed: Array) -> Array:
        given = observed.reshape(first.shape)
        is_candidate = (candidates & (positions == given[..., None])).any(-1)
        is_inside = (given >= 0) & (given < frame.plane)  # all that an empty window can promise
        return np.where(choices > 0, is_candidate, is_inside).reshape(observed.shape)

    return Value(first, np.where(choices == 1, 0.0, np.inf), legal)


def _choice(frame: Windows, best: Value, candidates: Array) -> Choice:
    shape = (best.data.size, candidates.shape[-1])
    inside = np.broadcast_to(frame.inside, candidates.shape)
    free = ~(best.data > -np.inf) | (best.bound() == np.inf)  # -inf ties with the padding
    sources = frame.sources(len(candidates)).reshape(shape)
    return Choice(sources, candidates.reshape(shape), inside.reshape(shape), free.reshape(-1))


def max_pool(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    frame = windows(stage, tensors.get("_random_samples"))
    best, candidates = _maxima(x, frame, DTYPES[stage.source.dtype])
    results = [best, _indices(frame, candidates)] if len(stage.results) > 1 else [best]
    return Computed(results, lambda: [_choice(frame, best, candidates)])


def _averaging(frame: Windows, planes: int, divisor: Array) -> Linear:
    return linear(frame.sources(planes), frame.inside / divisor[:, None])


def avg_pool(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    frame, divisor = windows(stage), divisors(stage)
    mean = _total(x.map(lambda a: frame.gather(a, 0)), DTYPES[stage.source.dtype], divisor)
    return Computed([mean], lambda: [_averaging(frame, len(mean.data), divisor)])


def _with_negatives(x: Value, frame: Windows) -> tuple[Value, Windows, Linear]:
    """Each plane followed by its negative, so that a maximum is the largest magnitude."""
    sources = np.tile(np.arange(x.data.size).reshape(-1, frame.plane), 2)
    signs = np.repeat([1, -1], frame.plane)
    twice = x.map(lambda a: a.reshape(-1)[sources])
    positions = np.concatenate([frame.positions, frame.positions + frame.plane], -1)
    wider = Windows(positions, np.tile(frame.inside, 2), 2 * frame.plane)
    mirror = linear(sources[..., None], signs[:, None])
    return Value(twice.data * signs, twice.error), wider, mirror


def _infinite_norm(x: Value, frame: Windows, dtype: Dtype) -> Computed:
    """PyTorch documents the maximum, and from 2.13 the largest magnitude. Both are taken."""
    best, candidates = _maxima(x, frame, dtype)
    mirrored, wider, mirror = _with_negatives(x, frame)
    largest, extremes = _maxima(mirrored, wider, dtype)

    def legal(observed: Array) -> Array:
        verdicts = [value.accepts(observed.reshape(best.data.shape)) for value in (best, largest)]
        return max(verdicts, key=np.count_nonzero).reshape(observed.shape)

    def links() -> list[Link]:
        of_magnitudes: list[Piece] = [mirror, _choice(wider, largest, extremes)]
        return [Either(([_choice(frame, best, candidates)], of_magnitudes))]

    error = np.where(close(largest.data, best.data, None), best.bound(), np.inf)
    return Computed([Value(best.data, error, legal)], links)


def _sums_to_zero(x: Value, frame: Windows, p: float, dtype: Dtype) -> Array:
    """The windows whose powers sum to exactly zero, however a backend raises and adds them."""
    taps = frame.gather(x.data, 0)
    is_exact = (frame.gather(x.bound(), 0) == 0) & (taps == np.rint(taps))
    is_exact &= (p == 1) | (np.abs(taps) <= 1)
    adds_exactly = np.abs(taps).sum(-1) * dtype.roundoff <= 1
    return np.asarray(is_exact.all(-1) & adds_exactly & ((taps**p).sum(-1) == 0)).ravel()


def lp_pool(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    frame, dtype, p = windows(stage), DTYPES[stage.source.dtype], stage.args["norm_type"]
    if p == np.inf:
        return _infinite_norm(x, frame, dtype)
    # PyTorch scales the average by the kernel's size, also where a window overhangs the input.
    divisor, size = divisors(stage), prod(axis.width for axis in stage.axes)
    total = _total(_raised(x, p, dtype).map(lambda a: frame.gather(a, 0)), dtype, divisor / size)

    def links() -> list[Link]:
        regular = np.where(np.abs(total.data) > 8 * total.bound(), total.data, np.nan)
        scaling = linear(np.arange(regular.size)[:, None], np.array(size))
        mean = _averaging(frame, len(regular), divisor)
        flat = _sums_to_zero(x, frame, p, dtype)
        # Below p = 1 the slope at zero is infinite, which must not spoil a window's zero gradient.
        only_in_flat = np.zeros(x.data.size, bool)
        only_in_flat[mean.columns] = True
        only_in_flat[mean.columns[~flat[mean.rows]]] = False
        return [Power(p, flat=only_in_flat), mean, scaling, Power(1 / p, regular.ravel(), flat)]

    return Computed([_raised(total, 1 / p, dtype)], links)


def _targets(indices: Array, rank: int, plane: int) -> Array | None:
    """Indices into planes as positions in the whole tensor; None if one is out of range."""
    if ((indices < 0) | (indices >= plane)).any():
        return None
    rows = indices.reshape(prod(indices.shape[:-rank]), prod(indices.shape[-rank:]))
    return np.asarray(rows + plane * np.arange(len(rows))[:, None]).reshape(-1)


def max_unpool(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    rank, size = stage.operator.rank, stage.result.layout.size
    targets = _targets(tensors["indices"], rank, prod(stage.result.shape[-rank:]))
    require(targets is not None, "index out of range")
    assert targets is not None
    given, writers = x.map(np.ravel), np.bincount(targets, minlength=size)
    data, error = np.zeros(size), np.zeros(size)
    data[targets[::-1]] = given.data[::-1]  # the first writer wins, as it does in the derivative
    error[targets] = given.bound()
    disputed = targets[writers[targets] > 1]
    error[disputed] = np.inf

    def legal(observed: Array) -> Array:
        flat = observed.reshape(-1)
        accepted = (writers == 0) & (flat == 0)
        accepted[targets[given.accepts(flat[targets])]] = True  # any one writer may win
        return np.asarray(accepted).reshape(observed.shape)

    def links() -> list[Link]:
        order = np.argsort(targets, kind="stable")
        place = np.arange(len(order)) - (writers.cumsum() - writers)[targets[order]]
        sources = np.full((size, writers.max(initial=1)), -1)
        sources[targets[order], place] = order
        return [Choice(sources, sources >= 0, sources >= 0, writers > 1)]

    return Computed([Value(data, error, legal)], links)


def backward(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    """The transpose of the pool's linear map, applied to grad_output."""
    rank, size, dtype = stage.operator.rank, x.data.size, DTYPES[stage.source.dtype]
    gradient = tensors["grad_output"].reshape(-1)
    if "indices" in tensors:
        targets = _targets(tensors["indices"], rank, prod(stage.source.shape[-rank:]))
        if targets is None:
            raise Undefined("backward kernels do not check their indices")
        shares = gradient
    else:
        pool = _averaging(windows(stage), prod(stage.source.shape[:-rank]), divisors(stage))
        targets, shares = pool.columns, pool.weights * gradient[pool.rows]
    terms, sizes = (
        np.bincount(targets, minlength=size),
        np.bincount(targets, magnitude(shares), size),
    )
    error = sizes * tolerance.summation(int(terms.max(initial=0)), dtype) + terms * dtype.tiny
    if "indices" in tensors:
        error = error * (terms > 1)
    error = np.where(sizes + error < dtype.highest, error, np.inf)
    nothing = np.zeros(0, np.intp)
    result = Value(np.bincount(targets, shares, size).astype(np.float64), error)
    return Computed([result], lambda: [Linear(nothing, nothing, np.zeros(0), size)])


def _reduction(stage: Stage) -> Array:
    """For each output of a reduction, the positions of its inputs."""
    shape = stage.source.shape
    dims = sorted(reduced_dims(stage.args, len(shape)))
    moved = np.moveaxis(np.arange(prod(shape)).reshape(shape), dims, range(-len(dims), 0))
    return moved.reshape(stage.result.layout.size, prod(shape[dim] for dim in dims))


def sum_(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    sources = _reduction(stage)
    total = _total(x.map(lambda a: a.reshape(-1)[sources]), DTYPES[stage.result.dtype])
    return Computed([total], lambda: [linear(sources, np.ones(1))])


def argmax(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    sources = _reduction(stage)
    count = sources.shape[1]
    frame = Windows(np.arange(count)[None, None], np.ones((1, 1, count), bool), count)
    rows = x.map(lambda a: a.reshape(-1)[sources])
    best, candidates = _maxima(rows, frame, DTYPES[stage.source.dtype])
    # Unlike a pool, argmax documents that the first of several equal maxima wins.
    exact = (best.bound() == 0) & (best.data == best.data)
    candidates &= ~exact[..., None] | (candidates.cumsum(-1) == 1)
    return Computed([_indices(frame, candidates)], list)


def square(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    return Computed([_raised(x, 2, DTYPES[stage.source.dtype])], lambda: [Power(2)])


_WRITES: dict[str, Callable[[Array, float], Array]] = {
    "add_": lambda x, number: x + number,
    "sub_": lambda x, number: x - number,
    "mul_": lambda x, number: x * number,
    "fill_": lambda x, number: np.full_like(x, number),
    "zero_": lambda x, number: np.zeros_like(x),
    "neg_": lambda x, number: -x,
}


def write(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    dtype, change = DTYPES[stage.source.dtype], _WRITES[stage.step.op]
    number = next(iter(stage.args.values()), 0)
    rough = change(x.data.astype(np.float64), number)  # shows an overflow that integers would hide
    size = magnitude(rough) + abs(number)
    error = x.bound() * max(abs(number), 1) + 3 * dtype.roundoff * size + dtype.tiny
    fits = ~np.isfinite(x.data) | ((dtype.lowest <= rough) & (rough < dtype.highest))
    return Computed([Value(change(x.data, number), np.where(fits, error, np.inf))], list)


FAMILIES: dict[str, Callable[[Stage, Value, Tensors], Computed]] = {
    "max_pool": max_pool,
    "adaptive_max_pool": max_pool,
    "fractional_max_pool": max_pool,
    "avg_pool": avg_pool,
    "adaptive_avg_pool": avg_pool,
    "lp_pool": lp_pool,
    "max_unpool": max_unpool,
    "sum": sum_,
    "argmax": argmax,
    "square": square,
    "write": write,
}


def compute(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    family = backward if stage.operator.role == "backward" else FAMILIES[stage.operator.family]
    return family(stage, x, tensors)
