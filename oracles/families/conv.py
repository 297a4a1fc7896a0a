"""Convolutions. Each output is a bias plus the products of a window's taps with their weights.

A transposed convolution is computed in the same way, since only its taps and the order of its
weights differ. Arrays here have their channels split into groups:

    input [batch, groups, inputs, plane]    weight [groups, outputs, inputs, taps]
    bias [groups, outputs, 1]               result [batch, groups, outputs, places]

docs/checks.md gives the reasons for the bounds.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.values import largest_exact_integer
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles import tolerance
from poolfuzz.oracles.family import Computed, Tensors, operand
from poolfuzz.oracles.links import Bilinear, Linear, Link
from poolfuzz.oracles.tolerance import Value, close, magnitude, settled
from poolfuzz.oracles.windows import Windows, combined

# Winograd's algorithm and the FFT add up whole tiles, and later subtract most of that again.
# Their errors, in roundings of the largest input times all of an output's weights:
TILE_ROUNDINGS = 64
WINOGRAD_ROUNDINGS = 1024  # along two axes at once, which libraries do for kernels of 3 and 5
TILE_GROWTH = 2**10  # how far past that product their intermediate values may grow
MOST_PRODUCTS = 2**24  # that a derivative lists one by one


def _taps(axis: Sliding, mode: str) -> Array:
    """Returns the position that each tap of each window reads, where `mode` fills the padding."""
    if mode == "zeros":
        return axis.kernel_taps()
    starts = np.arange(axis.windows) * float(axis.stride) - axis.padding
    taps = (starts[:, None] + np.arange(axis.kernel) * float(axis.dilation)).astype(np.intp)
    last = axis.size - 1
    if mode == "replicate":
        return np.asarray(np.clip(taps, 0, last))
    return np.asarray(taps % axis.size if mode == "circular" else last - abs(last - abs(taps)))


def _transposed_taps(axis: Sliding) -> Array:
    """Returns, for each position of the image and each tap, the window that has it there, or -1."""
    taps = axis.kernel_taps()
    window, tap = np.nonzero((taps >= 0) & (taps < axis.size))
    sources = np.full((axis.size, axis.kernel), -1)
    sources[taps[window, tap], tap] = window
    return sources


@lru_cache(maxsize=4)
def _frame(axes: tuple[Sliding, ...], mode: str, is_transposed: bool) -> Windows:
    """Returns the element of the input's plane that each weight meets, at each place."""
    if is_transposed:
        return combined([_transposed_taps(a)[None] for a in axes], [a.windows for a in axes])
    return combined([_taps(axis, mode)[None] for axis in axes], [axis.size for axis in axes])


def _tile_roundings(axes: tuple[Sliding, ...]) -> int:
    """Returns the error of the worst tiled algorithm. None takes a stride or a dilation."""
    long = [axis for axis in axes if axis.kernel > 1]
    if not long or any(a.dilation > 1 for a in long) or any(a.stride > 1 for a in axes):
        return 0
    return WINOGRAD_ROUNDINGS if sum(a.kernel in (3, 5) for a in long) > 1 else TILE_ROUNDINGS


class _Layer(NamedTuple):
    """The geometry of one step, and the sums of products that follow from it."""

    frame: Windows
    channels: Channels
    is_transposed: bool
    tile_roundings: int  # 0 if neither Winograd's algorithm nor the FFT could compute it

    @classmethod
    def of(cls, stage: Stage) -> "_Layer":
        axes = tuple(axis for axis in stage.axes if isinstance(axis, Sliding))
        is_transposed = not stage.operator.takes_image
        frame = _frame(axes, stage.args.get("padding_mode", "zeros"), is_transposed)
        return cls(frame, Channels.of(stage), is_transposed, _tile_roundings(axes))

    def grouped_input(self, x: Array) -> Array:
        return x.reshape(-1, self.channels.groups, self.channels.inputs, self.frame.plane)

    def grouped_weight(self, weight: Array) -> Array:
        groups, inputs, outputs = self.channels
        if self.is_transposed:
            return weight.reshape(groups, inputs, outputs, -1).swapaxes(1, 2)
        return weight.reshape(groups, outputs, inputs, -1)

    def convolved(self, x: Array, weight: Array) -> Array:
        """Returns the sums of products of a grouped input and a grouped weight."""
        positions, inside = self.frame.positions[0].T, self.frame.inside[0].T
        columns = np.where(inside, x[..., positions], 0)  # [batch, groups, inputs, taps, places]
        rows = weight.reshape(*weight.shape[:2], -1)
        return np.asarray(rows @ columns.reshape(*x.shape[:2], rows.shape[-1], inside.shape[1]))


