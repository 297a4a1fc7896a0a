"""The expected result of a case that takes a derivative.

The steps are turned into a graph of links, which `autograd` differentiates. The same graph is also
run on absolute values. That bounds every term of the result, which gives the tolerance, and shows
which elements a tie, an overflow or a NaN can reach.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval, isbox

from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import FORWARD_MODE
from poolfuzz.oracles import autodiff, tolerance
from poolfuzz.oracles.autodiff import Function, Path, saturated, transformed
from poolfuzz.oracles.graph import Chain, chains
from poolfuzz.oracles.links import Bilinear, Choice, Linear, Piece, Policy, Power, linear
from poolfuzz.oracles.steps import Evaluation
from poolfuzz.oracles.tolerance import Value, close

MOST_TIES_SOLVED = 96  # tied elements; with more, the linear program would cost too much


class Option(NamedTuple):
    """One element that may win a tie."""

    link: Choice
    window: int
    tap: int


class Run(NamedTuple):
    """One way to run the graph."""

    policy: Policy  # to which taps each maximum passes its derivative
    bounds: bool = False  # whether to bound the sum of the magnitudes of each element's terms
    spreads: bool = True  # whether such a bound allows for `Bilinear.spread`
    is_slack: bool = False  # whether it adds `Linear.slack` to the size of each weight
    extra: Option | None = None  # one more tap, besides those of the policy


class Derivative(Value):
    """The expected result for one input. Its `data` lets the first maximum win every tie.

    `inputs` has the case's inputs by name, and `added` the tensors that the transforms add.
    `evaluate` runs the steps on inputs without a batch. `reading` chooses a side of each `Either`.

    Bounds cost further runs of the graph, so they are computed only when they are asked for, or
    when an observed result is not within two roundings of `data`.
    """

    def __init__(
        self,
        plan: Plan,
        inputs: Mapping[str, Array],
        added: Sequence[Array],
        evaluate: Callable[[Mapping[str, Array]], Evaluation],
        reading: int = 0,
    ) -> None:
        self.plan, self.inputs, self.added, self.evaluate = plan, inputs, added, evaluate
        self.reading = reading
        self.operands = [*inputs.values(), *added]
        self.dtype = DTYPES[plan.case.input.dtype]
        self.graphs: dict[Path, list[Chain]] = {}
        # The choices with a tie that a derivative passes through, by their `id`.
        self.ties: dict[int, tuple[Path, Choice]] = {}
        self.meets_infinity = False  # whether a run for bounds has seen one anywhere
        super().__init__(self._run(Run("first")))

    def _graph(self, inputs: Mapping[str, Array]) -> list[Chain]:
        """Returns the graph for these inputs, under this reading."""
        graph = chains(self.evaluate(inputs).origin, self.reading)
        is_forward = any(transform.name in FORWARD_MODE for transform in self.plan.case.transforms)
        if is_forward or self.plan.derivative_order > 1:  # only a gradient is documented as flat
            for _, pieces, _ in graph:
                pieces[:] = [p._replace(flat=None) if isinstance(p, Power) else p for p in pieces]
        return graph

    @cached_property
    def _other_reading(self) -> "Derivative | None":
        if self.reading or not any(c.has_readings for graph in self.graphs.values() for c in graph):
            return None
        return Derivative(self.plan, self.inputs, self.added, self.evaluate, reading=1)

    def _run(self, run: Run) -> Array:
        """Returns the result of the transforms, or with `run.bounds` a bound on its terms."""

        def given(array: Array) -> Array:
            return self._noted(saturated(np.abs(array), self.dtype), run) if run.bounds else array

        def steps(path: Path, *operands: Any) -> Any:
            inputs = dict(zip(self.inputs, operands))
            if path not in self.graphs:  # the first run is on true values, and fixes the choices
                self.graphs[path] = self._graph(
                    {n: np.asarray(getval(v)) for n, v in inputs.items()}
                )
            results: list[Any] = []

            def vector(part: int | str | Array) -> Any:
                if isinstance(part, int):
                    return results[part]
                return anp.reshape(inputs[part] if isinstance(part, str) else given(part), -1)

            for parts, pieces, _ in self.graphs[path]:
                y = anp.concatenate(list(map(vector, parts))) if parts[1:] else vector(parts[0])
                for link in pieces:
                    y = self._noted(self._applied(link, y, path, run), run)
                results.append(y)
            return anp.reshape(results[-1], self.plan.stages[-1].result.shape)

        def watched(inner: Function) -> Function:
            return lambda *arguments: self._noted(inner(*arguments), run)

        function: Function = steps
        for transform in reversed(self.plan.case.transforms):
            function = transformed(watched(function), transform, list(self.inputs))
        with warnings.catch_warnings(action="ignore"):  # autograd warns of a derivative of zero
            result = np.asarray(function((), *map(given, self.operands)))
        return saturated(result, self.dtype) if run.bounds else result

    def _noted(self, values: Any, run: Run) -> Any:
        """Returns `values`, and sets `meets_infinity` if they are bounds and one is infinite."""
        if run.bounds and not self.meets_infinity:
            self.meets_infinity = not np.isfinite(getval(values)).all()
        return values

    def _applied(self, link: Piece, x: Any, path: Path, run: Run) -> Any:
        """Returns what one link makes of the flat vector `x`, and notes a tie that it meets."""
        bounding = self.dtype if run.bounds else None
        if isinstance(link, Linear):
            if run.is_slack and link.slack is not None:
                link = link._replace(weights=np.abs(link.weights) + link.slack)
            return autodiff.affine(x, link, bounding)
        if isinstance(link, Bilinear):
            return autodiff.bilinear(x, link if run.spreads else link._replace(spread=0), bounding)
        if isinstance(link, Power):
            return autodiff.power(x, link.exponent, link, bounding)
        taps = link.weights(run.policy)
        if run.policy == "first" and (link.free.any() or (isbox(x) and link.undecided.any())):
            self.ties[id(link)] = (path, link)
        if run.policy != "decided":
            return autodiff.multiply(x, linear(link.sources, taps), bounding)
        # The derivative now leaves out the tied windows, whose values must stay for later links.
        valued = link.weights("possible" if run.bounds else "first") & ~link.free[:, None]
        if run.extra and run.extra.link is link:
            taps[run.extra.window, run.extra.tap] = True
        return autodiff.choose(
            x, linear(link.sources, taps), linear(link.sources, valued), bounding
        )

    @cached_property
    def _size(self) -> Array:
        """For each element, a bound on the magnitudes of its terms, whoever wins the ties."""
        return self._run(Run("possible", bounds=True))

    @cached_property
    def _error(self) -> Array:
        """The rounding error that each element may have, which is infinite if it is open."""
        finite = np.isfinite(self._size) & np.isfinite(self.data)
        if not finite.all():  # a kernel that multiplies by a mask spreads NaN over the window
            finite &= np.isfinite(self._run(Run("whole", bounds=True)))
        graph = next(iter(self.graphs.values()))  # the entries of a batch have the same steps
        finite &= not (self._may_overflow_midway(graph) or self._may_multiply_by_zero(graph))
        drift = self._drift(graph)
        error = (self._size + drift) * self._relative_error(graph) * self.plan.derivative_order
        return np.where(finite & np.isfinite(drift), error + drift, np.inf)

    def _drift(self, graph: list[Chain]) -> Array | float:
        """Returns how far each element may move because weights are off by their slack.

        A sum of products moves no further than its bound grows with the weights. Under a root that
        growth may cancel, as it does in `y / norm(y)`, so there the slack also counts as relative.
        """
        links = [link for chain in graph for link in chain.pieces]
        slacks = [one.slack for one in links if isinstance(one, Linear) and one.slack is not None]
        if not slacks:
            return 0.0
        drift = np.abs(self._run(Run("possible", bounds=True, is_slack=True)) - self._size)
        powers = [link for link in links if isinstance(link, Power)]
        if any(power.regular is not None for power in powers):
            degree = self.plan.derivative_order * sum(abs(power.exponent) for power in powers)
            drift += self._size * 2 * degree * sum(slack.max(initial=0) for slack in slacks)
        return np.asarray(drift)

    def _may_multiply_by_zero(self, graph: list[Chain]) -> bool:
        """Whether a backend may get NaN from a term that is missing here, because it is zero.

        The gradient of a pool or of `relu` has no derivative by their input. PyTorch passes zeros
        on for it, and a product upstream multiplies those by whatever its other factor holds.
        """
        has_products = any(isinstance(link, Bilinear) for chain in graph for link in chain.pieces)
        return self.plan.derivative_order > 1 and has_products and self.meets_infinity

    def _may_overflow_midway(self, graph: list[Chain]) -> bool:
        """Whether a term's large factors may overflow before a root's small ones are applied."""
        powers = [link for chain in graph for link in chain.pieces if isinstance(link, Power)]
        if self.plan.derivative_order == 1 or all(link.regular is None for link in powers):
            return False
        degree = self.plan.derivative_order + 1 + max(link.exponent for link in powers)
        largest = np.max([np.abs(operand).max(initial=0) for operand in self.operands])
        return not largest**degree < self.dtype.highest  # a NaN counts as overflow

    def _relative_error(self, graph: list[Chain]) -> float:
        """Returns the rounding error of one pass through the graph, relative to `_size`.

        A sum is as inexact as its worst part. A product is as inexact as both factors together, and
        that is how the error of a computed value gets into the gradient of the other factor.
        """
        of_given = 2 * self.dtype.roundoff
        errors: list[float] = []
        for parts, pieces, _ in graph:
            carried = [errors[part] if isinstance(part, int) else of_given for part in parts]
            worst, second, *_ = sorted([*carried, 0.0], reverse=True)
            for link in pieces:
                own = self._own_error(link)
                if isinstance(link, Power):
                    worst, second = (
                        (each + own) * max(1, link.exponent) for each in (worst, second)
                    )
                elif isinstance(link, Bilinear):
                    worst = second = worst + second + own
                else:
                    worst, second = worst + own, second + own
            errors.append(worst)
        # A value that is used several times has its gradients added up, each with a rounding.
        relative = errors[-1] + sum(len(chain.parts) - 1 for chain in graph) * self.dtype.roundoff
        if self.plan.passes > 1:  # the entries of a batch may be added up
            relative += tolerance.summation(len(self.graphs), self.dtype)
        return relative

    def _own_error(self, link: Piece) -> float:
        """Returns the relative error that one link adds, forward or backward."""
        if isinstance(link, Power):
            sizes = np.concatenate([v.ravel() for v in (*self.operands, self._size)])
            errors = tolerance.power(link.exponent, sizes[sizes != 0], self.dtype)
            return float(np.max(errors, initial=0))
        summed = linear(link.sources, link.inside) if isinstance(link, Choice) else link
        return tolerance.summation(summed.terms, self.dtype)

    @cached_property
    def _untied(self) -> Array:
        """Marks the elements that no tie reaches."""
        if not self.ties:
            return np.ones(self.data.shape, bool)
        # A spread would carry the effect of a tie on the largest product to every element.
        possible = self._run(Run("possible", bounds=True, spreads=False))
        return np.asarray(possible == self._run(Run("decided", bounds=True, spreads=False)))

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
        if accepted.all() or not self.ties:
            return accepted
        excused = np.asarray(accepted | ~self._untied)
        # If only elements that a tie reaches differ, some sharing of the ties must explain them.
        if excused.all() and not self._some_choice_gives(observed):
            return accepted
        return excused

    def _some_choice_gives(self, observed: Array) -> bool:
        """Whether each tied window can share its gradient among its maxima to give `observed`.

        A first derivative through one tied pool is linear in those shares, so this is a linear
        program. For anything else the elements that a tie reaches are left open.
        """
        ties = self.ties.values()
        options = [
            Option(link, int(window), int(tap))
            for _, link in ties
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

        base = self._run(Run("decided"))
        scale = self._size.reshape(-1, 1)
        effects = np.stack(
            [(self._run(Run("decided", extra=o)) - base).ravel() for o in options], 1
        )
        target, slack = (observed - base).reshape(-1, 1) / scale, self._error.reshape(-1, 1) / scale
        owners = [(id(option.link), option.window) for option in options]
        windows = dict.fromkeys(owners)
        solution = linprog(
            np.zeros(len(options)),
            A_ub=np.vstack([effects / scale, -effects / scale]),
            b_ub=np.vstack([target + slack, slack - target]).ravel() + 1e-6,
            A_eq=[[owner == window for owner in owners] for window in windows],
            b_eq=np.ones(len(windows)),
        )
        return bool(solution.status != 2)  # 2: infeasible
