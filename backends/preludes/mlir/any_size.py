"""An export with dynamic dimensions. It serves a second size only if it says that it does."""

from typing import Any

import torch
from torch_mlir import fx


def accepts(exported: Any, inputs: Any) -> bool:
    try:
        exported.module()(*inputs)
    except (AssertionError, RuntimeError):  # the export has fixed or bounded a size
        return False
    return True


def decomposed(exported: Any) -> Any:
    """The graph that the importer is given, without guards, which do not reach the module."""
    graph = exported.run_decompositions(fx.get_decomposition_table()).module(check_guards=False)
    return lambda inputs: torch.utils._pytree.tree_leaves(graph(*inputs))


def for_any_size(f: Any, build: Any) -> Any:
    model: Any = torch.nn.Module()
    model.forward = f
    built: list[Any] = []

    def call(*inputs: Any) -> Any:
        if not built or not accepts(built[0], inputs):
            sizes = tuple([torch.export.Dim.AUTO] * x.dim() for x in inputs)
            exported = torch.export.export(model, inputs, dynamic_shapes=sizes)
            built[:] = exported, build(exported, fx.export_and_import(exported))
        results = built[1](inputs)
        return results[0] if len(results) == 1 else tuple(results)

    return call
