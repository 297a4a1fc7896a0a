"""An export's graph after its decompositions, as a runtime is given it. Eager PyTorch runs it."""

from typing import Any

import torch


def decomposed(model: Any, inputs: Any, table: Any = None, **options: Any) -> Any:
    exported = torch.export.export(model, inputs, **options).run_decompositions(table)
    # Guards on dynamic sizes are not part of the graph, and so they reach no runtime.
    graph = exported.module(check_guards=False) if options else exported.module()
    return lambda xs: torch.utils._pytree.tree_leaves(graph(*xs))
