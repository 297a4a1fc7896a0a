"""Finds the lowerings that Inductor uses, and its subsystem at fault. See locating.py."""

from contextlib import contextmanager
from typing import Any
from unittest import mock

LOWERING_OF_NODE: dict[str, Any] = {}  # by the name of a node, which is how the bisector tells it


@contextmanager
def watching(record: Any) -> Any:
    from torch._inductor.graph import GraphLowering
    from torch._inductor.lowering import lowerings

    call_function = GraphLowering.call_function

    def recording(graph: Any, target: Any, *arguments: Any) -> Any:
        lowering = lowerings.get(target)
        if lowering and not getattr(lowering, "_is_fallback_handler", False):
            LOWERING_OF_NODE[graph.current_node.name] = lowering
            record(target.__name__.partition(".")[0], lowering)
        return call_function(graph, target, *arguments)

    with mock.patch.object(GraphLowering, "call_function", recording):
        yield


def decomposition_of(operator: str) -> Any:
    """Returns Inductor's decomposition of the operator with this `repr`, or None."""
    from torch._inductor.decomposition import select_decomp_table

    table = select_decomp_table()
    return next((function for key, function in table.items() if repr(key) == operator), None)


def stage(passes: Any) -> dict[str, Any]:
    from torch._inductor.compiler_bisector import CompilerBisector

    found = CompilerBisector.do_bisect(passes)
    if found is None:
        return {}
    if found.subsystem is None:
        words = f"CompilerBisector: backend {found.backend}, and none of its subsystems"
        return {"words": words, "lowering": None}
    words = f"CompilerBisector: backend {found.backend}, subsystem {found.subsystem}"
    step = (found.debug_info or "").strip()
    if step not in ("", found.subsystem):
        words += f", at {step}"
    if found.subsystem == "decomposition":
        return {"words": words, "lowering": decomposition_of(step)}
    is_lowering = found.subsystem == "lowerings"
    return {"words": words, "lowering": LOWERING_OF_NODE.get(step) if is_lowering else None}
