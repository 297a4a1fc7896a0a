"""Follows shapes, dtypes and layouts through a case's steps, without any values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from math import prod

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import INPUT, Case, Step, Tensor
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.graph import check_names
from poolfuzz.cases.operators.operator import Flow, Stage
from poolfuzz.cases.plans.writes import check_write
from poolfuzz.cases.table import OPERATORS


@dataclass(frozen=True)
class Trace:
    """The stages of a case's steps, up to the first invalid one."""

    stages: tuple[Stage, ...]  # of the steps before the invalid one
    invalid: str | None = None  # the rule that the next step breaks
    named: Mapping[str, Flow] = field(default_factory=dict)  # empty if a step is invalid

    @property
    def may_raise(self) -> bool:
        return any(stage.may_raise or stage.misses_input for stage in self.stages)

    @cached_property
    def written(self) -> set[str]:
        """The storages that are written to, each named as in `Flow.home`."""
        return {flow.home for stage in self.stages if (flow := stage.destination)}

    @property
    def writes(self) -> bool:
        return bool(self.written)


def input_flow(tensor: Tensor, promised: bool = True, home: str = INPUT) -> Flow:
    """Returns the flow of a tensor that the case supplies, in the storage named `home`."""
    layout = tensor.layout
    return Flow(layout, tensor.dtype, layout.span, promised, not layout.is_plain, home)


class Scope:
    """What the next step may use: the previous result, and all that has a name."""

    def __init__(self, case: Case, first: Flow) -> None:
        self.named, self._inputs = {INPUT: first}, case.inputs
        for name, tensor in case.inputs.items():
            home = INPUT if tensor.is_shared else name
            self.named[name] = input_flow(tensor, first.promised, home)
        if sharing := [name for name, tensor in case.inputs.items() if tensor.is_shared]:
            self.named |= {n: self.named[n]._replace(open_ended=True) for n in (INPUT, *sharing)}
        self.previous = self.named[INPUT]
        self._new_homes = map(str, count(1))  # no input has such a name

    def source(self, step: Step) -> Flow:
        return self.named[step.on] if step.on else self.previous

    def operands(self, step: Step) -> dict[str, Tensor]:
        """Returns, for each argument that is a name, a tensor of the same layout and dtype."""
        return {key: self._like(name) for key, name in step.references.items()}

    def _like(self, name: str) -> Tensor:
        """Returns a stand-in for the name, with a further input's values, which features read."""
        flow, given = self.named[name], self._inputs.get(name)
        values = given.values if given and given.shape == flow.shape else None
        return Tensor((), flow.dtype, values=values).laid_out(flow.layout)

    def advance(self, step: Step) -> Stage:
        """Applies the step, records its results and returns its stage. Raises as `apply` does."""
        stage = apply(step, self.source(step), **self.operands(step))
        if len(step.names) > len(stage.results):
            raise BadInput(f'"as" has more names than there are results, {len(stage.results)}')
        stage.operands = {key: self.named[name] for key, name in step.references.items()}
        if not stage.aliases:
            stage.results = tuple(r._replace(home=next(self._new_homes)) for r in stage.results)
        self.named.update(zip(step.names, stage.results))
        self.previous = stage.result
        return stage


def trace(case: Case) -> Trace:
    """Returns the case's trace. A broken rule is recorded in it, and not raised.

    Raises Undefined if PyTorch leaves the case open, and BadInput for a wrong name or past a limit.
    """
    # Batching and forward mode give the function tensors whose strides are not the input's.
    keeps_strides = all(t.name in ("backward", "grad", "vjp") for t in case.transforms)
    flow = input_flow(case.input, promised=keeps_strides)
    if not case.is_chain:
        check_names(case)
    scope = Scope(case, flow)
    stages: list[Stage] = []
    for position, step in enumerate(case.steps):
        try:
            stage = scope.advance(step)
        except Invalid as error:
            return Trace(tuple(stages), str(error))
        except BadInput as error:
            raise BadInput(f"steps[{position}]: {error}") from None
        check_write(case, stage, stages)
        stages.append(stage)
    limits.within(sum(stage.work for stage in stages), limits.WINDOW_WORK, "steps: the window work")
    return Trace(tuple(stages), None, scope.named)


def apply(step: Step, source: Flow, **operands: Tensor) -> Stage:
    """Returns the stage of one step on `source`. `operands` replace the arguments that are names.

    Raises Invalid if the step breaks a rule, Undefined if PyTorch leaves it open, and BadInput if
    it is past a limit or takes a result that does not exist.
    """
    operator = OPERATORS[step.op]
    if source.dtype not in operator.dtypes:
        raise Undefined(f"PyTorch does not define {step.op} for {source.dtype}")
    args = {**operator.defaults, **step.args, **operands}
    outcome = operator.rule(operator, args, source)
    if step.take >= len(outcome.results):
        raise BadInput(f'"take" is {step.take}, but the last result is {len(outcome.results) - 1}')
    stage = Stage(step, operator, args, source, *outcome)
    if stage.products:
        terms = stage.products // stage.result.layout.size
        stage.results = tuple(result._replace(terms=terms) for result in stage.results)
    for result in stage.results:
        elements = prod(max(size, 1) for size in result.shape)  # NumPy bounds an empty array too
        limits.within(elements, limits.ELEMENTS, "the number of result elements")
        limits.within(len(result.shape), limits.RANK, "the result's rank")
    limits.within(stage.work, limits.WINDOW_WORK, "the window work")
    return stage
