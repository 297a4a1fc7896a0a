"""Repairs of convolutions and transposed convolutions."""

from math import prod
from typing import Any

from poolfuzz.cases.model.windows import Sliding, may_overflow
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.per_axis import per_axis
from poolfuzz.cases.repairs import text
from poolfuzz.cases.repairs.options import MOST_PADDED, can_pad, gathering_windows
from poolfuzz.cases.repairs.reductions import MOST_SLICES
from poolfuzz.cases.repairs.site import Code, Lines, Site

MOST_GROUPS = 64  # each is one more convolution to compile


def _axes(site: Site, *families: str) -> list[Sliding]:
    """Returns the axes of a step of these families, or none if a repair cannot pad along them."""
    if site.family not in families or may_overflow(site.stage.axes):
        return []
    axes = [axis for axis in site.stage.axes if isinstance(axis, Sliding)]
    return axes if can_pad(site, axes) and site.stage.source.layout.size else []


def _of_module(site: Site, **sizes: int) -> dict[str, Any]:
    """Returns `sizes` if the step is a module, which must be built with them, and else nothing."""
    return sizes if site.operator.is_module else {}


def _padded_input(site: Site, axes: list[Sliding]) -> str:
    """Returns the source of a convolution's input with all its padding."""
    margins = [(axis.padding, axis.padding + axis.extra) for axis in axes]
    mode = site.args.get("padding_mode", "zeros")
    if mode == "zeros" or not any(map(any, margins)):
        return text.padded("x", margins)
    return f'F.pad(x, {[amount for pair in reversed(margins) for amount in pair]}, mode="{mode}")'


def _bias_of_channels(site: Site) -> str:
    """Returns the source of the bias, shaped to be added to the result."""
    return f"{site.variable('bias')}.reshape({[-1, *[1] * site.operator.rank]})"


def padding_as_numbers(site: Site) -> Lines | None:
    """Gives the padding in numbers, instead of as "same" or "valid"."""
    axes = _axes(site, "conv")
    if not axes or not isinstance(site.args["padding"], str) or any(axis.extra for axis in axes):
        return None
    return site.statement(padding=tuple(axis.padding for axis in axes))


def bias_added_afterwards(site: Site) -> Lines | None:
    """Convolves without the bias, and adds it."""
    if not site.operator.weight or "bias" not in site.tensors:
        return None
    bias = _bias_of_channels(site)
    if "autocast" in site.plan.case.modes:  # which narrows a convolution's bias, and not a sum's
        bias += ".to(x.dtype)"
    return [*site.statement("x", "bias"), f"x = x + {bias}"]


def padded_first(site: Site) -> Lines | None:
    """Returns a convolution of the padded input, or None if the step is none, or has no padding."""
    axes = _axes(site, "conv")
    if not any(axis.padding or axis.extra for axis in axes):
        return None
    return site.statement(_padded_input(site, axes), "padding", "padding_mode")