def _carried_error(layer: _Layer, x: Value, weight: Value) -> Array | float:
    """Returns how far the errors of the input and the weight can move each sum."""
    error: Array | float = 0.0
    if x.error is not None and x.error.any():
        error = layer.convolved(x.error, magnitude(weight.data) + weight.bound())
    if weight.error is not None and weight.error.any():
        error = error + layer.convolved(magnitude(x.data), weight.error)
    return np.where(np.isnan(error), np.inf, error)  # an open value times zero may be NaN


def _tile_error(layer: _Layer, x: Value, weight: Value, dtype: Dtype) -> Array:
    """Returns the error that a tiled algorithm may add anywhere in each plane of the result."""
    largest = (magnitude(x.data) + x.bound()).max(-1, keepdims=True)
    size = magnitude(weight.data).sum(-1) @ largest
    summing = dtype.accumulator
    # The input and the weight are transformed apart, so either may overflow alone.
    peak = np.maximum(np.maximum(size, largest.max(2, keepdims=True)), _largest_weights(weight))
    fits = peak * TILE_GROWTH < summing.highest
    return np.where(fits, size * layer.tile_roundings * summing.roundoff, np.inf)


def _largest_weights(weight: Value) -> Array:
    return np.asarray(magnitude(weight.data).max((2, 3))[..., None])


def _narrowed(value: Value, dtype: Dtype) -> Value:
    """Returns an operand that autocast rounds to `dtype`, on the devices where it does."""
    moved = np.where(np.isfinite(value.data), np.abs(dtype.round(value.data) - value.data), 0)
    return Value(value.data, value.bound() + moved)


def _is_whole(value: Value) -> bool:
    return not value.bound().any() and bool((value.data == np.rint(value.data)).all())


def _in_floats(layer: _Layer, x: Value, weight: Value, bias: Value, dtype: Dtype) -> Value:
    """Returns the result with its legal answers."""
    data = layer.convolved(x.data, weight.data) + bias.data
    size = layer.convolved(magnitude(x.data), magnitude(weight.data)) + magnitude(bias.data)
    terms = prod(weight.data.shape[2:]) + 1
    rounding = size * tolerance.summation(terms, dtype) + terms * dtype.tiny
    tiling = _tile_error(layer, x, weight, dtype) if layer.tile_roundings else 0.0
    error = rounding + tiling + _carried_error(layer, x, weight) + bias.bound()
    error = np.where(size + error < dtype.highest, error, np.inf)

    # Later steps get the whole of `error`, since a compiler may fold them into the weights.
    own_error = error
    if all(map(_is_whole, (x, weight, bias))):  # every partial sum is exact, in any order
        is_exact = (size <= largest_exact_integer(dtype)) & (error < np.inf)
        own_error = np.where(is_exact, tiling, error)

    # A kernel may skip the padding, or multiply its zeros by a weight that is not finite.
    has_odd_weight = ~np.isfinite(weight.data).all((2, 3), keepdims=True).reshape(bias.data.shape)
    is_open = has_odd_weight & ~layer.frame.inside[0].all(-1)
    # It may pad the channels with zeros too. And a tile that holds NaN or an infinity may give
    # either at each of its places.
    has_odd_input = ~np.isfinite(x.data).all((2, 3), keepdims=True)
    is_spoiled = has_odd_weight | (has_odd_input & bool(layer.tile_roundings))

    def legal(observed: Array) -> Array:
        seen = observed.reshape(data.shape)
        spread = is_spoiled & (np.isnan(seen) | (np.isinf(seen) & np.isfinite(data)))
        accepted = close(seen, data, own_error) | is_open | spread
        return np.asarray(accepted.reshape(observed.shape))

    return Value(data, np.where(is_open | is_spoiled, np.inf, error), legal)


