"""What a repair is, and what it is told about the step that it rewrites."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Dtype
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT, Flow, Operator, Stage
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.source import argument_sources, tensor_argument
from poolfuzz.cases.plans.trace import entering

Lines = list[str]


class Code(str):
    """An argument that is source already, such as `indices.contiguous()`."""


@dataclass(frozen=True)
class Site:
    """One step of a valid case."""

    plan: Plan
    position: int

    @property
    def stage(self) -> Stage:
        return self.plan.stages[self.position]

    @property
    def operator(self) -> Operator:
        return self.stage.operator

    @property
    def family(self) -> str:
        return self.operator.family

    @property
    def args(self) -> Args:
        """With defaults."""
        return self.stage.args

    @property
    def rank(self) -> int:
        """That of the step's input."""
        return len(self.stage.source.shape)

    @property
    def dtype(self) -> Dtype:
        return DTYPES[self.stage.source.dtype]

    @property
    def has_indices(self) -> bool:
        return bool(self.args.get("return_indices"))

    @property
    def has_out(self) -> bool:
        return OUT in self.stage.operands

    @property
    def is_quantized(self) -> bool:
        return self.args.get(VIA) not in (None, "mkldnn")

    @cached_property
    def tensors(self) -> dict[str, Flow]:
        """The tensor arguments that the step reads."""
        found = {name: flow for name, flow in self.stage.operands.items() if name != OUT}
        for name, value in self.stage.step.args.items():
            if isinstance(value, Tensor):
                found[name] = entering(value, home=f"argument {name}")
        return found

    def variable(self, name: str) -> str:
        """The one that holds a tensor argument."""
        return tensor_argument(self.stage.step, name, self.position)

    def call(self, x: str = "x", /, *without: str, **changed: Any) -> str:
        """The step's own call on `x`, less the arguments in `without`, and with `changed` ones."""
        given = argument_sources(self.stage.step.without(*without), self.position)
        for name, value in changed.items():
            is_source = isinstance(value, Code)
            given[name] = value if is_source else self.operator.parameters[name].source(value)
        return self.operator.call(self.operator, x, given)

    def statement(self, x: str = "x", /, *without: str, **changed: Any) -> Lines:
        """The same call, as a statement that leaves its result in `x`."""
        source = self.call(x, *without, **changed)
        return [source if self.operator.is_statement else f"x = {source}"]

    def with_args(self, changed: Args) -> Lines | None:
        """The step with other arguments, or None if none of them differs from what it has."""
        different = {name: value for name, value in changed.items() if value != self.args[name]}
        return self.statement(**different) if different else None


@dataclass(frozen=True)
class Repair:
    """A rewrite of one step that computes the same.

    `rewrite` gives statements that leave the result in `x`, or None if it has nothing to change.
    Their temporaries must not be named like a tensor parameter, nor start with `v_`.
    """

    name: str
    summary: str  # one sentence, for users
    rewrite: Callable[[Site], Lines | None] = field(repr=False)
    is_narrow: bool = True  # it changes one thing, so that what it cures is likely one bug
    keeps_layout: bool = False  # its result has the step's own strides, and shares what that shares
