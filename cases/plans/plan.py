"""A pinned case with everything that follows from it but its values: what both sides run."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from poolfuzz.cases.model.case import INPUT, Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.values import batch_entry, default_values, gap_value, stored
from poolfuzz.cases.operators.operands import abilities_for
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.operators.parameters import TensorParameter
from poolfuzz.cases.plans.earlier import ability_for, earlier_calls
from poolfuzz.cases.plans.modes import check_modes, check_one_region
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.plans.transforms import Operand, derivative_order, signature
from poolfuzz.cases.table import OPERATORS

SHARED_STORAGE = "inputs that share storage"


class Plan:
    """Raises Undefined if PyTorch leaves the case open."""

    _last: "Plan | None" = None

    @classmethod
    def of(cls, case: Case) -> "Plan":
        """A drawn case is planned to see that it is defined, and again at once to be run."""
        if not (last := cls._last) or last.case is not case:
            cls._last = last = cls(case)
        return last

    def __init__(self, case: Case) -> None:
        self.case = case
        self.trace = trace(case)
        self.stages = self.trace.stages
        self.operators = [OPERATORS[step.op] for step in case.steps]
        self.derivative_order = derivative_order(case)
        self.tensors = list(case.tensors())
        # The name of each tensor argument, and the position of its step.
        self.constants = [
            (position, name)
            for position, step in enumerate(case.steps)
            for name, value in step.args.items()
            if isinstance(value, Tensor)
        ]
        # The transforms' tensors start here, after the input, the constants and further inputs.
        self.first_added = 1 + len(self.constants) + len(case.inputs)
        self.operands = [Operand(tensor.layout) for tensor in self.tensors]
        self.passes = 1
        if case.transforms:
            if self.trace.invalid:
                raise Undefined("an invalid case has no result to transform")
            self.signature = signature(case, self.trace)
            self.passes = self.signature.passes
            first, *added = self.signature.operands
            self.operands = [first, *self.operands[1 : self.first_added], *added]
        if case.modes:
            check_modes(case, self.stages)
        self.earlier = [Plan(call) for call in earlier_calls(case)]
        for call in self.earlier:
            check_one_region(case, call.case)
        if self.earlier and any(plan.trace.invalid for plan in (self, *self.earlier)):
            raise Undefined("each of several calls must be valid")

    @cached_property
    def slots(self) -> dict[str, int]:
        """For each input, its position among the tensors."""
        further = enumerate(self.case.inputs, 1 + len(self.constants))
        return {INPUT: 0} | {name: slot for slot, name in further}

    @cached_property
    def shared(self) -> list[int]:
        """The positions of the further inputs that lie in the first one's storage."""
        return [slot for slot, tensor in enumerate(self.tensors) if tensor.is_shared]

    @cached_property
    def compared_inputs(self) -> list[str]:
        """Those whose storage is written to, and promised afterwards."""
        resized = {stage.operands[OUT].home for stage in self.stages if stage.resizes}
        return [name for name in self.slots if name in self.trace.written - resized]

    @property
    def out_storages(self) -> set[str]:
        """Those in which an `out` lies, each named as in `Flow.home`."""
        return {stage.operands[OUT].home for stage in self.stages if OUT in stage.operands}

    @property
    def may_raise(self) -> bool:
        return any(plan.trace.may_raise for plan in (self, *self.earlier))

    @property
    def abilities(self) -> set[str]:
        """What a backend must be able to do, besides its operators, dtypes and transforms."""
        case = self.case
        found = {*case.modes, *(ability_for(change.kind) for change in case.earlier)}
        found |= {SHARED_STORAGE} if self.shared else set()
        return found.union(*map(abilities_for, case.steps))

    @cached_property
    def implied(self) -> set[int]:
        """The positions of the tensors whose values, if not given, follow from the others."""
        types = [self.operators[position].parameters[name] for position, name in self.constants]
        return {
            n for n, t in enumerate(types, 1) if isinstance(t, TensorParameter) and t.is_implied
        }

    @cached_property
    def places(self) -> set[int]:
        """The positions of the further inputs that are indices or samples, and not just values."""
        names = {
            name
            for step, operator in zip(self.case.steps, self.operators)
            for key, name in step.references.items()
            if getattr(operator.parameters[key], "is_implied", False)
        }
        return {slot for name, slot in self.slots.items() if name in names and slot}

    @cached_property
    def work(self) -> int:
        """A rough count of the elements that one run touches."""
        touched = sum(operand.layout.span for operand in self.operands)
        touched += sum(plan.work for plan in self.earlier)
        return touched + self.passes * sum(stage.work for stage in self.stages)

    def shifted_values(self, entry: int) -> list[Array | None]:
        """The pattern, as a later entry of a batch has it. Indices follow from the others."""
        fixed = self.implied | self.places
        return [
            None
            if slot in fixed
            else batch_entry(default_values(t.layout.size, DTYPES[t.dtype]), entry, DTYPES[t.dtype])
            for slot, t in enumerate(self.tensors)
        ]

    def storages(self, values: Sequence[Array]) -> list[Array]:
        """Each operand's storage, from the values of each of the case's tensors."""
        found = []
        for tensor, operand, array in zip(self.tensors, self.operands, values):
            dtype = DTYPES[tensor.dtype]
            array, entries = array.reshape(tensor.shape), 1
            for dim, size in operand.batches:
                stack = [batch_entry(array, entry * entries, dtype) for entry in range(size)]
                array, entries = np.stack(stack, dim), entries * size
            found.append(stored(array, operand.layout, dtype))
        if self.shared:
            found[0] = self.common_storage(found)
        return found

    def common_storage(self, storages: Sequence[Array]) -> Array:
        """The first input's, with those that share it. Where they meet, its own values stand."""
        slots, dtype = [*self.shared, 0], DTYPES[self.case.input.dtype]
        common = np.full(max(len(storages[slot]) for slot in slots), gap_value(dtype), dtype.wide)
        for slot in slots:
            positions = self.tensors[slot].layout.positions()
            common[positions] = storages[slot][positions]
        return common
