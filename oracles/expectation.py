"""What a backend must do with one input of a program."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from poolfuzz.cases.model.case import Transform
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Invalid, Undefined
from poolfuzz.cases.model.layout import (
    Layout,
    channels_last,
    contiguous,
)
from poolfuzz.cases.model.values import default_values
from poolfuzz.cases.operators.operands import abilities_for
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.pools import keeps_channels_last
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.restrictions import admitted_values, restricted_values
from poolfuzz.cases.plans.trace import Scope, input_flow
from poolfuzz.cases.plans.transforms import FORWARD_MODE, transformed_inputs
from poolfuzz.cases.plans.weights import weight_slots
from poolfuzz.oracles import steps
from poolfuzz.oracles.autodiff import entry_of
from poolfuzz.oracles.derivatives import Derivative
from poolfuzz.oracles.steps import Evaluation, Machine, evaluate
from poolfuzz.oracles.tolerance import Value

Constants = list[dict[str, Array]]  # each step's constant tensor arguments, by parameter name


@dataclass
class Expectation:
    """One input of a program, and what a backend must do with it."""

    values: list[Array]  # of each of the case's tensors, with nothing left to default
    storages: list[Array]  # of each operand
    results: list[Value] = field(default_factory=list)
    bases: dict[str, Value] = field(default_factory=dict)  # each written input's final storage
    invalid: str | None = None  # the rule that is broken, if the backend must raise
    # The search leaves out inputs that no real program produces, and those known to corrupt memory.
    searchable: bool = True
    earlier: list["Expectation"] = field(default_factory=list)  # of the calls that come first

    @property
    def outputs(self) -> int:
        """How many tensors its own call returns."""
        return len(self.results) + len(self.bases)

    @property
    def all_storages(self) -> list[Array]:
        """The storages of this call, followed by those of the earlier calls."""
        return [storage for call in (self, *self.earlier) for storage in call.storages]


class Oracle:
    """The reference for one program. It holds what is the same for all of its inputs.

    `dtypes` and `checks` give each result's dtype, and the check that a wrong element of it fails.
    `may_raise` says that an error is as acceptable as the right result. `earlier` has an oracle for
    each earlier call.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        case = plan.case
        flows = plan.stages[-1].results if plan.stages else ()
        if not plan.trace.invalid:
            flows += tuple(plan.trace.named[name] for name in case.results)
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
        layouts: list[Layout | None] = [None] * len(self.dtypes)
        if self.plan.case.transforms:
            return layouts
        if all(stage.aliases for stage in stages):
            layouts[: len(last.results)] = (flow.layout for flow in last.results)
        elif len(stages) == 1 and last.operator.is_pool and not abilities_for(last.step):
            shape = last.results[0].shape
            if keeps_channels_last(last):
                layouts[0] = channels_last(shape)
            elif last.results[0].promised:
                layouts[0] = contiguous(shape)
        return layouts

    @cached_property
    def only_copies(self) -> bool:
        """Whether each result element is an input element, so that even a zero keeps its sign."""
        case = self.plan.case
        return not (case.transforms or case.inputs or any(map(abilities_for, case.steps))) and all(
            (stage.operator.is_view and stage.source.dtype == stage.result.dtype)
            or (stage.operator.takes_maximum and stage.operator.is_pool)
            for stage in self.plan.stages
        )

    @cached_property
    def _earlier_calls(self) -> list[Expectation]:
        """The expectation of each earlier call. Their values differ, so a stale result shows."""
        return [
            oracle.expect(admitted_values(oracle.plan, oracle.plan.shifted_values(number)))
            for number, oracle in enumerate(self.earlier, 1)
        ]

    def _earlier_calls_with(self, values: Sequence[Array]) -> list[Expectation]:
        """Returns `_earlier_calls`, but a call at another size has the weights among `values`.

        That is one model at two sizes. With other weights it would be exported anew for each.
        """
        plan, calls = self.plan, list(self._earlier_calls)
        for at, (change, oracle) in enumerate(zip(plan.case.earlier, self.earlier)):
            if change.kind == "size" and (slots := weight_slots(plan)):
                given = oracle.plan.shifted_values(at + 1)
                for slot in slots:
                    if oracle.plan.tensors[slot].shape == plan.tensors[slot].shape:
                        given[slot] = values[slot]
                calls[at] = oracle.expect(admitted_values(oracle.plan, given))
        return calls

    def expect(self, given: Sequence[Array | None] | None = None) -> Expectation:
        """Returns the expectation for one input.

        `given` has the values of each of the case's tensors, or None where the default pattern will
        do. Without it, the case's own values are used. Raises Undefined if PyTorch promises nothing
        for these values.
        """
        plan = self.plan
        given = [tensor.values for tensor in plan.tensors] if given is None else given
        with np.errstate(all="ignore"):
            values, constants, is_natural = self._completed(restricted_values(plan, given))
            expected = Expectation(values, plan.storages(values), invalid=plan.trace.invalid)
            expected.searchable = is_natural and self._is_safe
            try:
                if expected.invalid is None and plan.case.transforms:
                    expected.results = [self._transformed_result(expected.storages, constants)]
                elif expected.invalid is None:
                    results, bases = self._plain_results(expected.storages, constants)
                    expected.results, expected.bases = results, bases
            except Invalid as error:  # the values break a rule
                expected.invalid = str(error)
                expected.searchable = False  # after an index out of range, a GPU runs nothing more
        expected.earlier = self._earlier_calls_with(values)
        if expected.earlier and any(call.invalid for call in (expected, *expected.earlier)):
            raise Undefined("each of several calls must be valid")
        expected.searchable &= all(call.searchable for call in expected.earlier)
        return expected

    def _plain_results(
        self, storages: list[Array], constants: Constants
    ) -> tuple[list[Value], dict[str, Value]]:
        """Returns the `results` and `bases` of a case without transforms."""
        plan = self.plan
        results, after, _ = evaluate(plan.stages, self._by_name(storages), constants)
        results += [after.named[name].read(plan.trace.named[name]) for name in plan.case.results]
        return results, {name: after.named[name].value for name in plan.compared_inputs}

    def _transformed_result(self, storages: list[Array], constants: Constants) -> Value:
        """Returns the one result of a case with transforms. Plain vmaps are loops."""
        plan = self.plan
        names = transformed_inputs(plan.case)
        fixed = self._by_name(storages)

        def run(inputs: Mapping[str, Array]) -> Evaluation:
            flat = {name: np.ravel(array) for name, array in inputs.items()}
            return evaluate(self._dense_stages, fixed | flat, constants)

        def loop(inputs: dict[str, Array], vmaps: Sequence[Transform]) -> Value:
            if not vmaps:
                return run(inputs).results[plan.case.steps[-1].take]
            dims = dict(zip(vmaps[0].wrt, vmaps[0].in_dims or ()))
            entries = [
                loop({n: entry_of(v, dims.get(n), entry) for n, v in inputs.items()}, vmaps[1:])
                for entry in range(vmaps[0].size)
            ]
            return Value(
                np.stack([entry.data for entry in entries]),
                np.stack([entry.bound() for entry in entries]),
                lambda observed: np.stack([e.accepts(v) for e, v in zip(entries, observed)]),
            )

        arrays = [operand.layout.window(flat) for operand, flat in zip(plan.operands, storages)]
        inputs = {name: arrays[plan.slots[name]] for name in names}
        if not plan.derivative_order:
            return loop(inputs, plan.case.transforms)
        # The reference reads an input that no transform acts on from its storage.
        others = {name: storages[slot] for name, slot in plan.slots.items() if name not in inputs}
        return Derivative(plan, inputs | others, arrays[plan.first_added :], run)

    def _by_name(self, storages: Sequence[Array]) -> dict[str, Array | None]:
        """Returns the inputs' storages as `Machine` takes them."""
        shared = self.plan.shared
        return {name: None if s in shared else storages[s] for name, s in self.plan.slots.items()}

    @cached_property
    def _dense_stages(self) -> list[Stage]:
        """The stages for contiguous inputs, since a derivative does not depend on strides."""
        case = self.plan.case
        given = {name: case.named_inputs[name] for name in transformed_inputs(case)}
        dense = case.with_inputs({n: t.laid_out(contiguous(t.shape)) for n, t in given.items()})
        promised = all(tensor.layout.is_plain for tensor in given.values())
        scope = Scope(dense, input_flow(dense.input, promised))
        return [scope.advance(step) for step in case.steps]

    def _completed(self, given: Sequence[Array | None]) -> tuple[list[Array], Constants, bool]:
        """Fills in the values that are not given.

        Returns the values of every tensor, each step's constants, and whether the indices of all
        backward calls are natural. Missing indices follow from the input of their step, so the
        steps before it are run to find them.
        """
        plan = self.plan
        values = []
        for tensor, array in zip(plan.tensors, given):
            if array is None:
                array = default_values(tensor.layout.size, DTYPES[tensor.dtype])
            values.append(array if array.ndim else array.repeat(tensor.layout.size))
        constants: Constants = [{} for _ in plan.case.steps]
        with suppress(Invalid):  # the run itself meets the same broken rule, and reports it
            return values, constants, self._fill_constants(given, values, constants)
        return values, constants, False

    def _fill_constants(
        self, given: Sequence[Array | None], values: list[Array], constants: Constants
    ) -> bool:
        """Fills in `constants` and the implied `values`. Returns whether indices are natural."""
        plan = self.plan
        is_natural = True
        for slot, (position, name) in enumerate(plan.constants, 1):
            tensor = plan.tensors[slot]
            if position >= len(plan.stages):  # the invalid step, or one after it
                if slot in plan.implied and given[slot] is None:  # zeros break no second rule
                    values[slot] = np.zeros_like(values[slot])
                continue
            stage = plan.stages[position]
            if name == "indices":
                x = self._before(position, values, constants).source(stage)
                if given[slot] is None:
                    values[slot] = steps.natural_indices(stage, x)
            elif name == "_random_samples" and given[slot] is None:
                values[slot] = steps.natural_samples(stage)
            constants[position][name] = tensor.layout.window(tensor.storage(values[slot]))
            if name == "indices" and stage.operator.is_backward:
                is_natural &= self._are_natural(stage, x, constants[position][name])
        for position, stage in enumerate(plan.stages):
            if stage.operator.is_backward and "indices" in stage.step.references:
                machine = self._before(position, values, constants)
                indices = machine.operands(stage)["indices"]
                is_natural &= self._are_natural(stage, machine.source(stage), indices)
        return is_natural

    def _are_natural(self, stage: Stage, x: Value, indices: Array) -> bool:
        """Whether a backward call's `indices` are the only ones that its pool could give for `x`.

        A backward kernel may ignore the indices and find the maxima again, so the search runs no
        others.
        """
        best = steps.winners(stage, x)
        if best is None:
            return True
        unique = not best.bound().any() and bool(np.isfinite(x.data).all())
        return unique and not self.plan.case.transforms and bool(best.accepts(indices).all())

    def _before(self, position: int, values: list[Array], constants: Constants) -> Machine:
        """Returns a machine that has run the steps before `position`."""
        plan = self.plan
        storages = [tensor.storage(array) for tensor, array in zip(plan.tensors, values)]
        storages[0] = plan.common_storage(storages) if plan.shared else storages[0]
        machine = Machine(self._by_name(storages))
        for stage, tensors in zip(plan.stages[:position], constants):
            machine.run(stage, tensors)
        return machine
