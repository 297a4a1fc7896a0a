"""Repairs that keep a pool's kernel, and do without one of its options.

Most of them pad the input themselves. They then correct what that changes: the divisor of an
average, the indices of a maximum, and the size of a gradient.
"""

from collections.abc import Sequence
from math import inf, prod

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.graph import used_names
from poolfuzz.cases.model.windows import Sliding, may_overflow
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.repairs import text
from poolfuzz.cases.repairs.divisors import counts, outer_product, window_counts
from poolfuzz.cases.repairs.site import Code, Lines, Site
from poolfuzz.cases.repairs.text import Margins

MOST_PADDED = 2**24  # the most elements that an input may have after a repair has padded it


def sliding_axes(site: Site) -> list[Sliding]:
    """Returns the step's axes if it has a kernel and a stride, and otherwise an empty list.

    The list is also empty where these repairs cannot follow the step: for an unpool or a
    convolution, for arguments that may overflow, and for a maximum with a window that misses the
    input.
    """
    is_another_kind = site.family == "max_unpool" or site.operator.is_layer
    if is_another_kind or may_overflow(site.stage.axes) or site.stage.misses_input:
        return []
    return [axis for axis in site.stage.axes if isinstance(axis, Sliding)]


def can_pad(site: Site, axes: Sequence[Sliding]) -> bool:
    """Whether the input stays within MOST_PADDED elements once its padding is added to it."""
    planes = max(prod(site.stage.planes), 1)
    return planes * prod(axis.padded_size for axis in axes) <= MOST_PADDED


def _rescaled(
    site: Site, x: str, ratios: Sequence[Array], scale: float, without: str
) -> Lines | None:
    """Returns an average or its backward call on `x`, with each window multiplied by a factor.

    The call leaves out the argument `without`. `ratios` has an array for each axis, and a window's
    factor is `scale` times its ratio along each. Returns None if the factors cannot be written down
    or applied.
    """
    dtype = site.dtype
    factor = outer_product(ratios, dtype, scale)
    if factor == "1":
        return site.statement(x, without)
    # Integers and quantized values would be rounded twice.
    if factor is None or not dtype.is_float or site.is_quantized or site.has_out:
        return None

    def scaled(tensor: str, by: str | None) -> str:
        return text.rounded(f"{text.summable(tensor, dtype)} * {by}", dtype)

    if not site.operator.is_backward:
        return [f"scale = {factor}", f"x = {scaled(site.call(x, without), 'scale')}"]
    # Each window's gradient must be scaled before the kernel adds them up. Scaling up could
    # overflow, so they get shares of at most 1, and the largest factor is applied afterwards.
    shares = outer_product([ratio / ratio.max() for ratio in ratios], dtype)
    largest = outer_product([ratio.max(keepdims=True) for ratio in ratios], dtype, scale)
    if shares == "1":
        lines = site.statement(x, without)
    else:
        gradient = Code(scaled(site.variable("grad_output"), "scale"))
        lines = [f"scale = {shares}", *site.statement(x, without, grad_output=gradient)]
    return lines if largest == "1" else [*lines, f"x = {scaled('x', largest)}"]


def _coordinate(flat: str, sizes: Sequence[int], at: int) -> str:
    """Returns the source of the coordinate along axis `at` of `flat`, which indexes a plane."""
    if (inner := prod(sizes[at + 1 :])) > 1:
        flat += f" // {inner}"
    return f"{flat} % {sizes[at]}" if at else flat


def _flat_index(coordinates: Sequence[str], sizes: Sequence[int]) -> str:
    """Returns the source of an index into a flattened plane, from its coordinates."""
    terms = (text.times(one, prod(sizes[at + 1 :])) for at, one in enumerate(coordinates))
    return " + ".join(terms)


def _max_of_padded(site: Site, margins: Margins, without: str) -> Lines:
    """Returns a max pool or its backward call on the input with `margins` added.

    The indices that it takes or returns are converted, so that they refer to the unpadded input.
    """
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
    lines = [f"x, chosen = {site.call(x, without)}"]
    names = ["depth", "row", "column"][-len(axes) :]
    for at, (name, axis, (before, _)) in enumerate(zip(names, axes, margins)):
        lines.append(f"{name} = {text.plus(_coordinate('chosen', wider, at), -before)}")
        if before:  # the padding wins only a tie, so the window's first real element is as good
            lines.append(f"{name} = torch.where({name} < 0, {name} % {axis.dilation}, {name})")
    return [*lines, f"x = x, {_flat_index(names, sizes)}"]


def _divisor_ratios(site: Site, new_axes: Sequence[Sliding], with_padding: bool) -> list[Array]:
    """Returns, for each axis, each window's divisor in the new call over that in the step."""
    if site.args.get("divisor_override"):  # both calls divide by it
        return []
    pairs = zip(new_axes, window_counts(site))
    return [counts(axis, with_padding=with_padding) / old for axis, old in pairs]


def _average_of_padded(
    site: Site, margins: Margins, new_axes: Sequence[Sliding], without: str
) -> Lines | None:
    """Returns an average or Lp pool on the padded input, rescaled to the step's own divisors."""
    ratios = _divisor_ratios(site, new_axes, with_padding=bool(site.args.get("count_include_pad")))
    if site.family == "lp_pool":
        # Below 2, a derivative of the power is infinite at the zeros that are added.
        if not (site.args["norm_type"] == 1 or 2 <= site.args["norm_type"] < inf):
            return None
        ratios = [ratio ** (1 / site.args["norm_type"]) for ratio in ratios]
    return _rescaled(site, text.padded("x", margins), ratios, 1, without)


