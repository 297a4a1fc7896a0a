"""Repairs that make the same call, with its arguments spelled more plainly."""

from typing import Any

from poolfuzz.cases.operators.keys import WHOLE, Item, format_key, parse_key, with_sizes
from poolfuzz.cases.operators.parameters import Dimension, as_tuple
from poolfuzz.cases.operators.per_axis import PerAxis, per_axis
from poolfuzz.cases.operators.restricted import Index
from poolfuzz.cases.repairs import interpolations
from poolfuzz.cases.repairs.site import Code, Lines, Site


def _per_axis_arguments(site: Site) -> dict[str, Any]:
    """Returns the given arguments that take a number for each axis, such as `kernel_size`."""
    parameters = site.operator.parameters
    return {
        name: value
        for name, value in site.stage.step.args.items()
        if isinstance(parameters[name], PerAxis) and isinstance(value, int | tuple) and value != ()
    }


def _omits_stride(site: Site) -> bool:
    return bool(site.stage.axes) and "stride" in site.args and not site.args["stride"]


def one_tuples_repeated(site: Site) -> Lines | None:
    """Repeats a 1-tuple for each axis."""
    repeated = {
        name: value * site.operator.rank
        for name, value in _per_axis_arguments(site).items()
        if isinstance(value, tuple) and len(value) == 1
    }
    return site.with_args(repeated)


def stride_given(site: Site) -> Lines | None:
    """Gives the stride, instead of leaving it to default to the kernel."""
    return site.statement(stride=site.args["kernel_size"]) if _omits_stride(site) else None


def spelled_out(site: Site) -> Lines | None:
    """Gives every size as a full tuple, and gives the stride."""
    if lines := interpolations.spelled_out(site):
        return lines
    rank = site.operator.rank
    full = {}
    for name, value in _per_axis_arguments(site).items():
        if None in as_tuple(value):
            full[name] = site.stage.result.shape[-rank:]
        elif len(as_tuple(value)) == 1:
            full[name] = per_axis(value, rank)
    if _omits_stride(site):
        full["stride"] = per_axis(site.args["kernel_size"], rank)
    if site.family == "lp_pool" and rank == 1:  # lp_pool1d takes only an int as its kernel
        full.pop("kernel_size", None)
    return site.with_args(full)


def sizes_given(site: Site) -> Lines | None:
    """Gives the result's sizes, instead of -1, a ratio or a factor."""
    shape = site.stage.result.shape
    if site.args.get("output_ratio") is not None:
        return site.statement("x", "output_ratio", output_size=shape[-site.operator.rank :])
    if site.family in ("view", "reshape", "expand"):
        (name,) = site.operator.parameters
        if -1 in as_tuple(site.args[name]):
            return site.with_args({name: shape})
    return interpolations.size_for_factor(site)


def dimensions_wrapped(site: Site) -> Lines | None:
    """Counts dimensions from the front."""
    rank = site.rank + 1 if site.family == "unsqueeze" else max(site.rank, 1)
    wrapped: dict[str, Any] = {}
    for name, value in site.stage.step.args.items():
        if isinstance(site.operator.parameters[name], Dimension) and value is not None:
            dims = tuple(dim % rank for dim in as_tuple(value))
            wrapped[name] = dims if isinstance(value, tuple) else dims[0]
    return site.with_args(wrapped)


def _clamped(bound: int | None, size: int) -> int | None:
    """Returns a slice's bound as a position from 0 to `size`. None stays None."""
    if bound is None:
        return None
    return max(bound + size, 0) if bound < 0 else min(bound, size)


def _clamped_slice(item: slice, size: int) -> slice:
    start, stop = _clamped(item.start, size), _clamped(item.stop, size)
    if start is not None and stop is not None:
        stop = max(start, stop)
    step = item.step and min(item.step, max(size, 1))
    return slice(start, stop, step)


def _with_key(site: Site, items: list[Item]) -> Lines | None:
    """Returns the step with a key of these items, or None if that is the key it has."""
    if tuple(items) == parse_key(site.args["key"]):
        return None
    return site.statement(key=format_key(items))


def _clamped_item(item: Item, size: int) -> Item:
    """Returns a key's item with its index or bounds counted from the front, and clamped."""
    if isinstance(item, slice):
        return _clamped_slice(item, size)
    return item % size if isinstance(item, int) else item


def bounds_clamped(site: Site) -> Lines | None:
    """Counts bounds and indices from the front, and keeps them within the dimension."""
    args = site.args
    if "key" in args:
        sized = with_sizes(args["key"], site.stage.source.shape)
        return _with_key(site, [_clamped_item(item, size) for item, size in sized])
    if site.family not in ("slice_scatter", "narrow", "select", "select_scatter"):
        return None
    size = site.stage.source.shape[args["dim"]]
    if site.family == "slice_scatter":
        part = _clamped_slice(slice(args["start"], args["end"], args["step"]), size)
        return site.with_args({"start": part.start, "end": part.stop, "step": part.step})
    name = "start" if site.family == "narrow" else "index"
    return site.with_args({name: _clamped(args[name], size)})


def indices_wrapped(site: Site) -> Lines | None:
    """Counts the positions in index tensors from the front."""
    wrapped = {}
    for name in site.tensors:
        parameter, values = site.operator.parameters[name], site.args[name].values
        if isinstance(parameter, Index) and values is not None:
            if not parameter.in_range(values, site.stage, name).all():
                return None
            if (values < 0).any():
                wrapped[name] = Code(f"{site.variable(name)} % {parameter.size(site.stage, name)}")
    return site.statement(**wrapped) if wrapped else None


def ellipsis_as_slices(site: Site) -> Lines | None:
    """Writes a `:` for each dimension that `...` stands for."""
    if "key" not in site.args or not site.rank:
        return None
    items = list(parse_key(site.args["key"]))
    if ... in items:
        at = items.index(...)
        indexed = sum(isinstance(item, int | slice | str) for item in items)
        items[at : at + 1] = [WHOLE] * (site.rank - indexed)
    return _with_key(site, items)
