"""What sets a case apart from the plainest one, in words.

A fault is described by the features that its minimal case cannot lose. Coverage and exclusions use
the same words. A narrow feature always comes with the wider one (`channels-last` with `permuted`
and `non-contiguous`), so that a narrower fault's features include those of a wider one.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from poolfuzz.cases.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.keys import parse_key
from poolfuzz.cases.layout import Layout, dense_strides
from poolfuzz.cases.model import Case, Step
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.trace import Stage
from poolfuzz.cases.windows import Adaptive, Axis, Sliding

Features = frozenset[str]
WINDOW_ARGUMENTS = ("kernel_size", "stride", "padding", "dilation")

SPECIAL_VALUES = ("NaN", "infinity", "extreme values")
VALUE_FEATURES = (*SPECIAL_VALUES, "special values", "past 2^24", "negative zero", "ties")
TRANSFORM_FEATURES = (
    *("derivative", "second derivative", "third derivative", "torch.func", "forward mode"),
    *("grad", "Jacobian", "vmap", "unbatched operand", "inner batch dimension"),
)
SITUATIONS = (
    *("padding > 0", "dilation > 1", "ceil_mode", "stride < kernel", "stride > kernel"),
    *(
        "overlapping windows",
        "overhanging window",
        "last window dropped",
        "kernel wider than input",
    ),
    *("window misses the input", "uneven windows", "output larger than input"),
)
# Every case has these or their opposites, so one is essential only if its opposite passes.
NEUTRAL = (*DTYPES, "stride omitted", "int spelling", "tuple spelling", "non-square window")
CATALOGUE = (
    *SITUATIONS,
    *("count_include_pad=False", "divisor_override", "negative divisor", "return_indices"),
    *("output_ratio", "output_size given", "None in output_size", "stride given"),
    *("norm_type=inf", "norm_type other than 2"),
    *("1-tuple", "1-tuple stride", "1-tuple padding", "1-tuple dilation"),
    *("unbatched", "batch > 1", "channels > 1", "many channels", "large window", "large plane"),
    *("empty tensor", "non-contiguous", "permuted", "channels-last", "shared memory", "offset"),
    *("module buffer", "ellipsis", "None index", "integer index", "slice step", "whole slice"),
    *("negative bound", "over-long bound", "negative dimension", "storage_offset"),
    *(
        "zero stride",
        "overlapping view",
        "view with gaps",
        "diagonal offset",
        "rank > 1",
        "rank > 2",
    ),
    *("several steps", "write", "invalid", "dynamic shapes", "16-bit float", "integer dtype"),
    *NEUTRAL,
    *VALUE_FEATURES,
    *TRANSFORM_FEATURES,
)


def _where(conditions: dict[str, Any]) -> Iterator[str]:
    return (name for name, holds in conditions.items() if holds)


def axis_features(axis: Axis) -> Iterator[str]:
    if isinstance(axis, Adaptive) and axis.windows:
        yield from _where(
            {
                "uneven windows": axis.size % axis.windows,
                "output larger than input": axis.windows > axis.size,
            }
        )
    if isinstance(axis, Sliding):
        room = axis.size + 2 * axis.padding - axis.extent
        yield from _where(
            {
                "padding > 0": axis.padding,
                "dilation > 1": axis.dilation > 1,
                "ceil_mode": axis.ceil_mode,
                "stride < kernel": axis.stride < axis.kernel,
                "stride > kernel": axis.stride > axis.kernel,
                "overlapping windows": any(
                    apart * axis.stride in range(0, axis.extent, axis.dilation)
                    for apart in range(1, min(axis.windows, axis.dilation + 1))
                ),
                "overhanging window": axis.overhang > 0,
                "last window dropped": axis.ceil_mode and axis.windows <= -(-room // axis.stride),
                "kernel wider than input": room < 0,
                "window misses the input": axis.misses_input,
            }
        )


def _each(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else () if value is None else (value,)


def _pool_arguments(step: Step) -> Iterator[str]:
    """Read from the spelling, since an invalid step has no geometry."""
    operator, args = OPERATORS[step.op], step.args
    for name in (*WINDOW_ARGUMENTS, "output_size"):
        value = args.get(name)
        if isinstance(value, int):
            yield "int spelling"
        elif value and len(value) == 1 < operator.rank:
            yield from ("1-tuple", f"1-tuple {name}")[: 1 if name == "kernel_size" else 2]
        elif value:
            yield from ("tuple spelling", "non-square window")[: len(set(value))]
    if "stride" in operator.defaults:
        yield "stride given" if args.get("stride") else "stride omitted"
    yield from _where(
        {
            "padding > 0": any(p > 0 for p in _each(args.get("padding"))),
            "dilation > 1": any(d > 1 for d in _each(args.get("dilation"))),
            "count_include_pad=False": args.get("count_include_pad") is False,
            "negative divisor": (args.get("divisor_override") or 0) < 0,
            "output_size given": "stride" in operator.defaults and args.get("output_size"),
            "None in output_size": None in _each(args.get("output_size")),
            "norm_type=inf": args.get("norm_type") == float("inf"),
            "norm_type other than 2": args.get("norm_type", 2) != 2,
            **{n: args.get(n) for n in ("ceil_mode", "divisor_override", "return_indices")},
            "output_ratio": args.get("output_ratio"),
        }
    )


def _key(step: Step, shape: tuple[int, ...]) -> Iterator[str]:
    items = parse_key(step.args["key"])
    sized = [item for item in items if isinstance(item, int | slice)]
    before = (
        sum(isinstance(i, int | slice) for i in items[: items.index(...)])
        if ... in items
        else len(sized)
    )
    yield from _where({"ellipsis": ... in items, "None index": None in items})
    for item, size in zip(sized, shape[:before] + shape[len(shape) - len(sized) + before :]):
        if isinstance(item, int):
            yield from ("integer index", "negative bound")[: 1 + (item < 0)]
            continue
        bounds = [bound for bound in (item.start, item.stop) if bound is not None]
        yield from _where(
            {
                "slice step": (item.step or 1) > 1,
                "negative bound": any(bound < 0 for bound in bounds),
                "over-long bound": any(abs(bound) > size for bound in bounds),
                "whole slice": bounds and item.indices(size) == (0, size, 1),
            }
        )


def layout_features(layout: Layout, rank: int = 0) -> Iterator[str]:
    """`rank` is the number of pooled dimensions, which places the channels."""
    shape, strides, offset = layout
    if offset:
        yield "offset"
    if strides == dense_strides(shape) or not layout.size:
        return
    yield "non-contiguous"
    moving = [stride for size, stride in zip(shape, strides) if size > 1 and stride]
    channel = len(shape) - rank - 1
    is_last = rank and channel >= 0 and 0 < strides[channel] <= min(strides[-rank:])
    yield from _where(
        {
            "permuted": is_last or moving != sorted(moving, reverse=True),
            "channels-last": is_last,
            "shared memory": layout.shares_memory,
        }
    )


def _stage(stage: Stage) -> Iterator[str]:
    shape, rank = stage.source.shape, stage.operator.rank
    if not all(flow.layout.size for flow in (stage.source, stage.result)):
        yield "empty tensor"
    if stage.step.op == "index":
        yield from _key(stage.step, shape)
    if not (stage.operator.role == "write" and stage.source.layout.is_contiguous):
        yield from layout_features(stage.source.layout, rank)
    elif stage.source.layout.offset:  # to a write, the strides of unit dimensions mean nothing
        yield "offset"
    if stage.step.op in ("as_strided", "unfold"):
        made = stage.result.layout
        yield from _where(
            {
                "zero stride": stage.step.op == "as_strided" and 0 in made.strides,
                "overlapping view": made.shares_memory and not stage.source.layout.shares_memory,
                "view with gaps": made.span - made.offset > made.size,
            }
        )
    if not rank:
        dims = [v for name, v in stage.step.args.items() if "dim" in name and name != "keepdim"]
        yield from _where(
            {
                "negative dimension": any(dim < 0 for value in dims for dim in _each(value)),
                "storage_offset": stage.args.get("storage_offset") is not None,
                "rank > 1": stage.operator.role == "view" and len(shape) > 1,
                "rank > 2": stage.operator.role == "view" and len(shape) > 2,
                "diagonal offset": stage.args.get("offset"),
                "write": stage.operator.role == "write",
            }
        )
        return
    for axis in stage.axes:
        yield from axis_features(axis)
    window = prod(
        -(-a.size // max(a.windows, 1)) if isinstance(a, Adaptive) else a.width for a in stage.axes
    )
    yield from _where(
        {
            "unbatched": len(shape) == rank + 1,
            "batch > 1": len(shape) == rank + 2 and shape[0] > 1,
            "channels > 1": shape[-rank - 1] > 1,
            "many channels": shape[-rank - 1] > 3,
            "large window": window > 16,
            "large plane": prod(shape[-rank:]) > 100,
        }
    )


def _transforms(case: Case) -> Iterator[str]:
    names = [transform.name for transform in case.transforms]
    order = len(names) - names.count("vmap")
    dims = [dim for transform in case.transforms for dim in transform.in_dims or ()]
    jacobian = "jacrev" in names or "jacfwd" in names
    yield from ("derivative", "second derivative", "third derivative")[:order]
    yield from _where(
        {
            "torch.func": order > names.count("backward"),
            "forward mode": "jvp" in names or "jacfwd" in names,
            "grad": "grad" in names,
            "Jacobian": jacobian,
            "vmap": jacobian or "vmap" in names,
            "unbatched operand": jacobian or None in dims,
            "inner batch dimension": any(dims),
        }
    )


def program_features(plan: Plan) -> Features:
    case, dtype = plan.case, DTYPES[plan.case.input.dtype]
    found = {dtype.name, *_transforms(case)}
    rank = max(OPERATORS[step.op].rank for step in case.steps)
    for step in case.steps:
        found.add(f"with {step.op}")
        found.update(["derivative"] * (OPERATORS[step.op].role == "backward"))
        found.update(_pool_arguments(step) if OPERATORS[step.op].rank else ())
    for stage in plan.stages:
        found.update(_stage(stage))
    for tensor in plan.tensors:
        found.update(layout_features(tensor.layout, rank))
    conditions = {
        "16-bit float": dtype.is_half,
        "integer dtype": not dtype.is_float,
        "module buffer": case.input.buffer,
        "several steps": len(case.steps) > 1,
        "dynamic shapes": case.dynamic,
        "invalid": plan.trace.invalid,
        f"invalid: {plan.trace.invalid}": plan.trace.invalid,
    }
    return frozenset((*found, *_where(conditions)))


def value_features(values: Array, dtype: Dtype) -> Iterator[str]:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)].astype(np.float64))
    is_tiny = dtype.is_float and bool(
        (sizes <= max(dtype.tiny, 2.0**-14 * (dtype.name == "float16"))).any()
    )
    is_extreme = is_tiny or (sizes >= dtype.highest).any() or (values == dtype.lowest).any()
    return _where(
        {
            "special values": is_extreme or not np.isfinite(values).all(),
            "NaN": np.isnan(values).any(),
            "infinity": np.isinf(values).any(),
            "extreme values": is_extreme,
            "past 2^24": (sizes >= 2**24).any(),
            "negative zero": np.signbit(values[values == 0]).any(),
        }
    )


def features(plan: Plan) -> Features:
    found = set(program_features(plan))
    first = plan.case.input
    for tensor in plan.tensors:
        if tensor.values is not None and tensor.dtype == first.dtype:
            found.update(value_features(tensor.values, DTYPES[tensor.dtype]))
    selects = any(OPERATORS[step.op].selects for step in plan.case.steps)
    if selects and first.values is not None and len(np.unique(first.values)) < first.layout.size:
        found.add("ties")
    return frozenset(found)