def output_padding_as_padding(site: Site) -> Lines | None:
    """Pads the input and crops the result, instead of giving `output_padding`."""
    if not (axes := _axes(site, "conv_transpose")):
        return None
    spares = per_axis(site.args["output_padding"], len(axes))
    if not any(spares):
        return None
    # Each element that is added to the input lengthens the result by a whole stride.
    added = [-(-spare // axis.stride) for axis, spare in zip(axes, spares)]
    excess = [(0, count * a.stride - spare) for a, spare, count in zip(axes, spares, added)]
    longer = site.call(text.padded("x", [(0, count) for count in added]), "output_padding")
    return [f"x = {text.cropped(longer, excess)}"]


def cropped_afterwards(site: Site) -> Lines | None:
    """Crops a transposed convolution's result, instead of giving `padding`."""
    axes = _axes(site, "conv_transpose")
    if not any(axis.padding for axis in axes):
        return None
    margins = [(axis.padding, axis.padding) for axis in axes]
    return [f"x = {text.cropped(site.call('x', 'padding'), margins)}"]


def dilation_as_a_gather(site: Site) -> Lines | None:
    """Returns a convolution of the gathered windows, or None if the step is no dilated one.

    A wider kernel with zeros in its gaps would not do: it turns an infinity there into NaN.
    """
    axes = _axes(site, "conv")
    if all(axis.dilation == 1 for axis in axes):
        return None
    if max(axis.windows * axis.kernel for axis in axes) > text.MOST_LISTED:
        return None
    if prod(site.stage.planes) * prod(axis.windows * axis.kernel for axis in axes) > MOST_PADDED:
        return None
    lines = [] if (padded := _padded_input(site, axes)) == "x" else [f"x = {padded}"]
    kernel = tuple(axis.kernel for axis in axes)
    lines += gathering_windows(site, axes)
    return lines + site.statement("x", "dilation", "padding", "padding_mode", stride=kernel)


def groups_split(site: Site) -> Lines | None:
    """Convolves each group of channels by itself, and joins the results."""
    if not site.operator.weight or not 1 < site.args["groups"] <= MOST_GROUPS:
        return None
    groups, inputs, outputs = Channels.of(site.stage)
    dim = len(site.stage.planes) - 1
    chunks = {f"{name}_part": f"{site.variable(name)}.chunk({groups})" for name in site.tensors}
    chunks = {"part": f"x.chunk({groups}, {dim})", **chunks}
    arguments = {name: Code(f"{name}_part") for name in site.tensors}
    sizes = _of_module(site, in_channels=inputs, out_channels=outputs)
    return [
        "parts = []",
        f"for {', '.join(chunks)} in zip({', '.join(chunks.values())}):",
        f"    parts.append({site.call('part', 'groups', **arguments, **sizes)})",
        f"x = torch.cat(parts, {dim})",
    ]


def _stacking_taps(later: int, starts: str, count: int, stride: int, rank: int) -> str:
    """Returns a statement that stacks a slice of `count` elements for each of `starts`.

    The axis is followed by `later` others. The new dimension comes just before all `rank` axes.
    """
    key = ", ".join(["...", f"i : i + {(count - 1) * stride + 1} : {stride}", *[":"] * later])
    return f"x = torch.stack([x[{key}] for i in {starts}], {-rank - 1})"


def _columns(site: Site, axes: list[Sliding]) -> Lines:
    """Returns statements that make `x` [batch,] channels, *kernel, *places, for a convolution."""
    lines = [] if (padded := _padded_input(site, axes)) == "x" else [f"x = {padded}"]
    for at, axis in enumerate(axes, 1):
        starts = f"range(0, {axis.extent}, {axis.dilation})"
        lines.append(_stacking_taps(len(axes) - at, starts, axis.windows, axis.stride, len(axes)))
    return lines


def _transposed_columns(axes: list[Sliding]) -> Lines:
    """Like `_columns`, for a transposed convolution.

    That is a convolution with a stride of 1 and a mirrored kernel, over an input whose elements
    have been moved a stride apart.
    """
    lines = []
    for at, axis in enumerate(axes, 1):
        later = [(0, 0)] * (len(axes) - at)
        dim, reach = -len(later) - 1, axis.extent - 1
        if axis.stride > 1:
            spread = text.padded(f"x.unsqueeze({dim})", [(0, axis.stride - 1), *later])
            lines.append(f"x = {spread}.flatten({dim - 1}, {dim})")
        after = max(axis.padding + axis.size - axis.windows * axis.stride, 0)
        if reach or after:
            lines.append(f"x = {text.padded('x', [(reach, after), *later])}")
        starts = f"range({axis.padding + reach}, {axis.padding - 1}, {-axis.dilation})"
        lines.append(_stacking_taps(len(later), starts, axis.size, 1, len(axes)))
    return lines


def convolution_from_slices(site: Site) -> Lines | None:
    """Returns a convolution as a matrix product with slices of its input, or None if it is none."""
    axes = _axes(site, "conv", "conv_transpose")
    if not axes or max(axis.kernel for axis in axes) > MOST_SLICES:
        return None
    groups, inputs, outputs = Channels.of(site.stage)
    *batch, channels = site.stage.result.shape[: -len(axes)]
    places, taps = site.stage.result.shape[-len(axes) :], prod(axis.kernel for axis in axes)
    if prod(site.stage.planes) * taps * prod(places) > MOST_PADDED:
        return None
    if "autocast" in site.plan.case.modes:
        return None
    rows = text.summable(site.variable("weight"), site.dtype)
    if site.family == "conv":
        columns = _columns(site, axes)
    else:
        columns = _transposed_columns(axes)
        rows += f".reshape({[groups, inputs, outputs, taps]}).transpose(1, 2)"
    lines = [
        *text.widening(site.dtype),
        *columns,
        f"rows = {rows}.reshape({[groups, outputs, inputs * taps]})",
        f"x = rows @ x.reshape({[-1, groups, inputs * taps, prod(places)]})",
        f"x = x.reshape({[*[-1] * len(batch), channels, *places]})",
    ]
    if "bias" in site.tensors:
        lines.append(f"x = x + {_bias_of_channels(site)}")
    return [*lines, *text.rounding(site.dtype)]
