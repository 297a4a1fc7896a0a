"""The ways in which the steps of a program meet, which is what a compiler fuses and reorders."""

from collections.abc import Iterator

from poolfuzz.cases.operators.operator import Flow, Stage
from poolfuzz.cases.plans.plan import Plan


def _kind(stage: Stage) -> str:
    operator = stage.operator
    if operator.reads_storage:
        return "reads storage"
    if operator.is_view and not stage.result.layout.is_contiguous:
        return "view with strides"
    return f"{operator.role} of a tensor" if stage.operands else operator.role


def meetings(plan: Plan) -> Iterator[tuple[str, ...]]:
    """Each path of two or three steps, and how each write stands to what is read around it."""
    made_by: dict[int, tuple[str, ...]] = {}  # by the identity of a flow
    origins = {name: {name} for name in plan.slots}  # the inputs from which a storage descends
    reads: list[tuple[Flow, str]] = []
    for stage in plan.stages:
        kind, used = _kind(stage), [stage.source, *stage.operands.values()]
        paths = [(*made_by.get(id(flow), ())[-2:], kind) for flow in used]
        yield from (path[-length:] for path in paths for length in (2, 3) if len(path) >= length)
        if written := stage.destination:
            yield from (("written after", by) for flow, by in reads if flow.home == written.home)
            for flow in used[1:]:
                is_own = written.home in origins[flow.home]
                yield ("written with", "its own" if is_own else "another's", stage.step.op)
        reads += [(flow, stage.step.op) for flow in (used[1:] if stage.aliases else used)]
        for result in stage.results:
            made_by[id(result)] = paths[0]
            origins.setdefault(result.home, {result.home}.union(*(origins[f.home] for f in used)))
