"""`interpolate` and its module, `Upsample`. One operator serves every mode and number of axes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.dtypes import DTYPES, FLOATS
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import (
    Flow,
    Operator,
    Outcome,
    Stage,
    argument_list,
    fresh,
    functional,
)
from poolfuzz.cases.operators.parameters import HUGE, LARGE, Args
from poolfuzz.cases.operators.per_axis import per_axis, respelled
from poolfuzz.cases.operators.resizing import LINEAR_MODES, Factors, Mode, Option, Resized, Sizes

NEAREST_MODES = ("nearest", "nearest-exact")
MODES = (*NEAREST_MODES, *LINEAR_MODES, "bicubic", "area")
IMAGE_MODES = ("bilinear", "bicubic")  # these have antialiasing, and a kernel for uint8
WEIGHTED_MODES = (*LINEAR_MODES, "bicubic")  # these have `align_corners`


def modes_for(rank: int, dtype: str = "float32") -> list[str]:
    """Returns the modes that PyTorch has for this many axes, from 1 to 3, and this dtype."""
    modes = [*NEAREST_MODES, LINEAR_MODES[rank - 1], *["bicubic"] * (rank == 2), "area"]
    return [mode for mode in modes if dtype in FLOATS or mode in (*NEAREST_MODES, *IMAGE_MODES)]


def is_size_settled(size: int, factor: float) -> bool:
    """Whether `size * factor` has the same whole part in float64 and in float32.

    PyTorch multiplies in the first, except when it traces a call that recomputes its factor.
    """
    in_float32 = np.float32(size) * np.float32(factor)
    return factor == int(factor) or int(size * factor) == int(in_float32)


def _axes(sizes: Shape, args: Args) -> list[Resized]:
    """Returns the axes over the spatial `sizes`. Raises Invalid for a tuple of the wrong length."""
    if args["size"] is not None:
        return list(map(Resized, sizes, per_axis(args["size"], len(sizes), repeat=False)))
    factors = per_axis(args["scale_factor"], len(sizes), repeat=False)
    ignores_factors = (
        args["recompute_scale_factor"] or args["align_corners"] or args["mode"] == "area"
    )
    return [
        Resized(size, int(size * factor), None if ignores_factors else factor)
        for size, factor in zip(sizes, factors)
    ]


def resized_axes(stage: Stage) -> list[Resized]:
    return _axes(stage.source.shape[2:], stage.args)


def _ignores_factor(stage: Stage, axis: Resized) -> bool:
    """Whether the axis is resampled by the ratio of its sizes, though the factor is another.

    The docs say that the factor is used. These exceptions are what users get from PyTorch, which
    holds its compilers to them. A gradient must follow the same rule as its forward pass.
    """
    mode = stage.args["mode"]
    if mode == "nearest" and len(stage.source.shape) == 4:
        return axis.output in (axis.size, 2 * axis.size)
    copies_kept_axis = mode in LINEAR_MODES or bool(stage.args.get("antialias"))
    return copies_kept_axis and axis.output == axis.size


def sampled_axes(stage: Stage) -> list[Resized]:
    """Returns the axes as they are resampled: each keeps its factor only if that is used."""
    axes = resized_axes(stage)
    return [axis._replace(factor=None) if _ignores_factor(stage, axis) else axis for axis in axes]


def _check_arguments(args: Args, rank: int) -> None:
    """Raises Invalid unless the arguments go together, and suit an input with `rank` axes."""
    mode, has_size = args["mode"], args["size"] is not None
    require(args["align_corners"] is None or mode in WEIGHTED_MODES, "align_corners in this mode")
    require(has_size or args["scale_factor"] is not None, "neither size nor factor")
    require(not has_size or args["scale_factor"] is None, "both size and factor")
    require(not (has_size and args["recompute_scale_factor"]), "no factor to recompute")
    require(not args.get("antialias") or mode in IMAGE_MODES, "antialias in this mode")
    require(1 <= rank <= 3 and mode in modes_for(rank), "wrong rank")


def _rule(operator: Operator, args: Args, source: Flow) -> Outcome:
    planes, sizes, mode = source.shape[:2], source.shape[2:], args["mode"]
    if operator.is_module and args["scale_factor"] == 0:  # the module reads it as None
        args = {**args, "scale_factor": None}
    _check_arguments(args, len(sizes))
    outputs = [axis.output for axis in _axes(sizes, args)]
    factors = () if args["size"] is not None else per_axis(args["scale_factor"], len(sizes))
    is_settled = all(map(is_size_settled, sizes, factors))
    require(min(outputs) >= 0, "size not positive")
    if mode == "area" and 0 in (*outputs, *source.shape[1:]):
        raise Undefined("area mode is an adaptive pool, which takes some empty dimensions")
    require(all(source.shape[1:]), "empty dimension")
    require(min(outputs) > 0 or not is_settled, "size not positive")
    if not is_settled:
        raise Undefined("the output's size depends on how the product with the factor is rounded")
    if mode not in modes_for(len(sizes), source.dtype):
        raise Undefined(f"PyTorch does not define {mode} interpolation for {source.dtype}")
    # The CPU has no antialiasing kernel for 16-bit floats, and other devices have.
    may_raise = bool(args.get("antialias")) and DTYPES[source.dtype].is_half
    return Outcome((fresh((*planes, *outputs), source.dtype),), may_raise=may_raise)


def _general_forms(stage: Stage) -> Iterator[Step]:
    """Yields the pool that area mode calls, and the step with a size in place of its factor."""
    outputs = stage.result.shape[2:]
    size = respelled(0, outputs)
    if stage.args["mode"] == "area":
        yield Step(f"adaptive_avg_pool{len(outputs)}d", {"output_size": size})
    if stage.args["size"] is None:
        yield (stage.step.without("scale_factor", "recompute_scale_factor").with_args(size=size))


def _plain_like(stage: Stage) -> tuple[Args, Shape]:
    """Each mode is an operator of its own in aten, for each rank, and so is antialiasing."""
    rank = len(stage.source.shape) - 2
    args = {"size": (4,) * rank, "mode": stage.args["mode"]}
    if stage.args.get("antialias"):
        args["antialias"] = True
    return args, (1, 2, *[2] * rank)


def _in_mode(words: str, *modes: str, **traits: Any) -> Feature[Stage]:
    """Returns the feature of a kernel. Even the default mode has one.

    The minimizer never adds a feature, so it cannot slip from one kernel's fault to another's.
    """
    return Feature(words, lambda stage: stage.args["mode"] in modes, **traits)


def _of_some_axis(words: str, test: Callable[[Resized], object], **traits: Any) -> Feature[Stage]:
    """Returns a feature of an axis. One of size 1 has none: every sample of it is the same."""
    return Feature(words, lambda s: any(a.size > 1 and test(a) for a in resized_axes(s)), **traits)


def _is_channels_last(stage: Stage) -> bool:
    layout = stage.source.layout
    return not layout.is_contiguous and 0 < layout.strides[1] <= min(layout.strides[2:])


def _as_a_pool(words: str, test: Callable[[list[Resized]], object]) -> Feature[Stage]:
    """Returns a feature of the pool that area mode calls, so that the step can become that pool."""
    return Feature(words, lambda stage: stage.args["mode"] == "area" and test(resized_axes(stage)))


MODE_FEATURES = (
    _in_mode("mode=nearest", "nearest"),
    _in_mode("mode=nearest-exact", "nearest-exact"),
    _in_mode("linear mode", *LINEAR_MODES),
    _in_mode("mode=bicubic", "bicubic", implies=("several axes",)),
    _in_mode("mode=area", "area"),
)
_ROUNDED = ("rounded output size", "scale_factor")
# The plainest axis grows by a whole ratio.
_OF_GEOMETRY: tuple[Feature[Stage], ...] = (
    Feature("several axes", lambda stage: len(stage.source.shape) > 3),
    Feature("three axes", lambda stage: len(stage.source.shape) > 4, implies=("several axes",)),
    Feature("scale_factor", lambda stage: stage.args["size"] is None),
    _of_some_axis("shrinking axis", lambda axis: axis.output < axis.size),
    _of_some_axis("axis keeps its size", lambda axis: axis.output == axis.size),
    _of_some_axis("uneven ratio", lambda a: a.output % a.size and a.size % a.output),
    _of_some_axis("rounded output size", lambda axis: axis.is_rounded, implies=("scale_factor",)),
    _of_some_axis(
        "size rounded to the input's",
        lambda axis: axis.is_rounded and axis.output == axis.size,
        implies=(*_ROUNDED, "axis keeps its size"),
    ),
    _of_some_axis(
        "size rounded to twice the input's",
        lambda axis: axis.is_rounded and axis.output == 2 * axis.size,
        implies=_ROUNDED,
    ),
    Feature(
        "one sample between corners",
        lambda s: s.args["align_corners"] and any(a.output == 1 < a.size for a in resized_axes(s)),
        implies=("align_corners", "shrinking axis"),
    ),
)
# features/common.py gives these to the stages that have windows, and describes them.
_OF_IMAGE: tuple[Feature[Stage], ...] = (
    Feature("batch > 1", lambda stage: stage.source.shape[0] > 1),
    Feature("large batch", lambda stage: stage.source.shape[0] > LARGE),
    Feature("channels > 1", lambda stage: stage.source.shape[1] > 1),
    Feature("many channels", lambda stage: stage.source.shape[1] > 3),
    Feature("hundreds of channels", lambda stage: stage.source.shape[1] > 200),
    Feature("channels-last", _is_channels_last),
    _as_a_pool("uneven windows", lambda axes: any(a.size % a.output for a in axes)),
    _as_a_pool("output larger than input", lambda axes: any(a.output > a.size for a in axes)),
    _as_a_pool("large window", lambda axes: prod(-(-a.size // a.output) for a in axes) > 16),
    _as_a_pool("large plane", lambda axes: prod(a.size for a in axes) > 100),
    _as_a_pool("huge plane", lambda axes: prod(a.size for a in axes) >= HUGE),
)

_OF_MODULE = {
    "size": Sizes(default=None, least=1),
    "scale_factor": Factors(default=None),
    "mode": Mode(options=MODES, default="nearest"),
    "align_corners": Option(),
    "recompute_scale_factor": Option(),
}
_FUNCTION = Operator(
    "interpolate",
    "interpolate",
    "layer",
    {**_OF_MODULE, "antialias": Option(default=False)},
    _rule,
    call=functional("interpolate"),
    dtypes=(*FLOATS, "uint8"),
    features=(*MODE_FEATURES, *_OF_GEOMETRY, *_OF_IMAGE),
    plain={"size": (4, 4)},
    plain_shape=(1, 2, 2, 2),
    plain_like=_plain_like,
    general_forms=_general_forms,
)
_MODULE = replace(
    _FUNCTION,
    name="Upsample",
    parameters=_OF_MODULE,
    call=lambda operator, x, given: f"torch.nn.Upsample({argument_list(operator, given)})({x})",
    is_module=True,
    function=_FUNCTION,
)
OPERATORS = [_FUNCTION, _MODULE]
