"""`torch.export` and its decompositions alone. Eager PyTorch runs the graph."""

from typing import Any

import torch


def compiled(f: Any) -> Any:
    model: Any = torch.nn.Module()
    model.forward = f
    return lambda *xs: torch.export.export(model, xs).run_decompositions().module()(*xs)
