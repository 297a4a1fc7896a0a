"""`adaptive_avg_pool1d` to `3d`, and `adaptive_max_pool1d` to `3d`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Adaptive, Axis
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Args, Flag, as_tuple
from poolfuzz.cases.operators.per_axis import per_axis, respelled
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


def _rule(shape: Shape, rank: int, args: Args) -> Pooling:
    is_negative = any((count or 0) < 0 for count in as_tuple(args["output_size"]))
    if len(shape) > rank + 2:
        require(not is_negative, "negative size")
        raise Undefined("PyTorch's adaptive kernels disagree on which ranks they take")
    wanted = per_axis(args["output_size"], rank, repeat=False)
    if set(wanted) == {1} and (0 in shape[-rank:] or len(shape) == rank):
        raise Undefined("a global pool may be taken as a mean, which checks neither rank nor size")
    sizes = spatial(shape, rank)
    require(not is_negative, "negative size")
    if None in wanted and (rank == 1 or args["output_size"] is None):
        raise Undefined("None is documented only inside the tuple of a 2-d or 3-d pool")
    counts = [size if count is None else count for size, count in zip(sizes, wanted)]
    return pooling(shape, tuple(map(Adaptive, sizes, counts)))


def _with_fixed_windows(family: str, axes: Sequence[Axis]) -> Iterator[tuple[str, Args]]:
    """Yields the ordinary pool that has the same windows, if they divide every axis evenly."""
    if axes and all(axis.windows and axis.size % axis.windows == 0 for axis in axes):
        yield family, {"kernel_size": respelled(0, [axis.size // axis.windows for axis in axes])}


def _output_size(rank: int, args: Args) -> Args:
    """Returns the `output_size` that a backward call implies by the shape of its gradient."""
    gradient = args["grad_output"]
    return {"output_size": gradient.shape[-rank:]} if isinstance(gradient, Tensor) else {}


def _operators(rank: int, *, takes_maximum: bool) -> Iterator[Operator]:
    ordinary = "max_pool" if takes_maximum else "avg_pool"
    function = pool(
        f"adaptive_{ordinary}",
        rank,
        _rule,
        {"output_size": OUTPUT_SIZE, **({"return_indices": Flag()} if takes_maximum else {})},
        takes_maximum=takes_maximum,
        keeps_channels_last=True,
        siblings=partial(_with_fixed_windows, ordinary),
    )
    yield function
    yield module(function, "AdaptiveMaxPool" if takes_maximum else "AdaptiveAvgPool")
    if rank > 1:
        name = f"{function.name}_backward" if takes_maximum else f"_{function.name}_backward"
        call = backward(function, name, _rule, {"indices": INDICES} if takes_maximum else {})
        yield replace(call, inferred_args=partial(_output_size, rank))


OPERATORS = [
    operator
    for takes_maximum in (False, True)
    for rank in (1, 2, 3)
    for operator in _operators(rank, takes_maximum=takes_maximum)
]
