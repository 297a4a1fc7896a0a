"""Keras on JAX: functions as `keras.ops`, channels last, and modules as layers, channels first."""

from dataclasses import replace
from functools import partial
from math import ceil

from poolfuzz.backends.builtin.jax_library import Spelling, as_given, library, plain_axes, require
from poolfuzz.backends.builtin.on_jax import jax_environment
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.operator import Stage


def _batched(stage: Stage, lines: list[str]) -> list[str]:
    """Gives an unbatched `x` a batch of one around the statements, since Keras needs a batch."""
    return lines if len(stage.planes) == 2 else ["x = x[None]", *lines, "x = x[0]"]


def _pooled(stage: Stage, function: str, layer: str, arguments: str) -> list[str]:
    if stage.operator.is_module:
        options = f'data_format="channels_first", dtype="{stage.source.dtype}"'
        module = f"keras.layers.{layer}{len(stage.axes)}D({arguments}, {options})"
        return _batched(stage, [f"x = {module}(x)"])
    call = f'keras.ops.{function}(jnp.moveaxis(x, 1, -1), {arguments}, data_format="channels_last")'
    return _batched(stage, [f"x = jnp.moveaxis({call}, -1, 1)"])


def _is_same_padding(axis: Sliding) -> bool:
    """Whether Keras's `padding="same"` puts the windows where this axis has them."""
    total = max((axis.windows - 1) * axis.stride + axis.kernel - axis.size, 0)
    return axis.windows == ceil(axis.size / axis.stride) and axis.padding == total // 2


def _sliding(function: str, layer: str, stage: Stage) -> list[str]:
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


def _adaptive(function: str, layer: str, stage: Stage) -> list[str]:
    sizes = [axis.windows for axis in stage.axes]
    require(all(a.windows and a.size % a.windows == 0 for a in stage.axes), "uneven windows")
    require(stage.operator.is_module or len(sizes) == 2, "an adaptive function of this rank")
    size = sizes[0] if len(sizes) == 1 else as_given(stage, "output_size", sizes)
    return _pooled(stage, function, layer, str(size))


def _columns(function: str, stage: Stage) -> list[str]:
    axes = [axis for axis in stage.axes if isinstance(axis, Sliding)]
    arguments = []
    if not stage.operator.takes_image:
        require(not DTYPES[stage.source.dtype].is_half, "a wider sum of 16-bit floats")
        arguments.append(as_given(stage, "output_size", [axis.size for axis in axes]))
    arguments.append(as_given(stage, "kernel_size", [axis.kernel for axis in axes]))
    for name in ("dilation", "padding", "stride"):
        arguments.append(as_given(stage, name, [getattr(axis, name) for axis in axes]))
    return _batched(stage, [f"x = keras.ops.{function}(x, {', '.join(arguments)})"])


_SPELLINGS: dict[str, Spelling] = {
    "max_pool": partial(_sliding, "max_pool", "MaxPooling"),
    "avg_pool": partial(_sliding, "average_pool", "AveragePooling"),
    "adaptive_max_pool": partial(_adaptive, "adaptive_max_pool", "AdaptiveMaxPooling"),
    "adaptive_avg_pool": partial(_adaptive, "adaptive_average_pool", "AdaptiveAveragePooling"),
    "im2col": partial(_columns, "unfold"),
    "col2im": partial(_columns, "fold"),
}
KERAS = replace(
    library("keras", "keras-team/keras", "import keras", _SPELLINGS, has_modules=True),
    environment=lambda device: {"KERAS_BACKEND": "jax", **jax_environment(device)},
)

BACKENDS = [KERAS]
POSITION = 110
