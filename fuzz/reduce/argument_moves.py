"""Moves that simplify arguments and the input's shape. Each parameter's type knows how."""

from collections.abc import Iterator
from dataclasses import replace

from poolfuzz.cases.model.case import Case, Step
from poolfuzz.cases.model.resize import resized, without_dim
from poolfuzz.cases.operators.parameters import LARGE, Args, smaller
from poolfuzz.cases.operators.per_axis import per_axis_parameters
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS


def plainer_arguments(plan: Plan) -> Iterator[Case]:
    """Leaves out an argument, or spells it more plainly."""
    for position, (given, operator) in enumerate(zip(plan.case.steps, plan.operators)):
        step = replace(given, args=operator.full_arguments(given))
        steps = []
        parameters = {**operator.forward.parameters, **operator.parameters}
        for name, value in step.args.items():
            shorter = step.without(name)
            keeps_result = not step.take or operator.has_several_results(shorter.args)
            if keeps_result and not parameters[name].is_required:
                steps.append(shorter)
            plainer = parameters[name].plainer(value, operator.rank)
            steps += [step.with_args(**{name: new}) for new in plainer]
        steps += operator.plainer_steps(step)
        yield from (plan.case.with_step(position, changed) for changed in steps)


def _is_shaped_by_axes(plan: Plan) -> bool:
    """Whether the window moves rebuild the first step and the input."""
    return bool(plan.stages and plan.stages[0].axes)


def _large_options(step: Step) -> Args:
    """Returns the arguments that hold a large number and do not shape the windows."""
    operator = OPERATORS[step.op]
    return {
        name: value
        for name, value in step.args.items()
        if name not in per_axis_parameters(operator)
        and any(abs(number) > LARGE for number in operator.parameters[name].numbers(value))
    }


def smaller_arguments(plan: Plan) -> Iterator[Case]:
    """Makes one argument's numbers smaller, or takes a step's first result."""
    case = plan.case
    shapes = [case.input.shape, *(stage.result.shape for stage in plan.stages)]
    for position, (step, operator, shape) in enumerate(zip(case.steps, plan.operators, shapes)):
        is_left_to_window_moves = position == 0 and _is_shaped_by_axes(plan)
        args = _large_options(step) if is_left_to_window_moves else step.args
        steps = [replace(step, take=0)] if step.take and not is_left_to_window_moves else []
        for name, value in args.items():
            options = operator.parameters[name].smaller(value, shape)
            steps += [step.with_args(**{name: new}) for new in options]
        yield from (case.with_step(position, changed) for changed in steps)


def _renumbered(step: Step, old: int, new: int) -> Step:
    """Returns the step with its arguments following a size that has changed from `old` to `new`."""
    types = OPERATORS[step.op].parameters
    return replace(step, args={n: types[n].renumbered(v, old, new) for n, v in step.args.items()})


def without_dimension(step: Step, dim: int, rank: int) -> Step:
    """Returns the step with its arguments following an input that has lost the dimension `dim`."""
    types = OPERATORS[step.op].parameters
    args = {n: types[n].without_dimension(v, dim, rank) for n, v in step.args.items()}
    return replace(step, args=args)


def input_shape(plan: Plan) -> Iterator[Case]:
    """Drops or shortens one dimension of the input, with or without the arguments that name it."""
    if _is_shaped_by_axes(plan):
        return
    case = plan.case
    shape, rank = case.input.shape, len(case.input.shape)
    for dim in range(rank) if rank > 1 and not plan.operators[0].rank else ():
        changed = case.with_step(0, without_dimension(case.steps[0], dim, rank))
        yield replace(changed, input=without_dim(case.input, dim))
    for dim, size in enumerate(shape):
        for new in smaller(size) if size else [2]:
            less = replace(case, input=resized(case.input, (*shape[:dim], new, *shape[dim + 1 :])))
            yield replace(less, steps=tuple(_renumbered(step, size, new) for step in case.steps))
            yield less
