"""Varies a drawn program. Where nothing is compiled, that costs far less than another draw."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.trace import entering
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies import transforms
from poolfuzz.strategies.circumstances import amid
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families.consumers import NONLINEAR
from poolfuzz.strategies.invalid import broken
from poolfuzz.strategies.layouts import laid_out
from poolfuzz.strategies.programs import Space, dtype_for, long_program, program, then
from poolfuzz.strategies.steps import alone, step_on

POOLS_FOR_EACH_DRAW = 10
VIEWS_FOR_EACH_DRAW = 3
LONGEST_SHARED_AXIS = 24  # it may be squared or cubed
TAILS_FOR_EACH_DRAW = 2
LONG_CHANCE = 0.5
MOST_VARIED_WORK = 2**16  # of a program whose mutations have its input's shape
INVALID_SHARE = 0.3  # of the plain mutations, each of which is also run unbroken


def mutations(dice: Dice, space: Space, plan: Plan) -> Iterator[Case]:
    """The program in other layouts; with other arguments or pools; its views taken further.

    Long programs and those with a tail follow: the drawn ones are too few to meet every operator.
    """
    if space.near:  # other arguments would no longer be the user's call
        return
    yield from _variations(dice, space, plan)
    for _ in range(TAILS_FOR_EACH_DRAW if space.tails else 0):
        with suppress(Invalid, Undefined, BadInput):
            yield program(dice, space, has_tail=True)
    if space.long and space.of_role("view") and dice.chance(LONG_CHANCE):
        with suppress(Invalid, Undefined, BadInput):
            yield long_program(dice, space)


def _variations(dice: Dice, space: Space, plan: Plan) -> Iterator[Case]:
    case = plan.case
    if space.layouts and not plan.shared:
        yield laid_out(dice, case, 0.5 + 0.5 / len(plan.tensors))
    varied, count = _one_step_more, VIEWS_FOR_EACH_DRAW
    if any(stage.axes for stage in plan.stages):
        varied, count = _other_pool, POOLS_FOR_EACH_DRAW
    elif plan.work > MOST_VARIED_WORK:
        return
    elif plan.operators[-1].is_rearrangement:
        varied, count = _other_arguments, POOLS_FOR_EACH_DRAW
    # A transform costs as much as all the plain ones together.
    plain = [False] * count if space.transformed < 1 else []
    for is_transformed in [*plain, True] if case.transforms else plain:
        with suppress(Invalid, Undefined, BadInput):
            other = varied(dice, space, plan)
            other = _transformed_like(dice, other, case) if is_transformed else other
            yield amid(
                dice, laid_out(dice, other, 0.45) if space.layouts else other, space.abilities
            )
            if (
                space.invalid
                and not is_transformed
                and other.is_chain
                and dice.chance(INVALID_SHARE)
            ):
                yield broken(dice, other)


def _other_pool(dice: Dice, space: Space, plan: Plan) -> Case:
    """One axis of the program's windows, in any pool that can have it."""
    axis = dice.pick([axis for stage in plan.stages for axis in stage.axes])
    options = space.borrowers.get(type(axis))
    if max(axis) > LONGEST_SHARED_AXIS or not options:
        raise Undefined("there is no such pool")
    operator = OPERATORS[dice.weighted(options)]
    return alone(dice, operator, dtype_for(dice, space, operator), shared=axis)


def _other_arguments(dice: Dice, space: Space, plan: Plan) -> Case:
    last = plan.stages[-1]
    x = Tensor(last.source.shape, dtype_for(dice, space, last.operator))
    return Case(x, (step_on(dice, last.operator, entering(x)),))


def _one_step_more(dice: Dice, space: Space, plan: Plan) -> Case:
    options = space.of_role("write" if dice.chance(0.3) else "view")
    if not options or plan.trace.writes:
        raise Undefined("no step may follow")
    case = replace(plan.case, transforms=(), modes=(), earlier=())
    return then(dice, case, plan.stages[-1].result, dice.weighted(options))[0]


def _transformed_like(dice: Dice, case: Case, model: Case) -> Case:
    names = [transform.name for transform in model.transforms]
    if OPERATORS[case.steps[0].op].is_backward:
        raise Undefined("a backward call is not transformed")
    if model.steps[-1].op == NONLINEAR.op:
        case = replace(case, steps=(*case.steps, NONLINEAR))
    if any(name.startswith("jac") for name in names) and not transforms.is_small(case):
        raise Undefined("a Jacobian would take too long")
    return transforms.pin(dice, case, names)
