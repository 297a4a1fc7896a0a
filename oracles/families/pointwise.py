"""`relu`, `add` and `mul`, and the arithmetic that they share with the writes in place."""

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.families.joins import numbered
from poolfuzz.oracles.family import Computed, Tensors, operand
from poolfuzz.oracles.links import Bilinear, Choice, Linear, Link
from poolfuzz.oracles.tolerance import Value, magnitude, summation


def tensor_or_number(stage: Stage, tensors: Tensors, name: str) -> Value:
    """Returns the argument `name`. Kernels round a number to the input's dtype, or to float32."""
    if name in tensors:
        return operand(tensors, name)
    dtype = DTYPES[stage.source.dtype]
    exact = np.array(stage.args[name], dtype.wide)
    return Value(exact, np.asarray(2 * np.abs(dtype.round(exact) - exact), np.float64))


def combined(change: np.ufunc, x: Value, other: Value, dtype: Dtype) -> Value:
    """Returns `x` plus, minus or times `other`, with the error of both and of the rounding.

    A product that is not rounded before a later sum, as in a fused multiply-add, is within it.
    """
    x_error, other_error = x.bound(), other.bound()
    rough = change(x.data.astype(np.float64), other.data)  # shows an overflow that integers hide
    carried = x_error + other_error
    if change is np.multiply:
        carried = (
            x_error * magnitude(other.data)
            + other_error * magnitude(x.data)
            + x_error * other_error
        )
        # Times infinity, the sign of a value near zero decides all.
        carried = np.where(~np.isfinite(rough) & (x_error + other_error > 0), np.inf, carried)
    error = carried + 3 * dtype.roundoff * (magnitude(rough) + carried) + dtype.tiny
    is_special = ~(np.isfinite(x.data) & np.isfinite(other.data))
    fits = is_special | ((dtype.lowest <= rough - error) & (rough + error < dtype.highest))
    data = np.asarray(change(x.data, other.data))
    return Value(data, np.where(fits & np.isfinite(error), error, np.inf))


def folding(stage: Stage) -> float:
    """Returns the relative error of a shift that is folded into an earlier convolution's bias.

    A kernel may start its sum from the bias, which is then rounded again with every product.
    """
    terms = stage.source.terms
    return summation(terms, DTYPES[stage.source.dtype]) if terms else 0.0


def relu(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    """NaN stays NaN, and a zero may have either sign.

    The slope at exactly zero is 0, as autograd's notes promise for a convex function. Where an
    earlier step's error leaves the sign open, it is anything from 0 to 1. At NaN it is open.
    """
    data, error = x.data.ravel(), x.bound().ravel()
    is_open = np.isnan(data) | (error == np.inf)
    may_pass, may_stop = is_open | (data + error > 0), is_open | (data - error <= 0)

    def links() -> list[Link]:
        # A choice between the element and a zero of its own. The likelier one comes first.
        count, each = len(data), np.arange(len(data))
        sources = np.stack([each, count + each], -1)
        candidates = np.stack([may_pass, may_stop], -1)
        is_stopped = (data <= 0)[:, None]
        sources, candidates = (np.where(is_stopped, a[:, ::-1], a) for a in (sources, candidates))
        with_zeros = Linear(each, each, np.ones(count), 2 * count)
        return [with_zeros, Choice(sources, candidates, np.ones((count, 2), bool), is_open)]

    return Computed([Value(np.maximum(data, 0), np.where(may_pass, error, 0.0))], links)


def _positions(x: Value, other: Value) -> list[Array]:
    """Returns, for each element of the result, the positions of its two operands."""
    return [each.ravel() for each in np.broadcast_arrays(*numbered([x, other]))]


def add(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    dtype, alpha = DTYPES[stage.source.dtype], stage.args["alpha"]
    term = other = tensor_or_number(stage, tensors, "other")
    if alpha != 1:
        term = combined(np.multiply, other, tensor_or_number(stage, tensors, "alpha"), dtype)
    total = combined(np.add, x, term, dtype)
    # A compiler may add the term to another constant first.
    total.error = total.bound() + (dtype.roundoff + folding(stage)) * magnitude(term.data)

    def links() -> list[Link]:
        of_x, of_other = _positions(x, other)
        count, rows = len(of_x), np.arange(len(of_x))
        if "other" not in tensors:
            return [Linear(rows, of_x, np.ones(count), count, np.full(count, term.data))]
        weights = np.repeat([1.0, alpha], count)
        return [Linear(np.tile(rows, 2), np.append(of_x, of_other), weights, count)]

    return Computed([total], links, ("other",) if "other" in tensors else ())


def mul(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    other = tensor_or_number(stage, tensors, "other")

    def links() -> list[Link]:
        of_x, of_other = _positions(x, other)
        count = len(of_x)
        if "other" in tensors:
            return [Bilinear(np.arange(count), of_x, of_other, np.ones(count), count)]
        return [Linear(of_x, of_x, np.full(count, other.data, np.float64), count)]

    product = combined(np.multiply, x, other, DTYPES[stage.source.dtype])
    return Computed([product], links, ("other",) if "other" in tensors else ())


REFERENCES = {"relu": relu, "add": add, "mul": mul}
