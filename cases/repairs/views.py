"""Repairs of views, of the scatters that mirror them, and of writes through them."""

from poolfuzz.cases.model.case import INPUT
from poolfuzz.cases.model.layout import Layout
from poolfuzz.cases.operators.operator import fresh
from poolfuzz.cases.operators.parameters import as_tuple
from poolfuzz.cases.operators.restricted import Index
from poolfuzz.cases.plans.source import variable
from poolfuzz.cases.plans.trace import apply
from poolfuzz.cases.repairs import text
from poolfuzz.cases.repairs.site import Code, Lines, Site

# The views that pick elements by position, whatever the strides of their input.
_GATHERED = ("index", "narrow", "select", "transpose", "permute", "expand", "unfold", "diagonal")


def dimensions_moved_last(site: Site) -> Lines | None:
    """Moves the dimensions that it works on to the end."""
    args = site.args
    last = site.rank - 1
    if site.family == "unfold":
        if (dim := args["dimension"] % site.rank) == last:
            return None
        swap = f".transpose({dim}, {last})"
        return [f"x = {site.call('x' + swap, dimension=last)}{swap}"]
    if site.family not in ("diagonal", "diagonal_scatter"):
        return None
    pair = [args["dim1"] % site.rank, args["dim2"] % site.rank]
    if pair == [last - 1, last]:
        return None
    dim_order = [dim for dim in range(site.rank) if dim not in pair] + pair
    call = site.call(f"x.permute({dim_order})", dim1=last - 1, dim2=last)
    if site.family == "diagonal":
        return [f"x = {call}"]
    return [f"x = {call}.permute({[dim_order.index(dim) for dim in range(site.rank)]})"]


def expand_as_view(site: Site) -> Lines | None:
    """Uses `view` for an `expand` that repeats nothing."""
    source, result = site.stage.source.layout, site.stage.result.layout
    if site.family != "expand" or source.size != result.size or not source.size:
        return None
    return [f"x = x.view({list(result.shape)})"]


def broadcast_first(site: Site) -> Lines | None:
    """Expands the operand of a write to the shape of its destination."""
    if not site.operator.is_write or not (destination := site.stage.destination):
        return None
    expanded = {
        name: Code(f"{site.variable(name)}.expand({list(destination.shape)})")
        for name, flow in site.tensors.items()
        if flow.shape != destination.shape
    }
    # Index tensors decide for themselves which elements are written, and in what shape.
    if any(isinstance(each, Index) for each in site.operator.parameters.values()):
        return None
    return site.statement(**expanded) if expanded else None


def written_back(site: Site) -> Lines | None:
    """Writes to a copy of the view, and stores that in the input."""
    source, inputs = site.stage.source, site.plan.case.named_inputs
    if not site.operator.is_write or source.home not in inputs or source.stored_as:
        return None
    base = site.plan.trace.named[source.home]
    if source is base or not base.layout.is_plain or (source.home == INPUT and site.plan.shared):
        return None
    # Under a transform, the strides that the positions come from are only a stand-in.
    if not source.promised or (places := text.places(source.layout)) is None:
        return None
    name = variable(source.home)
    stored = f"{name}.flatten().scatter(0, places, written.flatten())"
    write = ["written = x.clone()", site.call("written")]
    return [*write, f"places = {places}", f"{name}.copy_({stored}.view({list(base.shape)}))"]


def _within_own_input(site: Site) -> Layout | None:
    """Returns where a view's elements lie in its flattened input.

    Returns None if the step is no such view, or if it reaches outside its input.
    """
    source, result = site.stage.source, site.stage.result.layout
    if site.family in _GATHERED:
        return apply(site.stage.step, fresh(source.shape, source.dtype)).result.layout
    if site.family != "as_strided" or not source.layout.is_contiguous:
        return None
    if result.offset < source.layout.offset or result.span > source.layout.span:
        return None
    return result._replace(offset=result.offset - source.layout.offset)


def view_as_a_gather(site: Site) -> Lines | None:
    """Returns a view as an `index_select` from its flattened input, or None if it cannot be."""
    if (layout := _within_own_input(site)) is None or (places := text.places(layout)) is None:
        return None
    gathered = f"x.flatten().index_select(0, places).view({list(layout.shape)})"
    return [f"places = {places}", f"x = {gathered}"]


def flip_as_a_gather(site: Site) -> Lines | None:
    """Returns `flip` as an `index_select` along each dimension, or None for any other step."""
    if site.family != "flip" or not site.rank or not site.stage.source.layout.size:
        return None
    lines = []
    for dim in as_tuple(site.args["dims"]):
        backwards = f"torch.arange({site.stage.source.shape[dim] - 1}, -1, -1, device=x.device)"
        lines.append(f"x = x.index_select({dim}, {backwards})")
    return lines


def scatter_by_positions(site: Site) -> Lines | None:
    """Returns `slice_scatter` or its like as a plain `scatter`, or None for any other step."""
    region = site.stage.region
    if not site.operator.is_rearrangement or not region or not (places := text.places(region)):
        return None
    scattered = f"x.flatten().scatter(0, places, {site.variable('src')}.flatten())"
    return [f"places = {places}", f"x = {scattered}.view({list(site.stage.source.shape)})"]
