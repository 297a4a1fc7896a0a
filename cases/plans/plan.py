"""The plan: a case with everything that follows from it except its values."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from poolfuzz.cases.model.case import INPUT, Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.values import batch_entry, default_values, gap_value
from poolfuzz.cases.operators.operands import abilities_for
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.operators.parameters import TensorParameter
from poolfuzz.cases.plans.earlier import ability_for, earlier_calls
from poolfuzz.cases.plans.modes import check_modes, check_one_region, narrow_results
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.plans.transforms import Operand, derivative_order, function_type
from poolfuzz.cases.table import OPERATORS

SHARED_STORAGE = "inputs that share storage"


class Plan:
    """What the reference and the source writers both work from.

    The case's transforms must be pinned (see `Transform`). Raises Undefined if PyTorch leaves the
    case open, and BadInput if it is past a limit. An invalid case has a plan, whose `trace.invalid`
    names the broken rule and whose `stages` stop before that step.

    A slot is a position in `tensors`. The lists of operands, values and storages have the same
    order.
    """

    _last: "Plan | None" = None

    @classmethod
    def of(cls, case: Case) -> "Plan":
        """Returns `Plan(case)`, reusing the last plan if it was made for this very object.

        A drawn case is planned to check that it is defined, and again right afterwards to be run.
        """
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
        # For each tensor argument, the position of its step and its name.
        self.constants = [
            (position, name)
            for position, step in enumerate(case.steps)
            for name, value in step.args.items()
            if isinstance(value, Tensor)
        ]
        # The transforms' tensors start here, after the input, the constants and further inputs.
        self.first_added = 1 + len(self.constants) + len(case.inputs)
        self.operands = [Operand(tensor.layout) for tensor in self.tensors]
        self.passes = 1  # how often the reference runs the steps, for Jacobians and vmap
        if case.transforms:
            if self.trace.invalid:
                raise Undefined("an invalid case has no result to transform")
            self.signature = function_type(case, self.trace)
            self.passes = self.signature.passes
            for name, operand in self.signature.inputs.items():
                self.operands[self.slots[name]] = operand
            self.operands[self.first_added :] = self.signature.added
        if case.modes:
            narrow_results(case, self.stages)
            check_modes(case, self.stages)
        self.earlier = [Plan(call) for call in earlier_calls(case)]
        for call in self.earlier:
            check_one_region(case, call.case)
        if self.earlier and any(plan.trace.invalid for plan in (self, *self.earlier)):
            raise Undefined("each of several calls must be valid")

    @cached_property
    def slots(self) -> dict[str, int]:
        """The slot of each input, by its name."""
        further = enumerate(self.case.inputs, 1 + len(self.constants))
        return {INPUT: 0} | {name: slot for slot, name in further}

    @cached_property
    def shared(self) -> list[int]:
        """The slots of the further inputs that lie in the first one's storage."""
        return [slot for slot, tensor in enumerate(self.tensors) if tensor.is_shared]

    @cached_property
    def compared_inputs(self) -> list[str]:
        """The inputs whose storage is compared after the run: those written to, and not resized."""
        resized = {stage.operands[OUT].home for stage in self.stages if stage.resizes}
        return [name for name in self.slots if name in self.trace.written - resized]

    @property
    def out_storages(self) -> set[str]:
        """The storages that hold an `out` argument, each named as in `Flow.home`."""
        return {stage.operands[OUT].home for stage in self.stages if OUT in stage.operands}

    @property
    def may_raise(self) -> bool:
        """Whether a backend may refuse the case although it is valid."""
        return any(plan.trace.may_raise for plan in (self, *self.earlier))

    @property
    def abilities(self) -> set[str]:
        """What a backend must be able to do, besides its operators, dtypes and transforms."""
        case = self.case
        needed = {*case.modes, *(ability_for(change.kind) for change in case.earlier)}
        if self.shared:
            needed.add(SHARED_STORAGE)
        return needed.union(*map(abilities_for, case.steps))

    @cached_property
    def implied(self) -> set[int]:
        """The slots of the tensor arguments, such as indices, whose values can be derived."""
        constants = enumerate(self.constants, 1)
        return {slot for slot, (position, name) in constants if self._is_implied(position, name)}

    def _is_implied(self, position: int, name: str) -> bool:
        parameter = self.operators[position].parameters[name]
        return isinstance(parameter, TensorParameter) and parameter.is_implied

    @cached_property
    def places(self) -> set[int]:
        """The slots of the further inputs that serve as indices or samples."""
        names = {
            name
            for position, step in enumerate(self.case.steps)
            for key, name in step.references.items()
            if self._is_implied(position, key)
        }
        return {slot for name, slot in self.slots.items() if name in names and slot}

    @cached_property
    def work(self) -> int:
        """A rough count of the elements that one run touches."""
        touched = sum(operand.layout.span for operand in self.operands)
        touched += sum(plan.work for plan in self.earlier)
        return touched + self.passes * sum(stage.work for stage in self.stages)

    def shifted_values(self, entry: int) -> list[Array | None]:
        """Returns each tensor's default values as `batch_entry` varies them for `entry`.

        Indices and samples get None, since shifting would make them invalid.
        """
        values: list[Array | None] = [None] * len(self.tensors)
        for slot, tensor in enumerate(self.tensors):
            if slot not in self.implied and slot not in self.places:
                dtype = DTYPES[tensor.dtype]
                values[slot] = batch_entry(default_values(tensor.layout.size, dtype), entry, dtype)
        return values

    def storages(self, values: Sequence[Array]) -> list[Array]:
        """Returns each operand's flat storage, given the values of each of the case's tensors.

        A vmapped operand is stacked from entries that all differ.
        """
        storages = []
        for tensor, operand, array in zip(self.tensors, self.operands, values):
            storages.append(operand.storage(array.reshape(tensor.shape), DTYPES[tensor.dtype]))
        if self.shared:
            storages[0] = self.common_storage(storages)
        return storages

    def common_storage(self, storages: Sequence[Array]) -> Array:
        """Merges the storages of the first input and of those that share it into one.

        Where they overlap, the first input's values are kept.
        """
        slots = [*self.shared, 0]
        dtype = DTYPES[self.case.input.dtype]
        common = np.full(max(len(storages[slot]) for slot in slots), gap_value(dtype), dtype.wide)
        for slot in slots:
            positions = self.tensors[slot].layout.positions()
            common[positions] = storages[slot][positions]
        return common
