"""`max_unpool1d` to `3d`. Their axes are those of the pool that they undo."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Operator, argument_list
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.operators.per_axis import PADDING, PerAxis, per_axis
from poolfuzz.cases.operators.pools import (
    INDICES,
    MISMATCHED,
    WINDOW,
    Pooling,
    module,
    pool,
    spatial,
)


class _OutputSize(PerAxis):
    """The optional size of the result, which stays out of a step that did not give it."""

    def describing(self, axes: Sequence[Axis], old: Any) -> Any:
        return tuple(axis.size for axis in axes) if old else None


_INDICES = replace(INDICES, shape=lambda shape, rank, args: shape)
_OUTPUT_SIZE = _OutputSize(
    means="size",
    default=None,
    has_holes=True,
    features=(Feature("output_size given", lambda given: given.value),),
)


def _usual_axes(sizes: Shape, args: Args) -> list[Sliding | None]:
    """Returns the axes of the pool that is undone, each with the size that its window implies.

    An axis is None if its window is malformed, which an unpool does not check.
    """
    rank = len(sizes)
    strides = args["kernel_size"] if args["stride"] is None else args["stride"]
    spelled = (args["kernel_size"], strides, args["padding"])
    if any(isinstance(value, tuple) and len(value) != rank for value in spelled):
        return [None] * rank
    axes: list[Sliding | None] = []
    for count, kernel, stride, padding in zip(sizes, *(per_axis(arg, rank) for arg in spelled)):
        size = (count - 1) * stride + kernel - 2 * padding
        is_well_formed = kernel > 0 and stride > 0 and padding >= 0
        axes.append(Sliding(size, kernel, stride, padding) if is_well_formed else None)
    return axes


def _rule(shape: Shape, rank: int, args: Args) -> Pooling:
    usual = _usual_axes(spatial(shape, rank), args)
    wanted = args["output_size"]  # from here on, None stands for a size that is unknown
    if wanted is None:
        wanted = tuple(axis.size if axis else None for axis in usual)
    elif not isinstance(wanted, tuple):
        wanted = (None,) * rank
    require(len(wanted) in (rank, rank + 2), "wrong tuple length")
    known = [(axis, size) for axis, size in zip(usual, wanted[-rank:]) if size is not None]
    in_range = (abs(size - axis.size) < axis.stride for axis, size in known if axis)
    require(all(in_range), "size out of range")
    require(all(size >= 0 for _, size in known), "negative size")
    require(args["indices"].shape == shape, MISMATCHED)
    if None in usual:
        raise Undefined("max_unpool does not check its window, which only implies a size")
    if None in wanted:
        raise Undefined("output_size is documented as a list of sizes")
    if 0 in wanted[-rank:]:
        raise Undefined("an empty unpool has nowhere to put its values")
    axes = tuple(axis._replace(size=size) for axis, size in known if axis)
    return Pooling(shape[:-rank] + wanted[-rank:], axes)


def _from_kernel(args: Args, shape: Shape) -> Args:
    """Returns the function's arguments for a call of aten's kernel on an input of this shape.

    The kernel takes the result's size and no window, so this makes up a window that implies it.
    """
    sizes = args["output_size"]
    strides = [max(size // max(n, 1), 1) for size, n in zip(sizes, shape[-len(sizes) :])]
    kernel = [size - (n - 1) * s for size, n, s in zip(sizes, shape[-len(sizes) :], strides)]
    return {"indices": args["indices"], "kernel_size": kernel, "stride": strides}


def _module_call(operator: Operator, x: str, given: dict[str, str]) -> str:
    """Writes the module's call. `indices` and `output_size` do not go to its constructor."""
    call_args = {
        name: given.pop(name) for name in list(given) if name in ("indices", "output_size")
    }
    instance = f"torch.nn.{operator.name}({argument_list(operator, given)})"
    return f"{instance}({argument_list(operator, call_args, x)})"


def _operators(rank: int) -> Iterator[Operator]:
    function = pool(
        "max_unpool",
        rank,
        _rule,
        {"indices": _INDICES, **WINDOW, "padding": PADDING, "output_size": _OUTPUT_SIZE},
        plain=dict.fromkeys(WINDOW, (2,) * rank),
        input_shape=lambda planes, axes: planes + tuple(axis.windows for axis in axes),
        from_kernel=_from_kernel,
    )
    yield from (function, module(function, "MaxUnpool", _module_call))


OPERATORS = [operator for rank in (1, 2, 3) for operator in _operators(rank)]
