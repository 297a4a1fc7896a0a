"""Writes convolutions, interpolation and their neighbours in JAX, for lax_source.py."""

from poolfuzz.backends.source.lax_spelling import (
    Spelling,
    adding_bias,
    along_channels,
    argument,
    batched,
    require,
    sliding_axes,
    wide_argument,
    widened,
)
from poolfuzz.cases.families.cat import members
from poolfuzz.cases.families.interpolate import resized_axes
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.keys import LETTERS, parse_key
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import as_tuple, literal
from poolfuzz.cases.operators.resizing import LINEAR_MODES
from poolfuzz.cases.plans.source import call

MOST_PRODUCTS = 2**22  # of an interpolation, which multiplies each element by each sample's weight
_METHODS = {**dict.fromkeys(LINEAR_MODES, "linear"), "bicubic": "cubic-pytorch"}


def _convolving(stage: Stage, position: int, kernel: str, window: str) -> list[str]:
    """Returns the call of `conv_general_dilated`, whose default layouts are PyTorch's."""
    dilation = tuple(axis.dilation for axis in sliding_axes(stage))
    options = f"rhs_dilation={dilation}, feature_group_count={stage.args['groups']}"
    convolving = f"x = lax.conv_general_dilated(x, {kernel}, {window}, {options})"
    return widened(stage, batched(stage, [convolving, *adding_bias(stage, position)]))


def _conv(stage: Stage, position: int) -> list[str]:
    axes = sliding_axes(stage)
    padding = [(axis.padding, axis.padding + axis.extra) for axis in axes]
    window = f"{tuple(axis.stride for axis in axes)}, {padding}"
    return _convolving(stage, position, wide_argument(stage, position, "weight"), window)


def _transposed_padding(axis: Sliding) -> tuple[int, int]:
    before = axis.extent - 1 - axis.padding
    return before, before + axis.spare


def _conv_transpose(stage: Stage, position: int) -> list[str]:
    """Convolves the spread-out input with the weight, mirrored and with its channels swapped."""
    axes, (groups, inputs, outputs) = sliding_axes(stage), Channels.of(stage)
    taps = tuple(axis.kernel for axis in axes)
    weight = wide_argument(stage, position, "weight")
    swapped = f"{weight}.reshape({(groups, inputs, outputs, *taps)}).swapaxes(1, 2)"
    regrouped = f"{swapped}.reshape({(groups * outputs, inputs, *taps)})"
    strides, padding = tuple(a.stride for a in axes), list(map(_transposed_padding, axes))
    window = f"{(1,) * len(axes)}, {padding}, lhs_dilation={strides}"
    return [
        f"mirrored = jnp.flip({regrouped}, {tuple(range(2, 2 + len(axes)))})",
        *_convolving(stage, position, "mirrored", window),
    ]


def _interpolate(stage: Stage, position: int) -> list[str]:
    """Resizes with `jax.image.resize`, which samples at the centres of the result's elements.

    Its weighted methods multiply by a dense matrix, so one NaN would spoil a whole plane. It
    therefore resizes an identity matrix for each axis, and only the weights that are not zero
    are applied.
    """
    axes, mode = resized_axes(stage), stage.args["mode"]
    require(not stage.args["align_corners"], "align_corners")
    require(not any(axis.is_rounded for axis in axes), "to sample by a factor")
    if mode == "nearest-exact":
        return [f'x = jax.image.resize(x, {stage.result.shape}, "nearest")']
    require(mode in _METHODS, f"PyTorch's {mode} mode")
    require(DTYPES[stage.source.dtype].is_float, "to interpolate in integers")
    largest = max(stage.source.layout.size, stage.result.layout.size, 1)
    longest = max(max(axis.size, axis.output) for axis in axes)
    require(largest * longest <= MOST_PRODUCTS, "to resize so long an axis in little memory")
    options = f'"{_METHODS[mode]}", antialias={bool(stage.args["antialias"])}'
    lines = []
    for dim, (size, output, _) in sorted(enumerate(axes, 2), key=lambda a: a[1].output / a[1].size):
        lines += [
            f"shares = jax.image.resize(jnp.eye({size}, dtype=x.dtype), {size, output}, {options})",
            f"x = jnp.where(shares != 0, jnp.moveaxis(x, {dim}, -1)[..., None] * shares, 0)",
            f"x = jnp.moveaxis(x.sum(-2), -1, {dim})",
        ]
    return widened(stage, lines)


def _batch_norm(stage: Stage, position: int) -> list[str]:
    def per_channel(name: str) -> str:
        return along_channels(wide_argument(stage, position, name), len(stage.source.shape) - 2)

    variance = f"{per_channel('running_var')} + {literal(stage.args['eps'])}"
    lines = [f"x = (x - {per_channel('running_mean')}) * lax.rsqrt({variance})"]
    for name, sign in (("weight", "*"), ("bias", "+")):
        if stage.args[name] is not None:
            lines.append(f"x = x {sign} {per_channel(name)}")
    return widened(stage, lines)


def _add(stage: Stage, position: int) -> list[str]:
    other, alpha = argument(stage, position, "other"), stage.args["alpha"]
    return [f"x = x + {other}" if alpha == 1 else f"x = x + {literal(alpha)} * {other}"]


def _cat(stage: Stage, position: int) -> list[str]:
    listed = (argument(stage, position, name) if name else "x" for name in members(stage.args))
    return [f"x = jnp.concatenate([{', '.join(listed)}], {stage.args['dim']})"]


def _advanced_index(stage: Stage, position: int) -> list[str]:
    has_integer = any(isinstance(item, int) for item in parse_key(stage.args["key"]))
    require(not has_integer, "PyTorch's order of dimensions for an integer beside an index tensor")
    return ["x = " + call(stage.step, position).replace("torch.arange", "jnp.arange")]


def _index_put(stage: Stage, position: int) -> list[str]:
    given = [argument(stage, position, name) for name in LETTERS if stage.args[name] is not None]
    method = "add" if stage.args["accumulate"] else "set"
    values = wide_argument(stage, position, "values")
    return widened(stage, [f"x = x.at[{', '.join(given)}].{method}({values})"])


def _index_select(stage: Stage, position: int) -> list[str]:
    index = argument(stage, position, "index")
    return [f"x = jnp.take(x, {index}.reshape(-1), {stage.args['dim']})"]


def _gather(stage: Stage, position: int) -> list[str]:
    """Crops `x` first, since PyTorch takes an index that is shorter along the other dimensions."""
    limits = list(stage.result.shape)
    limits[stage.args["dim"]] = stage.source.shape[stage.args["dim"]]
    cropped = f"lax.slice(x, {[0] * len(limits)}, {limits})"
    index = argument(stage, position, "index")
    return [f"x = jnp.take_along_axis({cropped}, {index}, {stage.args['dim']})"]


SPELLINGS: dict[str, Spelling] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "interpolate": _interpolate,
    "relu": lambda stage, position: ["x = jax.nn.relu(x)"],
    "batch_norm": _batch_norm,
    "add": _add,
    "mul": lambda stage, position: [f"x = x * {argument(stage, position, 'other')}"],
    "cat": _cat,
    "flip": lambda stage, position: [f"x = jnp.flip(x, {as_tuple(stage.args['dims'])})"],
    "advanced_index": _advanced_index,
    "index_put": _index_put,
    "index_select": _index_select,
    "gather": _gather,
}
