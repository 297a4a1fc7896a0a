"""The front end of the torch-mlir backends and of IREE: `torch.export`, then the FX importer."""

from typing import Any

import torch
from torch_mlir import fx

note = globals().get("note", lambda text: None)  # is given the IR, in case the compiler crashes


def built_on_first_call(f: Any, build: Any) -> Any:
    model: Any = torch.nn.Module()
    model.forward = f
    programs: list[Any] = []

    def call(*inputs: Any) -> Any:
        if not programs:
            programs.append(build(fx.export_and_import(model, *inputs)))
        results = programs[0](inputs)
        return results[0] if len(results) == 1 else tuple(results)

    return call
