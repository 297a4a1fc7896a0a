"""Gives a small case a tail: one or two sizes or arguments from the long tail of their range.

Overflows and the paths for large tensors show only there. The rest of the case stays small, so that
it is still cheap to run. In this file, "planes" are the batch and channel sizes of an input.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil, prod

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis
from poolfuzz.cases.operators.channels import Channels, with_channels
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import Dimension, Integer
from poolfuzz.cases.operators.per_axis import PerAxis, with_axes
from poolfuzz.cases.plans.cost import effort, is_costly_if_accepted, set_up_work
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.refit import refit
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies import magnitudes
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.long_axes import lengthened, shortened, with_long_windows

CHEAP_WORK = 2**16  # the axes without a tail are shortened until they cost no more than this
USUAL_WORK = 2**18  # a case that costs n times this is kept once in n times
MOST_WORK = 2**22  # for the reference; see Plan.work
MOST_EFFORT = 2**22  # for the backend; see `effort`
LONGEST_KERNEL = 2**17  # that has a weight for each tap
SECOND_TAIL_SHARE = 0.2
TRIES = 4


def is_affordable(dice: Dice, plan: Plan, *, clips_windows: bool) -> bool:
    """Whether to keep a case with a tail. The more it costs, the less likely that is."""
    if is_costly_if_accepted(plan) or set_up_work(plan) > MOST_EFFORT:  # compilers call oneDNN too
        return False
    shapes = [flow.shape for stage in plan.stages for flow in stage.results]
    shapes += [tensor.shape for tensor in plan.tensors]  # an expanded one has little storage
    elements = max((prod(max(n, 1) for n in shape) for shape in shapes), default=0)
    work = max(plan.work, elements) * (1 + plan.derivative_order)
    if work > MOST_WORK or effort(plan, clips_windows=clips_windows) > MOST_EFFORT:
        return False
    return work <= USUAL_WORK or dice.chance(USUAL_WORK / work)


def _planes(dice: Dice, first: int, common: int) -> int:
    """Draws a large batch size or number of channels. The arguments are `magnitudes.size`'s."""
    if dice.chance(0.04):  # a GPU's grid ends at 2^16 along the dimensions that count planes
        return magnitudes.size(dice, 16, 16, 16)
    return magnitudes.size(dice, first, common, 15)


def _sides(dice: Dice, sizes: Shape) -> Shape:
    """Draws large sizes in place of `sizes`: a square, or else a strip along one axis."""
    elements = magnitudes.size(dice, 16 if dice.chance(0.5) else 9, 16, 19)
    if dice.chance(0.5):
        at = dice.below(len(sizes))
        width = 1 if dice.chance(0.3) else max(prod(sizes[:at] + sizes[at + 1 :]), 1)
        return (*sizes[:at], ceil(elements / width), *sizes[at + 1 :])
    side = int(elements ** (1 / len(sizes))) + 1
    return tuple(side + dice.between(0, 2) for _ in sizes)


def long_shape(dice: Dice, shape: Shape) -> Shape:
    """Returns `shape` with one very long dimension or a large plane, for a step without windows."""
    sizes = list(shape)
    if dice.chance(0.75):
        sizes[dice.below(len(sizes))] = magnitudes.size(dice, 3, 12, 17)
        return tuple(sizes)
    return (*(min(n, 2) for n in shape[:-2]), *_sides(dice, shape[-2:]))


def _with_geometry(case: Case, stage: Stage, planes: Shape, axes: Sequence[Axis]) -> Case:
    """Returns the one-step case with these planes and axes, and an input that fits them.

    Raises Invalid if that input would need a negative size.
    """
    shape = stage.operator.input_shape(planes, axes)
    if min(shape) < 0:
        raise Invalid("an input that holds the windows needs some")
    if stage.operator.weight and any(axis.width > LONGEST_KERNEL for axis in axes):
        raise Undefined("no memory would hold the weights")
    if tuple(axes) != stage.axes:
        case = with_axes(case, 0, stage, axes)
    return replace(case, input=Tensor(shape, case.input.dtype))


