"""Parameters with a number for each axis: their spellings, and the windows that they describe."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from typing import Any

from poolfuzz.cases.model.case import Case, Name, Tensor
from poolfuzz.cases.model.errors import require
from poolfuzz.cases.model.resize import resized
from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Operator, Stage
from poolfuzz.cases.operators.parameters import (
    LARGE,
    Args,
    Chance,
    Given,
    Integer,
    as_tuple,
    large,
    outsized,
)
from poolfuzz.cases.reading.plain import integer, one_or_many


def per_axis(value: Any, rank: int, *, repeat: bool = True) -> tuple[Any, ...]:
    """Returns an argument as a tuple of `rank` items. Raises Invalid for another length.

    A single item is repeated, and with `repeat` so is the item of a 1-tuple.
    """
    if not isinstance(value, tuple):
        return (value,) * rank
    require(len(value) == rank or (repeat and len(value) == 1), "wrong tuple length")
    return value * rank if len(value) == 1 else value


def respelled(old: Any, values: Sequence[Any]) -> Any:
    """Returns `values` spelled like `old` (`3`, `(3,)` or `(3, 3)`), or in full if they differ."""
    if len(set(values)) > 1 or values[0] is None:
        return tuple(values)
    if isinstance(old, tuple) and len(old) == 1:
        return (values[0],)
    return tuple(values) if isinstance(old, tuple) and len(set(old)) == 1 else values[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class PerAxis(Integer):
    """An integer for each axis, spelled `3`, `[3]` or `[3, 3]`.

    A stride whose default is None equals the kernel when it is left out.
    """

    means: str  # the attribute of each axis that it gives
    least: int = 1
    has_holes: bool = False  # None may stand for an item

    def read(self, data: Any, dtype: str) -> Any:
        return one_or_many(integer, holes=self.has_holes)(data)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        features = [*super().features_as(name), *_SPELLINGS]
        if self.means != "kernel":
            features.append(Feature(f"1-tuple {name}", _is_one_tuple, implies=("1-tuple",)))
        if self.has_holes:
            features.append(Feature(f"None in {name}", lambda given: None in as_tuple(given.value)))
        return tuple(features)

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        if is_square(value):
            yield value[0]
            if len(value) == 1 < rank:
                yield value * rank

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        if self.means == "padding" and "kernel_size" in given.args:
            beyond = min(as_tuple(given.args["kernel_size"])) // 2 + 1
        if len(as_tuple(given.value)) == 1 and dice.chance(0.5):  # spoil one axis only
            given = given._replace(value=per_axis(given.value, given.rank))
        return super().spoiled(dice, given, beyond)

    def describing(self, axes: Sequence[Axis], old: Any) -> Any:
        """Returns the argument that gives these axes, spelled like `old`.

        Returns None if `old` was left out and can stay so.
        """
        values = [getattr(axis, self.means) for axis in axes]
        if_omitted = [self.default] * len(axes)
        if self.means == "stride" and self.default is None:
            if_omitted = [axis.width for axis in axes]
        return respelled(old, values) if old or values != if_omitted else None


@cache
def per_axis_parameters(operator: Operator) -> dict[str, PerAxis]:
    """Returns the operator's `PerAxis` parameters, with those that a backward call infers."""
    parameters = operator.forward.parameters
    return {name: type_ for name, type_ in parameters.items() if isinstance(type_, PerAxis)}


def with_operand(case: Case, position: int, key: str, change: Callable[[Tensor], Tensor]) -> Case:
    """Changes a step's tensor argument, whether it is a constant or one of the further inputs.

    The case stays as it is if the step computes that argument, or does not have it.
    """
    step = case.steps[position]
    value = step.args.get(key)
    if isinstance(value, Tensor):
        return case.with_step(position, step.with_args(**{key: change(value)}))
    if isinstance(value, Name) and value in case.inputs:
        return case.with_inputs({value: change(case.inputs[value])})
    return case


def with_axes(case: Case, position: int, stage: Stage, axes: Sequence[Axis]) -> Case:
    """Returns the case with the step at `position`, whose stage is `stage`, pooling over `axes`.

    For the first step, the input is resized to fit. A later step keeps the sizes that it is given.
    """
    operator = stage.operator
    args = operator.full_arguments(stage.step)
    for name, parameter in per_axis_parameters(operator).items():
        if (value := parameter.describing(axes, args.pop(name, None))) is not None:
            args[name] = value
    if args.get("ceil_mode") and not any(isinstance(a, Sliding) and a.ceil_mode for a in axes):
        del args["ceil_mode"]
    changed = case.with_step(position, replace(stage.step, args=args))
    if operator.weight:
        shape = (*stage.args[operator.weight].shape[:2], *(axis.width for axis in axes))
        changed = with_operand(changed, position, operator.weight, lambda w: resized(w, shape))
    if position:
        return changed
    return replace(changed, input=resized(case.input, operator.input_shape(stage.planes, axes)))


