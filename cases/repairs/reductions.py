"""Repairs that build a whole pool without a pooling kernel.

A window is a box, so its maximum or sum can be taken along one axis after another. `_rebuilt` does
that with either of two writers for an axis, and then turns the sums into averages or norms. In the
source, `chosen` holds the index in the input's plane of each element of `x`.
"""

from collections.abc import Callable
from math import inf, prod

from poolfuzz.cases.model.windows import Adaptive, Axis, Fractional, Sliding, may_overflow
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.repairs import text
from poolfuzz.cases.repairs.divisors import divisor, outer_product, window_counts
from poolfuzz.cases.repairs.options import can_pad, taking_root
from poolfuzz.cases.repairs.site import Lines, Site

MOST_SLICES = 64  # along one axis; each is one more operation to compile
# Writes the statements that reduce `x` along one dimension, and `chosen` with it if the pool
# returns indices. It returns None if it cannot handle the axis.
AxisWriter = Callable[[Site, int, Axis], Lines | None]


def _takes_maximum(site: Site) -> bool:
    return site.operator.takes_maximum or site.args.get("norm_type") == inf


def can_rebuild(site: Site) -> bool:
    """Whether the step has windows, none of them empty, and is without `out` and `via`."""
    stage = site.stage
    if not stage.axes or site.has_out or site.args.get(VIA):
        return False
    is_empty = 0 in stage.image or any(axis.windows == 0 for axis in stage.axes)
    return not (is_empty or stage.misses_input or may_overflow(stage.axes))


def window_ranges(axis: Axis) -> str | None:
    """Returns the source of a list that has, for each window, its positions within the input.

    The axis is sliding or adaptive. Returns None if there are too many positions.
    """
    if axis.windows * axis.width > text.MOST_LISTED:
        return None
    if not isinstance(axis, Sliding):
        size, count = axis.size, axis.windows
        window = f"range(i * {size} // {count}, ((i + 1) * {size} + {count - 1}) // {count})"
        return f"[{window} for i in range({count})]"
    window = f"range(i, i + {axis.extent}, {axis.dilation})"
    if axis.padding or axis.overhang > 0:
        window = f"[j for j in {window} if 0 <= j < {axis.size}]"
    stop = axis.windows * axis.stride - axis.padding
    return f"[{window} for i in range({-axis.padding}, {stop}, {axis.stride})]"


def _fractional_taps(site: Site, dim: int, axis: Fractional) -> Lines:
    """Returns statements that set `taps` to the positions of every window along `dim`.

    Each plane has windows of its own, which are placed by its sample as in `Fractional.taps`.
    """
    rank, planes = site.operator.rank, site.stage.planes
    at = dim - len(planes)
    column = 1 - at if rank == 2 else at  # the 2-d pool takes the width's sample first
    sample = text.summable(f"{site.variable('_random_samples')}[..., {column}, None]", site.dtype)
    spacing = (axis.size - axis.kernel) / max(axis.windows - 1, 1)
    shape = [*planes, *[1] * at, -1, *[1] * (rank - 1 - at)]
    return [
        f"marks = (torch.arange({axis.windows}, device=x.device) + {sample}) * {spacing!r}",
        "starts = marks.long() - marks[..., :1].long()",
        f"starts = F.pad(starts[..., :-1], [0, 1], value={axis.size - axis.kernel})",
        f"taps = starts[..., None] + torch.arange({axis.kernel}, device=x.device)",
        f"taps = taps.reshape({shape})",
    ]


def _axis_from_gathers(site: Site, dim: int, axis: Axis) -> Lines | None:
    """An AxisWriter that gathers each window into a new dimension, and reduces that."""
    if isinstance(axis, Fractional):
        lines = _fractional_taps(site, dim, axis)
        gather = f".take_along_dim(taps, {dim})"
    elif windows := window_ranges(axis):
        # All windows get one length. A maximum repeats an element, and a sum reads an added zero.
        spare = "window[0]" if _takes_maximum(site) else str(axis.size)
        tap = f"window[j] if j < len(window) else {spare}"
        taps = f"[{tap} for window in windows for j in range({axis.reach})]"
        lines = [f"windows = {windows}", f"taps = {text.index_tensor(taps)}"]
        gather = f".index_select({dim}, taps)"
    else:
        return None
    gather += f".unflatten({dim}, {[axis.windows, axis.reach]})"
    if not _takes_maximum(site):
        margins = [(0, 1)] + [(0, 0)] * (site.rank - 1 - dim)
        return [*lines, f"x = {text.padded('x', margins)}{gather}.sum({dim + 1})"]
    lines.append(f"x, best = x{gather}.max({dim + 1})")
    if site.has_indices:
        best = f"best.unsqueeze({dim + 1})"
        lines.append(f"chosen = chosen{gather}.gather({dim + 1}, {best}).squeeze({dim + 1})")
    return lines


