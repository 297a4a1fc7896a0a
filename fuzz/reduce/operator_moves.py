"""Moves that swap in a plainer operator, so that failures of one cause meet in one finding."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from poolfuzz.cases.features.extract import program_features
from poolfuzz.cases.model.case import Case, Step, Tensor, Transform
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.resize import with_dim, without_dim
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.operators.per_axis import per_axis, per_axis_parameters, respelled, with_operand
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.refit import refit
from poolfuzz.cases.table import OPERATORS, sibling
from poolfuzz.fuzz.reduce.move import Candidate


def _with_operator(operator: Operator, step: Step, added: Args | None = None) -> Step:
    """Returns the step as a call of `operator`, with those of its arguments that this takes."""
    args = {**OPERATORS[step.op].full_arguments(step), **(added or {})}
    taken = {*operator.parameters, *operator.forward.parameters}
    return replace(step, op=operator.name, args={n: v for n, v in args.items() if n in taken})


def siblings(plan: Plan) -> Iterator[Case | Candidate]:
    """Moves a step towards the 2-d function of the plainest family.

    A module becomes its function, a backward kernel becomes the gradient of its forward call, and a
    1-d or 3-d first step becomes 2-d.
    """
    case = plan.case
    for position, (step, operator) in enumerate(zip(case.steps, plan.operators)):
        as_function = case.with_step(position, _with_operator(operator.forward, step))
        if operator.is_module:
            yield as_function
        gradient = step.args.get("grad_output")
        if isinstance(gradient, Tensor) and not case.transforms and step is case.steps[-1]:
            yield replace(as_function, transforms=(Transform("backward", (gradient,)),))
        yield from _in_plainer_families(plan, position)
        if position == 0 and operator.rank:
            with suppress(Invalid):
                yield from _flattened(plan)


def plainer_families(plan: Plan) -> Iterator[Case]:
    """Replaces a composite with the call that PyTorch makes of it, such as a norm's average."""
    for position in range(len(plan.case.steps)):
        yield from _in_plainer_families(plan, position)


def _in_plainer_families(plan: Plan, position: int) -> Iterator[Case]:
    step, operator = plan.case.steps[position], plan.operators[position]
    axes = plan.stages[position].axes if position < len(plan.stages) else ()
    for family, added in operator.siblings(axes):
        if plainer := sibling(operator, family=family):
            yield plan.case.with_step(position, _with_operator(plainer, step, added))


def adjoints(plan: Plan) -> Iterator[Candidate]:
    """Proposes a step's adjoint alone: the call that puts values back where the step took them.

    For `narrow` that is `slice_scatter`. PyTorch calls it for the step's gradient, and a backend
    without views calls it for a write through the step.
    """
    if not (plan.derivative_order or plan.trace.writes):
        return
    for stage in plan.stages:
        if not stage.step.repair and (adjoint := stage.operator.adjoint(stage)):
            step, shape = adjoint
            with suppress(Undefined, BadInput, Invalid):
                alone = Case(Tensor(shape, stage.source.dtype), (step,), dynamic=plan.case.dynamic)
                refitted = Plan(refit(alone))
                # With the same pattern in both, a source that lands amiss could go unnoticed.
                values = [None, *refitted.shifted_values(1)[1:]]
                filled = refitted.case.with_values(values)
                yield Candidate(filled, may_gain=program_features(refitted))


def _flattened(plan: Plan) -> Iterator[Case | Candidate]:
    """Proposes the first step in two dimensions, also with the arguments that a derivative adds."""
    case, step, operator = plan.case, plan.case.steps[0], plan.operators[0]
    flat = sibling(operator, rank=2)
    if not flat or len(case.input.shape) <= operator.rank:
        return
    weight = step.args.get(operator.weight or "")
    if isinstance(weight, Tensor) and len(weight.shape) <= operator.rank:  # as in an invalid step
        return
    yield from _in_two_dimensions(case, _with_operator(flat, step), operator.rank)
    if plan.derivative_order and (added := operator.derivative_args):
        for lifted in _in_two_dimensions(case, _with_operator(flat, step, added), operator.rank):
            yield Candidate(lifted, may_gain=frozenset(added))


def _in_two_dimensions(case: Case, step: Step, rank: int) -> Iterator[Case]:
    """Yields the case with an axis added to a 1-d pool, or with each axis taken from a 3-d one.

    `step` has the 2-d operator already, and still the arguments for `rank`.
    """
    types = per_axis_parameters(OPERATORS[step.op])
    given = {n: v for n, v in step.args.items() if n in types and v not in (None, ())}
    given = {name: value for name, value in given.items() if not isinstance(value, str)}
    weight = OPERATORS[step.op].weight
    spread = {name: per_axis(value, rank) for name, value in given.items()}

    def changed(edit: Callable[[Tensor], Tensor], args: Args) -> Case:
        tensors = {
            name: edit(replace(value, values=None))
            for name, value in step.args.items()
            if isinstance(value, Tensor) and len(value.shape) > rank and name != weight
        }
        flat = replace(case.with_step(0, step.with_args(**args, **tensors)), input=edit(case.input))
        return with_operand(flat, 0, weight, edit) if weight else flat

    def without_axis(axis: int, tensor: Tensor) -> Tensor:
        return without_dim(tensor, len(tensor.shape) - rank + axis)

    if rank == 1:  # as PyTorch does it
        lifted = {n: respelled(0, (types[n].least, *v)) for n, v in spread.items()}
        yield changed(lambda tensor: with_dim(tensor, len(tensor.shape) - 1), lifted)
    elif rank == 3:
        for axis in range(3):
            kept = {n: respelled(given[n], v[:axis] + v[axis + 1 :]) for n, v in spread.items()}
            yield changed(partial(without_axis, axis), kept)


def general_forms(plan: Plan) -> Iterator[Case]:
    """Rewrites a step as a more general operator that computes the same."""
    for position, stage in enumerate(plan.stages):
        for step in stage.operator.general_forms(stage):
            yield plan.case.with_step(position, step.in_place_of(stage.step))