def is_square(value: Any) -> bool:
    """Whether the value is a tuple of equal integers."""
    return isinstance(value, tuple) and len(set(value)) == 1 and isinstance(value[0], int)


def _is_one_tuple(given: Given) -> bool:
    return isinstance(given.value, tuple) and len(given.value) == 1 < given.rank


def _is_full_tuple(given: Given) -> bool:
    return isinstance(given.value, tuple) and bool(given.value) and not _is_one_tuple(given)


_SPELLINGS: tuple[Feature[Given], ...] = (
    Feature("1-tuple", _is_one_tuple),
    Feature("int spelling", lambda given: isinstance(given.value, int), is_neutral=True),
    Feature("tuple spelling", _is_full_tuple, is_neutral=True),
    Feature(
        "non-square window",
        lambda given: isinstance(given.value, tuple) and len(set(given.value)) > 1,
        is_neutral=True,
    ),
)


def _leaves_wide_gaps(given: Given) -> bool:
    if given.shape is None or max(as_tuple(given.value), default=0) <= LARGE:
        return False
    strides, kernels = (per_axis(v, given.rank) for v in (given.value, given.args["kernel_size"]))
    return any(stride > kernel + LARGE for stride, kernel in zip(strides, kernels))


def extents(args: Args, rank: int) -> list[int]:
    """Returns how far each axis's window spans. Works for an invalid step too."""
    kernels, dilations = as_tuple(args.get("kernel_size")), as_tuple(args.get("dilation", 1))
    return [d * (k - 1) + 1 for k, d, _ in zip(cycle(kernels), cycle(dilations), range(rank))]


class _Dilation(PerAxis):
    def _largest(self, given: Given) -> int:
        """Counts the window's extent too, which can overflow where kernel and dilation do not."""
        dilations = as_tuple(given.value)
        spans = extents(given.args, given.rank) if max(dilations, default=1) > 1 else []
        return outsized([*dilations, *spans], None)


LARGE_STRIDE = Feature("large stride", _leaves_wide_gaps, implies=("stride > kernel",))
LARGE_PADDING = large("large padding", implies=("padding > 0",), prerequisites=("many elements",))
KERNEL = PerAxis(means="kernel")
STRIDE = PerAxis(
    means="stride",
    default=None,
    is_size=False,
    features=(
        LARGE_STRIDE,
        Feature("stride given", lambda given: given.value),
        Feature("stride omitted", lambda given: not given.value, is_neutral=True),
    ),
)
# An invalid step has no axes, so these two features are also read from the spelling.
PADDING = PerAxis(
    means="padding",
    default=0,
    least=0,
    is_size=False,
    features=(
        Feature("padding > 0", lambda given: max(as_tuple(given.value), default=0) > 0),
        LARGE_PADDING,
    ),
)
DILATION = _Dilation(
    means="dilation",
    default=1,
    features=(
        Feature("dilation > 1", lambda given: max(as_tuple(given.value), default=1) > 1),
        large("large dilation", implies=("dilation > 1",), prerequisites=("large plane",)),
    ),
)


def sliding_axes(sizes: Sequence[int], args: Args, *, bounds_padding: bool) -> tuple[Sliding, ...]:
    """Returns the axes that `args` describe over the spatial `sizes`. Raises Invalid.

    With `bounds_padding`, as for a pool, the padding may be at most half the kernel.
    """
    rank = len(sizes)
    kernel = per_axis(args["kernel_size"], rank)
    stride = kernel if args["stride"] in (None, ()) else per_axis(args["stride"], rank)
    padding = per_axis(args.get("padding", 0), rank)
    dilation = per_axis(args.get("dilation", 1), rank)
    require(min(kernel) > 0, "kernel not positive")
    require(min(stride) > 0, "stride not positive")
    require(min(dilation) > 0, "dilation not positive")
    require(min(padding) >= 0, "negative padding")
    if bounds_padding:
        require(all(p <= k // 2 for p, k in zip(padding, kernel)), "padding over half the kernel")
    ceil_mode = args.get("ceil_mode", False)
    axes = tuple(Sliding(*one, ceil_mode) for one in zip(sizes, kernel, stride, padding, dilation))
    require(all(axis.windows > 0 for axis in axes), "no window fits")
    return axes
