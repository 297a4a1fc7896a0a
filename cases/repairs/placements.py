"""Repairs that do an unpool, `im2col`, `col2im` or a backward call by gathers and scatters."""

from math import prod

from poolfuzz.cases.model.layout import Layout
from poolfuzz.cases.repairs import text
from poolfuzz.cases.repairs.divisors import divisor
from poolfuzz.cases.repairs.options import can_pad, sliding_axes
from poolfuzz.cases.repairs.reductions import can_rebuild, window_ranges
from poolfuzz.cases.repairs.site import Lines, Site


def _column_places(site: Site) -> str | None:
    """Returns the source of where one channel's column entries lie in the padded plane.

    Returns None if the step cannot be rebuilt, or has too many entries.
    """
    if not can_rebuild(site) or not can_pad(site, axes := sliding_axes(site)):
        return None
    rows, columns = axes
    width = columns.padded_size
    shape = (rows.kernel, columns.kernel, rows.windows, columns.windows)
    strides = (rows.dilation * width, columns.dilation, rows.stride * width, columns.stride)
    return text.places(Layout(shape, strides))


def _margins(site: Site) -> text.Margins:
    return [(axis.padding, axis.padding) for axis in sliding_axes(site)]


def columns_as_a_gather(site: Site) -> Lines | None:
    """Returns `im2col` as one `index_select`, or None for any other step."""
    if site.family != "im2col" or not (places := _column_places(site)):
        return None
    gathered = f"{text.padded('x', _margins(site))}.flatten(-2).index_select(-1, places)"
    return [f"places = {places}", f"x = {gathered}.reshape({list(site.stage.result.shape)})"]


def _col2im(site: Site) -> Lines | None:
    """Returns `col2im` as one `index_add` into a padded image, which is then cropped."""
    if not (places := _column_places(site)):
        return None
    planes = list(site.stage.planes)
    sizes = [axis.padded_size for axis in sliding_axes(site)]
    image = text.cropped(f"x.view({planes + sizes})", _margins(site))
    return [
        f"places = {places}",
        f"x = {text.summable('x', site.dtype)}.reshape({[*planes, -1]})",
        f"x = x.new_zeros({[*planes, prod(sizes)]}).index_add(-1, places, x)",
        f"x = {text.rounded(image, site.dtype)}",
    ]


def _by_indices(site: Site, values: str, method: str) -> Lines:
    """Returns statements that put `values` into planes of zeros, at the step's `indices`.

    `method` is "scatter" or "scatter_add".
    """
    shape, rank = list(site.stage.result.shape), site.operator.rank
    zeros = f"x.new_zeros({[*shape[:-rank], prod(shape[-rank:])]})"
    places = f"{site.variable('indices')}.flatten({-rank})"
    return [
        f"x = {values}.flatten({-rank})",
        f"x = {zeros}.{method}(-1, {places}, x).view({shape})",
    ]


def _average_backward(site: Site) -> Lines | None:
    """Returns statements that share each window's gradient among its elements, axis by axis."""
    if (count := divisor(site)) is None:
        return None
    gradient = site.variable("grad_output")
    lines = [f"count = {count}", f"x = {text.summable(gradient, site.dtype)} / count"]
    shape = list(site.tensors["grad_output"].shape)
    for dim, axis in enumerate(site.stage.axes, len(site.stage.planes)):
        if (windows := window_ranges(axis)) is None:
            return None
        shape[dim] = axis.size
        owners = "[i for i, window in enumerate(windows) for _ in window]"
        lines += [
            f"windows = {windows}",
            f"owners = {text.index_tensor(owners)}",
            f"taps = {text.index_tensor('[j for window in windows for j in window]')}",
            f"x = x.new_zeros({shape}).index_add({dim}, taps, x.index_select({dim}, owners))",
        ]
    return lines


def windows_as_a_scatter(site: Site) -> Lines | None:
    """Returns `col2im`, an unpool or a backward call as a scatter, or None for any other step."""
    if not can_rebuild(site):
        return None
    if site.family == "col2im":
        return _col2im(site)
    if site.family == "max_unpool":
        return _by_indices(site, "x", "scatter")
    # The rewrite reads nothing of `x`, so autograd could not take a derivative by it.
    if not site.operator.is_backward or site.plan.derivative_order:
        return None
    lines: Lines | None
    if site.operator.takes_maximum:
        gradient = text.summable(site.variable("grad_output"), site.dtype)
        lines = _by_indices(site, gradient, "scatter_add")
    else:
        lines = _average_backward(site)
    return [*lines, *text.rounding(site.dtype)] if lines else None
