"""The pools that take a maximum, however their windows are placed, and their backward calls."""

from math import prod

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors, operand, scattered
from poolfuzz.oracles.links import Choice, Linear, Link
from poolfuzz.oracles.tolerance import Value
from poolfuzz.oracles.windows import Windows, windows


def maxima(x: Value, frame: Windows, dtype: Dtype) -> tuple[Value, Array]:
    """Returns each window's maximum, and a mask of its candidates: the taps that may be it.

    A tap is a candidate if it equals the maximum, is NaN, or could win within the error of `x`.
    """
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


def indices_of(frame: Windows, candidates: Array) -> Value:
    """Returns the index of each window's first candidate. That of any other is legal too."""
    positions = np.broadcast_to(frame.positions, candidates.shape)
    first = np.take_along_axis(positions, candidates.argmax(-1)[..., None], -1)[..., 0]
    choices = candidates.sum(-1)

    def legal(observed: Array) -> Array:
        given = observed.reshape(first.shape)
        is_candidate = (candidates & (positions == given[..., None])).any(-1)
        is_inside = (given >= 0) & (given < frame.plane)  # all that an empty window can promise
        return np.where(choices > 0, is_candidate, is_inside).reshape(observed.shape)

    return Value(first, np.where(choices == 1, 0.0, np.inf), legal)


def choice(frame: Windows, best: Value, candidates: Array) -> Choice:
    """Returns the link by which each window's gradient goes to its candidates."""
    shape = (best.data.size, candidates.shape[-1])
    inside = np.broadcast_to(frame.inside, candidates.shape)
    free = ~(best.data > -np.inf) | (best.bound() == np.inf)  # -inf ties with the padding
    sources = frame.sources(len(candidates)).reshape(shape)
    return Choice(sources, candidates.reshape(shape), inside.reshape(shape), free.reshape(-1))


def targets_of(indices: Array, rank: int, plane: int) -> Array | None:
    """Turns indices into planes of `rank` dimensions into positions in the flattened tensor.

    `plane` is the number of elements in a plane. Returns None if an index is out of range.
    """
    if ((indices < 0) | (indices >= plane)).any():
        return None
    rows = indices.reshape(prod(indices.shape[:-rank]), prod(indices.shape[-rank:]))
    return np.asarray(rows + plane * np.arange(len(rows))[:, None]).reshape(-1)


def _backward(stage: Stage, tensors: Tensors) -> Computed:
    """Adds each window's gradient to the element that its index names."""
    rank = stage.operator.rank
    targets = targets_of(tensors["indices"], rank, prod(stage.source.shape[-rank:]))
    if targets is None:
        raise Undefined("backward kernels do not check their indices")
    shares = operand(tensors, "grad_output").map(np.ravel)
    gradient = scattered(shares.data, targets, stage, are_exact=True)
    if shares.error is not None:
        gradient.error = gradient.bound() + np.bincount(targets, shares.error, gradient.data.size)

    def links() -> list[Link]:
        size, count = stage.source.layout.size, len(targets)  # `grad_output` comes after the input
        return [Linear(targets, size + np.arange(count), np.ones(count), size)]

    return Computed([gradient], links, ("grad_output",))


def max_pool(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    if stage.operator.is_backward:
        return _backward(stage, tensors)
    frame = windows(stage, tensors.get("_random_samples"))
    best, candidates = maxima(x, frame, DTYPES[stage.source.dtype])
    results = [best, indices_of(frame, candidates)] if len(stage.results) > 1 else [best]
    return Computed(results, lambda: [choice(frame, best, candidates)])


REFERENCES = dict.fromkeys(("max_pool", "adaptive_max_pool", "fractional_max_pool"), max_pool)
