"""Teaches `autograd` the links of links.py, and applies a case's transforms with it.

Each operation takes `bounding`. If that is None, the operation computes true values. If it is the
case's dtype, the operation takes and returns upper bounds on magnitudes, in which infinity means
that a backend may overflow or give NaN there.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import make_jvp, make_vjp
from autograd.builtins import tuple as traced_tuple
from autograd.extend import defjvp, defvjp, primitive

from poolfuzz.cases.model.case import Transform
from poolfuzz.cases.model.dtypes import Array, Dtype
from poolfuzz.oracles.links import Bilinear, Linear, Power

# Which entry of the batch is being computed, for each enclosing vmap that batches an input.
Path = tuple[int, ...]
Function = Callable[..., Any]  # takes a Path, and then the operands
HEADROOM = 16  # a backend may multiply a derivative's factors in another order


def saturated(size: Array, dtype: Dtype) -> Array:
    """Returns magnitudes with room for what underflow may lose, and infinite near overflow."""
    size = size + dtype.tiny / dtype.roundoff
    return np.where(size < dtype.highest / HEADROOM, size, np.inf)


def _multiply(x: Array, link: Linear, bounding: Dtype | None) -> Array:
    """Returns the product of the link's sparse matrix and `x`."""
    if bounding is None:
        return np.bincount(link.rows, link.weights * x[link.columns], link.size).astype(np.float64)
    terms = np.abs(link.weights) * saturated(x, bounding)[link.columns]
    return saturated(np.bincount(link.rows, terms, link.size), bounding)


def _products(a: Array, b: Array, link: Bilinear, bounding: Dtype | None) -> Array:
    """Returns the link's sums of products, with left factors from `a` and right ones from `b`."""
    if bounding is None:
        terms = link.weights * a[link.left] * b[link.right]
        return np.bincount(link.rows, terms, link.size).astype(np.float64)
    a, b = saturated(a, bounding), saturated(b, bounding)
    left, right = a[link.left], b[link.right]
    terms = left * right
    if link.spread:
        if np.isinf(a).any() or np.isinf(b).any():
            return np.full(link.size, np.inf)
        terms += link.spread * left.max(initial=0) * right.max(initial=0)
    sums = saturated(np.bincount(link.rows, np.abs(link.weights) * terms, link.size), bounding)
    if link.growth is None:
        return sums
    partial = np.maximum(left, 1) * np.maximum(right, 1) * link.growth
    fits = np.bincount(link.rows, partial, link.size) < bounding.accumulator.highest
    return np.where(fits, sums, np.inf)


def _choose(x: Array, slopes: Linear, values: Linear, bounding: Dtype | None) -> Array:
    """Returns what `values` makes of `x`, but has the derivative of `slopes`.

    Tied maxima are equal, so their choice moves the gradient and leaves the value as it is.
    """
    return _multiply(x, values, bounding)


def _power(x: Array, exponent: float, link: Power, bounding: Dtype | None) -> Array:
    """Returns `x ** exponent`, which is the link's value or a factor of one of its derivatives."""
    raised = _plain_power(x, exponent, link, bounding)
    if link.flat is None or exponent == link.exponent:  # the value, and not a derivative of it
        return raised
    return np.where(link.flat, 0 if bounding is None else bounding.tiny, raised)


def _plain_power(x: Array, exponent: float, link: Power, bounding: Dtype | None) -> Array:
    if bounding is None:
        return np.asarray(x**exponent)
    size = np.where(x < np.inf, saturated(x**exponent, bounding), np.inf)
    if exponent < 0:  # here the allowance for underflow would lower the bound, not raise it
        size = np.where(x > 100 * bounding.tiny / bounding.roundoff, size, np.inf)
    if link.regular is None:
        return size
    # Terms that cancel under a root make its derivative ill-posed.
    return np.where(x <= 1.01 * np.abs(link.regular), size, np.inf)


def _power_rule(g: Any, x: Any, exponent: float, link: Power, bounding: Dtype | None) -> Any:
    """Returns `g` times the derivative of `x ** exponent`, for forward and reverse mode alike."""
    factor = exponent if bounding is None else abs(exponent)
    return g * factor * power(x, exponent - 1, link, bounding) if exponent else g * 0


def _multiply_vjp(_: Any, x: Any, link: Linear, bounding: Dtype | None) -> Function:
    transpose = Linear(link.columns, link.rows, link.weights, len(x))
    return lambda g: multiply(g, transpose, bounding)


def _left_vjp(_: Any, a: Any, b: Any, link: Bilinear, bounding: Dtype | None) -> Function:
    transpose = link._replace(rows=link.left, left=link.rows, size=len(a))
    return lambda g: products(g, b, transpose, bounding)


def _right_vjp(_: Any, a: Any, b: Any, link: Bilinear, bounding: Dtype | None) -> Function:
    transpose = link._replace(rows=link.right, right=link.rows, size=len(b))
    return lambda g: products(a, g, transpose, bounding)


