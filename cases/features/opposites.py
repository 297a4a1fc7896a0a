"""For some features, the closest cases that lack them.

Every case has one spelling and one dtype, so such a feature cannot simply be taken out. It is
essential to a fault only if its opposite passes: a tuple for an int, or float64 for float32.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

from poolfuzz.cases.features.extract import FEATURES, features
from poolfuzz.cases.model.case import Case, Step
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.windows import Adaptive, Axis
from poolfuzz.cases.operators.channels import Channels, with_channels
from poolfuzz.cases.operators.parameters import as_tuple
from poolfuzz.cases.operators.per_axis import is_square, per_axis_parameters, with_axes
from poolfuzz.cases.plans.build import in_dtype
from poolfuzz.cases.plans.plan import Plan

_LARGEST_SQUARE = 2**21  # elements
_TWINS = (("float32", "float64"), ("float16", "bfloat16"), ("int32", "int64"))
_TWIN_OF = {**dict(_TWINS), **{second: first for first, second in _TWINS}}


def _spelled(plan: Plan) -> Iterator[tuple[int, Step, int, dict[str, Any]]]:
    """Yields each step's position, the step, its rank and its per-axis arguments."""
    for position, (step, operator) in enumerate(zip(plan.case.steps, plan.operators)):
        args = operator.full_arguments(step)
        spelled = {name: args[name] for name in per_axis_parameters(operator) if name in args}
        yield position, step, operator.rank, spelled


def _as_tuples(plan: Plan) -> Iterator[Case]:
    for position, step, rank, spelled in _spelled(plan):
        if tuples := {name: (v,) * rank for name, v in spelled.items() if isinstance(v, int)}:
            yield plan.case.with_step(position, step.with_args(**tuples))


def _as_integers(plan: Plan) -> Iterator[Case]:
    for position, step, rank, spelled in _spelled(plan):
        if ints := {name: v[0] for name, v in spelled.items() if is_square(v) and len(v) == rank}:
            yield plan.case.with_step(position, step.with_args(**ints))


def _squared(plan: Plan) -> Iterator[Case]:
    """Yields cases in which a step with unequal axes has the same window along all of them."""
    for (position, _, rank, spelled), stage in zip(_spelled(plan), plan.stages):
        if all(len(set(as_tuple(value))) <= 1 for value in spelled.values()):
            continue
        if max(axis.size for axis in stage.axes) ** rank > _LARGEST_SQUARE:
            continue  # the small squares alone would pass, and prove nothing
        squares: list[list[Axis]] = [[axis] * rank for axis in stage.axes]
        if isinstance(stage.axes[0], Adaptive):  # the same windows, and as many along each axis
            most = max(axis.windows for axis in stage.axes)
            squares.append([Adaptive(a.size * most // max(a.windows, 1), most) for a in stage.axes])
        yield from (with_axes(plan.case, position, stage, square) for square in squares)


def _with_stride(plan: Plan) -> Iterator[Case]:
    for position, (step, operator) in enumerate(zip(plan.case.steps, plan.operators)):
        if "stride" in per_axis_parameters(operator) and not step.args.get("stride"):
            stride = operator.defaults["stride"] or step.args["kernel_size"]
            yield plan.case.with_step(position, step.with_args(stride=stride))


def _with_wider_groups(plan: Plan) -> Iterator[Case]:
    """Yields cases in which each group of a depthwise step reads two channels."""
    for position, stage in enumerate(plan.stages):
        if stage.operator.weight and (old := Channels.of(stage)).groups > 1 and old.inputs == 1:
            yield with_channels(plan.case, position, stage, old._replace(inputs=2))


def _swapped(
    picks: Callable[[Array, Dtype], Array], others: list[float], plan: Plan
) -> Iterator[Case]:
    """Yields the case with each of `others` in place of the special values that `picks` marks.

    If those fail too, the fault needs a special value, but not this particular one.
    """
    dtype = DTYPES[plan.case.input.dtype]

    def swap(array: Array | None, other: float) -> Array | None:
        if array is None or array.dtype.kind != "f":
            return array
        return np.where(picks(array, dtype), other, array)

    for other in others:
        yield plan.case.with_values([swap(tensor.values, other) for tensor in plan.tensors])


def _in_twin_dtype(plan: Plan) -> Iterator[Case]:
    yield in_dtype(plan.case, _TWIN_OF.get(plan.case.input.dtype, "int64"))


_OPPOSITES: dict[str, Callable[[Plan], Iterator[Case]]] = {
    "int spelling": _as_tuples,
    "tuple spelling": _as_integers,
    "non-square window": _squared,
    "stride omitted": _with_stride,
    "depthwise": _with_wider_groups,
    **dict.fromkeys(DTYPES, _in_twin_dtype),
    "NaN": partial(_swapped, lambda array, dtype: np.isnan(array), [inf, -inf]),
    "infinity": partial(_swapped, lambda array, dtype: np.isinf(array), [nan]),
    "extreme values": partial(_swapped, lambda array, dtype: np.abs(array) == dtype.highest, [nan]),
}


def opposites(plan: Plan) -> Iterator[tuple[str, Case]]:
    """Yields each feature of the plan that has opposites, with each of those cases."""
    present = features(plan)
    for name in FEATURES:
        if name in present and name in _OPPOSITES:
            yield from ((name, case) for case in _OPPOSITES[name](plan))