def _on_padded(
    site: Site, margins: Margins, new_axes: Sequence[Sliding], without: str
) -> Lines | None:
    """Returns the step without the argument `without`, on the input with `margins` added.

    `new_axes` are the axes that the new call has. Returns None if it would have another number of
    windows, or if the padding cannot be added or undone.
    """
    axes = sliding_axes(site)
    if [axis.windows for axis in new_axes] != [axis.windows for axis in axes]:
        return None
    if not any(map(any, margins)):
        return site.statement("x", without)
    makes_image = site.operator.is_backward or site.family == "col2im"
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
    """Averages without `divisor_override`, and rescales."""
    if not (override := site.args.get("divisor_override")) or not sliding_axes(site):
        return None
    return _rescaled(site, "x", window_counts(site), 1 / override, "divisor_override")


def padding_counted(site: Site) -> Lines | None:
    """Averages with `count_include_pad`, and rescales."""
    if site.args.get("count_include_pad", True) or not (axes := sliding_axes(site)):
        return None
    ratios = _divisor_ratios(site, axes, with_padding=True)
    return _rescaled(site, "x", ratios, 1, "count_include_pad")


def ceil_mode_as_padding(site: Site) -> Lines | None:
    """Pads the end of each axis, instead of setting `ceil_mode`."""
    if not site.args.get("ceil_mode") or not (axes := sliding_axes(site)):
        return None
    margins = [(0, max(axis.overhang, 0)) for axis in axes]
    new_axes = [
        axis._replace(size=axis.size + after, ceil_mode=False)
        for axis, (_, after) in zip(axes, margins)
    ]
    return _on_padded(site, margins, new_axes, "ceil_mode")


def padded_first(site: Site) -> Lines | None:
    """Returns a pool of the padded input, or None if the step is none, or has no padding."""
    axes = sliding_axes(site)
    if not any(axis.padding for axis in axes):
        return None
    margins, new_axes = [], []
    for axis in axes:
        after = axis.padding
        if axis._replace(size=axis.size + 2 * after, padding=0).windows > axis.windows:
            # ceil_mode drops a last window that starts in the `padding`, but would keep one that
            # starts in added elements. So add only as many as the step's last window reaches.
            after += axis.overhang
        margins.append((axis.padding, after))
        new_axes.append(axis._replace(size=axis.size + axis.padding + after, padding=0))
    return _on_padded(site, margins, new_axes, "padding")


def gathering_windows(site: Site, axes: Sequence[Sliding]) -> Lines:
    """Returns statements that lay the windows of the padded `x` side by side, without gaps."""
    lines = []
    for dim, axis in enumerate(axes, site.rank - len(axes)):
        tap = f"{text.times('i', axis.stride)} + {text.times('j', axis.dilation)}"
        taps = f"[{tap} for i in range({axis.windows}) for j in range({axis.kernel})]"
        lines.append(f"x = x.index_select({dim}, {text.index_tensor(taps)})")
    return lines


def dilation_as_a_gather(site: Site) -> Lines | None:
    """Returns a max pool of the gathered windows, or None if the step is no dilated one."""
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
    lines += gathering_windows(site, axes)
    kernel = tuple(axis.kernel for axis in axes)
    return lines + site.statement("x", "dilation", "padding", "ceil_mode", stride=kernel)


def taking_root(norm: float) -> Lines:
    """Returns the statements that end an Lp pool, by taking the root of the sums in `x`.

    As in PyTorch, a window that sums to zero gets a gradient of zero.
    """
    if norm == 1:
        return ["x = x.masked_fill(x == 0, 0)"]
    return [
        "is_zero = x == 0",
        f"x = x.masked_fill(is_zero, 1).pow({1 / norm!r}).masked_fill(is_zero, 0)",
    ]


def as_an_average(site: Site) -> Lines | None:
    """Writes an Lp pool as a power, an average pool and a root."""
    if site.family != "lp_pool" or site.args["norm_type"] == inf:
        return None
    if not (axes := sliding_axes(site)):
        return None
    norm = site.args["norm_type"]
    window = f"{[axis.kernel for axis in axes]}, {[axis.stride for axis in axes]}"
    if site.args["ceil_mode"]:
        window += ", ceil_mode=True"
    mean = f"F.avg_pool{len(axes)}d(x.pow({norm!r}), {window})"
    return [f"x = {text.times(mean, prod(axis.kernel for axis in axes))}", *taking_root(norm)]


def with_indices(site: Site) -> Lines | None:
    """Asks for the indices too, and drops them."""
    if "return_indices" not in site.args or site.has_indices or site.has_out or site.args.get(VIA):
        return None
    return [f"x = {site.call(return_indices=True)}[0]"]


def without_indices(site: Site) -> Lines | None:
    """Does not ask for indices that nothing uses."""
    case, step = site.plan.case, site.stage.step
    if not site.has_indices or site.has_out or step.take:
        return None
    are_returned = site.position == len(case.steps) - 1 and not case.transforms
    if are_returned or used_names(case).intersection(step.names[1:]):
        return None
    return [f"x = {site.call('x', 'return_indices')}, None"]
