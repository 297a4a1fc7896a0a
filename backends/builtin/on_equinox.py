"""Equinox's pooling modules, which take one image without a batch."""

from dataclasses import replace
from functools import partial

from poolfuzz.backends.builtin.jax_library import Spelling, as_given, library, plain_axes, require
from poolfuzz.cases.operators.operator import Stage


def _applied(stage: Stage, module: str, arguments: str) -> list[str]:
    """Returns the statement that applies a module to `x`, under `vmap` if `x` is a batch."""
    layer = f"eqx.nn.{module}{len(stage.axes)}d({arguments})"
    return [f"x = jax.vmap({layer})(x)" if len(stage.planes) == 2 else f"x = {layer}(x)"]


def _sliding(module: str, stage: Stage) -> list[str]:
    axes, rounds_up = plain_axes(stage), stage.args["ceil_mode"]
    drops_window = rounds_up and any(axis.overhang < 0 for axis in axes)
    require(not drops_window, "to drop a window that starts in the padding")
    window = [
        as_given(stage, "kernel_size", [axis.kernel for axis in axes]),
        str(tuple(axis.stride for axis in axes)),
        as_given(stage, "padding", [axis.padding for axis in axes]),
    ]
    if rounds_up:
        window.append("use_ceil=True")
    return _applied(stage, module, ", ".join(window))


def _average(stage: Stage) -> list[str]:
    axes = plain_axes(stage)
    skips_padding = not stage.args["count_include_pad"] and any(axis.padding for axis in axes)
    overhangs = any(axis.overhang > 0 for axis in axes)
    require(not (skips_padding or overhangs), "to leave padding out of an average")
    return _sliding("AvgPool", stage)


def _adaptive(module: str, stage: Stage) -> list[str]:
    sizes = [axis.windows for axis in stage.axes]
    require(all(sizes), "an empty result")
    is_even = all(axis.size % axis.windows == 0 or axis.size < axis.windows for axis in stage.axes)
    require(is_even, "windows that overlap")
    return _applied(stage, module, as_given(stage, "output_size", sizes))


_SPELLINGS: dict[str, Spelling] = {
    "max_pool": partial(_sliding, "MaxPool"),
    "avg_pool": _average,
    "adaptive_avg_pool": partial(_adaptive, "AdaptiveAvgPool"),
    "adaptive_max_pool": partial(_adaptive, "AdaptiveMaxPool"),
}
_LIBRARY = library("equinox", "patrick-kidger/equinox", "import equinox as eqx", _SPELLINGS)
# A result that is larger than the input is neither promised nor ruled out, so it may refuse.
EQUINOX = replace(
    _LIBRARY, traits=replace(_LIBRARY.traits, excused_errors=r"\AValueError: .*target")
)

BACKENDS = [EQUINOX]
POSITION = 100
