"""Interpolation, one axis after the other. oracles/resampling.py has the weights for an axis."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from poolfuzz.cases.families.interpolate import NEAREST_MODES, sampled_axes
from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.resizing import Resized
from poolfuzz.cases.plans.trace import apply
from poolfuzz.oracles import resampling, tolerance
from poolfuzz.oracles.families.avg_pool import avg_pool
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.links import Linear, Link
from poolfuzz.oracles.resampling import Taps
from poolfuzz.oracles.tolerance import Value, close

Pass = tuple[int, Taps]  # a dimension, and how it is resampled


def _taps(stage: Stage, axis: Resized) -> Taps:
    mode, dtype = stage.args["mode"], DTYPES[stage.source.dtype]
    if mode in NEAREST_MODES:
        return resampling.nearest(axis, is_centred=mode == "nearest-exact")
    align_corners = bool(stage.args["align_corners"])
    if stage.args.get("antialias"):
        filter_ = resampling.ANTIALIASED_CUBIC if mode == "bicubic" else resampling.LINEAR
        return resampling.antialiased(axis, filter_, dtype, align_corners=align_corners)
    filter_ = resampling.CUBIC if mode == "bicubic" else resampling.LINEAR
    return resampling.filtered(axis, filter_, dtype, align_corners=align_corners)


@lru_cache(maxsize=4)  # every input of a program asks again
def _passes(stage: Stage) -> list[Pass]:
    """Returns a pass for each axis. Those that shrink most come first, which saves memory."""
    axes = sorted(enumerate(sampled_axes(stage), 2), key=lambda one: one[1].output / one[1].size)
    return [(dim, _taps(stage, axis)) for dim, axis in axes]


def _weighted(x: Array, dim: int, sources: Array, weights: Array) -> Array:
    """Returns the weighted sums of `x` along `dim`. A weight of zero hides even an infinity."""
    terms = np.where(weights != 0, np.moveaxis(x, dim, -1)[..., sources] * weights, 0)
    return np.asarray(np.moveaxis(terms.sum(-1), -1, dim))


def _copied(x: Value, passes: Sequence[Pass], dtype: Dtype) -> Value:
    """Returns the result of a nearest mode, in which a sample on an edge may take either side."""

    def taking(sides: Sequence[int]) -> Callable[[Array], Array]:
        by_dim = {dim: taps.sources[:, side] for (dim, taps), side in zip(passes, sides)}
        planes = map(np.arange, x.data.shape[:2])
        grid = np.ix_(*planes, *(by_dim[dim] for dim in sorted(by_dim)))
        return lambda array: array[grid]

    choices = product(*((0, 1) if taps.slack.any() else (0,) for _, taps in passes))
    first, *others = (x.map(taking(sides)) for sides in choices)
    if not others:
        return first
    error = first.bound()
    for other in others:
        gap = np.abs(other.data - first.data) if dtype.is_float else np.inf
        gap = np.where(close(other.data, first.data, None), 0, gap)
        error = np.maximum(error, np.where(np.isnan(gap), np.inf, gap) + other.bound())

    def legal(observed: Array) -> Array:
        return np.asarray(np.any([one.accepts(observed) for one in (first, *others)], axis=0))

    return Value(first.data, error, legal)


def _blended(x: Value, passes: Sequence[Pass], dtype: Dtype) -> Value:
    """Returns the result of a weighted mode for floats. It is open near an infinity or a NaN."""
    data, error = x.data, x.bound()
    for dim, (sources, weights, slack) in passes:
        # A kernel may subtract two neighbours, which overflows before either of them does.
        size = np.where(np.abs(data) + error < dtype.highest / 2, np.abs(data), np.inf)
        rounding = np.abs(weights) * tolerance.summation(sources.shape[-1], dtype)
        carried = _weighted(error, dim, sources, np.abs(weights) + slack)
        underflow = sources.shape[-1] * dtype.tiny
        error = carried + _weighted(size, dim, sources, slack + rounding) + underflow
        data = _weighted(data, dim, sources, weights)
    if np.isfinite(x.data).all():
        return Value(data, error)

    def surely_reached_by(marked: Array) -> Array:
        marked = marked & (x.bound() < np.inf)
        for dim, (sources, weights, slack) in passes:
            marked = _weighted(marked, dim, sources, np.abs(weights) > slack) > 0
        return marked

    # An infinity may become NaN, as in `a + (b - a) * t`, but never a number.
    error = np.where(surely_reached_by(np.isnan(x.data)), 0, error)
    is_lost = surely_reached_by(np.isinf(x.data))
    return Value(
        data, error, lambda seen: close(seen, data, error) & ~(is_lost & np.isfinite(seen))
    )


def _blended_bytes(x: Value, passes: Sequence[Pass], dtype: Dtype) -> Value:
    """Returns the result of a weighted mode for uint8.

    A kernel may round and saturate only its result, or also the rows before it turns to columns.
    """
    rows_first = sorted(passes, key=lambda one: -one[0])
    exact = saturated = x.data.astype(np.float64)
    error = x.bound()
    for dim, (sources, weights, slack) in rows_first:
        size = np.maximum(np.abs(exact), saturated)
        rounding = 0.5 if (weights % 1).any() else 0  # a copy is not rounded
        carried = _weighted(error, dim, sources, np.abs(weights) + slack)
        error = carried + _weighted(size, dim, sources, slack) + rounding
        exact = _weighted(exact, dim, sources, weights)
        saturated = np.clip(_weighted(saturated, dim, sources, weights), 0, dtype.highest)
    readings = np.stack([saturated, np.clip(exact, 0, dtype.highest)])
    lowest, highest = np.ceil(readings - error), np.floor(readings + error)

    def legal(observed: Array) -> Array:
        return np.asarray(((lowest <= observed) & (observed <= highest)).any(0))

    is_settled = lowest.min(0) == highest.max(0)
    return Value(np.rint(saturated).astype(np.int64), np.where(is_settled, 0, np.inf), legal)


def _along(dim: int, taps: Taps, shape: Shape, rounding: float) -> Linear:
    """Returns one pass over an input of `shape` as a linear map.

    `rounding` is a further error of each weight, relative to its size.
    """
    sample, tap = np.nonzero((taps.weights != 0) | (taps.slack != 0))
    after = (*shape[:dim], len(taps.sources), *shape[dim + 1 :])
    outputs, inputs = (np.moveaxis(np.arange(prod(s)).reshape(s), dim, -1) for s in (after, shape))
    rows, columns = outputs[..., sample], inputs[..., taps.sources[sample, tap]]
    weights, slack = (
        np.broadcast_to(each[sample, tap], rows.shape).ravel()
        for each in (taps.weights, taps.slack + np.abs(taps.weights) * rounding)
    )
    return Linear(rows.ravel(), columns.ravel(), weights, prod(after), slack=slack)


def _links(shape: Shape, passes: Sequence[Pass], dtype: Dtype) -> list[Link]:
    """Returns a linear map for each pass over an input of `shape`."""
    # A backward kernel may add up an element's terms along all axes in one long sum.
    terms = prod(np.bincount(taps.sources[taps.weights != 0]).max() for _, taps in passes)
    rounding = terms * dtype.accumulator.roundoff / len(passes)
    links: list[Link] = []
    for dim, taps in passes:
        links.append(_along(dim, taps, shape, rounding))
        shape = (*shape[:dim], len(taps.sources), *shape[dim + 1 :])
    return links


@lru_cache(maxsize=4)
def _as_pool(stage: Stage) -> Stage:
    """Returns the adaptive average pool that area mode is."""
    sizes = stage.result.shape[2:]
    return apply(Step(f"adaptive_avg_pool{len(sizes)}d", {"output_size": sizes}), stage.source)


def interpolate(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    if stage.args["mode"] == "area":
        return avg_pool(_as_pool(stage), x, tensors)
    dtype, passes = DTYPES[stage.source.dtype], _passes(stage)
    if stage.args["mode"] in NEAREST_MODES:
        result = _copied(x, passes, dtype)
    else:
        result = (_blended if dtype.is_float else _blended_bytes)(x, passes, dtype)
    return Computed([result], lambda: _links(stage.source.shape, passes, dtype))


REFERENCES = {"interpolate": interpolate}