def _in_integers(layer: _Layer, x: Value, weight: Value, bias: Value, dtype: Dtype) -> Value:
    """Returns the exact result, which is open where a partial sum may overflow."""
    data = layer.convolved(x.data, weight.data) + bias.data
    size = layer.convolved(magnitude(x.data), magnitude(weight.data)) + magnitude(bias.data)
    error = _carried_error(layer, x, weight) + bias.bound()
    return settled(data, np.where(size < dtype.highest * (1 - 2**-30), error, np.inf), dtype)


def _spread(link: Bilinear, layer: _Layer, dtype: Dtype) -> float:
    """Returns the `spread` that gives a derivative the error of a tile.

    Without tiles it is negligible, and only says that zeros may be multiplied by an infinity.
    """
    roundoff = dtype.accumulator.roundoff
    return max(roundoff, layer.tile_roundings * roundoff / tolerance.summation(link.terms, dtype))


def _links(stage: Stage, layer: _Layer) -> list[Link]:
    """Lists every product by the positions of its factors, among the input, weight and bias."""
    if stage.products > MOST_PRODUCTS:
        raise Undefined("the derivative of so large a convolution would take too long")
    inputs, weights = stage.source.layout.size, stage.args["weight"].layout.size
    size, places = stage.result.layout.size, layer.frame.inside.shape[1]
    place, tap = np.nonzero(layer.frame.inside[0])
    outputs = np.arange(size).reshape(-1, layer.channels.groups, layer.channels.outputs, places)
    # Each of the three has, or is broadcast to, [batch, groups, outputs, inputs, pairs].
    rows = outputs[:, :, :, None, place]
    left = layer.grouped_input(np.arange(inputs))[
        :, :, None, :, layer.frame.positions[0, place, tap]
    ]
    right = layer.grouped_weight(inputs + np.arange(weights))[..., tap]
    rows, left, right = (each.ravel() for each in np.broadcast_arrays(rows, left, right))
    plus = None
    if (bias := stage.args["bias"]) is not None:
        channel = np.arange(size) // places % bias.layout.size
        plus = Linear(np.arange(size), inputs + weights + channel, np.ones(size), size)
    link = Bilinear(rows, left, right, np.ones(len(rows)), size, plus)
    return [link._replace(spread=_spread(link, layer, DTYPES[stage.result.dtype]))]


def conv(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    layer, dtype = _Layer.of(stage), DTYPES[stage.result.dtype]
    groups, _, outputs = layer.channels
    has_bias = "bias" in tensors
    bias = operand(tensors, "bias") if has_bias else Value(np.zeros(groups * outputs, dtype.wide))
    weight = operand(tensors, "weight")
    if stage.source.dtype != dtype.name:
        x, weight, bias = (_narrowed(value, dtype) for value in (x, weight, bias))
    result = (_in_floats if dtype.is_float else _in_integers)(
        layer,
        x.map(layer.grouped_input),
        weight.map(layer.grouped_weight),
        bias.map(lambda values: values.reshape(groups, outputs, 1)),
        dtype,
    )
    operands = ("weight", "bias") if has_bias else ("weight",)
    return Computed([result], lambda: _links(stage, layer), operands)


REFERENCES = dict.fromkeys(("conv", "conv_transpose"), conv)
