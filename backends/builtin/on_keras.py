"""Keras on JAX: functions as `keras.ops`, channels last, and modules as layers, channels first."""

from dataclasses import replace
from functools import partial
from math import ceil

from poolfuzz.backends.builtin.jax_library import as_given, library, plain_axes, taps_first
from poolfuzz.backends.builtin.on_jax import jax_environment
from poolfuzz.backends.source.lax_spelling import (
    Spelling,
    adding_bias,
    argument,
    batched,
    require,
    sliding_axes,
)
from poolfuzz.cases.families.interpolate import NEAREST_MODES, resized_axes
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.operator import Stage


def _pooled(stage: Stage, function: str, layer: str, arguments: str) -> list[str]:
    if stage.operator.is_module:
        options = f'data_format="channels_first", dtype="{stage.source.dtype}"'
        module = f"keras.layers.{layer}{len(stage.axes)}D({arguments}, {options})"
        return batched(stage, [f"x = {module}(x)"])
    call = f'keras.ops.{function}(jnp.moveaxis(x, 1, -1), {arguments}, data_format="channels_last")'
    return batched(stage, [f"x = jnp.moveaxis({call}, -1, 1)"])


def _is_same_padding(axis: Sliding) -> bool:
    """Whether Keras's `padding="same"` puts the windows where this axis has them."""
    total = max((axis.windows - 1) * axis.stride + axis.extent - axis.size, 0)
    return axis.windows == ceil(axis.size / axis.stride) and axis.padding == total // 2


def _sliding(function: str, layer: str, stage: Stage, position: int) -> list[str]:
    axes = plain_axes(stage)
    arguments = as_given(stage, "kernel_size", [axis.kernel for axis in axes])
    if stage.args["stride"]:
        arguments += ", " + as_given(stage, "stride", [axis.stride for axis in axes])
    if any(axis.padding or axis.overhang > 0 for axis in axes):
        require(all(map(_is_same_padding, axes)), 'padding other than "same"')
        is_counted = stage.args.get("count_include_pad") and any(axis.padding for axis in axes)
        require(not is_counted, "to count the padding")
        arguments += ', padding="same"'
    return _pooled(stage, function, layer, arguments)


def _adaptive(function: str, layer: str, stage: Stage, position: int) -> list[str]:
    sizes = [axis.windows for axis in stage.axes]
    require(all(a.windows and a.size % a.windows == 0 for a in stage.axes), "uneven windows")
    require(stage.operator.is_module or len(sizes) == 2, "an adaptive function of this rank")
    size = sizes[0] if len(sizes) == 1 else as_given(stage, "output_size", sizes)
    return _pooled(stage, function, layer, str(size))


def _columns(function: str, stage: Stage, position: int) -> list[str]:
    axes = sliding_axes(stage)
    arguments = []
    if not stage.operator.takes_image:
        require(not DTYPES[stage.source.dtype].is_half, "a wider sum of 16-bit floats")
        arguments.append(as_given(stage, "output_size", [axis.size for axis in axes]))
    arguments.append(as_given(stage, "kernel_size", [axis.kernel for axis in axes]))
    for name in ("dilation", "padding", "stride"):
        arguments.append(as_given(stage, name, [getattr(axis, name) for axis in axes]))
    return batched(stage, [f"x = keras.ops.{function}(x, {', '.join(arguments)})"])


def _convolved(function: str, stage: Stage, position: int, kernel: str, padding: str) -> list[str]:
    axes = sliding_axes(stage)
    is_strided, is_dilated = max(a.stride for a in axes) > 1, max(a.dilation for a in axes) > 1
    require(not (is_strided and is_dilated), "a stride together with a dilation")
    strides = as_given(stage, "stride", [axis.stride for axis in axes])
    dilation = as_given(stage, "dilation", [axis.dilation for axis in axes])
    options = f'{strides}, {padding}, data_format="channels_last", dilation_rate={dilation}'
    call = f"keras.ops.{function}(x, {kernel}, {options})"
    lines = batched(stage, ["x = jnp.moveaxis(x, 1, -1)", f"x = jnp.moveaxis({call}, -1, 1)"])
    return [*lines, *adding_bias(stage, position)]


def _conv(stage: Stage, position: int) -> list[str]:
    axes, (groups, inputs, outputs) = sliding_axes(stage), Channels.of(stage)
    is_padded = any(axis.padding or axis.extra for axis in axes)
    require(not is_padded or all(map(_is_same_padding, axes)), 'padding other than "same"')
    padding = '"same"' if is_padded else '"valid"'
    kernel = taps_first(argument(stage, position, "weight"))
    if groups == 1:
        return _convolved("conv", stage, position, kernel, padding)
    require(inputs == 1 and len(axes) < 3, "groups, other than depthwise on one or two axes")
    kernel += f".reshape({(*(axis.kernel for axis in axes), groups, outputs)})"
    return _convolved("depthwise_conv", stage, position, kernel, padding)


def _conv_transpose(stage: Stage, position: int) -> list[str]:
    axes = sliding_axes(stage)
    require(stage.args["groups"] == 1, "groups in a transposed convolution")
    require(not any(axis.padding for axis in axes), "how a transposed convolution is padded")
    require(all(axis.spare < axis.stride for axis in axes), "an output_padding past the stride")
    padding = f'"valid", {tuple(axis.spare for axis in axes)}'
    kernel = taps_first(argument(stage, position, "weight"))
    return _convolved("conv_transpose", stage, position, kernel, padding)


def _repeated(stage: Stage, position: int) -> list[str]:
    """Keras does not say where it samples, but its `UpSampling` layers repeat each element."""
    axes = resized_axes(stage)
    is_whole = not any(axis.output % axis.size or axis.is_rounded for axis in axes)
    require(stage.args["mode"] in NEAREST_MODES and is_whole, "where an interpolation samples")
    times = tuple(axis.output // axis.size for axis in axes)
    size = times[0] if len(times) == 1 else times
    options = f'dtype="{stage.source.dtype}"'
    if len(axes) > 1:  # the default comes from the user's keras.json
        options += ', data_format="channels_last"'
    layer = f"keras.layers.UpSampling{len(axes)}D({size}, {options})"
    return [f"x = jnp.moveaxis({layer}(jnp.moveaxis(x, 1, -1)), -1, 1)"]


_SPELLINGS: dict[str, Spelling] = {
    "max_pool": partial(_sliding, "max_pool", "MaxPooling"),
    "avg_pool": partial(_sliding, "average_pool", "AveragePooling"),
    "adaptive_max_pool": partial(_adaptive, "adaptive_max_pool", "AdaptiveMaxPooling"),
    "adaptive_avg_pool": partial(_adaptive, "adaptive_average_pool", "AdaptiveAveragePooling"),
    "im2col": partial(_columns, "unfold"),
    "col2im": partial(_columns, "fold"),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "interpolate": _repeated,
}
_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
KERAS = replace(
    library("keras", "keras-team/keras", "import keras", _SPELLINGS, modules=_POOLS),
    environment=lambda device: {"KERAS_BACKEND": "jax", **jax_environment(device)},
)

BACKENDS = [KERAS]
POSITION = 110
