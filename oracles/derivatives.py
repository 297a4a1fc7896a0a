"""The expected result of a transformed case: `autograd` over the steps' links, and loops for vmap.

The same chain is also run on absolute values. That bounds every term of the result, which gives
the tolerance, and shows which elements a tie, an overflow or a NaN can reach.
"""

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import make_jvp, make_vjp
from autograd.builtins import tuple as traced_tuple
from autograd.extend import defjvp, defvjp, primitive
from autograd.tracer import getval

from poolfuzz.cases.model.case import Transform
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import FORWARD_MODE
from poolfuzz.oracles import tolerance
from poolfuzz.oracles.links import Choice, Either, Linear, Piece, Power, linear
from poolfuzz.oracles.steps import Evaluation
from poolfuzz.oracles.tolerance import Value, close

Path = tuple[int, ...]  # the entry of each vmap that batches the input
Function = Callable[..., Any]  # of a path and the operands
MOST_TIES_SOLVED = 96
HEADROOM = 16  # a backend may multiply a derivative's factors in another order


def _saturated(size: Array, dtype: Dtype) -> Array:
    """A magnitude that also stands for what underflow may lose, and for any overflow."""
    size = size + dtype.tiny / dtype.roundoff
    return np.where(size < dtype.highest / HEADROOM, size, np.inf)


def _apply(x: Array, link: Linear, bounding: Dtype | None) -> Array:
    if bounding is None:
        return np.bincount(link.rows, link.weights * x[link.columns], link.size).astype(np.float64)
    terms = np.abs(link.weights) * _saturated(x, bounding)[link.columns]
    return _saturated(np.bincount(link.rows, terms, link.size), bounding)


def _power(x: Array, exponent: float, link: Power, bounding: Dtype | None) -> Array:
    raised = _plain_power(x, exponent, link, bounding)
    if link.flat is None or exponent == link.exponent:  # the value, and not a derivative of it
        return raised
    return np.where(link.flat, 0 if bounding is None else bounding.tiny, raised)


def _plain_power(x: Array, exponent: float, link: Power, bounding: Dtype | None) -> Array:
    if bounding is None:
        return np.asarray(x**exponent)
    size = np.where(x < np.inf, _saturated(x**exponent, bounding), np.inf)
    if exponent < 0:  # here the allowance for underflow would lower the bound, not raise it
        size = np.where(x > 100 * bounding.tiny / bounding.roundoff, size, np.inf)
    if link.regular is None:
        return size
    # Terms that cancel under a root make its derivative ill-posed.
    return np.where(x <= 1.01 * np.abs(link.regular), size, np.inf)


def _power_rule(g: Any, x: Any, exponent: float, link: Power, bounding: Dtype | None) -> Any:
    factor = exponent if bounding is None else abs(exponent)
    return g * factor * raise_(x, exponent - 1, link, bounding) if exponent else g * 0


apply = primitive(_apply)
raise_ = primitive(_power)
defjvp(apply, "same")
defvjp(
    apply,
    lambda _, x, link, bounding: (
        lambda g: apply(g, Linear(link.columns, link.rows, link.weights, len(x)), bounding)
    ),
)
defjvp(raise_, lambda g, _, *args: _power_rule(g, *args))
defvjp(raise_, lambda _, *args: lambda g: _power_rule(g, *args))


def _affine(x: Any, link: Linear, bounding: Dtype | None) -> Any:
    y = apply(x, link, bounding)
    if link.constant is None:
        return y
    return y + (link.constant if bounding is None else _saturated(np.abs(link.constant), bounding))


def _pullback(f: Function, path: Path, x: Any, *rest: Any) -> tuple[Any, Any]:
    pull, y = make_vjp(lambda v: f(path, v, *rest))(x)
    return pull, y


def _basis(shape: tuple[int, ...]) -> Array:
    return np.eye(int(np.prod(shape))).reshape(-1, *shape)


def _transformed(f: Function, transform: Transform) -> Function:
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

    rules: dict[str, Function] = {
        "backward": vjp,
        **{rule.__name__: rule for rule in (vjp, grad, jvp, jacrev, jacfwd, vmap)},
    }
    return rules[transform.name]


