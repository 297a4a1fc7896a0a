"""torch-mlir's FX importer alone. Eager PyTorch runs the graph that was imported."""

from typing import Any

import torch
from torch_mlir import fx


def compiled(f: Any) -> Any:
    model: Any = torch.nn.Module()
    model.forward = f

    def run(*inputs: Any) -> Any:
        fx.export_and_import(model, *inputs)
        exported = torch.export.export(model, inputs)
        return exported.run_decompositions(fx.get_decomposition_table()).module()(*inputs)

    return run
