"""The features that belong to no one parameter or family, by what their tests look at.

A narrow feature always comes with the wider one (`channels-last` with `permuted` and
`non-contiguous`), so that a narrower fault's features include those of a wider one.
"""

from dataclasses import replace
from functools import partial
from math import inf, prod
from operator import eq
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.layout import Layout
from poolfuzz.cases.model.windows import Adaptive, Sliding
from poolfuzz.cases.operators.feature import Feature, features_of
from poolfuzz.cases.operators.operator import OUT, Stage
from poolfuzz.cases.operators.parameters import HUGE, LARGE
from poolfuzz.cases.plans.earlier import OF_CHANGE
from poolfuzz.cases.plans.modes import MODES
from poolfuzz.cases.plans.plan import Plan

HUNDREDS = 200


def _has_many_elements(plan: Plan) -> bool:
    """Holds only without windows, since pools have features for each of their sizes."""
    flows = [flow for stage in plan.stages for flow in (stage.source, stage.result)]
    is_large = any(flow.layout.size > HUNDREDS for flow in flows)
    return is_large and not any(stage.axes for stage in plan.stages)


_OF_LARGE_STAGE: tuple[Feature[Stage], ...] = (
    Feature(
        "large batch",
        lambda stage: len(stage.planes) == 2 and stage.planes[0] > LARGE,
        prerequisites=("batch > 1",),
    ),
    Feature(
        "hundreds of channels",
        lambda stage: stage.planes[-1] > HUNDREDS,
        prerequisites=("channels > 1", "many channels"),
    ),
    Feature(
        "huge plane",
        lambda stage: prod(stage.image[-len(stage.axes) :]) >= HUGE,
        prerequisites=("large plane",),
    ),
)


def _windows_overlap(axis: Sliding) -> bool:
    """Whether two windows share a tap. Dilated ones may share one only with a later window."""
    taps = range(0, axis.extent, axis.dilation)
    return any(n * axis.stride in taps for n in range(1, min(axis.windows, axis.dilation + 1)))


def _room(axis: Sliding) -> int:
    """Returns how far a window can slide in the padded input, which is negative if it is wider."""
    return axis.size + 2 * axis.padding - axis.extent


def _unless_weighted(feature: Feature[Sliding]) -> Feature[Sliding]:
    return replace(feature, test=lambda axis: not axis.is_weighted and feature.test(axis))


# A pool's plainest windows tile its input, so these compare the kernel with the other numbers.
_OF_POOLED_AXIS: tuple[Feature[Sliding], ...] = (
    Feature("ceil_mode", lambda axis: axis.ceil_mode),
    Feature("stride < kernel", lambda a: a.stride < a.kernel, prerequisites=("stride given",)),
    Feature("stride > kernel", lambda a: a.stride > a.kernel, prerequisites=("stride given",)),
    Feature(
        "overlapping windows",
        _windows_overlap,
        prerequisites=("stride < kernel", "dilation > 1", "stride given"),
    ),
    Feature("overhanging window", lambda axis: axis.overhang > 0),
    Feature(
        "last window dropped",
        lambda axis: axis.ceil_mode and (axis.windows - 1) * axis.stride < _room(axis),
        prerequisites=("padding > 0", "stride > kernel", "stride given"),
    ),
    Feature(
        "kernel wider than input",
        lambda axis: _room(axis) < 0,
        prerequisites=("overhanging window",),
        is_unusual=True,
    ),
    Feature(
        "window misses the input",
        lambda axis: axis.misses_input,
        prerequisites=(
            *("padding > 0", "dilation > 1", "ceil_mode", "overhanging window", "stride given"),
            *("kernel wider than input", "stride > kernel", "stride < kernel"),
            "last window dropped",
        ),
        is_unusual=True,
    ),
)
OF_SLIDING_AXIS: tuple[Feature[Sliding], ...] = (
    Feature("padding > 0", lambda axis: axis.padding or axis.extra > 0),
    Feature("dilation > 1", lambda axis: axis.dilation > 1),
    *map(_unless_weighted, _OF_POOLED_AXIS),
    # A convolution's plainest kernel and stride are 1, and no smaller number brings a feature.
    Feature("kernel > 1", lambda axis: axis.is_weighted and axis.kernel > 1),
    Feature("stride > 1", lambda axis: axis.is_weighted and axis.stride > 1),
    Feature(
        "uneven padding",
        lambda axis: axis.extra > 0,
        implies=("padding > 0",),
        prerequisites=("kernel > 1",),
    ),
)
OF_ADAPTIVE_AXIS: tuple[Feature[Adaptive], ...] = (
    Feature("uneven windows", lambda axis: axis.windows and axis.size % axis.windows),
    Feature("output larger than input", lambda axis: axis.windows > axis.size),
)