def _slimmed(dice: Dice, axes: Sequence[Axis], times: int) -> list[Axis]:
    """Shortens axes, one by one, until `times` planes of them are cheap."""
    axes = list(axes)
    for at in dice.shuffled(range(len(axes))):
        if times * prod(max(a.size, a.windows * a.reach) for a in axes) > CHEAP_WORK:
            axes[at] = shortened(dice, axes[at])
    return axes


def _with_planes(dice: Dice, case: Case, stage: Stage, planes: Shape) -> Case:
    return _with_geometry(case, stage, planes, _slimmed(dice, stage.axes, prod(planes)))


def _large_batch(dice: Dice, case: Case, stage: Stage) -> Case:
    return _with_planes(dice, case, stage, (_planes(dice, 2, 10), stage.planes[-1]))


def _many_channels(dice: Dice, case: Case, stage: Stage) -> Case:
    batch = [min(size, 2) for size in stage.planes[:-1]]
    channels = _planes(dice, 7, 12)
    if not stage.operator.weight:
        return _with_planes(dice, case, stage, (*batch, channels))
    counts = Channels.of(stage)._replace(**{dice.pick(Channels._fields): channels})
    case = _with_geometry(case, stage, stage.planes, _slimmed(dice, stage.axes, channels))
    return with_channels(case, 0, stage, counts)


def _large_plane(dice: Dice, case: Case, stage: Stage) -> Case:
    sides = _sides(dice, tuple(axis.size for axis in stage.axes))
    axes = [a if n == a.size else lengthened(dice, a, n) for a, n in zip(stage.axes, sides)]
    batch = [1 for _ in stage.planes[:-1]]
    return _with_geometry(case, stage, (*batch, 2 if dice.chance(0.3) else 1), axes)


def _long_windows(dice: Dice, case: Case, stage: Stage) -> Case:
    """Gives long windows to one axis, or to all if that is still cheap."""
    axes = list(stage.axes)
    at = dice.below(len(axes))
    long = with_long_windows(dice, stage.operator, axes.pop(at))
    if long.size < 2**8 and dice.chance(0.3):
        return _with_geometry(case, stage, stage.planes, [long] * len(stage.axes))
    axes = _slimmed(dice, axes, prod(stage.planes) * long.size)
    return _with_geometry(case, stage, stage.planes, [*axes[:at], long, *axes[at:]])


def _with_large_options(dice: Dice, case: Case) -> Case:
    """By chance, makes large an integer that does not shape the windows, such as a divisor.

    That costs nothing, so it is done on top of another tail.
    """
    step = case.steps[0]
    for name, parameter in OPERATORS[step.op].parameters.items():
        is_option = isinstance(parameter, Integer) and not isinstance(parameter, PerAxis)
        if is_option and not OPERATORS[step.op].weight and dice.chance(0.25):
            sign = -1 if dice.chance(0.15) else 1
            step = step.with_args(**{name: sign * magnitudes.argument(dice)})
    return case.with_step(0, step)


def stretched(dice: Dice, case: Case) -> Case:
    """Gives a tail to a case of one step with windows. The result may be invalid."""
    for _ in range(2 if dice.chance(SECOND_TAIL_SHARE) else 1):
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
    """Replaces one number among the last step's arguments by `draw(that number)`.

    A number that names a dimension is replaced only if `dimensions` is set. A step without numbers
    stays as it is.
    """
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
    """Returns a valid case with one very large number, or `case` if a few tries give none."""

    def far(old: int) -> int:
        longest = max(case.input.shape, default=1)
        number = dice.between(1, longest) if dice.chance(0.4) else magnitudes.argument(dice)
        return -number if old < 0 or dice.chance(0.15) else number

    for _ in range(TRIES):
        with suppress(Undefined, BadInput):
            changed = _with_number(dice, case, far, dimensions=False)
            if not trace(changed).invalid:
                return changed
    return case


def with_wrapping_argument(dice: Dice, case: Case) -> Case:
    """Replaces a number by a huge one that a narrow integer would wrap to the old value.

    The result is mostly invalid, and a backend that truncates the number accepts it.
    """
    return _with_number(dice, case, lambda old: magnitudes.wrapping_to(dice, old), dimensions=True)
