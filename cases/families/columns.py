"""`im2col` and `col2im`, which are `F.unfold` and `F.fold`. The axes of both are the image's."""

from collections.abc import Sequence
from math import prod

from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.dtypes import FLOATS
from poolfuzz.cases.model.errors import require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis, Sliding, may_overflow
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh, functional
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.operators.per_axis import (
    DILATION,
    KERNEL,
    LARGE_STRIDE,
    PADDING,
    PerAxis,
    per_axis,
    sliding_axes,
)


def _columns_shape(planes: Shape, axes: Sequence[Axis]) -> Shape:
    """Returns the shape with a row for each channel and tap, and a column for each window."""
    taps, windows = prod(axis.width for axis in axes), prod(axis.windows for axis in axes)
    return (*planes[:-1], planes[-1] * taps, windows)


def _axes(sizes: Sequence[int], args: Args) -> tuple[Sliding, ...]:
    require(args["stride"] != (), "wrong tuple length")
    return sliding_axes(sizes, args, bounds_padding=False)


def _has_one_tuple(args: Args) -> bool:
    """Whether an argument is a 1-tuple, which the docs allow and the kernels refuse."""
    return any(isinstance(value, tuple) and len(value) == 1 for value in args.values())


def _im2col(operator: Operator, args: Args, source: Flow) -> Outcome:
    shape = source.shape
    require(len(shape) in (3, 4), "wrong rank")
    require(all(shape[-3:]), "empty dimension")
    axes = _axes(shape[-2:], args)
    result = fresh(_columns_shape(shape[:-2], axes), source.dtype)
    is_unbatched = len(shape) == 3  # the kernels take it, and the docs say that they do not
    may_raise = is_unbatched or _has_one_tuple(args) or may_overflow(axes)
    return Outcome((result,), axes, may_raise=may_raise)


def _col2im(operator: Operator, args: Args, source: Flow) -> Outcome:
    shape, sizes = source.shape, per_axis(args["output_size"], 2)
    require(len(shape) in (2, 3), "wrong rank")
    require(all(shape[-2:]), "empty dimension")
    require(min(sizes) > 0, "size not positive")
    axes = _axes(sizes, args)
    channels, spare = divmod(shape[-2], prod(axis.kernel for axis in axes))
    require(not spare, "rows not a multiple of the kernel")
    require(shape[-1] == prod(axis.windows for axis in axes), "columns not one for each window")
    result = fresh((*shape[:-2], channels, *sizes), source.dtype)
    return Outcome((result,), axes, may_raise=_has_one_tuple(args) or may_overflow(axes))


def _adjoint(stage: Stage) -> tuple[Step, Shape]:
    """Returns the gradient's step and that step's input shape. Each is the other's gradient."""
    window = {name: value for name, value in stage.step.args.items() if name in _WINDOW}
    if stage.operator.takes_image:
        return Step("col2im", {"output_size": stage.image[-2:], **window}), stage.result.shape
    return Step("im2col", window), stage.result.shape


_WINDOW = {
    "kernel_size": KERNEL,
    "dilation": DILATION,
    "padding": PADDING,
    "stride": PerAxis(means="stride", default=1, is_size=False, features=(LARGE_STRIDE,)),
}
_WIDE_PADDING = Feature[Stage](
    "padding over half the kernel",
    lambda stage: any(isinstance(a, Sliding) and a.padding > a.kernel // 2 for a in stage.axes),
    implies=("padding > 0",),
)
_PLAIN = {"output_size": (4, 4), "kernel_size": (2, 2), "stride": (2, 2)}

OPERATORS = [
    Operator(
        "im2col",
        "im2col",
        "rearrangement",
        _WINDOW,
        _im2col,
        call=functional("unfold"),
        dtypes=FLOATS,
        features=(_WIDE_PADDING,),
        plain=_PLAIN,
        adjoint=_adjoint,
        plain_shape=(1, 2, 4, 4),
        rank=2,
    ),
    Operator(
        "col2im",
        "col2im",
        "rearrangement",
        {"output_size": PerAxis(means="size"), **_WINDOW},
        _col2im,
        call=functional("fold"),
        dtypes=FLOATS,
        features=(_WIDE_PADDING,),
        plain=_PLAIN,
        adjoint=_adjoint,
        plain_shape=(1, 8, 4),
        rank=2,
        takes_image=False,
        input_shape=_columns_shape,
    ),
]
