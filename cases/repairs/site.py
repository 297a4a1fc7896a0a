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
from poolfuzz.cases.plans.trace import input_flow

Lines = list[str]


class Code(str):
    """A value for `Site.call` that is source already, such as `Code("indices.contiguous()")`."""


@dataclass(frozen=True)
class Site:
    """The step that a repair is asked to rewrite. Its case is valid.

    `stage` has all that is known of the step: `stage.source` and `stage.result` give the shape,
    dtype and layout of its input and result, and `stage.axes` gives a pool's windows. `call`,
    `statement` and `with_args` write the step's call with changes.
    """

    plan: Plan
    position: int  # of the step in the case

    @property
    def stage(self) -> Stage:
        return self.plan.stages[self.position]

    @property
    def operator(self) -> Operator:
        return self.stage.operator

    @property
    def family(self) -> str:
        """The operator's name without its rank or form: "max_pool" for `MaxPool2d` too."""
        return self.operator.family

    @property
    def args(self) -> Args:
        """Every argument, with defaults filled in. `stage.step.args` has only those given."""
        return self.stage.args

    @property
    def rank(self) -> int:
        """The number of dimensions of the input. `operator.rank` counts the pooled ones."""
        return len(self.stage.source.shape)

    @property
    def dtype(self) -> Dtype:
        """The dtype of the step's input."""
        return DTYPES[self.stage.source.dtype]

    @property
    def has_indices(self) -> bool:
        """Whether the step returns indices too, so that `x` must end as a pair."""
        return bool(self.args.get("return_indices"))

    @property
    def has_out(self) -> bool:
        return OUT in self.stage.operands

    @property
    def is_quantized(self) -> bool:
        return self.args.get(VIA) not in (None, "mkldnn")

    @cached_property
    def tensors(self) -> dict[str, Flow]:
        """The tensors that the step reads besides its input, by parameter name."""
        tensors = {name: flow for name, flow in self.stage.operands.items() if name != OUT}
        for name, value in self.stage.step.args.items():
            if isinstance(value, Tensor):
                tensors[name] = input_flow(value, home=f"argument {name}")
        return tensors

    def variable(self, name: str) -> str:
        """Returns the name of the variable that holds the tensor argument `name`."""
        return tensor_argument(self.stage.step, name, self.position)

    def call(self, x: str = "x", /, *without: str, **changed: Any) -> str:
        """Returns the step's call as an expression, with some changes.

        `x` is the source of the input, `without` names arguments to leave out, and `changed` gives
        new values, each a plain value or `Code`. For `F.avg_pool2d(x, 2, padding=1)`:

            site.call("x.float()")     F.avg_pool2d(x.float(), 2, padding=1)
            site.call("x", "padding")  F.avg_pool2d(x, 2)
            site.call(padding=(1, 1))  F.avg_pool2d(x, 2, padding=[1, 1])
        """
        given = argument_sources(self.stage.step.without(*without), self.position)
        for name, value in changed.items():
            is_source = isinstance(value, Code)
            given[name] = value if is_source else self.operator.parameters[name].source(value)
        return self.operator.call(self.operator, x, given)

    def statement(self, x: str = "x", /, *without: str, **changed: Any) -> Lines:
        """Like `call`, but returns one statement, which leaves the result in `x`."""
        source = self.call(x, *without, **changed)
        return [source if self.operator.is_statement else f"x = {source}"]

    def with_args(self, changed: Args) -> Lines | None:
        """Like `statement(**changed)`, but returns None if no value differs from the step's."""
        different = {name: value for name, value in changed.items() if value != self.args[name]}
        return self.statement(**different) if different else None


@dataclass(frozen=True)
class Repair:
    """A rewrite of one step that computes the same values, and the same derivatives.

    `rewrite` returns statements that leave the result in `x`, or None if it has nothing to change.
    The statements may use `torch`, `F` (torch.nn.functional), and the step's shapes as plain
    numbers. Their own variables must not be named like a tensor parameter, such as `indices`, nor
    start with `v_`, because the rest of the program uses those names.
    """

    name: str  # findings store it, so it must not change
    rewrite: Callable[[Site], Lines | None] = field(repr=False)
    # Whether it changes one thing only, so that the failures that it cures are likely one bug.
    is_narrow: bool = True
    # Whether its result has the strides of the step's result, and is a view wherever that is one.
    # False is always safe: `repaired_source` then protects the later steps that could tell.
    keeps_layout: bool = False

    @property
    def summary(self) -> str:
        """One sentence for users, which is the first line of the rewrite's docstring."""
        return (self.rewrite.__doc__ or self.name).splitlines()[0]
