"""The parameters and the features of the convolutions in conv.py."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from poolfuzz.cases.model.case import Name, Tensor
from poolfuzz.cases.model.errors import BadInput, quoted, require, suggestion
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import (
    Args,
    Chance,
    Choice,
    Given,
    Integer,
    Parameter,
    TensorParameter,
    as_tuple,
    large,
)
from poolfuzz.cases.operators.per_axis import LARGE_PADDING, PerAxis
from poolfuzz.cases.reading.plain import integer, one_or_many

SAME, VALID = "same", "valid"
PADDING_MODES = ("zeros", "replicate", "reflect", "circular")


class _Padding(PerAxis):
    """A number for each axis, or one of the words "same" and "valid"."""

    def read(self, data: Any, dtype: str) -> Any:
        if not isinstance(data, str):
            return super().read(data, dtype)
        if data not in (SAME, VALID):
            raise BadInput(f"unknown padding {quoted(data)}; {suggestion(data, (SAME, VALID))}")
        return data

    def source(self, value: Any) -> str:
        return {SAME: '"same"', VALID: '"valid"'}.get(value) or super().source(value)

    def numbers(self, value: Any) -> list[int]:
        return [] if isinstance(value, str) else super().numbers(value)

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        if isinstance(given.value, str):
            return -1
        return SAME if dice.chance(0.25) else super().spoiled(dice, given, beyond)

    def describing(self, axes: Sequence[Axis], old: Any) -> Any:
        """Keeps a word for as long as it describes the axes."""
        sliding = [axis for axis in axes if isinstance(axis, Sliding)]
        if old == SAME and all(axis == axis.padded_to_same() for axis in sliding):
            return SAME
        if old == VALID and not any(axis.padding for axis in sliding):
            return VALID
        return super().describing(axes, None if isinstance(old, str) else old)


class _Groups(Integer):
    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        return dice.pick((0, -1, given.value + 1, given.value * 2, beyond))


class _Bias(TensorParameter):
    def can_spoil(self, value: Any) -> bool:
        return not isinstance(value, Name)

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        """Also makes a bias where there is none. A size of 1 tempts a backend to broadcast it."""
        if given.value is not None:
            return super().spoiled(dice, given, beyond)
        weight = given.args["weight"]
        return (
            Tensor((dice.pick((1, beyond)),), weight.dtype) if isinstance(weight, Tensor) else None
        )


class _Repeated(Parameter):
    """An argument of a module that follows from its weight. See `Operator.repeated_args`."""

    def read(self, data: Any, dtype: str) -> Any:
        return one_or_many(integer)(data)

    def can_spoil(self, value: Any) -> bool:
        return False


def _old_weight(rank: int, args: Args) -> Shape:
    """Returns the shape of the weight in `args`, brought to the rank that it must have."""
    weight = args.get("weight")
    shape = weight.shape if isinstance(weight, Tensor) else ()
    channels, kernel = (*shape, 1, 1)[:2], (*[1] * rank, *shape[2:])[-rank:]
    return (*channels, *kernel)


def _input_channels(shape: Shape, rank: int) -> int:
    require(len(shape) in (rank + 1, rank + 2), "wrong rank")
    return shape[-rank - 1]


def _weight_shape(shape: Shape, rank: int, args: Args) -> Shape:
    """Returns the shape that fits the input, with the old kernel and about the old outputs."""
    outputs, _, *kernel = _old_weight(rank, args)
    groups = max(args["groups"], 1)
    inputs = _input_channels(shape, rank) // groups
    return (max(outputs // groups, 1) * groups if inputs else outputs, max(inputs, 1), *kernel)


def _transposed_weight_shape(shape: Shape, rank: int, args: Args) -> Shape:
    return (_input_channels(shape, rank), *_old_weight(rank, args)[1:])


def _is_positive(given: Given) -> bool:
    return any(isinstance(number, int) and number > 0 for number in as_tuple(given.value))


def _for_numbers(feature: Feature[Given]) -> Feature[Given]:
    return replace(feature, test=lambda g: not isinstance(g.value, str) and feature.test(g))


_BIAS = (Feature[Given]("bias", lambda given: given.value is not None),)
_WEIGHT_HINT = ', a tensor whose "shape" ends with the kernel\'s'
_PADDED = (Feature("padding > 0", _is_positive), _for_numbers(LARGE_PADDING))

WEIGHT = TensorParameter(shape=_weight_shape, hint=_WEIGHT_HINT)
TRANSPOSED_WEIGHT = TensorParameter(shape=_transposed_weight_shape, hint=_WEIGHT_HINT)
BIAS = _Bias(default=None, shape=lambda shape, rank, args: args["weight"].shape[:1], features=_BIAS)
TRANSPOSED_BIAS = replace(
    BIAS, shape=lambda shape, rank, args: (args["weight"].shape[1] * max(args["groups"], 1),)
)
STRIDE = PerAxis(
    means="stride",
    default=1,
    is_size=False,
    features=(large("large stride", implies=("stride > kernel", "stride > 1")),),
)
TRANSPOSED_PADDING = PerAxis(means="padding", default=0, least=0, is_size=False, features=_PADDED)
PADDING = _Padding(
    means="padding",
    default=0,
    least=0,
    is_size=False,
    features=(
        *_PADDED,
        Feature("padding=same", lambda given: given.value == SAME),
        Feature("padding=valid", lambda given: given.value == VALID),
    ),
)
OUTPUT_PADDING = PerAxis(
    means="spare",
    default=0,
    least=0,
    is_size=False,
    features=(Feature("output_padding", _is_positive, prerequisites=("stride > 1",)),),
)
GROUPS = _Groups(
    default=1,
    least=1,
    features=(
        Feature(
            "groups > 1", lambda given: (given.value or 1) > 1, prerequisites=("channels > 1",)
        ),
    ),
)
PADDING_MODE = Choice(options=PADDING_MODES, default="zeros")
REPEATED = dict.fromkeys(
    ("in_channels", "out_channels", "kernel_size"), _Repeated(hint=", as its weight has it")
)

FEATURES: tuple[Feature[Stage], ...] = (
    Feature(
        "depthwise",
        lambda stage: Channels.of(stage).groups > 1 and Channels.of(stage).inputs == 1,
        implies=("groups > 1",),
        is_neutral=True,
    ),
    # These count the channels of one group, so that groups alone do not bring them.
    Feature("output channels > 1", lambda stage: Channels.of(stage).outputs > 1),
    Feature(
        "many output channels",
        lambda stage: Channels.of(stage).outputs > 3,
        prerequisites=("output channels > 1",),
    ),
)
LONG_OUTPUT_PADDING = Feature[Stage](
    "output_padding >= stride",
    lambda stage: any(isinstance(axis, Sliding) and axis.extra < 0 for axis in stage.axes),
    implies=("output_padding",),
    prerequisites=("dilation > 1",),
)
