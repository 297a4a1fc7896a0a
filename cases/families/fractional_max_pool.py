"""`fractional_max_pool2d` and `3d`, with their samples given."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis, Fractional
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Args, Flag, Given, TensorParameter
from poolfuzz.cases.operators.per_axis import KERNEL, PerAxis, per_axis
from poolfuzz.cases.operators.pools import (
    INDICES,
    OUTPUT_SIZE,
    Pooling,
    backward,
    module,
    pool,
    pooling,
    spatial,
)
from poolfuzz.cases.reading.plain import one_or_many, scalar


class _Ratio(PerAxis):
    """`output_ratio`, which gives each axis's number of windows as a fraction of its size."""

    def read(self, data: Any, dtype: str) -> Any:
        return one_or_many(scalar)(data)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return (Feature(name, lambda given: given.value),)

    def numbers(self, value: Any) -> list[int]:
        return []

    def describing(self, axes: Sequence[Axis], old: Any) -> Any:
        return None  # output_size takes its place


def _samples_shape(shape: Shape, rank: int, args: Args) -> Shape:
    """Returns the shape of `_random_samples`, which has a batch even if the input has none."""
    planes = shape[:-rank] if len(shape) == rank + 2 else (1, *shape[:1])
    return (*planes, rank)


def _counts(sizes: Shape, args: Args) -> tuple[Any, ...]:
    """Returns the number of windows along each axis, or None or 0 where it is undocumented."""
    rank = len(sizes)
    if args["output_size"] is not None:
        return per_axis(args["output_size"], rank, repeat=False)
    require(args.get("output_ratio") is not None, "no output size")
    ratios = args["output_ratio"]
    ratios = ratios if isinstance(ratios, tuple) else (ratios,) * rank
    if len(ratios) != rank:
        return (None,) * rank
    return tuple(int(size * ratio) if 0 < ratio < 1 else None for size, ratio in zip(sizes, ratios))


def _rule(shape: Shape, rank: int, args: Args) -> Pooling:
    sizes = spatial(shape, rank)
    kernel = per_axis(args["kernel_size"], rank, repeat=False)
    require(min(kernel) > 0, "kernel not positive")
    all_axes = map(Fractional, sizes, kernel, _counts(sizes, args))
    axes = tuple(axis for axis in all_axes if axis.windows)  # the documented ones
    require(all(axis.windows > 0 for axis in axes), "negative size")
    slack = min((axis.size - axis.windows - axis.kernel + 1 for axis in axes), default=0)
    require(slack >= 0, "no window fits")
    if len(axes) < rank:
        raise Undefined("each axis is documented to have a size above 0, or a ratio in (0, 1)")
    wanted = _samples_shape(shape, rank, args)
    if "_random_samples" in args and args["_random_samples"].shape != wanted:
        raise Undefined(f"_random_samples must have shape {list(wanted)}")
    # The 3-d kernel refuses windows that fit with no element to spare.
    return pooling(shape, axes, may_raise=rank == 3 and slack == 0)


def _without_ratio(step: Step) -> Iterator[Step]:
    if "output_ratio" in step.args:
        yield step.without("output_ratio").with_args(output_size=1)


_PARAMETERS = {
    "kernel_size": KERNEL,
    "output_size": replace(OUTPUT_SIZE, default=None),
    "output_ratio": _Ratio(means="windows", default=None),
    "return_indices": Flag(),
    "_random_samples": TensorParameter(
        shape=_samples_shape,
        is_implied=True,
        hint=', a tensor whose "shape" is [batch, channels, 2 or 3]',
    ),
}


def _operators(rank: int) -> Iterator[Operator]:
    function = pool(
        "fractional_max_pool",
        rank,
        _rule,
        _PARAMETERS,
        takes_maximum=True,
        plainer_steps=_without_ratio,
    )
    yield from (function, module(function, "FractionalMaxPool"))
    parameters = {"kernel_size": KERNEL, "output_size": OUTPUT_SIZE, "indices": INDICES}
    yield backward(function, f"{function.name}_backward", _rule, parameters)


OPERATORS = [operator for rank in (2, 3) for operator in _operators(rank)]
