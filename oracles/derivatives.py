"""The expected result of a case that takes a derivative.

The steps are turned into a chain of links, which `autograd` differentiates. The same chain is also
run on absolute values. That bounds every term of the result, which gives the tolerance, and shows
which elements a tie, an overflow or a NaN can reach.
"""

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import FORWARD_MODE
from poolfuzz.oracles import tolerance
from poolfuzz.oracles.autodiff import Function, Path, affine, power, saturated, transformed
from poolfuzz.oracles.links import Choice, Either, Linear, Piece, Policy, Power, linear
from poolfuzz.oracles.steps import Evaluation
from poolfuzz.oracles.tolerance import Value, close

MOST_TIES_SOLVED = 96  # tied elements; with more, the linear program would cost too much
Option = tuple[Path, int, int]  # one element that may win a tie: its path, window and tap


class Derivative(Value):
    """The expected result for one input. Its `data` lets the first maximum win every tie.

    `operands` are the input and the tensors that the transforms add. `evaluate` runs the steps on
    one input without a batch. `reading` chooses a side of each `Either` link.

    Bounds cost further runs of the chain, so they are computed only when they are asked for, or
    when an observed result is not within two roundings of `data`.
    """

    def __init__(
        self,
        plan: Plan,
        operands: Sequence[Array],
        evaluate: Callable[[Array], Evaluation],
        reading: int = 0,
    ) -> None:
        self.reading = reading
        self.has_readings = False
        self.plan, self.operands, self.evaluate = plan, operands, evaluate
        self.dtype = DTYPES[plan.case.input.dtype]
        self.inputs: dict[Path, Array] = {}
        self.links: dict[Path, list[Piece]] = {}
        super().__init__(self._run("first"))

    def _pieces(self, x: Array) -> list[Piece]:
        """Returns the chain for the input `x` under this reading, and notes if there is another."""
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

    def _run(self, policy: Policy, *, bounds: bool = False, extra: Option | None = None) -> Array:
        """Returns the result of the transforms, with each maximum copying what `policy` picks.

        With `bounds`, it returns a bound on the sum of the magnitudes of each element's terms.
        `extra` is one more element for its window to copy.
        """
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
                    y = affine(y, linear(link.sources, weights), bounding)
                elif isinstance(link, Linear):
                    y = affine(y, link, bounding)
                else:
                    y = power(y, link.exponent, link, bounding)
            return anp.reshape(y, self.plan.stages[-1].result.shape)

        function: Function = steps
        for transform in reversed(self.plan.case.transforms):
            function = transformed(function, transform)
        operands = [saturated(np.abs(v), self.dtype) if bounds else v for v in self.operands]
        with warnings.catch_warnings(action="ignore"):  # autograd warns of a derivative of zero
            result = np.asarray(function((), *operands))
        return saturated(result, self.dtype) if bounds else result

    @cached_property
    def _size(self) -> Array:
        """For each element, a bound on the magnitudes of its terms, whoever wins the ties."""
        return self._run("possible", bounds=True)

    @cached_property
    def _error(self) -> Array:
        """The rounding error that each element may have, which is infinite if it is open."""
        finite = np.isfinite(self._size) & np.isfinite(self.data)
        if not finite.all():  # a kernel that multiplies by a mask spreads NaN over the window
            finite &= np.isfinite(self._run("whole", bounds=True))
        chain = next(iter(self.links.values()))  # the entries of a batch have the same steps
        finite &= not self._may_overflow_midway(chain)
        error = self._size * self._relative_error(chain) * self.plan.derivative_order
        return np.where(finite, error, np.inf)

    def _may_overflow_midway(self, chain: list[Piece]) -> bool:
        """Whether a term's large factors may overflow before a root's small ones are applied."""
        powers = [link for link in chain if isinstance(link, Power)]
        if self.plan.derivative_order == 1 or all(link.regular is None for link in powers):
            return False
        degree = self.plan.derivative_order + 1 + max(link.exponent for link in powers)
        largest = max(np.abs(operand).max(initial=0) for operand in self.operands)
        return not largest**degree < self.dtype.highest  # a NaN counts as overflow

    def _relative_error(self, chain: list[Piece]) -> float:
        """Returns the rounding error of one pass through the chain, relative to `_size`."""
        relative = 2 * self.dtype.roundoff
        for link in chain:
            if isinstance(link, Power):
                sizes = np.concatenate([v.ravel() for v in (*self.operands, self._size)])
                errors = tolerance.power(link.exponent, sizes[sizes != 0], self.dtype)
                relative = (relative + np.max(errors, initial=0)) * max(1, link.exponent)
            else:
                summed = link if isinstance(link, Linear) else linear(link.sources, link.inside)
                relative += tolerance.summation(summed.terms, self.dtype)
        if self.plan.passes > 1:  # the entries of a batch may be added up
            relative += tolerance.summation(len(self.links), self.dtype)
        return relative

    @cached_property
    def _untied(self) -> Array:
        """Marks the elements that no tie reaches."""
        return np.asarray(self._size == self._run("decided", bounds=True))

    def bound(self) -> Array:
        bound = np.where(self._untied, self._error, np.inf)
        if other := self._other_reading:
            agree = close(other.data, self.data, None)
            return np.where(agree, np.maximum(bound, other.bound()), np.inf)
        return bound

    def accepts(self, observed: Array) -> Array:
        """Marks the legal elements of `observed`, under the reading that accepts more of them."""
        accepted = self._accepts(observed)
        if accepted.all() or self._other_reading is None:
            return accepted
        return max(accepted, self._other_reading.accepts(observed), key=np.count_nonzero)

    def _accepts(self, observed: Array) -> Array:
        """Like `accepts`, under this reading alone. The cheapest test comes first."""
        two_roundings = 2 * self.dtype.roundoff * tolerance.magnitude(self.data)
        accepted = close(observed, self.data, two_roundings)
        if not accepted.all():
            accepted = close(observed, self.data, self._error)
        if accepted.all():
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
        # If only elements that a tie reaches differ, some sharing of the ties must explain them.
        if excused.all() and not self._some_choice_gives(observed, ties):
            return accepted
        return excused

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

    def _feasible(self, observed: Array, options: list[Option]) -> bool:
        """Solves the linear program, which has a share from 0 to 1 for each option.

        The shares of each window must sum to 1. The result without the tied windows, plus each
        option's effect times its share, must be within the error of `observed`.
        """
        from scipy.optimize import linprog  # slow to import, and seldom needed

        # A choice changes no value, so the powers keep the slopes that they have at the input.
        frozen = copy(self)
        frozen.links = {path: self._linearized(path, links) for path, links in self.links.items()}
        base = frozen._run("decided")
        scale = self._size.reshape(-1, 1)
        effects = np.stack([(frozen._run("decided", extra=o) - base).ravel() for o in options], 1)
        target, slack = (observed - base).reshape(-1, 1) / scale, self._error.reshape(-1, 1) / scale
        windows = sorted({option[:2] for option in options})
        solution = linprog(
            np.zeros(len(options)),
            A_ub=np.vstack([effects / scale, -effects / scale]),
            b_ub=np.vstack([target + slack, slack - target]).ravel() + 1e-6,
            A_eq=[[option[:2] == window for option in options] for window in windows],
            b_eq=np.ones(len(windows)),
        )
        return bool(solution.status != 2)  # 2: infeasible

    def _linearized(self, path: Path, links: list[Piece]) -> list[Piece]:
        """Returns the chain with each Power replaced by its slopes at the true input."""
        y = self.inputs[path].reshape(-1)
        linearized: list[Piece] = []
        for link in links:
            if isinstance(link, Power):
                diagonal = np.arange(len(y))
                linearized.append(Linear(diagonal, diagonal, link.slopes(y), len(y)))
                y = y**link.exponent
                continue
            linearized.append(link)
            if isinstance(link, Choice):
                link = linear(link.sources, link.weights("first"))
            y = affine(y, link, None)
        return linearized
