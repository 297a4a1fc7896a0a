"""Teaches `autograd` the links of links.py, and applies a case's transforms with it.

Each operation takes `bounding`. If that is None, the operation computes true values. If it is the
case's dtype, the operation takes and returns upper bounds on magnitudes, in which infinity means
that a backend may overflow or give NaN there.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import make_jvp, make_vjp
from autograd.builtins import tuple as traced_tuple
from autograd.extend import defjvp, defvjp, primitive

from poolfuzz.cases.model.case import Transform
from poolfuzz.cases.model.dtypes import Array, Dtype
from poolfuzz.oracles.links import Linear, Power

# Which entry of the batch is being computed, for each enclosing vmap that batches the input.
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


def _multiply_vjp(_: Any, x: Any, link: Linear, bounding: Dtype | None) -> Callable[[Any], Any]:
    transpose = Linear(link.columns, link.rows, link.weights, len(x))
    return lambda g: multiply(g, transpose, bounding)


# Each rule calls the primitives again, so that autograd can take higher derivatives.
multiply = primitive(_multiply)
power = primitive(_power)
defjvp(multiply, "same")
defvjp(multiply, _multiply_vjp)
defjvp(power, lambda g, _, *args: _power_rule(g, *args))
defvjp(power, lambda _, *args: lambda g: _power_rule(g, *args))


def affine(x: Any, link: Linear, bounding: Dtype | None) -> Any:
    """Applies a Linear link to `x`, with its constant."""
    y = multiply(x, link, bounding)
    if link.constant is None:
        return y
    return y + (link.constant if bounding is None else saturated(np.abs(link.constant), bounding))


def _pullback(f: Function, path: Path, x: Any, *rest: Any) -> Any:
    """Returns the function from a cotangent to the gradient by `x`, and the value of `f`."""
    return make_vjp(lambda v: f(path, v, *rest))(x)


def _basis(shape: tuple[int, ...]) -> Array:
    return np.eye(prod(shape)).reshape(-1, *shape)


def transformed(f: Function, transform: Transform) -> Function:
    """Returns `f` under the transform, as in `torch.func`. A vmap is a loop over its batch.

    The new function takes the operands of `f`, followed by those that the transform adds: a
    cotangent for `vjp` and `backward`, and a tangent for each operand for `jvp`.
    """

    def vjp(path: Path, *operands: Any) -> Any:
        return _pullback(f, path, *operands[:-1])[0](operands[-1])

    def grad(path: Path, *operands: Any) -> Any:
        pull, y = _pullback(f, path, *operands)
        return pull(np.ones(anp.shape(y)))

    def jvp(path: Path, *operands: Any) -> Any:
        half = len(operands) // 2
        push = make_jvp(lambda primals: f(path, *(primals[i] for i in range(half))))
        return push(traced_tuple(operands[:half]))(traced_tuple(operands[half:]))[1]

    def jacrev(path: Path, x: Any, *rest: Any) -> Any:
        pull, y = _pullback(f, path, x, *rest)
        rows = anp.stack([pull(row) for row in _basis(anp.shape(y))])
        return anp.reshape(rows, anp.shape(y) + anp.shape(x))

    def jacfwd(path: Path, x: Any, *rest: Any) -> Any:
        push = make_jvp(lambda v: f(path, v, *rest))(x)
        columns = anp.stack([push(column)[1] for column in _basis(anp.shape(x))], axis=-1)
        return anp.reshape(columns, anp.shape(columns)[:-1] + anp.shape(x))

    def vmap(path: Path, *operands: Any) -> Any:
        dims = transform.in_dims or ()
        entries = []
        for entry in range(transform.size):
            sliced = [
                v if dim is None else v[(slice(None),) * (dim % anp.ndim(v)) + (entry,)]
                for v, dim in zip(operands, dims)
            ]
            entries.append(f(path if dims[0] is None else (*path, entry), *sliced))
        return anp.stack(entries)

    rules: list[Function] = [vjp, grad, jvp, jacrev, jacfwd, vmap]
    name = "vjp" if transform.name == "backward" else transform.name
    return next(rule for rule in rules if rule.__name__ == name)
