"""The shape and validity rules of the pooling operators."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from poolfuzz.cases.errors import Undefined, require
from poolfuzz.cases.layout import Shape
from poolfuzz.cases.model import Tensor
from poolfuzz.cases.windows import Adaptive, Axis, Fractional, Sliding

Args = Mapping[str, Any]


class Pooling(NamedTuple):
    shape: Shape  # of the result
    axes: tuple[Axis, ...]  # for an unpool, of the pool that it undoes
    may_raise: bool = False  # PyTorch does not document the case, and some of its kernels refuse it


def per_axis(value: Any, rank: int, *, repeat: bool = True) -> tuple[Any, ...]:
    """An argument in its full spelling. With `repeat`, a 1-tuple counts as its one item."""
    if not isinstance(value, tuple):
        return (value,) * rank
    require(len(value) == rank or (repeat and len(value) == 1), "wrong tuple length")
    return value * rank if len(value) == 1 else value


def _spatial(shape: Shape, rank: int) -> Shape:
    require(len(shape) in (rank + 1, rank + 2), "wrong rank")
    require(all(shape[-rank:]), "empty dimension")
    if not shape[-rank - 1]:
        raise Undefined("this operator's kernels disagree on an input without channels")
    return shape[-rank:]


def _pooling(shape: Shape, axes: tuple[Axis, ...], may_raise: bool = False) -> Pooling:
    return Pooling(shape[: -len(axes)] + tuple(axis.windows for axis in axes), axes, may_raise)


def _sliding_axes(shape: Shape, rank: int, args: Args) -> tuple[Sliding, ...]:
    require(all(shape[-rank - 1 :]), "empty dimension")
    sizes = _spatial(shape, rank)
    kernel = per_axis(args["kernel_size"], rank)
    stride = kernel if args["stride"] in (None, ()) else per_axis(args["stride"], rank)
    padding = per_axis(args.get("padding", 0), rank)
    dilation = per_axis(args.get("dilation", 1), rank)
    require(min(kernel) > 0, "kernel not positive")
    require(min(stride) > 0, "stride not positive")
    require(min(dilation) > 0, "dilation not positive")
    require(min(padding) >= 0, "negative padding")
    require(all(p <= k // 2 for p, k in zip(padding, kernel)), "padding over half the kernel")
    axes = tuple(
        Sliding(*each, args["ceil_mode"]) for each in zip(sizes, kernel, stride, padding, dilation)
    )
    require(all(axis.windows > 0 for axis in axes), "no window fits")
    return axes


def max_pool(shape: Shape, rank: int, args: Args) -> Pooling:
    return _pooling(shape, _sliding_axes(shape, rank, args))


def avg_pool(shape: Shape, rank: int, args: Args) -> Pooling:
    axes = _sliding_axes(shape, rank, args)
    require(args.get("divisor_override") != 0, "zero divisor")
    # The 3-d kernel alone refuses an input that needs its padding to hold a window.
    return _pooling(shape, axes, rank == 3 and any(axis.size < axis.kernel for axis in axes))


def lp_pool(shape: Shape, rank: int, args: Args) -> Pooling:
    if isinstance(args["kernel_size"], tuple) and len(args["kernel_size"]) == 1:
        raise Undefined("lp_pool is not documented to take a 1-tuple as its kernel")
    require(args["norm_type"] != 0, "zero norm")
    if not args["norm_type"] > 0:
        raise Undefined("lp_pool is not documented for this norm")
    return avg_pool(shape, rank, args)


def adaptive_pool(shape: Shape, rank: int, args: Args) -> Pooling:
    if len(shape) > rank + 2:
        raise Undefined("PyTorch's adaptive kernels disagree on which ranks they take")
    wanted = per_axis(args["output_size"], rank, repeat=False)
    if set(wanted) == {1} and (0 in shape[-rank:] or len(shape) == rank):
        raise Undefined("a global pool may be taken as a mean, which checks neither rank nor size")
    sizes = _spatial(shape, rank)
    if None in wanted and (rank == 1 or args["output_size"] is None):
        raise Undefined("None is documented only inside the tuple of a 2-d or 3-d pool")
    counts = [size if count is None else count for size, count in zip(sizes, wanted)]
    require(min(counts) >= 0, "negative size")
    return _pooling(shape, tuple(Adaptive(*each) for each in zip(sizes, counts)))


def fractional_max_pool(shape: Shape, rank: int, args: Args) -> Pooling:
    sizes = _spatial(shape, rank)
    kernel = per_axis(args["kernel_size"], rank, repeat=False)
    require(min(kernel) > 0, "kernel not positive")
    if args["output_size"] is not None:
        counts = per_axis(args["output_size"], rank, repeat=False)
    else:
        require(args.get("output_ratio") is not None, "no output size")
        ratios = args["output_ratio"]
        ratios = ratios if isinstance(ratios, tuple) else (ratios,) * rank
        if len(ratios) != rank or not all(0 < ratio < 1 for ratio in ratios):
            raise Undefined("output_ratio is documented as one number in (0, 1) for each axis")
        counts = tuple(int(size * ratio) for size, ratio in zip(sizes, ratios))
    if None in counts or 0 in counts:
        raise Undefined("an empty fractional pool is not documented")
    require(min(counts) > 0, "negative size")
    axes = tuple(Fractional(*each) for each in zip(sizes, kernel, counts))
    slack = min(axis.size - axis.windows - axis.kernel + 1 for axis in axes)
    require(slack >= 0, "no window fits")
    if "_random_samples" in args:
        planes = shape[:-rank] if len(shape) == rank + 2 else (1, shape[0])
        if args["_random_samples"].shape != (*planes, rank):
            raise Undefined(f"_random_samples must have shape {[*planes, rank]}")
    return _pooling(shape, axes, rank == 3 and not slack)  # the 3-d kernel wants one to spare


def max_unpool(shape: Shape, rank: int, args: Args) -> Pooling:
    sizes = _spatial(shape, rank)
    spelled = (args["kernel_size"], args["stride"], args["padding"])
    if any(isinstance(value, tuple) and len(value) != rank for value in spelled):
        raise Undefined("max_unpool does not check the length of its tuples")
    kernel, stride, padding = (per_axis(value, rank) for value in spelled)
    stride = kernel if args["stride"] is None else stride
    if min(kernel + stride) < 1 or min(padding) < 0:
        raise Undefined("max_unpool uses its window only to infer a size")
    usual = tuple((n - 1) * s + k - 2 * p for n, k, s, p in zip(sizes, kernel, stride, padding))
    wanted = usual if args["output_size"] is None else args["output_size"]
    if not isinstance(wanted, tuple) or None in wanted:
        raise Undefined("output_size is documented as a list of sizes")
    require(len(wanted) in (rank, rank + 2), "wrong tuple length")
    wanted = wanted[-rank:]
    require(all(abs(w - u) < s for w, u, s in zip(wanted, usual, stride)), "size out of range")
    if min(wanted) < 1:
        raise Undefined("an empty unpool has nowhere to put its values")
    check_operand(args["indices"], shape, "int64")
    axes = tuple(Sliding(*each) for each in zip(wanted, kernel, stride, padding))
    return Pooling(shape[:-rank] + wanted, axes)


def check_operand(operand: Tensor, shape: Shape, dtype: str) -> None:
    require(operand.shape == shape, "operand's shape mismatched")
    if operand.dtype != dtype:
        raise Undefined(f"an operand that must be {dtype} is {operand.dtype}")
