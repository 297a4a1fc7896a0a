"""A program lowered for ExecuTorch, and run by its Python runtime."""

from typing import Any

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

from poolfuzz.backends.preludes.exported.first_call import built_on_first_call


def lowered(f: Any, *partitioners: Any, **options: Any) -> Any:
    def build(model: Any, inputs: Any) -> Any:
        exported = torch.export.export(model, inputs, **options)
        edge = to_edge_transform_and_lower(exported, partitioner=list(partitioners))
        program = Runtime.get().load_program(edge.to_executorch().buffer)
        method = program.load_method("forward")
        return lambda xs: [y.clone() for y in method.execute(xs)]

    return built_on_first_call(f, build)
