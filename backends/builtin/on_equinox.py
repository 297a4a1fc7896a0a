"""Equinox's pools and convolutions, which take one image without a batch."""

from dataclasses import replace
from functools import partial

from poolfuzz.backends.builtin.jax_library import as_given, library, plain_axes
from poolfuzz.backends.source.lax_spelling import (
    Spelling,
    along_channels,
    argument,
    require,
    sliding_axes,
)
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.operator import Stage


def _applied(stage: Stage, layer: str) -> list[str]:
    """Returns the statement that applies a module to `x`, under `vmap` if `x` is a batch."""
    return [f"x = jax.vmap({layer})(x)" if len(stage.planes) == 2 else f"x = {layer}(x)"]


def _module(stage: Stage, name: str, *arguments: str) -> str:
    return f"eqx.nn.{name}{len(stage.axes)}d({', '.join(arguments)})"


def _sliding(module: str, stage: Stage, position: int) -> list[str]:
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
    return _applied(stage, _module(stage, module, *window))


def _average(stage: Stage, position: int) -> list[str]:
    axes = plain_axes(stage)
    skips_padding = not stage.args["count_include_pad"] and any(axis.padding for axis in axes)
    overhangs = any(axis.overhang > 0 for axis in axes)
    require(not (skips_padding or overhangs), "to leave padding out of an average")
    return _sliding("AvgPool", stage, position)


def _adaptive(module: str, stage: Stage, position: int) -> list[str]:
    sizes = [axis.windows for axis in stage.axes]
    require(all(sizes), "an empty result")
    is_even = all(axis.size % axis.windows == 0 or axis.size < axis.windows for axis in stage.axes)
    require(is_even, "windows that overlap")
    return _applied(stage, _module(stage, module, as_given(stage, "output_size", sizes)))


def _convolved(module: str, stage: Stage, position: int, weight: str, *options: str) -> list[str]:
    """Returns statements that apply a module with `weight` and the step's bias."""
    axes, (groups, inputs, outputs) = sliding_axes(stage), Channels.of(stage)
    has_bias = stage.args["bias"] is not None
    layer = _module(
        stage,
        module,
        f"{groups * inputs}, {groups * outputs}",
        f"{tuple(a.kernel for a in axes)}, {tuple(a.stride for a in axes)}",
        *options,
        f"dilation={tuple(axis.dilation for axis in axes)}",
        f"groups={groups}, use_bias={has_bias}, key=jax.random.key(0)",
    )
    lines = [f"layer = {layer}", f"layer = eqx.tree_at(lambda m: m.weight, layer, {weight})"]
    if has_bias:
        bias = along_channels(argument(stage, position, "bias"), len(axes))
        lines.append(f"layer = eqx.tree_at(lambda m: m.bias, layer, {bias})")
    return [*lines, *_applied(stage, "layer")]


def _conv(stage: Stage, position: int) -> list[str]:
    given, mode = stage.args["padding"], stage.args.get("padding_mode", "zeros")
    amounts = tuple(axis.padding for axis in sliding_axes(stage))
    padding = f'"{given.upper()}"' if isinstance(given, str) else str(amounts)
    weight = argument(stage, position, "weight")
    return _convolved("Conv", stage, position, weight, padding, f'padding_mode="{mode.upper()}"')


def _conv_transpose(stage: Stage, position: int) -> list[str]:
    """Converts the weight as Equinox's docs do for an exact transpose, which has no groups."""
    axes = sliding_axes(stage)
    require(stage.args["groups"] == 1, "how a transposed weight is grouped")
    require(all(axis.spare < axis.stride for axis in axes), "an output_padding past the stride")
    taps = tuple(range(2, 2 + len(axes)))
    weight = f"jnp.flip({argument(stage, position, 'weight')}, {taps}).swapaxes(0, 1)"
    padding = f"padding={tuple(axis.padding for axis in axes)}"
    spare = f"output_padding={tuple(axis.spare for axis in axes)}"
    return _convolved("ConvTranspose", stage, position, weight, padding, spare)


_SPELLINGS: dict[str, Spelling] = {
    "max_pool": partial(_sliding, "MaxPool"),
    "avg_pool": _average,
    "adaptive_avg_pool": partial(_adaptive, "AdaptiveAvgPool"),
    "adaptive_max_pool": partial(_adaptive, "AdaptiveMaxPool"),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
}
# In PyTorch, only the module of a convolution has a padding mode.
_LIBRARY = library(
    "equinox", "patrick-kidger/equinox", "import equinox as eqx", _SPELLINGS, modules=["conv"]
)
# A result that is larger than the input is neither promised nor ruled out, so it may refuse.
EQUINOX = replace(
    _LIBRARY, traits=replace(_LIBRARY.traits, excused_errors=r"\AValueError: .*target")
)

BACKENDS = [EQUINOX]
POSITION = 100
