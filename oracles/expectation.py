"""What a backend must do with one input of a program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from poolfuzz.cases.model.case import INPUT, Transform
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Invalid, Undefined
from poolfuzz.cases.model.layout import Layout, channels_last_order, contiguous, dense_strides
from poolfuzz.cases.model.values import default_values
from poolfuzz.cases.operators.operands import abilities_for
from poolfuzz.cases.operators.operator import Flow, Stage
from poolfuzz.cases.operators.pools import keeps_channels_last
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.trace import Scope
from poolfuzz.cases.plans.transforms import FORWARD_MODE
from poolfuzz.oracles.derivatives import Derivative
from poolfuzz.oracles.steps import (
    Evaluation,
    Machine,
    evaluate,
    natural_indices,
    natural_samples,
    winners,
)
from poolfuzz.oracles.tolerance import Value


@dataclass
class Expectation:
    values: list[Array]  # of each of the case's tensors, with nothing left to default
    storages: list[Array]  # of each operand
    results: list[Value] = field(default_factory=list)
    bases: dict[str, Value] = field(default_factory=dict)  # the inputs' storages that are written
    invalid: str | None = None
    # The search leaves out inputs that no real program produces, and those known to corrupt memory.
    searchable: bool = True
    earlier: list["Expectation"] = field(default_factory=list)  # of the calls that come first

    @property
    def outputs(self) -> int:
        """How many tensors its own call returns."""
        return len(self.results) + len(self.bases)

    @property
    def all_storages(self) -> list[Array]:
        return [storage for call in (self, *self.earlier) for storage in call.storages]


class Oracle:
    """The reference for one program."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        case = plan.case
        flows = plan.stages[-1].results if plan.stages else ()
        flows += () if plan.trace.invalid else tuple(plan.trace.named[n] for n in case.results)
        self.dtypes = [flow.dtype for flow in flows]
        self.checks = ["values"] * len(flows)
        if flows and plan.stages[-1].args.get("return_indices"):
            self.checks[1] = "indices"
        if case.transforms:
            take = case.steps[-1].take
            self.dtypes = [self.dtypes[take]]
            self.checks = ["gradient" if plan.derivative_order else self.checks[take]]
        # Backward kernels refuse a gradient without windows, however they are reached.
        goes_backward = any(t.name not in ("vmap", *FORWARD_MODE) for t in case.transforms)
        has_no_windows = any(not axis.windows for stage in plan.stages for axis in stage.axes)
        self.earlier = [Oracle(call) for call in plan.earlier]
        self.may_raise = plan.trace.may_raise or (goes_backward and has_no_windows)
        self.may_raise |= any(oracle.may_raise for oracle in self.earlier)
        # An empty window's index may lie outside the plane, and backward writes through it.
        self._is_safe = not any(
            stage.misses_input and (plan.derivative_order or stage.operator.is_backward)
            for stage in plan.stages
        )

    @cached_property
    def layouts(self) -> list[Layout | None]:
        """The layout that PyTorch promises for each result, if any."""
        stages = self.plan.stages
        last = stages[-1]
        found: list[Layout | None] = [None] * len(self.dtypes)
        if self.plan.case.transforms:
            return found
        if all(stage.aliases for stage in stages):
            found[: len(last.results)] = (flow.layout for flow in last.results)
        elif len(stages) == 1 and last.operator.is_pool and not abilities_for(last.step):
            shape = last.results[0].shape
            if keeps_channels_last(last):
                found[0] = Layout(shape, dense_strides(shape, channels_last_order(4)))
            elif last.results[0].promised:
                found[0] = contiguous(shape)
        return found

    @cached_property
    def only_copies(self) -> bool:
        """Whether each result element is an input element, so that even a zero keeps its sign."""
        case = self.plan.case
        return not (case.transforms or case.inputs or any(map(abilities_for, case.steps))) and all(
            (stage.operator.is_view and stage.source.dtype == stage.result.dtype)
            or (stage.operator.selects and stage.operator.is_pool)
            for stage in self.plan.stages
        )

    @cached_property
    def _earlier_calls(self) -> list[Expectation]:
        """Each has values of its own, so that a stale result shows."""
        return [
            oracle.expect(oracle.plan.shifted_values(number))
            for number, oracle in enumerate(self.earlier, 1)
        ]

    def expect(self, given: Sequence[Array | None] | None = None) -> Expectation:
        """`given` replaces the values of the case's tensors. Raises Undefined for some values."""
        plan = self.plan
        given = [tensor.values for tensor in plan.tensors] if given is None else given
        with np.errstate(all="ignore"):
            values, tensors, natural = self._completed(given)
            made = Expectation(values, plan.storages(values), invalid=plan.trace.invalid)
            made.searchable = natural and self._is_safe
            try:
                if made.invalid is None:
                    self._fill(made, tensors)
            except Invalid as error:  # an index out of range stops a GPU for good
                made.invalid, made.searchable = str(error), False
        made.earlier = self._earlier_calls
        if made.earlier and any(call.invalid for call in (made, *made.earlier)):
            raise Undefined("each of several calls must be valid")
        made.searchable &= all(call.searchable for call in made.earlier)
        return made

    def _fill(self, made: Expectation, tensors: list[dict[str, Array]]) -> None:
        plan = self.plan
        inputs = self._by_name(made.storages)
        if not plan.case.transforms:
            made.results, after, _ = evaluate(plan.stages, inputs, tensors)
            made.results += [after.named[n].read(plan.trace.named[n]) for n in plan.case.results]
            made.bases = {name: after.named[name].value for name in plan.compared_inputs}
            return

        def run(x: Array) -> Evaluation:
            return evaluate(self._dense_stages, inputs | {INPUT: np.ravel(x)}, tensors)

        arrays = [o.layout.window(s) for o, s in zip(plan.operands, made.storages)]
        if plan.derivative_order:
            operands = [arrays[0], *arrays[plan.first_added :]]
            made.results = [Derivative(plan, operands, run)]
            return

        def loop(x: Array, vmaps: Sequence[Transform]) -> Value:
            if not vmaps:
                return run(x).results[plan.case.steps[-1].take]
            assert vmaps[0].in_dims and vmaps[0].in_dims[0] is not None
            entries = [loop(v, vmaps[1:]) for v in np.moveaxis(x, vmaps[0].in_dims[0], 0)]
            return Value(
                np.stack([entry.data for entry in entries]),
                np.stack([entry.bound() for entry in entries]),
                lambda observed: np.stack([e.accepts(v) for e, v in zip(entries, observed)]),
            )

        made.results = [loop(arrays[0], plan.case.transforms)]

    def _by_name(self, storages: Sequence[Array]) -> dict[str, Array | None]:
        shared = self.plan.shared
        return {name: None if s in shared else storages[s] for name, s in self.plan.slots.items()}

    @cached_property
    def _dense_stages(self) -> list[Stage]:
        """The stages for a contiguous input: a derivative belongs to elements, not to memory."""
        first = self.plan.case.input
        flow = Flow(contiguous(first.shape), first.dtype, first.layout.size, first.layout.is_plain)
        scope = Scope(self.plan.case, flow)
        return [scope.advance(step) for step in self.plan.case.steps]

    def _completed(
        self, given: Sequence[Array | None]
    ) -> tuple[list[Array], list[dict[str, Array]], bool]:
        """All values, each step's tensor arguments, and whether a forward pool would give them."""
        plan, natural = self.plan, True
        values = []
        for tensor, array in zip(plan.tensors, given):
            if array is None:
                array = default_values(tensor.layout.size, DTYPES[tensor.dtype])
            values.append(array if array.ndim else array.repeat(tensor.layout.size))
        tensors: list[dict[str, Array]] = [{} for _ in plan.case.steps]
        for slot, (position, name) in enumerate(plan.constants, 1):
            tensor = plan.tensors[slot]
            if position >= len(plan.stages):
                if slot in plan.implied and given[slot] is None:  # break one rule, and no other
                    values[slot] = np.zeros_like(values[slot])
                continue
            stage, x = plan.stages[position], None
            if name == "indices":
                x = self._before(position, values, tensors).source(stage)
                if given[slot] is None:
                    values[slot] = natural_indices(stage, x)
            elif name == "_random_samples" and given[slot] is None:
                values[slot] = natural_samples(stage)
            array = tensor.layout.window(tensor.storage(values[slot]))
            tensors[position][name] = array
            if x is not None and stage.operator.is_backward:
                natural &= self._are_natural(stage, x, array)
        for position, stage in enumerate(plan.stages):
            if stage.operator.is_backward and "indices" in stage.step.references:
                machine = self._before(position, values, tensors)
                indices = machine.operands(stage)["indices"]
                natural &= self._are_natural(stage, machine.source(stage), indices)
        return values, tensors, natural

    def _are_natural(self, stage: Stage, x: Value, indices: Array) -> bool:
        """A backward kernel may ignore the indices and find the maxima again."""
        best = winners(stage, x)
        if best is None:
            return True
        unique = not best.bound().any() and bool(np.isfinite(x.data).all())
        return unique and not self.plan.case.transforms and bool(best.accepts(indices).all())

    def _before(
        self, position: int, values: list[Array], tensors: list[dict[str, Array]]
    ) -> Machine:
        """The storages when the step at `position` is next."""
        plan = self.plan
        storages = [tensor.storage(array) for tensor, array in zip(plan.tensors, values)]
        storages[0] = plan.common_storage(storages) if plan.shared else storages[0]
        machine = Machine(self._by_name(storages))
        for stage, constants in zip(plan.stages[:position], tensors):
            machine.run(stage, constants)
        return machine
