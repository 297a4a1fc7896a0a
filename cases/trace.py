"""Follows shapes, dtypes and layouts through a case's steps, without any values."""

from dataclasses import dataclass

from poolfuzz.cases import limits
from poolfuzz.cases.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.family import Flow, Stage
from poolfuzz.cases.graph import check_names, check_writes
from poolfuzz.cases.model import INPUT, Case, Step, Tensor
from poolfuzz.cases.operators import OPERATORS


@dataclass(frozen=True)
class Trace:
    stages: tuple[Stage, ...]  # of the steps before the invalid one
    invalid: str | None = None  # the rule that the next step breaks

    @property
    def may_raise(self) -> bool:
        return any(stage.may_raise or stage.misses_input for stage in self.stages)

    @property
    def writes(self) -> bool:
        return any(stage.operator.role == "write" for stage in self.stages)


def entering(tensor: Tensor, promised: bool = True) -> Flow:
    return Flow(
        tensor.layout, tensor.dtype, tensor.layout.span, promised, not tensor.layout.is_plain
    )


class Scope:
    """What the next step may use: the previous result, and all that has a name."""

    def __init__(self, case: Case, first: Flow) -> None:
        self.previous = first
        self.named = {name: entering(t, first.promised) for name, t in case.inputs.items()}
        self.named[INPUT] = first

    def source(self, step: Step) -> Flow:
        return self.named[step.on] if step.on else self.previous

    def operands(self, step: Step) -> dict[str, Tensor]:
        """For each argument that is a name, a tensor like the one that it names."""
        flows = {parameter: self.named[name] for parameter, name in step.references.items()}
        return {key: Tensor((), flow.dtype).laid_out(flow.layout) for key, flow in flows.items()}

    def advance(self, step: Step) -> Stage:
        stage = apply(step, self.source(step), **self.operands(step))
        if len(step.names) > len(stage.results):
            raise BadInput(f'"as" has more names than there are results, {len(stage.results)}')
        self.named.update(zip(step.names, stage.results))
        self.previous = stage.result
        return stage


def trace(case: Case) -> Trace:
    """Raises Undefined if PyTorch leaves the case open, and BadInput if it is past a limit."""
    # Batching and forward mode give the function tensors whose strides are not the input's.
    flow = entering(case.input, all(t.name in ("backward", "grad", "vjp") for t in case.transforms))
    if not case.is_chain:
        check_names(case)
        check_writes(case)
    scope, stages = Scope(case, flow), list[Stage]()
    for position, step in enumerate(case.steps):
        try:
            stage = scope.advance(step)
        except Invalid as error:
            return Trace(tuple(stages), str(error))
        except BadInput as error:
            raise BadInput(f"steps[{position}]: {error}") from None
        if stage.operator.role == "write" and not all(s.result.promised for s in stages):
            raise Undefined("a write goes through a view whose layout is not promised")
        if stage.operator.role == "write" and any(
            s.operator.role == "view" and not s.aliases for s in stages
        ):
            raise Undefined("a write follows a reshape, which is free to copy or not")
        stages.append(stage)
    limits.within(sum(stage.work for stage in stages), limits.WINDOW_WORK, "steps: the window work")
    return Trace(tuple(stages))


def apply(step: Step, source: Flow, **operands: Tensor) -> Stage:
    operator = OPERATORS[step.op]
    if source.dtype not in operator.dtypes:
        raise Undefined(f"PyTorch does not define {step.op} for {source.dtype}")
    args = {**operator.defaults, **step.args, **operands}
    outcome = operator.rule(operator, args, source)
    if step.take >= len(outcome.results):
        raise BadInput(f'"take" is {step.take}, but the last result is {len(outcome.results) - 1}')
    stage = Stage(step, operator, args, source, *outcome)
    for result in stage.results:
        limits.within(result.layout.size, limits.ELEMENTS, "the number of result elements")
        limits.within(len(result.shape), limits.RANK, "the result's rank")
    limits.within(stage.work, limits.WINDOW_WORK, "the window work")
    return stage
