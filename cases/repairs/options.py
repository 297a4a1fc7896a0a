"""Repairs that keep a pool's kernel, and do without one of its options."""

from collections.abc import Sequence
from math import inf, prod

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.graph import used_names
from poolfuzz.cases.model.windows import Sliding, may_overflow
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.repairs import text
from poolfuzz.cases.repairs.divisors import counts, kernel_volume, outer_product, own_counts
from poolfuzz.cases.repairs.site import Code, Lines, Site
from poolfuzz.cases.repairs.text import Margins

MOST_PADDED = 2**24  # elements of an input once its padding is real


def sliding_axes(site: Site) -> list[Sliding]:
    """Empty if the step has no such axes, or is too far out for a repair to follow."""
    if site.family == "max_unpool" or may_overflow(site.stage.axes) or site.stage.misses_input:
        return []
    return [axis for axis in site.stage.axes if isinstance(axis, Sliding)]


def can_pad(site: Site, axes: Sequence[Sliding]) -> bool:
    planes = max(prod(site.stage.planes), 1)
    return planes * prod(axis.padded_size for axis in axes) <= MOST_PADDED


def _rescaled(
    site: Site, x: str, ratios: Sequence[Array], scale: float, without: str
) -> Lines | None:
    """An average or its backward call on `x`, less one argument, and with each window rescaled.

    A window's factor is `scale` times its ratio along each axis.
    """
    dtype, factor = site.dtype, outer_product(ratios, site.dtype, scale)
    if factor == "1":
        return site.statement(x, without)
    # Integers and quantized values would be rounded twice.
    if factor is None or not dtype.is_float or site.is_quantized or site.has_out:
        return None

    def scaled(tensor: str, by: str | None) -> str:
        return text.rounded(f"{text.summable(tensor, dtype)} * {by}", dtype)

    if not site.operator.is_backward:
        return [f"scale = {factor}", f"x = {scaled(site.call(x, without), 'scale')}"]
    # Gradients are scaled before they are added up, but only downwards, lest they overflow.
    shares = outer_product([ratio / ratio.max() for ratio in ratios], dtype)
    largest = outer_product([ratio.max(keepdims=True) for ratio in ratios], dtype, scale)
    if shares == "1":
        lines = site.statement(x, without)
    else:
        gradient = Code(scaled(site.variable("grad_output"), "scale"))
        lines = [f"scale = {shares}", *site.statement(x, without, grad_output=gradient)]
    return lines if largest == "1" else [*lines, f"x = {scaled('x', largest)}"]


def _coordinate(flat: str, sizes: Sequence[int], at: int) -> str:
    """Along the axis `at`, of indices into a flattened plane."""
    if (inner := prod(sizes[at + 1 :])) > 1:
        flat += f" // {inner}"
    return f"{flat} % {sizes[at]}" if at else flat


def _flat_index(coordinates: Sequence[str], sizes: Sequence[int]) -> str:
    terms = (text.times(one, prod(sizes[at + 1 :])) for at, one in enumerate(coordinates))
    return " + ".join(terms)


def _max_of_padded(site: Site, margins: Margins, without: str) -> Lines:
    """A max pool or its backward call on a padded input. Indices are those of the unpadded one."""
    axes = sliding_axes(site)
    sizes = [axis.size for axis in axes]
    wider = [size + sum(pair) for size, pair in zip(sizes, margins)]
    x = text.padded("x", margins, text.lowest(site.dtype))
    if site.operator.is_backward:
        moved = [
            f"({text.plus(_coordinate(site.variable('indices'), sizes, at), before)})"
            for at, (before, _) in enumerate(margins)
        ]
        return site.statement(x, without, indices=Code(_flat_index(moved, wider)))
    if not site.has_indices:
        return site.statement(x, without)
    lines, names = [f"x, chosen = {site.call(x, without)}"], ["depth", "row", "column"]
    names = names[-len(axes) :]
    for at, (name, axis, (before, _)) in enumerate(zip(names, axes, margins)):
        lines.append(f"{name} = {text.plus(_coordinate('chosen', wider, at), -before)}")
        if before:  # the padding wins only a tie, so the window's first real element is as good
            lines.append(f"{name} = torch.where({name} < 0, {name} % {axis.dilation}, {name})")
    return [*lines, f"x = x, {_flat_index(names, sizes)}"]


def _average_of_padded(
    site: Site, margins: Margins, new_axes: Sequence[Sliding], without: str
) -> Lines | None:
    with_padding = bool(site.args.get("count_include_pad"))
    ratios = [
        counts(axis, with_padding=with_padding) / old
        for axis, old in zip(new_axes, own_counts(site))
    ]
    if site.family == "lp_pool":
        # Below 2, a derivative of the power is infinite at the zeros that are added.
        if not (site.args["norm_type"] == 1 or 2 <= site.args["norm_type"] < inf):
            return None
        ratios = [ratio ** (1 / site.args["norm_type"]) for ratio in ratios]
    if site.args.get("divisor_override"):
        ratios = []
    return _rescaled(site, text.padded("x", margins), ratios, 1, without)


