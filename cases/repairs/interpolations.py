"""Repairs of `interpolate` and `Upsample`."""

from math import ceil

from poolfuzz.cases.families.interpolate import NEAREST_MODES, sampled_axes
from poolfuzz.cases.model.case import Case, Step, Tensor
from poolfuzz.cases.operators.per_axis import per_axis
from poolfuzz.cases.operators.resizing import LINEAR_MODES, Resized
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.repairs import text
from poolfuzz.cases.repairs.reductions import pool_from_gathers
from poolfuzz.cases.repairs.site import Lines, Site

# The weight of an element at the distance `d` from a sample. `a` is the cubic's free coefficient.
_LINEAR = "max(1 - d, 0)"
_CUBIC = "({a2} * d - {a3}) * d * d + 1 if d < 1 else {a} * (d - 1) * (min(d, 2) - 2) ** 2"


def _mode(site: Site) -> str | None:
    """Returns the step's mode if it is an interpolation, and otherwise None."""
    return site.args["mode"] if site.family == "interpolate" else None


def _given_measure(site: Site) -> str:
    return "scale_factor" if site.args["size"] is None else "size"


def spelled_out(site: Site) -> Lines | None:
    """Returns the step with a size or a factor for each axis, or None if it has those already."""
    if not _mode(site):
        return None
    name = _given_measure(site)
    return site.with_args({name: per_axis(site.args[name], site.rank - 2)})


def size_for_factor(site: Site) -> Lines | None:
    """Returns the step with a size in place of its factor, if that leaves each sample in place."""
    if not _mode(site) or site.args["size"] is not None:
        return None
    if any(axis.is_rounded for axis in sampled_axes(site.stage)):
        return None
    size = site.stage.result.shape[2:]
    return site.statement("x", "scale_factor", "recompute_scale_factor", size=size)


def _pool_of_area(site: Site) -> Site:
    """Returns the adaptive pool that an interpolation in area mode is."""
    source, sizes = site.stage.source, site.stage.result.shape[2:]
    pool = Step(f"adaptive_avg_pool{len(sizes)}d", {"output_size": sizes})
    return Site(Plan(Case(Tensor(source.shape, source.dtype), (pool,))), 0)


def area_as_a_pool(site: Site) -> Lines | None:
    """Calls an adaptive average pool, instead of interpolating in area mode."""
    return _pool_of_area(site).statement() if _mode(site) == "area" else None


def one_axis_at_a_time(site: Site) -> Lines | None:
    """Interpolates along each axis in a call of its own."""
    # A wider filter would spread an infinity along the axes that a call is to leave alone.
    if _mode(site) not in (*NEAREST_MODES, *LINEAR_MODES) or site.args.get("antialias"):
        return None
    axes, name = sampled_axes(site.stage), _given_measure(site)
    changed = [at for at, axis in enumerate(axes) if axis.output != axis.size or axis.is_rounded]
    if len(changed) < 2:
        return None
    wanted = per_axis(site.args[name], len(axes))
    sizes, lines = [axis.size for axis in axes], []
    for at in reversed(changed):  # the order in which kernels for uint8 round
        sizes[at] = axes[at].output
        factors = [wanted[at] if other == at else 1 for other in range(len(axes))]
        lines += site.statement(**{name: tuple(sizes if name == "size" else factors)})
    return lines


def _distance_of_samples(site: Site, axis: Resized) -> float:
    return axis.step(align_corners=bool(site.args["align_corners"]))


def _nearest_along(site: Site, dim: int, axis: Resized) -> Lines:
    """Returns statements that pick the element under each sample along `dim`."""
    sample = "(i + 0.5)" if _mode(site) == "nearest-exact" else "i"
    tap = f"min(int({sample} * {_distance_of_samples(site, axis)!r}), {axis.size - 1})"
    taps = text.index_tensor(f"[{tap} for i in range({axis.output})]")
    return [f"x = x.index_select({dim}, {taps})"]


def _weighted_along(site: Site, dim: int, axis: Resized) -> Lines | None:
    """Returns statements that gather and weigh the elements around each sample along `dim`.

    In the source, `pairs` has each sample's coordinate `c` with each position `j` that it reads.
    """
    step, last = _distance_of_samples(site, axis), axis.size - 1
    is_cubic, is_antialiased = _mode(site) == "bicubic", bool(site.args.get("antialias"))
    width = max(step, 1) if is_antialiased else 1
    reach = width * (2 if is_cubic else 1)
    if (count := ceil(2 * reach)) * axis.output > text.MOST_LISTED:
        return None
    is_from_corner = site.args["align_corners"] and not is_antialiased
    centre = f"i * {step!r}" if is_from_corner else f"(i + 0.5) * {step!r} - 0.5"
    distance, tap = "abs(j - c)", "j"
    if is_antialiased:  # what lies outside the input has no weight, and nothing past it is read
        distance = f"{distance} / {width!r} if 0 <= j <= {last} else 2"
        tap = f"min(j, int(c + {reach!r}))"
    a = -0.5 if is_antialiased else -0.75
    weight = _CUBIC.format(a=a, a2=a + 2, a3=a + 3) if is_cubic else _LINEAR
    dtype = "float64" if site.dtype.name == "float64" else "float32"
    weights = f"torch.tensor([{weight} for d in distances], dtype=torch.{dtype}, device=x.device)"
    position = f"int((c - {reach!r}) // 1) + 1 + j"
    return [
        f"centres = [{centre} for i in range({axis.output})]",
        f"pairs = [(c, {position}) for c in centres for j in range({count})]",
        f"taps = {text.index_tensor(f'[min(max({tap}, 0), {last}) for c, j in pairs]')}",
        f"distances = [{distance} for c, j in pairs]",
        f"shares = {weights}.view({[axis.output, count, *[1] * (site.rank - 1 - dim)]})",
        *(["shares = shares / shares.sum(1, keepdim=True)"] if is_antialiased else []),
        f"x = x.index_select({dim}, taps).unflatten({dim}, {[axis.output, count]})",
        f"x = (x * shares).sum({dim + 1})",
    ]


def interpolation_as_a_gather(site: Site) -> Lines | None:
    """Returns an interpolation as a gather along each axis, or None for any other step."""
    if not (mode := _mode(site)):
        return None
    if mode == "area":
        return pool_from_gathers(_pool_of_area(site))
    is_weighted, lines = mode not in NEAREST_MODES, []
    for dim, axis in enumerate(sampled_axes(site.stage), 2):
        if axis.output == axis.size and _distance_of_samples(site, axis) == 1:
            continue
        along = (_weighted_along if is_weighted else _nearest_along)(site, dim, axis)
        if along is None or axis.output > text.MOST_LISTED:
            return None
        lines += along
    if not (lines and is_weighted):
        return lines or ["x = x.clone()"]
    if site.dtype.is_float:
        return [*text.widening(site.dtype), *lines, *text.rounding(site.dtype)]
    return ["x = x.float()", *lines, "x = x.round().clamp(0, 255).to(torch.uint8)"]
