"""flax's pooling functions and convolutions, which take the channels last."""

from poolfuzz.backends.builtin.jax_library import channels_last, library, plain_axes, taps_first
from poolfuzz.backends.source.lax_spelling import Spelling, argument, require, sliding_axes
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.operator import Stage


def _pooled(function: str, stage: Stage, options: str = "") -> list[str]:
    axes = plain_axes(stage)
    padding = [(a.padding, a.padding + max(a.overhang, 0)) for a in axes]  # ceil_mode adds to it
    window = f"{tuple(a.kernel for a in axes)}, {tuple(a.stride for a in axes)}, {padding}"
    return channels_last(stage, f"flax.linen.{function}(x, {window}{options})")


def _average(stage: Stage, position: int) -> list[str]:
    axes = plain_axes(stage)
    counts_padding = stage.args["count_include_pad"] and any(axis.padding for axis in axes)
    overhangs = any(axis.overhang > 0 for axis in axes)
    require(not (counts_padding and overhangs), "to count one part of the padding")
    counts_all = stage.args["count_include_pad"] and not overhangs
    lines = _pooled("avg_pool", stage, "" if counts_all else ", count_include_pad=False")
    # flax divides by a count in JAX's default dtype, and promises no dtype for the result.
    return lines if counts_all else [*lines, f"x = x.astype(jnp.{stage.source.dtype})"]


def _convolved(module: str, stage: Stage, position: int, options: str) -> list[str]:
    """Returns statements that apply a module of flax with the step's weight and bias."""
    axes, channels = sliding_axes(stage), Channels.of(stage)
    parameters = f'"kernel": {taps_first(argument(stage, position, "weight"))}'
    if stage.args["bias"] is None:
        options += ", use_bias=False"
    else:
        parameters += f', "bias": {argument(stage, position, "bias")}'
    window = f"{tuple(a.kernel for a in axes)}, {tuple(a.stride for a in axes)}"
    options += f", kernel_dilation={tuple(axis.dilation for axis in axes)}"
    return [
        f"layer = flax.linen.{module}({channels.groups * channels.outputs}, {window}, {options})",
        *channels_last(stage, f'layer.apply({{"params": {{{parameters}}}}}, x)'),
    ]


def _conv(stage: Stage, position: int) -> list[str]:
    given = stage.args["padding"]
    pairs = [(axis.padding, axis.padding) for axis in sliding_axes(stage)]
    padding = f'"{given.upper()}"' if isinstance(given, str) else pairs
    options = f"{padding}, feature_group_count={stage.args['groups']}"
    return _convolved("Conv", stage, position, options)


def _conv_transpose(stage: Stage, position: int) -> list[str]:
    axes = sliding_axes(stage)
    require(stage.args["groups"] == 1, "groups in a transposed convolution")
    require(not any(a.padding or a.spare for a in axes), "how a transposed convolution is padded")
    require(all(axis.stride <= axis.extent for axis in axes), "where a result with gaps ends")
    return _convolved("ConvTranspose", stage, position, '"VALID", transpose_kernel=True')


_SPELLINGS: dict[str, Spelling] = {
    "max_pool": lambda stage, position: _pooled("max_pool", stage),
    "avg_pool": _average,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
}
BACKENDS = [library("flax", "google/flax", "import flax.linen", _SPELLINGS)]
POSITION = 90