def _on_padded(
    site: Site, margins: Margins, new_axes: Sequence[Sliding], without: str
) -> Lines | None:
    """The step without one argument, on an input with `margins`, where it has `new_axes`."""
    axes = sliding_axes(site)
    if [axis.windows for axis in new_axes] != [axis.windows for axis in axes]:
        return None
    if not any(map(any, margins)):
        return site.statement("x", without)
    is_backward = site.operator.is_backward
    makes_image = is_backward or site.family == "col2im"
    if not can_pad(site, axes) or (site.has_out and (makes_image or site.has_indices)):
        return None
    lines: Lines | None
    if site.family == "max_pool":
        lines = _max_of_padded(site, margins, without)
    elif site.family == "im2col":
        lines = site.statement(text.padded("x", margins), without)
    elif site.family == "col2im":
        lines = site.statement("x", without, output_size=tuple(axis.size for axis in new_axes))
    else:
        lines = _average_of_padded(site, margins, new_axes, without)
    if lines and makes_image:
        lines.append(f"x = {text.cropped('x', margins)}")
    return lines


def divided_afterwards(site: Site) -> Lines | None:
    if not (override := site.args.get("divisor_override")) or not sliding_axes(site):
        return None
    return _rescaled(site, "x", own_counts(site), 1 / override, "divisor_override")


def padding_counted(site: Site) -> Lines | None:
    if site.args.get("count_include_pad", True) or not (axes := sliding_axes(site)):
        return None
    ratios = [counts(axis, with_padding=True) / old for axis, old in zip(axes, own_counts(site))]
    if site.args.get("divisor_override"):
        ratios = []
    return _rescaled(site, "x", ratios, 1, "count_include_pad")


def ceil_mode_as_padding(site: Site) -> Lines | None:
    if not site.args.get("ceil_mode") or not (axes := sliding_axes(site)):
        return None
    margins = [(0, max(axis.overhang, 0)) for axis in axes]
    new_axes = [
        axis._replace(size=axis.size + after, ceil_mode=False)
        for axis, (_, after) in zip(axes, margins)
    ]
    return _on_padded(site, margins, new_axes, "ceil_mode")


def padded_first(site: Site) -> Lines | None:
    axes = sliding_axes(site)
    if not any(axis.padding for axis in axes):
        return None
    margins, new_axes = [], []
    for axis in axes:
        after = axis.padding
        if axis._replace(size=axis.size + 2 * after, padding=0).windows > axis.windows:
            after += axis.overhang  # ceil_mode drops a window only if it starts in its own padding
        margins.append((axis.padding, after))
        new_axes.append(axis._replace(size=axis.size + axis.padding + after, padding=0))
    return _on_padded(site, margins, new_axes, "padding")


def dilation_as_a_gather(site: Site) -> Lines | None:
    """Lays each window's elements side by side, so that an undilated pool can take them."""
    axes = sliding_axes(site)
    is_plain_max = site.family == "max_pool" and site.operator.is_pool
    if not is_plain_max or site.has_indices or all(axis.dilation == 1 for axis in axes):
        return None
    gathered = prod(site.stage.planes) * prod(axis.windows * axis.kernel for axis in axes)
    if not can_pad(site, axes) or gathered > text.MOST_LISTED:
        return None
    margins = [(axis.padding, axis.padding + max(axis.overhang, 0)) for axis in axes]
    lines = []
    if any(map(any, margins)):
        lines.append(f"x = {text.padded('x', margins, text.lowest(site.dtype))}")
    for dim, axis in enumerate(axes, site.rank - len(axes)):
        tap = f"{text.times('i', axis.stride)} + {text.times('j', axis.dilation)}"
        taps = f"[{tap} for i in range({axis.windows}) for j in range({axis.kernel})]"
        lines.append(f"x = x.index_select({dim}, {text.index_tensor(taps)})")
    kernel = tuple(axis.kernel for axis in axes)
    return lines + site.statement("x", "dilation", "padding", "ceil_mode", stride=kernel)


def taking_root(norm: float) -> Lines:
    """Ends an Lp pool. As in PyTorch, a window that sums to zero has no gradient."""
    if norm == 1:
        return ["x = x.masked_fill(x == 0, 0)"]
    return [
        "is_zero = x == 0",
        f"x = x.masked_fill(is_zero, 1).pow({1 / norm!r}).masked_fill(is_zero, 0)",
    ]


def as_an_average(site: Site) -> Lines | None:
    if site.family != "lp_pool" or site.args["norm_type"] == inf or not sliding_axes(site):
        return None
    norm, axes = site.args["norm_type"], sliding_axes(site)
    window = f"{[axis.kernel for axis in axes]}, {[axis.stride for axis in axes]}"
    if site.args["ceil_mode"]:
        window += ", ceil_mode=True"
    mean = f"F.avg_pool{len(axes)}d(x.pow({norm!r}), {window})"
    return [f"x = {text.times(mean, kernel_volume(site))}", *taking_root(norm)]


def with_indices(site: Site) -> Lines | None:
    if "return_indices" not in site.args or site.has_indices or site.has_out or site.args.get(VIA):
        return None
    return [f"x = {site.call(return_indices=True)}[0]"]


def without_indices(site: Site) -> Lines | None:
    case, step = site.plan.case, site.stage.step
    if not site.has_indices or site.has_out or step.take:
        return None
    are_returned = site.position == len(case.steps) - 1 and not case.transforms
    if are_returned or used_names(case).intersection(step.names[1:]):
        return None
    return [f"x = {site.call('x', 'return_indices')}, None"]