def _as_sliding(axis: Axis) -> Sliding | None:
    """Returns a sliding axis with the same windows, or None if they are not evenly spaced."""
    if isinstance(axis, Adaptive) and axis.size % axis.windows == 0:
        return Sliding(axis.size, axis.size // axis.windows, axis.size // axis.windows)
    return axis if isinstance(axis, Sliding) else None


def _slices_of(name: str, site: Site, dim: int, axis: Sliding, padding: float) -> Lines:
    """Returns statements that set `<name>_slices` to one slice for each element of the kernel.

    Slice number i holds element i of every window along `dim`.
    """
    margins = [(axis.padding, axis.padding + max(axis.overhang, 0))]
    margins += [(0, 0)] * (site.rank - 1 - dim)
    span = (axis.windows - 1) * axis.stride + 1
    key = ", ".join([*[":"] * dim, f"i : i + {span} : {axis.stride}"])
    slices = f"{name}_slices = [{name}[{key}] for i in range(0, {axis.extent}, {axis.dilation})]"
    if any(margins[0]):
        return [f"{name} = {text.padded(name, margins, padding)}", slices]
    return [slices]


def _axis_from_slices(site: Site, dim: int, axis: Axis) -> Lines | None:
    """An AxisWriter that combines strided slices, element by element."""
    sliding = _as_sliding(axis)
    if sliding is None or sliding.kernel > MOST_SLICES:
        return None
    if not _takes_maximum(site):
        return [*_slices_of("x", site, dim, sliding, 0), "x = sum(x_slices[1:], x_slices[0])"]
    lines = _slices_of("x", site, dim, sliding, text.lowest(site.dtype))
    # Unlike `torch.maximum`, `where` gives the whole gradient of a tie to one element.
    wins = "(part > x) | (part != part)" if site.dtype.is_float else "part > x"
    if not site.has_indices:
        loop = ["for part in x_slices[1:]:", f"    x = torch.where({wins}, part, x)"]
        return [*lines, "x = x_slices[0]", *loop]
    if sliding.padding:
        wins = f"({wins}) | (chosen < 0)"
    return [
        *lines,
        *_slices_of("chosen", site, dim, sliding, -1),
        "x, chosen = x_slices[0], chosen_slices[0]",
        "for part, place in zip(x_slices[1:], chosen_slices[1:]):",
        f"    wins = {wins}",
        "    x, chosen = torch.where(wins, part, x), torch.where(wins, place, chosen)",
    ]


def _maximum(site: Site, reduction: Lines) -> Lines:
    """Returns a max pool, from the statements that take the maxima."""
    if not site.has_indices:
        return reduction
    plane = [axis.size for axis in site.stage.axes]
    numbered = f"torch.arange({prod(plane)}, device=x.device).view({plane}).expand(x.shape)"
    return [f"chosen = {numbered}", *reduction, "x = x, chosen"]


def _average(site: Site, reduction: Lines) -> Lines | None:
    """Returns an average pool, from the statements that take the sums."""
    if (count := divisor(site)) is None:
        return None
    if not site.dtype.is_float:
        return [*reduction, f'x = torch.div(x, {count}, rounding_mode="trunc")']
    division = [f"count = {count}", f"x = {text.rounded('x / count', site.dtype)}"]
    return [*text.widening(site.dtype), *reduction, *division]


def _norm(site: Site, reduction: Lines) -> Lines | None:
    """Returns an Lp pool, from the statements that take the sums."""
    norm = site.args["norm_type"]
    # PyTorch scales the average by the kernel's size, also where a window overhangs the input.
    shares = [axis.width / count for axis, count in zip(site.stage.axes, window_counts(site))]
    scale = outer_product(shares, site.dtype)
    if scale is None or prod(axis.width for axis in site.stage.axes) > 2**24:
        return None
    lines = text.widening(site.dtype)
    if norm in (2, 3, 4):
        lines.append(f"x = {' * '.join(['x'] * int(norm))}")
    elif norm != 1:
        lines.append(f"x = x.pow({norm!r})")
    lines += reduction
    if scale != "1":
        lines.append(f"x = x * {scale}")
    return [*lines, *taking_root(norm), *text.rounding(site.dtype)]


def _rebuilt(site: Site, write_axis: AxisWriter) -> Lines | None:
    """Returns the pool with each axis reduced by `write_axis`, or None if that cannot be done."""
    if not site.operator.is_pool or site.family == "max_unpool" or not can_rebuild(site):
        return None
    reduction = []
    for dim, axis in enumerate(site.stage.axes, len(site.stage.planes)):
        if (lines := write_axis(site, dim, axis)) is None:
            return None
        reduction += lines
    if _takes_maximum(site):
        return _maximum(site, reduction)
    return _norm(site, reduction) if site.family == "lp_pool" else _average(site, reduction)


def pool_from_slices(site: Site) -> Lines | None:
    """Returns a pool made of slices and elementwise operators, or None for any other step."""
    if not can_pad(site, [axis for axis in site.stage.axes if isinstance(axis, Sliding)]):
        return None
    return _rebuilt(site, _axis_from_slices)


def pool_from_gathers(site: Site) -> Lines | None:
    """Returns a pool that gathers its windows and reduces them, or None for any other step."""
    return _rebuilt(site, _axis_from_gathers)
