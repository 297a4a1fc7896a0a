"""Repairs: named rewrites of one step that compute the same, as plain PyTorch source.

A failing case that passes with a step repaired has a workaround. If the repair is narrow, that also
says which bug it is. table.py lists them; like families/, the files here may name operators.
"""

from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.repairs.operands import ROW_MAJOR_CLONE
from poolfuzz.cases.repairs.site import Lines, Repair, Site
from poolfuzz.cases.repairs.table import REPAIRS

__all__ = ["REPAIRS", "Repair", "repaired_source", "repairs_for"]


def repaired_source(plan: Plan, position: int, name: str) -> str | None:
    """The statements that stand in for a step. They take `x`, and leave the result in `x`.

    None if the repair does not apply to the step or would change nothing, if the case is invalid,
    and if it has earlier calls, for which the sizes in the source would be wrong.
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
    """Guards a rewrite that gives the right values, but perhaps in other memory than the step.

    That matters only if a later step writes to the result or its input, or depends on its strides.
    A result of the step's own is then cloned into shape. A view cannot be, so the answer is None.
    """
    stage, later = site.stage, site.plan.stages[site.position + 1 :]
    if site.operator.is_write:  # only what it reads has been touched
        return lines
    homes = {flow.home for flow in stage.results}
    written = {flow.home for step in later if (flow := step.destination)}
    needs_strides = any(
        step.source.home in homes
        and (step.operator.reads_storage or step.operator.family in ("view", "view_dtype"))
        for step in later
    )
    # A rewrite may come down to a view of its input, as a pool with a kernel of 1 does.
    if not needs_strides and written.isdisjoint({*homes, stage.source.home}):
        return lines
    if stage.aliases:
        return None
    if site.has_indices:
        return [*lines, f"x = [part if part is None else part{ROW_MAJOR_CLONE} for part in x]"]
    return [*lines, f"x = x{ROW_MAJOR_CLONE}"]
