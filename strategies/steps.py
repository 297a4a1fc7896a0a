"""Draws one step of any operator, by way of its family's `Drawing`."""

from poolfuzz.cases.model.case import Case, Step, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Shape, contiguous
from poolfuzz.cases.model.windows import Axis
from poolfuzz.cases.operators.operator import Flow, Operator
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.plans.build import with_operands
from poolfuzz.cases.plans.trace import input_flow
from poolfuzz.cases.table import family_files
from poolfuzz.strategies import families, tails
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families import Drawing, Geometry
from poolfuzz.strategies.windows import CHANNELS

DRAWINGS: dict[str, Drawing] = {
    family: drawing for file in family_files(families) for family, drawing in file.DRAWINGS.items()
}

# A scale says what is large in a step: nothing, the channels, the window or the plane. "empty" has
# a batch of 0, and "model" is a layer of a well-known model. Most steps are tiny, which is cheap.
# The rest are there since kernels switch path, and sums lose precision, only past some size.
_SCALES = {"tiny": 72, "channels": 11, "window": 7, "plane": 5, "empty": 2, "model": 3}
# A narrow dtype runs out of digits, for a sum or for an index, at sizes that are cheap to try.
_NARROW_SCALES = {**_SCALES, "window": 30, "plane": 12}
# The kernels of layers are blocked and vectorized along the channels.
_LAYER_SCALES = {**_SCALES, "tiny": 60, "channels": 24, "window": 3, "model": 6}
_SMALL_SCALES = {name: _SCALES[name] for name in ("tiny", "channels", "empty")}


def _windows(dice: Dice, operator: Operator, scale: str, shared: Axis | None = None) -> Geometry:
    draw = DRAWINGS[operator.family].windows
    assert draw, f"{operator.family} has no windows to draw"
    axes, args = draw(dice, operator, scale, shared)
    if "return_indices" in operator.defaults and dice.chance(0.35):
        args["return_indices"] = True
    return axes, args


def alone(dice: Dice, operator: Operator, dtype: str, shared: Axis | None = None) -> Case:
    """Draws a case of one kernel step, with an input that fits it.

    If `shared` is given, one axis is as like it as the operator allows.
    """
    is_narrow = DTYPES[dtype].is_half or DTYPES[dtype].highest < 2**16
    scales = _NARROW_SCALES if is_narrow else _SCALES
    scales = _LAYER_SCALES if operator.is_layer else scales
    scale = dice.weighted(_SMALL_SCALES if shared else scales)
    return _at_scale(dice, operator, dtype, scale, shared)


def with_a_tail(dice: Dice, operator: Operator, dtype: str) -> Case:
    """Draws a case as `alone` does, but with a very large size or argument. It may be invalid."""
    case = _at_scale(dice, operator, dtype, "tiny")
    if operator.rank:
        return tails.stretched(dice, case)
    if is_long := dice.chance(0.7):
        case = on_input(dice, operator, Tensor(tails.long_shape(dice, case.input.shape), dtype))
    return case if is_long and dice.chance(0.5) else tails.with_far_argument(dice, case)


def _at_scale(
    dice: Dice, operator: Operator, dtype: str, scale: str, shared: Axis | None = None
) -> Case:
    channels = dice.pick(CHANNELS) if scale == "channels" else dice.between(1, 3)
    if scale == "empty":
        batch: Shape = (0,)
    else:
        batch = () if dice.chance(0.22) else (dice.pick((1, 2, 1, 2, 3)),)
    if sizes := DRAWINGS[operator.family].sizes:
        return on_input(dice, operator, Tensor((*batch, channels, *sizes(dice, scale)), dtype))
    args: Args
    if layer := DRAWINGS[operator.family].layer:
        shape, args = layer(dice, operator, scale, (*batch, channels), shared)
    else:
        axes, args = _windows(dice, operator, scale, shared)
        shape = operator.input_shape((*batch, channels), axes)
    return Case(Tensor(shape, dtype), (with_operands(operator, args, shape, dtype),))


def step_on(dice: Dice, operator: Operator, x: Flow) -> Step:
    """Draws a step whose source is `x`.

    It may not fit `x`, above all if the family has no `on`, since its windows are then drawn blind.
    """
    if layer_on := DRAWINGS[operator.family].layer_on:
        args = layer_on(dice, operator, x)
    elif draw := DRAWINGS[operator.family].on:
        # A scalar is drawn for as one element, which the rules accept or leave open.
        args = draw(dice, x if x.shape else x._replace(layout=contiguous((1,))))
    else:
        args = _windows(dice, operator, "tiny")[1]
    return with_operands(operator, args, x.shape, x.dtype)


def on_input(dice: Dice, operator: Operator, x: Tensor) -> Case:
    """Draws a case of one step on the input `x`."""
    return Case(x, (step_on(dice, operator, input_flow(x)),))


def led_by(dice: Dice, operator: Operator, case: Case) -> Case:
    """Puts a step of `operator` first, whose result has the shape of the case's old input."""
    draw = DRAWINGS[operator.family].giving
    assert draw, f"{operator.family} cannot lead"
    shape, args = draw(dice, case.input.shape)
    return Case(Tensor(shape, case.input.dtype), (Step(operator.name, args), *case.steps))
