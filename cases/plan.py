"""A pinned case with everything that follows from it but its values: what both sides run."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from poolfuzz.cases.dtypes import DTYPES, Array
from poolfuzz.cases.errors import Undefined
from poolfuzz.cases.model import Case, Tensor
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.parameters import TensorParameter
from poolfuzz.cases.trace import trace
from poolfuzz.cases.transforms import Operand, derivative_order, signature
from poolfuzz.cases.values import batch_entry, stored


class Plan:
    """Raises Undefined if PyTorch leaves the case open."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.trace = trace(case)
        self.stages = self.trace.stages
        self.operators = [OPERATORS[step.op] for step in case.steps]
        self.order = derivative_order(case)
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

    @property
    def implied(self) -> set[int]:
        """The positions of the tensors whose values, if not given, follow from the others."""
        types = [self.operators[position].parameters[name] for position, name in self.constants]
        return {
            n for n, t in enumerate(types, 1) if isinstance(t, TensorParameter) and t.is_implied
        }

    @cached_property
    def work(self) -> int:
        """A rough count of the elements that one run touches."""
        touched = sum(operand.layout.span for operand in self.operands)
        return touched + self.passes * sum(stage.work for stage in self.stages)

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
        return found
