"""An exporter needs example inputs, so a program is built when it is first called."""

from typing import Any

import torch


def built_on_first_call(f: Any, build: Any) -> Any:
    model: Any = f
    if not isinstance(f, torch.nn.Module):
        model = torch.nn.Module()
        model.forward = f
    programs: list[Any] = []

    def call(*inputs: Any) -> Any:
        if not programs:
            programs.append(build(model.eval(), inputs))
        results = programs[0](inputs)
        return results[0] if len(results) == 1 else tuple(results)

    return call
