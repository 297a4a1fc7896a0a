"""Repairs that make the same call on other tensors: batched, copied, or of a wider dtype."""

from collections.abc import Callable

from poolfuzz.cases.families.via import quantized_source
from poolfuzz.cases.model.layout import dense_strides
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT, Flow
from poolfuzz.cases.repairs.site import Code, Lines, Site

ROW_MAJOR_CLONE = ".clone(memory_format=torch.contiguous_format)"


def batched(site: Site) -> Lines | None:
    """Adds a batch dimension, and takes it off again."""
    if len(site.stage.axes) == 0 or len(site.stage.planes) != 1 or site.has_out:
        return None
    arguments = {
        name: Code(f"{site.variable(name)}.unsqueeze(0)")
        for name in site.tensors
        # The samples always have a batch dimension, and a layer's weights never have one.
        if name != "_random_samples" and not site.operator.is_layer
    }
    call = site.call("x.unsqueeze(0)", **arguments)
    if site.has_indices:
        return [f"x, chosen = {call}", "x = x.squeeze(0), chosen.squeeze(0)"]
    return [f"x = {call}.squeeze(0)"]


def _with_copies(site: Site, is_wanted: Callable[[Flow], bool]) -> Lines | None:
    """Returns the step with a contiguous clone of each operand that `is_wanted` picks.

    Returns None if nothing is cloned. The input of a write, or of a step that reads past its
    input's elements, is never cloned, since the step would then mean something else.
    """
    arguments = {
        name: Code(site.variable(name) + ROW_MAJOR_CLONE)
        for name, flow in site.tensors.items()
        if is_wanted(flow)
    }
    needs_its_own_input = site.operator.is_write or site.operator.reads_storage
    if is_wanted(site.stage.source) and not needs_its_own_input:
        return site.statement("x" + ROW_MAJOR_CLONE, **arguments)
    return site.statement(**arguments) if arguments else None


def contiguous(site: Site) -> Lines | None:
    """Makes each operand contiguous."""
    if site.family == "contiguous":
        return None
    # `contiguous()` itself would leave alone the stride of a dimension of size 1.
    return _with_copies(site, _has_other_strides)


def _has_other_strides(flow: Flow) -> bool:
    return flow.layout.size > 0 and flow.layout.strides != dense_strides(flow.shape)


def copied(site: Site) -> Lines | None:
    """Clones each operand that has an offset, or shares memory with another."""
    homes = [flow.home for flow in (site.stage.source, *site.stage.operands.values())]

    def is_wanted(flow: Flow) -> bool:
        return flow.layout.offset > 0 or homes.count(flow.home) > 1

    return _with_copies(site, is_wanted)


def widened(site: Site) -> Lines | None:
    """Computes 16-bit floats in float32, and small integers in int64."""
    dtype = site.dtype
    if site.operator.is_view or site.operator.is_write or site.operator.reads_storage:
        return None
    if site.has_out or site.family == "clone":
        return None
    if dtype.is_half:
        method = ".float()"
    elif not dtype.is_float and dtype.name != "int64" and "int64" in site.operator.dtypes:
        method = ".long()"
    else:
        return None
    arguments = {
        name: Code(site.variable(name) + method)
        for name, flow in site.tensors.items()
        if flow.dtype == dtype.name
    }
    call = site.call("x" + method, **arguments)
    if site.has_indices:
        return [f"x, chosen = {call}", f"x = x.to(torch.{dtype.name}), chosen"]
    if site.stage.result.dtype != dtype.name:
        return [f"x = {call}"]
    return [f"x = {call}.to(torch.{dtype.name})"]


def out_copied(site: Site) -> Lines | None:
    """Calls without `out=`, and copies the result there."""
    if not site.has_out:
        return None
    out = site.variable(OUT)
    result = "x[0]" if site.has_indices else "x"
    if site.stage.resizes:
        out += f".resize_({list(site.stage.results[0].shape)})"
    return [*site.statement("x", OUT), f"{out}.copy_({result})"]


def on_a_dense_tensor(site: Site) -> Lines | None:
    """Pools an ordinary float tensor, instead of a quantized or oneDNN one.

    For a quantized pool, the input and the result are still rounded to the quantized values.
    """
    if not (via := site.args.get(VIA)):
        return None
    if not site.is_quantized:
        return site.statement("x", VIA)
    to_the_grid = f"x = {quantized_source('x', via)}.dequantize()"
    return [to_the_grid, *site.statement("x", VIA), to_the_grid]