class Derivative(Value):
    """One input's expected result. Only a result that is not plainly right pays for bounds."""

    def __init__(
        self,
        plan: Plan,
        operands: Sequence[Array],
        evaluate: Callable[[Array], Evaluation],
        reading: int = 0,
    ) -> None:
        self.reading, self.has_readings = reading, False
        self.plan, self.operands, self.evaluate = plan, operands, evaluate
        self.dtype = DTYPES[plan.case.input.dtype]
        self.inputs: dict[Path, Array] = {}
        self.links: dict[Path, list[Piece]] = {}
        super().__init__(self._run("first"))

    def _pieces(self, x: Array) -> list[Piece]:
        pieces: list[Piece] = []
        for link in self.evaluate(x).links():
            self.has_readings |= isinstance(link, Either)
            pieces += link.readings[self.reading] if isinstance(link, Either) else [link]
        is_forward = any(transform.name in FORWARD_MODE for transform in self.plan.case.transforms)
        if is_forward or self.plan.derivative_order > 1:  # only a gradient is documented as flat
            return [p._replace(flat=None) if isinstance(p, Power) else p for p in pieces]
        return pieces

    @cached_property
    def _other_reading(self) -> "Derivative | None":
        if self.reading or not self.has_readings:
            return None
        return Derivative(self.plan, self.operands, self.evaluate, reading=1)

    def _run(
        self, policy: str, *, bounds: bool = False, extra: tuple[Path, int, int] | None = None
    ) -> Array:
        """Runs with the policy's candidates, and with the one that `extra` names."""
        bounding = self.dtype if bounds else None

        def steps(path: Path, x: Any) -> Any:
            if path not in self.links:  # the first run is on true values, and fixes the choices
                self.inputs[path] = np.asarray(getval(x))
                self.links[path] = self._pieces(self.inputs[path])
            y = anp.reshape(x, -1)
            for link in self.links[path]:
                if isinstance(link, Choice):
                    weights = link.weights(policy)
                    if extra and extra[0] == path and link.undecided.any():
                        weights[extra[1:]] = True
                    y = apply(y, linear(link.sources, weights), bounding)
                elif isinstance(link, Linear):
                    y = _affine(y, link, bounding)
                else:
                    y = raise_(y, link.exponent, link, bounding)
            return anp.reshape(y, self.plan.stages[-1].result.shape)

        function: Function = steps
        for transform in reversed(self.plan.case.transforms):
            function = _transformed(function, transform)
        with warnings.catch_warnings(action="ignore"):  # autograd remarks on a derivative of zero
            result = np.asarray(
                function(
                    (), *(_saturated(np.abs(v), self.dtype) if bounds else v for v in self.operands)
                )
            )
        return _saturated(result, self.dtype) if bounds else result

    @cached_property
    def _size(self) -> Array:
        return self._run("possible", bounds=True)

    @cached_property
    def _error(self) -> Array:
        size, relative = self._size, 2 * self.dtype.roundoff
        finite = np.isfinite(size) & np.isfinite(self.data)
        if not finite.all():  # a kernel that multiplies by a mask spreads NaN over the window
            finite &= np.isfinite(self._run("whole", bounds=True))
        chains = list(self.links.values())
        if self.plan.derivative_order > 1 and (
            powers := [p for p in chains[0] if isinstance(p, Power)]
        ):
            # Under a root, a term's large factors may overflow before its small ones are applied.
            degree = self.plan.derivative_order + 1 + max(power.exponent for power in powers)
            largest = max(np.abs(operand).max(initial=0) for operand in self.operands)
            has_root = any(power.regular is not None for power in powers)
            finite &= not has_root or bool(largest**degree < self.dtype.highest)
        for link in chains[0]:
            if isinstance(link, Power):
                sizes = np.concatenate([v.ravel() for v in (*self.operands, size)])
                worst = np.max(
                    tolerance.power(link.exponent, sizes[sizes != 0], self.dtype), initial=0
                )
                relative = (relative + worst) * max(1, link.exponent)
            else:
                summed = link if isinstance(link, Linear) else linear(link.sources, link.inside)
                relative += tolerance.summation(summed.terms, self.dtype)
        relative += (self.plan.passes > 1) * tolerance.summation(len(chains), self.dtype)
        return np.where(finite, size * relative * self.plan.derivative_order, np.inf)

    @cached_property
    def _untied(self) -> Array:
        return np.asarray(self._size == self._run("decided", bounds=True))

    def bound(self) -> Array:
        bound = np.where(self._untied, self._error, np.inf)
        if other := self._other_reading:
            agree = close(other.data, self.data, None)
            return np.where(agree, np.maximum(bound, other.bound()), np.inf)
        return bound

    def accepts(self, observed: Array) -> Array:
        accepted = self._accepts(observed)
        if accepted.all() or self._other_reading is None:
            return accepted
        return max(accepted, self._other_reading.accepts(observed), key=np.count_nonzero)

    def _accepts(self, observed: Array) -> Array:
        accepted = close(
            observed, self.data, 2 * self.dtype.roundoff * tolerance.magnitude(self.data)
        )
        if accepted.all() or (accepted := close(observed, self.data, self._error)).all():
            return accepted
        ties = [
            (path, link)
            for path, links in self.links.items()
            for link in links
            if isinstance(link, Choice) and link.undecided.any()
        ]
        if not ties:
            return accepted
        excused = np.asarray(accepted | ~self._untied)
        return excused if not excused.all() or self._some_choice_gives(observed, ties) else accepted

    def _some_choice_gives(self, observed: Array, ties: list[tuple[Path, Choice]]) -> bool:
        """Whether each tied window can share its gradient among its maxima to give `observed`.

        A first derivative through one tied pool is linear in those shares, so this is a linear
        program. For anything else the elements that a tie reaches are left open.
        """
        options = [
            (path, int(window), int(tap))
            for path, link in ties
            for window, tap in zip(*np.nonzero(link.candidates & link.undecided[:, None]))
        ]
        is_linear = (
            self.plan.derivative_order == 1
            and len({path for path, _ in ties}) == len(ties)
            and not any(link.free.any() for _, link in ties)
        )
        if not is_linear or len(options) > MOST_TIES_SOLVED or not np.isfinite(self._error).all():
            return True
        if not np.isfinite(observed).all():
            return False
        return self._feasible(observed, options)

    def _feasible(self, observed: Array, options: list[tuple[Path, int, int]]) -> bool:
        from scipy.optimize import linprog  # slow to import, and seldom needed

        # A choice changes no value, so the powers keep the slopes that they have at the input.
        frozen = copy(self)
        frozen.links = {path: self._linearized(path, links) for path, links in self.links.items()}
        base = frozen._run("decided")
        scale = self._size.reshape(-1, 1)
        effects = np.stack([(frozen._run("decided", extra=o) - base).ravel() for o in options], 1)
        target, slack = (observed - base).reshape(-1, 1) / scale, self._error.reshape(-1, 1) / scale
        owners = sorted({option[:2] for option in options})
        solution = linprog(
            np.zeros(len(options)),
            A_ub=np.vstack([effects / scale, -effects / scale]),
            b_ub=np.vstack([target + slack, slack - target]).ravel() + 1e-6,
            A_eq=[[option[:2] == owner for option in options] for owner in owners],
            b_eq=np.ones(len(owners)),
        )
        return bool(solution.status != 2)  # 2: infeasible

    def _linearized(self, path: Path, links: list[Piece]) -> list[Piece]:
        y, linearized = self.inputs[path].reshape(-1), list[Piece]()
        for link in links:
            if isinstance(link, Power):
                each = np.arange(len(y))
                linearized.append(Linear(each, each, link.slopes(y), len(y)))
                y = y**link.exponent
            else:
                linearized.append(link)
                step = (
                    link
                    if isinstance(link, Linear)
                    else linear(link.sources, link.weights("first"))
                )
                y = _affine(y, step, None)
        return linearized
