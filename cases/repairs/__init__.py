"""Repairs: named rewrites of one step that compute the same, as plain PyTorch source.

A failing case that passes with one step repaired has a workaround. A narrow repair changes one
thing only, so it also tells which bug the failure is. A broad one avoids the whole kernel.

To add a repair:

1. Write a function that takes a `Site`, which describes the step. It returns statements that read
   the step's input from `x` and leave its result in `x`, or None if it has nothing to change. It is
   asked about every step of every operator, so it must check first that it applies. Users are shown
   the first line of its docstring.

       def stride_given(site: Site) -> Lines | None:
           '''Gives the stride, instead of leaving it to default to the kernel.'''
           if site.family != "max_pool" or site.args["stride"]:
               return None
           return site.statement(stride=site.args["kernel_size"])

   For `F.max_pool2d(x, 2)`, that returns `["x = F.max_pool2d(x, 2, stride=2)"]`.
2. Give it a row in table.py, which says where the row belongs. `Repair`, in site.py, explains the
   row's flags and what the statements may do.
3. Add a case that it applies to, to `EXAMPLES` in tests/cases/test_repairs.py. That test runs the
   repaired case on eager PyTorch and compares it with the reference.
4. Give it a row in the table of docs/repairs.md.

Put the function in the file whose job it shares. Like families/, these may name operators.

    spelling.py        the same call, with its arguments spelled more plainly
    operands.py        the same call, on other tensors
    options.py         the same pooling kernel, without one of its options
    pads.py            `pad`
    views.py           views, scatters and writes
    reductions.py      a pool without its kernel
    placements.py      an unpool, `im2col`, `col2im` or a backward call without its kernel
    convolutions.py    convolutions and transposed convolutions
    interpolations.py  `interpolate`

text.py and divisors.py write pieces of source for all of them.
"""

from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.repairs.operands import ROW_MAJOR_CLONE
from poolfuzz.cases.repairs.site import Lines, Repair, Site
from poolfuzz.cases.repairs.table import REPAIRS

__all__ = ["REPAIRS", "Repair", "repaired_source", "repairs_for"]


def repaired_source(plan: Plan, position: int, name: str) -> str | None:
    """Returns the statements that replace the step at `position` under the repair called `name`.

    They read `x`, and leave the result in `x`. Returns None if the repair does not apply to the
    step or would change nothing, if the case is invalid, or if the case has earlier calls, for
    which the sizes in the source would be wrong.
    """
    if plan.trace.invalid or plan.case.earlier:
        return None
    repair, site = REPAIRS[name], Site(plan, position)
    lines = repair.rewrite(site)
    if lines and not repair.keeps_layout:
        lines = _fit_for_later_steps(site, lines)
    return "\n".join(lines) if lines else None


def repairs_for(plan: Plan) -> list[tuple[int, Repair]]:
    """Each repair that applies, with the position of its step, in the order of REPAIRS."""
    return [
        (position, repair)
        for repair in REPAIRS.values()
        for position in range(len(plan.stages))
        if repaired_source(plan, position, repair.name)
    ]


def _fit_for_later_steps(site: Site, lines: Lines) -> Lines | None:
    """Adapts a rewrite whose result has the right values, but perhaps another layout or storage.

    The difference matters only if a later step writes to the result or to the input, or depends on
    the result's strides. Otherwise `lines` are returned as they are. Where it matters, a step that
    makes a new tensor gets a contiguous clone added. No clone can replace a view, so for a view
    this returns None.
    """
    stage, later = site.stage, site.plan.stages[site.position + 1 :]
    if site.operator.is_write:  # it still writes to the same tensor
        return lines
    result_storages = {flow.home for flow in stage.results}
    written_storages = {flow.home for step in later if (flow := step.destination)}
    needs_strides = any(
        step.source.home in result_storages
        and (step.operator.reads_storage or step.operator.family in ("view", "view_dtype"))
        for step in later
    )
    # A rewrite may come down to a view of its input, as a pool with a kernel of 1 does.
    if not needs_strides and written_storages.isdisjoint({*result_storages, stage.source.home}):
        return lines
    if stage.aliases:
        return None
    if site.has_indices:
        return [*lines, f"x = [part if part is None else part{ROW_MAJOR_CLONE} for part in x]"]
    return [*lines, f"x = x{ROW_MAJOR_CLONE}"]
