"""`batch_norm` in evaluation: (x - mean) / sqrt(var + eps) * weight + bias, for each channel.

Backends compute it in many orders, above all as `x * scale + shift`, in which large terms may
cancel. So the error is relative to |x * scale| + |mean * scale| + |bias|, and not to the result.
"""

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.families.joins import numbered
from poolfuzz.oracles.families.pointwise import folding, tensor_or_number
from poolfuzz.oracles.family import Computed, Tensors, operand
from poolfuzz.oracles.links import Bilinear, Linear, Link, linear
from poolfuzz.oracles.tolerance import Value, magnitude, settled

# Of a scaled term: four make the scale, one applies it, two are for the sums, and one is for a
# reciprocal root that is not correctly rounded. The bias takes part only in the sums.
ROUNDINGS, BIAS_ROUNDINGS = 8, 2


def _eps(stage: Stage, tensors: Tensors) -> Value:
    """Returns `eps`, which may be rounded to float32 even for float64: ONNX has no wider one."""
    eps = tensor_or_number(stage, tensors, "eps")
    return Value(eps.data, np.maximum(eps.bound(), np.abs(eps.data) * DTYPES["float32"].roundoff))


def _reciprocal_root(variance: Value, eps: Value, dtype: Dtype) -> Value:
    """Returns 1 / sqrt(variance + eps), with the error that the two carry into it.

    It is NaN where the sum may be zero, negative or too large, so that nothing is promised.
    """
    total, doubt = variance.data + eps.data, variance.bound() + eps.bound()
    is_regular = (total > 2 * doubt) & (total >= dtype.tiny) & (total + doubt < dtype.highest)
    root = np.where(is_regular, total**-0.5, np.nan)
    return Value(root, (total - doubt) ** -0.5 - root)


def _links(x: Value, mean: Array, root: Array, affine: dict[str, Value]) -> list[Link]:
    """Returns a link that normalizes `x`, and one that applies the weight and bias in `affine`."""
    count, passed = x.data.size, sum(value.data.size for value in affine.values())

    def each(per_channel: Array) -> Array:
        return np.broadcast_to(per_channel, x.data.shape).ravel()

    everything = np.arange(count + passed)
    slopes = np.append(each(root), np.ones(passed))
    shifts = np.append(each(-mean * root), np.zeros(passed))
    normalizing = Linear(everything, everything, slopes, count + passed, shifts)
    rows, *others = map(each, numbered([x, *affine.values()]))
    of = dict(zip(affine, others))
    if "weight" not in of:
        return [normalizing, linear(np.stack([rows, *others], -1), np.ones(1))]
    plus = linear(of["bias"][:, None], np.ones(1)) if "bias" in of else None
    # For the weight's gradient, PyTorch adds up cotangent * (x - mean), and applies the root last.
    growth = each(np.maximum(root, 1 / root))
    scaling = Bilinear(rows, rows, of["weight"], np.ones(count), count, plus, growth=growth)
    return [normalizing, scaling]


def batch_norm(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    dtype = DTYPES[stage.source.dtype]

    def per_channel(name: str) -> Value:
        return operand(tensors, name).map(lambda a: a.reshape(-1, *[1] * (x.data.ndim - 2)))

    affine = {name: per_channel(name) for name in ("weight", "bias") if name in tensors}
    weight, bias = affine.get("weight", Value(np.ones(1))), affine.get("bias", Value(np.zeros(1)))
    mean, eps = per_channel("running_mean"), _eps(stage, tensors)
    root = _reciprocal_root(per_channel("running_var"), eps, dtype)
    data = (x.data - mean.data) * root.data * weight.data + bias.data

    # The three factors of the scaled terms, without and with the errors of earlier steps.
    sizes = (magnitude(x.data) + magnitude(mean.data), root.data, np.abs(weight.data))
    doubts = (x.bound() + mean.bound(), root.bound(), weight.bound())
    a, b, c = (size + doubt for size, doubt in zip(sizes, doubts))
    carried = doubts[0] * b * c + sizes[0] * (doubts[1] * c + sizes[1] * doubts[2]) + bias.bound()
    rounding = (ROUNDINGS * a * b * c + BIAS_ROUNDINGS * magnitude(bias.data)) * dtype.roundoff
    rounding = rounding + folding(stage) * (magnitude(mean.data) * b * c + magnitude(bias.data))
    error = carried + rounding + dtype.tiny * (3 + a + b + c)  # any partial product may underflow

    # In some order, any partial product may overflow. And an infinity meets a zero or another
    # infinity in one order but not in the next, unless it is in `x` and the scale is regular.
    largest = np.maximum(a, 1) * np.maximum(b, 1) * np.maximum(c, 1) + np.abs(bias.data)
    is_promised = (largest + error < dtype.highest) & np.isfinite(mean.data)
    is_scale_sure = (sizes[2] > 2 * doubts[2]) & (b * c > 2 * dtype.tiny)
    is_promised &= ~np.isinf(x.data) | is_scale_sure
    result = settled(data, np.where(is_promised, error, np.inf), dtype)
    return Computed([result], lambda: _links(x, mean.data, root.data, affine), tuple(affine))


REFERENCES = {"batch_norm": batch_norm}
