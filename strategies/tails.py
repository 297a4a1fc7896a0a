"""Takes one or two sizes or arguments of a small case far out. The rest stays small, and cheap."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import Dimension, Integer
from poolfuzz.cases.operators.per_axis import PerAxis, with_axes
from poolfuzz.cases.plans.cost import effort, is_costly_if_accepted
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.refit import refit
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies import magnitudes
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.long_axes import lengthened, shortened, with_long_windows

CHEAP_WORK = 2**16
USUAL_WORK = 2**18  # a case that costs n times this is kept once in n times
MOST_WORK = 2**22
MOST_EFFORT = 2**22
SECOND_TAIL = 0.2
TRIES = 4


def is_affordable(dice: Dice, plan: Plan, *, clips_windows: bool) -> bool:
    if is_costly_if_accepted(plan):
        return False
    shapes = [flow.shape for stage in plan.stages for flow in stage.results]
    elements = max((prod(max(n, 1) for n in shape) for shape in shapes), default=0)
    work = max(plan.work, elements) * (1 + plan.derivative_order)
    if work > MOST_WORK or effort(plan, clips_windows=clips_windows) > MOST_EFFORT:
        return False
    return work <= USUAL_WORK or dice.chance(USUAL_WORK / work)


def _planes(dice: Dice, first: int, common: int) -> int:
    if dice.chance(0.04):  # a GPU's grid ends at 2^16 along the dimensions that count planes
        return magnitudes.size(dice, 16, 16, 16)
    return magnitudes.size(dice, first, common, 15)


def _sides(dice: Dice, sizes: Shape) -> Shape:
    """Of a large plane: a square, or else a strip along any one axis."""
    elements = magnitudes.size(dice, 16 if dice.chance(0.5) else 9, 16, 19)
    if dice.chance(0.5):
        at = dice.below(len(sizes))
        width = 1 if dice.chance(0.3) else max(prod(sizes[:at] + sizes[at + 1 :]), 1)
        return (*sizes[:at], -(-elements // width), *sizes[at + 1 :])
    side = int(elements ** (1 / len(sizes))) + 1
    return tuple(side + dice.between(0, 2) for _ in sizes)


def long_shape(dice: Dice, shape: Shape) -> Shape:
    """For a step without windows."""
    sizes = list(shape)
    if dice.chance(0.75):
        sizes[dice.below(len(sizes))] = magnitudes.size(dice, 3, 12, 17)
        return tuple(sizes)
    return (*(min(n, 2) for n in shape[:-2]), *_sides(dice, shape[-2:]))


def _with(case: Case, stage: Stage, planes: Shape, axes: Sequence[Axis]) -> Case:
    shape = stage.operator.input_shape(planes, axes)
    if min(shape) < 0:
        raise Invalid("an input that holds the windows needs some")
    if tuple(axes) != stage.axes:
        case = with_axes(case, 0, stage, axes)
    return replace(case, input=Tensor(shape, case.input.dtype))


def _slimmed(dice: Dice, axes: Sequence[Axis], times: int) -> list[Axis]:
    """Cuts axes short, one by one, until they are cheap to have this many times over."""
    axes = list(axes)
    for at in dice.shuffled(range(len(axes))):
        if times * prod(max(a.size, a.windows * a.reach) for a in axes) > CHEAP_WORK:
            axes[at] = shortened(dice, axes[at])
    return axes


def _with_planes(dice: Dice, case: Case, stage: Stage, planes: Shape) -> Case:
    return _with(case, stage, planes, _slimmed(dice, stage.axes, prod(planes)))


def _large_batch(dice: Dice, case: Case, stage: Stage) -> Case:
    return _with_planes(dice, case, stage, (_planes(dice, 2, 10), stage.planes[-1]))


def _many_channels(dice: Dice, case: Case, stage: Stage) -> Case:
    batch = [min(size, 2) for size in stage.planes[:-1]]
    return _with_planes(dice, case, stage, (*batch, _planes(dice, 7, 12)))


def _large_plane(dice: Dice, case: Case, stage: Stage) -> Case:
    sides = _sides(dice, tuple(axis.size for axis in stage.axes))
    axes = [a if n == a.size else lengthened(dice, a, n) for a, n in zip(stage.axes, sides)]
    planes = (*[1] * (len(stage.planes) - 1), 2 if dice.chance(0.3) else 1)
    return _with(case, stage, planes, axes)


def _long_windows(dice: Dice, case: Case, stage: Stage) -> Case:
    axes, at = list(stage.axes), dice.below(len(stage.axes))
    long = with_long_windows(dice, stage.operator, axes.pop(at))
    if long.size < 2**8 and dice.chance(0.3):
        return _with(case, stage, stage.planes, [long] * len(stage.axes))
    axes = _slimmed(dice, axes, prod(stage.planes) * long.size)
    return _with(case, stage, stage.planes, [*axes[:at], long, *axes[at:]])


def _with_large_options(dice: Dice, case: Case) -> Case:
    """An integer that has no say in the windows costs nothing, so it joins other tails."""
    step = case.steps[0]
    for name, parameter in OPERATORS[step.op].parameters.items():
        if (
            isinstance(parameter, Integer)
            and not isinstance(parameter, PerAxis)
            and dice.chance(0.25)
        ):
            sign = -1 if dice.chance(0.15) else 1
            step = step.with_args(**{name: sign * magnitudes.argument(dice)})
    return case.with_step(0, step)


def stretched(dice: Dice, case: Case) -> Case:
    """A case of one step with windows, with a tail. It may have become invalid."""
    for _ in range(1 + dice.chance(SECOND_TAIL)):
        if not (stages := trace(case).stages):
            break
        ways: dict[Callable[[Dice, Case, Stage], Case], float] = {
            _long_windows: 8,
            _large_batch: 3,
            _many_channels: 3,
            _large_plane: 3.5,
        }
        case = refit(dice.weighted(ways)(dice, case, stages[0]))
    return _with_large_options(dice, case)


def _with_number(dice: Dice, case: Case, draw: Callable[[int], int], *, dimensions: bool) -> Case:
    """`draw` takes the number that it replaces, in the last step."""
    step = case.steps[-1]
    operator = OPERATORS[step.op]
    places = [
        (name, value, at, number)
        for name, value in {**operator.defaults, **step.args}.items()
        if dimensions or not isinstance(operator.parameters[name], Dimension)
        for at, number in enumerate(operator.parameters[name].numbers(value))
    ]
    if not places:
        return case
    name, value, at, number = dice.pick(places)
    changed = operator.parameters[name].with_number(value, at, draw(number))
    return case.with_step(len(case.steps) - 1, step.with_args(**{name: changed}))


def with_far_argument(dice: Dice, case: Case) -> Case:
    """The case with one number far out and still valid; unchanged if a few tries give none."""

    def far(old: int) -> int:
        longest = max(case.input.shape, default=1)
        number = dice.between(1, longest) if dice.chance(0.4) else magnitudes.argument(dice)
        return -number if old < 0 or dice.chance(0.15) else number

    for _ in range(TRIES):
        with suppress(Undefined, BadInput):
            if not trace(changed := _with_number(dice, case, far, dimensions=False)).invalid:
                return changed
    return case


def with_aliased_argument(dice: Dice, case: Case) -> Case:
    """The case with a number that only a wrap would make the old one. Mostly it is invalid."""
    return _with_number(dice, case, lambda old: magnitudes.alias(dice, old), dimensions=True)
