"""An exporter needs example inputs, so a program is built when it is first called.

`built_on_first_call(f, build)` returns a function that stands in for `f`, which is a plain function
of tensors or a module. Its first call runs `build(module, inputs)`, with `f` as a module in eval
mode. That must return a program, which takes a tuple of inputs and returns a sequence of results.
Later calls reuse that program, whatever their shapes. A single result is returned bare, and any
other number as a tuple. If `build` raises, the next call tries again.

The contract stands here because reproducers print a function's docstring, but not a module's.
"""

from typing import Any

import torch


def as_module(f: Any) -> Any:
    if isinstance(f, torch.nn.Module):
        return f
    model: Any = torch.nn.Module()
    model.forward = f
    return model


def built_on_first_call(f: Any, build: Any) -> Any:
    model = as_module(f)
    programs: list[Any] = []

    def call(*inputs: Any) -> Any:
        if not programs:
            programs.append(build(model.eval(), inputs))
        results = programs[0](inputs)
        return results[0] if len(results) == 1 else tuple(results)

    return call