def _window_size(stage: Stage) -> int:
    return prod(
        -(-axis.size // max(axis.windows, 1)) if isinstance(axis, Adaptive) else axis.width
        for axis in stage.axes
    )


def _has_empty_tensor(stage: Stage) -> bool:
    given = (v for name, v in stage.args.items() if isinstance(v, Tensor) and name != OUT)
    shapes = (stage.source.shape, stage.result.shape, *(tensor.shape for tensor in given))
    return any(0 in shape for shape in shapes)


OF_STAGE: tuple[Feature[Stage], ...] = (
    Feature("empty tensor", _has_empty_tensor, is_unusual=True),
)
OF_STAGE_WITH_AXES: tuple[Feature[Stage], ...] = (
    Feature("unbatched", lambda stage: len(stage.planes) == 1),
    Feature("batch > 1", lambda stage: len(stage.planes) == 2 and stage.planes[0] > 1),
    Feature("channels > 1", lambda stage: stage.planes[-1] > 1),
    Feature("many channels", lambda stage: stage.planes[-1] > 3, prerequisites=("channels > 1",)),
    Feature(
        "large window",
        lambda stage: _window_size(stage) > 16,
        prerequisites=("large plane", "kernel > 1"),
    ),
    Feature("large plane", lambda stage: prod(stage.image[-len(stage.axes) :]) > 100),
    *_OF_LARGE_STAGE,
)


class Strided(NamedTuple):
    """A layout that has elements, and other strides than the dense ones."""

    layout: Layout
    axes: int  # how many dimensions follow the channels

    def is_channels_last(self) -> bool:
        strides, axes = self.layout.strides, self.axes
        return 0 < axes < len(strides) and 0 < strides[-axes - 1] <= min(strides[-axes:])

    def is_permuted(self) -> bool:
        shape, strides, _ = self.layout
        moving = [stride for size, stride in zip(shape, strides) if size > 1 and stride]
        return self.is_channels_last() or moving != sorted(moving, reverse=True)


OF_LAYOUT: tuple[Feature[Layout], ...] = (Feature("offset", lambda layout: layout.offset),)
OF_STRIDES: tuple[Feature[Strided], ...] = (
    Feature("non-contiguous", lambda strided: True, prerequisites=("channels > 1", "batch > 1")),
    Feature(
        "permuted", Strided.is_permuted, implies=("non-contiguous",), prerequisites=("rank > 1",)
    ),
    Feature("channels-last", Strided.is_channels_last, implies=("permuted", "non-contiguous")),
    Feature(
        "shared memory",
        lambda strided: strided.layout.shares_memory,
        implies=("non-contiguous",),
        is_unusual=True,
    ),
)


def _breaking(rule: str, prerequisite: str) -> Feature[Plan]:
    """Returns the feature of breaking `rule`, only in order to give it a prerequisite.

    `program_features` names every broken rule in these words, with or without an entry here.
    """

    def breaks(plan: Plan) -> bool:
        return plan.trace.invalid == rule

    return Feature(f"invalid: {rule}", breaks, prerequisites=(prerequisite,), is_listed=False)


# Kernels take other paths past some number of elements, whichever dimensions those lie along.
SIZES = frozenset(
    {"batch > 1", "channels > 1", "many channels", "large window", "large plane"}
    | {feature.words for feature in _OF_LARGE_STAGE}
)
LARGE_TENSOR: Feature[Plan] = Feature(
    "large tensor", lambda plan: plan.operands[0].layout.size > 2000, is_neutral=True
)
OF_PLAN: tuple[Feature[Plan], ...] = (
    LARGE_TENSOR,
    Feature("many elements", _has_many_elements),
    Feature("module buffer", lambda plan: plan.case.input.buffer),
    Feature("several steps", lambda plan: len(plan.case.steps) > 1),
    Feature("result read later", lambda plan: plan.case.results, prerequisites=("several steps",)),
    Feature("aliased inputs", lambda plan: plan.shared),
    Feature("dynamic shapes", lambda plan: plan.case.dynamic),
    Feature(
        "derivative",
        lambda plan: plan.derivative_order or any(op.is_backward for op in plan.operators),
    ),
)
# `program_features` takes a case's modes as they are, since each one's name is its feature.
OF_MODE: tuple[Feature[str], ...] = tuple(Feature(mode, partial(eq, mode)) for mode in MODES)
OF_INVALID_PLAN: tuple[Feature[Plan], ...] = (
    Feature("invalid", lambda plan: True, is_unusual=True),
    _breaking("padding over half the kernel", "padding > 0"),
    _breaking("stride not positive", "stride given"),
)


def _count(plan: Plan, *names: str) -> int:
    """Returns how many of the plan's transforms have one of these names."""
    return sum(transform.name in names for transform in plan.case.transforms)


def _in_dims(plan: Plan) -> list[int | None]:
    return [dim for transform in plan.case.transforms for dim in transform.in_dims or ()]


_JACOBIANS = ("jacrev", "jacfwd")
OF_TRANSFORMED_PLAN: tuple[Feature[Plan], ...] = (
    Feature("second derivative", lambda plan: plan.derivative_order > 1),
    Feature("third derivative", lambda plan: plan.derivative_order > 2, is_unusual=True),
    Feature("torch.func", lambda plan: plan.derivative_order > _count(plan, "backward")),
    Feature("forward mode", lambda plan: _count(plan, "jvp", "jacfwd")),
    Feature("grad", lambda plan: _count(plan, "grad")),
    Feature(
        "Jacobian", lambda plan: _count(plan, *_JACOBIANS), prerequisites=("unbatched operand",)
    ),
    Feature("vmap", lambda plan: _count(plan, "vmap", *_JACOBIANS)),
    Feature("unbatched operand", lambda plan: None in _in_dims(plan) or _count(plan, *_JACOBIANS)),
    Feature("inner batch dimension", lambda plan: any(_in_dims(plan))),
)

_DTYPE_GROUPS: tuple[Feature[Dtype], ...] = (
    Feature("16-bit float", lambda dtype: dtype.is_half),
    Feature("integer dtype", lambda dtype: not dtype.is_float, is_unusual=True),
)


def _of_dtype(dtype: Dtype) -> Feature[Dtype]:
    groups = tuple(features_of(_DTYPE_GROUPS, dtype))
    return Feature(dtype.name, lambda other: other is dtype, implies=groups, is_neutral=True)


OF_DTYPE = (*_DTYPE_GROUPS, *map(_of_dtype, DTYPES.values()))


class Values(NamedTuple):
    """A tensor's values, with the summaries that several features need."""

    array: Array
    has_nan: bool
    has_infinity: bool
    largest: float  # of the finite magnitudes
    has_extremes: bool  # some value is at the dtype's bounds, or is nearly too small for it

    @classmethod
    def of(cls, array: Array, dtype: Dtype) -> "Values":
        is_finite = np.isfinite(array)
        sizes = np.abs(array[is_finite & (array != 0)].astype(np.float64))
        smallest, largest = sizes.min(initial=inf), sizes.max(initial=0)
        tiny = 2.0**-14 if dtype.name == "float16" else dtype.tiny
        is_beyond = smallest <= tiny or largest >= dtype.highest or (array == dtype.lowest).any()
        non_finite = array[~is_finite]
        nans = np.count_nonzero(np.isnan(non_finite)) if non_finite.size else 0
        return cls(array, bool(nans), bool(non_finite.size > nans), largest, bool(is_beyond))


_SPECIAL = ("special values",)
OF_VALUES: tuple[Feature[Values], ...] = (
    Feature("NaN", lambda values: values.has_nan, implies=_SPECIAL),
    Feature("infinity", lambda values: values.has_infinity, implies=_SPECIAL),
    Feature("extreme values", lambda values: values.has_extremes, implies=_SPECIAL),
    Feature(
        "special values",
        lambda values: values.has_nan or values.has_infinity or values.has_extremes,
        prerequisites=("past 2^24", "ties"),
        is_unusual=True,
    ),
    Feature("past 2^24", lambda values: values.largest >= 2**24, is_unusual=True),
    Feature(
        "negative zero",
        lambda values: np.signbit(values.array[values.array == 0]).any(),
        is_unusual=True,
    ),
)


def _has_ties(plan: Plan) -> bool:
    first = plan.case.input
    if first.values is None or not any(operator.takes_maximum for operator in plan.operators):
        return False
    return len(np.unique(first.values)) < first.layout.size


TIES = Feature("ties", _has_ties)

# The order here is that of `extract.FEATURES`.
GROUPS: tuple[tuple[Feature[Any], ...], ...] = (
    *(OF_SLIDING_AXIS, OF_ADAPTIVE_AXIS, OF_STAGE_WITH_AXES, OF_STAGE, OF_STRIDES, OF_LAYOUT),
    *(OF_DTYPE, OF_VALUES, (TIES,), OF_INVALID_PLAN, OF_PLAN, OF_TRANSFORMED_PLAN),
    *(OF_MODE, OF_CHANGE),
)
