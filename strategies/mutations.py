"""Varies a drawn program. Where nothing is compiled, that costs far less than another draw."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.windows import Axis
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies import transforms
from poolfuzz.strategies.circumstances import in_circumstances
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families.consumers import NONLINEAR
from poolfuzz.strategies.invalid import broken
from poolfuzz.strategies.layouts import laid_out
from poolfuzz.strategies.programs import dtype_for, long_program, program, with_next_step
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.steps import alone, on_input

POOLS_FOR_EACH_DRAW = 10
VIEWS_FOR_EACH_DRAW = 3
# A pool's gradient is also met as a backward call. A layer has none, so it needs a transform.
DIFFERENTIATED_LAYER_SHARE = 0.45
LONGEST_SHARED_AXIS = 24  # a pool may take it for each of its two or three axes
TAILS_FOR_EACH_DRAW = 2
LONG_CHANCE = 0.4  # that a long program follows a draw
MOST_VARIED_WORK = 2**16  # of a program whose mutations have its input's shape
INVALID_SHARE = 0.3  # of the untransformed mutations are followed by an invalid copy


def mutations(dice: Dice, space: Space, plan: Plan) -> Iterator[Case]:
    """Yields programs to run after the valid program of `plan`.

    First comes the program itself in other layouts. Then come other pools with one of its axes, or
    its layer or last step with other arguments, or the program with one step more. Last come a few
    new programs, long or with a tail, since the drawn ones of those sorts are too few to meet every
    operator.

    A result may be invalid, undefined or a repeat. Nothing is yielded near a user's cases.
    """
    if space.near:  # other arguments would no longer be the user's call
        return
    yield from _variations(dice, space, plan)
    for _ in range(TAILS_FOR_EACH_DRAW if space.tails else 0):
        with suppress(Invalid, Undefined, BadInput):
            yield program(dice, space, has_tail=True)
    if space.long and space.has_long_programs and dice.chance(LONG_CHANCE):
        with suppress(Invalid, Undefined, BadInput):
            yield long_program(dice, space)


def _variations(dice: Dice, space: Space, plan: Plan) -> Iterator[Case]:
    """Yields the mutations proper. How they differ depends on what the program does."""
    if space.layouts and not plan.shared:
        yield laid_out(dice, plan.case, 0.5 + 0.5 / len(plan.tensors))
    if _pooled_axes(plan):
        mutate, count = _other_pool, POOLS_FOR_EACH_DRAW
    elif any(operator.is_layer for operator in plan.operators):
        mutate, count = _other_layer, space.layer_mutations
    elif plan.work > MOST_VARIED_WORK:
        return
    elif plan.operators[-1].is_rearrangement:
        mutate, count = _other_arguments, POOLS_FOR_EACH_DRAW
    else:
        mutate, count = _one_step_more, VIEWS_FOR_EACH_DRAW
    for _ in range(count if space.transformed < 1 else 0):
        with suppress(Invalid, Undefined, BadInput):
            mutation = mutate(dice, space, plan)
            yield _dressed(dice, space, mutation)
            is_plain = mutation.is_chain and not mutation.transforms
            if space.invalid and is_plain and dice.chance(INVALID_SHARE):
                yield broken(dice, mutation)
    if plan.case.transforms:  # only one, since it costs as much as all the others
        with suppress(Invalid, Undefined, BadInput):
            mutation = _transformed_like(dice, mutate(dice, space, plan), plan.case)
            yield _dressed(dice, space, mutation)


def _dressed(dice: Dice, space: Space, case: Case) -> Case:
    """Returns the case with drawn layouts and circumstances."""
    case = laid_out(dice, case, 0.45) if space.layouts else case
    return in_circumstances(dice, case, space)


def _pooled_axes(plan: Plan) -> list[Axis]:
    return [axis for stage in plan.stages if not stage.operator.is_layer for axis in stage.axes]


def _other_pool(dice: Dice, space: Space, plan: Plan) -> Case:
    """Draws another pool that has one axis of the program's windows, or raises Undefined."""
    axis = dice.pick(_pooled_axes(plan))
    options = space.borrowers.get(type(axis))
    if max(axis) > LONGEST_SHARED_AXIS or not options:
        raise Undefined("there is no such pool")
    operator = OPERATORS[dice.weighted(options)]
    return alone(dice, operator, dtype_for(dice, space, operator), shared=axis)


def _other_layer(dice: Dice, space: Space, plan: Plan) -> Case:
    """Draws the operator of one of the program's layers again, alone, and often with a gradient."""
    operator = dice.pick([operator for operator in plan.operators if operator.is_layer])
    case = alone(dice, operator, dtype_for(dice, space, operator))
    has_gradient = "backward" in space.transforms and DTYPES[case.input.dtype].is_float
    if has_gradient and dice.chance(DIFFERENTIATED_LAYER_SHARE):
        return transforms.pin(dice, case, ["backward"])
    return case


def _other_arguments(dice: Dice, space: Space, plan: Plan) -> Case:
    """Draws the last step's operator again, alone on an input of the same shape."""
    last = plan.stages[-1]
    x = Tensor(last.source.shape, dtype_for(dice, space, last.operator))
    return on_input(dice, last.operator, x)


def _one_step_more(dice: Dice, space: Space, plan: Plan) -> Case:
    """Appends a view or a write. Raises Undefined if the program writes already."""
    options = space.of_role("write" if dice.chance(0.3) else "view")
    if not options or plan.trace.writes:
        raise Undefined("no step may follow")
    case = replace(plan.case, transforms=(), modes=(), earlier=())
    return with_next_step(dice, case, plan.stages[-1].result, dice.weighted(options))[0]


def _transformed_like(dice: Dice, case: Case, model: Case) -> Case:
    """Puts `case` under the transforms of `model`, or raises Undefined if they do not suit it."""
    names = [transform.name for transform in model.transforms]
    if OPERATORS[case.steps[0].op].is_backward:
        raise Undefined("a backward call is not transformed")
    if model.steps[-1].op == NONLINEAR.op:
        case = replace(case, steps=(*case.steps, NONLINEAR))
    if any(name.startswith("jac") for name in names) and not transforms.is_small(case):
        raise Undefined("a Jacobian would take too long")
    return transforms.pin(dice, case, names)