# Each rule calls the primitives again, so that autograd can take higher derivatives.
multiply = primitive(_multiply)
products = primitive(_products)
choose = primitive(_choose)
power = primitive(_power)
defjvp(multiply, "same")
defvjp(multiply, _multiply_vjp)
defjvp(products, "same", "same")
defvjp(products, _left_vjp, _right_vjp)
defjvp(choose, lambda g, y, x, slopes, _, bounding: multiply(g, slopes, bounding))
defvjp(choose, lambda y, x, slopes, _, bounding: _multiply_vjp(y, x, slopes, bounding))
defjvp(power, lambda g, _, *args: _power_rule(g, *args))
defvjp(power, lambda _, *args: lambda g: _power_rule(g, *args))


def affine(x: Any, link: Linear, bounding: Dtype | None) -> Any:
    """Applies a Linear link to `x`, with its constant."""
    y = multiply(x, link, bounding)
    if link.constant is None:
        return y
    return y + (link.constant if bounding is None else saturated(np.abs(link.constant), bounding))


def bilinear(x: Any, link: Bilinear, bounding: Dtype | None) -> Any:
    """Applies a Bilinear link to `x`, with its linear part."""
    y = products(x, x, link, bounding)
    return y if link.plus is None else y + affine(x, link.plus, bounding)


def _varying(f: Function, path: Path, operands: Sequence[Any], at: Sequence[int]) -> Function:
    """Returns `f` as a function of a tuple of the operands at the positions `at`."""

    def g(varied: Any) -> Any:
        changed = {position: varied[index] for index, position in enumerate(at)}
        return f(path, *(changed.get(position, v) for position, v in enumerate(operands)))

    return g


def _of_one(f: Function, path: Path, operands: Sequence[Any], at: int) -> Function:
    """Returns `f` as a function of the operand at the position `at`."""
    return lambda v: f(path, *operands[:at], v, *operands[at + 1 :])


def _basis(shape: tuple[int, ...]) -> Array:
    return np.eye(prod(shape)).reshape(-1, *shape)


def entry_of(operand: Any, dim: int | None, entry: int) -> Any:
    """Returns one entry of an operand that is batched along `dim`, or not at all."""
    if dim is None:
        return operand
    return operand[(slice(None),) * (dim % anp.ndim(operand)) + (entry,)]


def transformed(f: Function, transform: Transform, inputs: Sequence[str]) -> Function:
    """Returns `f` under the transform, as in `torch.func`. A vmap is a loop over its batch.

    The operands of `f` are the `inputs`, and then what the transforms inside it have added. The new
    function takes those, followed by a cotangent for `vjp` and `backward`, or tangents for `jvp`.
    """
    wrt = [inputs.index(name) for name in transform.wrt]

    def acted_on(count: int) -> list[int]:
        """Returns the positions of the transform's own operands, among the `count` of `f`."""
        return [*wrt, *range(len(inputs), count)]

    def gradient(path: Path, operands: Sequence[Any], cotangent: Any) -> Any:
        """Returns the gradient for `cotangent`, or if that is None the gradient of the sum."""
        if len(wrt) == 1:
            pull, y = make_vjp(_of_one(f, path, operands, wrt[0]))(operands[wrt[0]])
        else:
            primals = traced_tuple([operands[at] for at in wrt])
            pull, y = make_vjp(_varying(f, path, operands, wrt))(primals)
        pulled = pull(np.ones(anp.shape(y)) if cotangent is None else cotangent)
        if len(wrt) == 1:
            return pulled
        return anp.concatenate([anp.reshape(pulled[index], -1) for index in range(len(wrt))])

    def vjp(path: Path, *operands: Any) -> Any:
        return gradient(path, operands[:-1], operands[-1])

    def grad(path: Path, *operands: Any) -> Any:
        return gradient(path, operands, None)

    def jvp(path: Path, *operands: Any) -> Any:
        count = len(operands) - len(transform.operands or ())
        push = make_jvp(_varying(f, path, operands[:count], acted_on(count)))
        primals = traced_tuple([operands[at] for at in acted_on(count)])
        return push(primals)(traced_tuple(operands[count:]))[1]

    def jacrev(path: Path, *operands: Any) -> Any:
        x = operands[wrt[0]]
        pull, y = make_vjp(_of_one(f, path, operands, wrt[0]))(x)
        rows = anp.stack([pull(row) for row in _basis(anp.shape(y))])
        return anp.reshape(rows, anp.shape(y) + anp.shape(x))

    def jacfwd(path: Path, *operands: Any) -> Any:
        x = operands[wrt[0]]
        push = make_jvp(_of_one(f, path, operands, wrt[0]))(x)
        columns = anp.stack([push(column)[1] for column in _basis(anp.shape(x))], axis=-1)
        return anp.reshape(columns, anp.shape(columns)[:-1] + anp.shape(x))

    def vmap(path: Path, *operands: Any) -> Any:
        dims = dict(zip(acted_on(len(operands)), transform.in_dims or ()))
        batches_input = any(dims[at] is not None for at in wrt)
        entries = []
        for entry in range(transform.size):
            sliced = [entry_of(v, dims.get(at), entry) for at, v in enumerate(operands)]
            entries.append(f((*path, entry) if batches_input else path, *sliced))
        return anp.stack(entries)

    rules: list[Function] = [vjp, grad, jvp, jacrev, jacfwd, vmap]
    name = "vjp" if transform.name == "backward" else transform.name
    return next(rule for rule in rules if rule.__name__ == name)
