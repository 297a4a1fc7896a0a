"""An export with dynamic dimensions, which serves each later size that `torch.export` allows.

`for_any_size(model, compiled)` returns a function that stands in for the module. `compiled` is the
backend's own, and hands `dynamic_shapes` on to its export. Each dimension is `Dim.AUTO`, so one
that the program fixes, such as a convolution's channels, stays static. `bounds` has the largest
shape of each input, for a runtime that plans its memory ahead.

What `torch.export.export` has recorded is all that its user is told. A call that breaks one of
those guards, or has a size of 0 or 1 where the example had another, gets an export of its own. What
a later stage assumes without a word is not excused: that is the fault to be found.
"""

from typing import Any

import torch


def accepts(exported: Any, inputs: Any) -> bool:
    for x, example in zip(inputs, exported.example_inputs[0]):
        is_special = any(n != m and n < 2 for n, m in zip(x.shape, example.shape))
        if is_special or x.dim_order() != example.dim_order():
            return False
    try:
        exported.module()(*inputs)
    except (AssertionError, RuntimeError):  # the export has fixed or bounded a size
        return False
    return True


def for_any_size(model: Any, compiled: Any, bounds: Any = None) -> Any:
    auto = torch.export.Dim.AUTO
    exports: list[Any] = []  # each with the program that was made from it
    by_shapes: dict[Any, Any] = {}

    def export_for(inputs: Any) -> Any:
        for exported, program in exports:
            if accepts(exported, inputs):
                return exported, program
        sizes = tuple([auto] * x.dim() for x in inputs)
        if bounds:
            sizes = tuple([auto(max=most) for most in shape] for shape in bounds)
        exported = torch.export.export(model, inputs, dynamic_shapes=sizes)
        exports.append((exported, compiled(model, dynamic_shapes=sizes)))
        return exports[-1]

    def call(*inputs: Any) -> Any:
        shapes = tuple(x.shape for x in inputs)
        if shapes not in by_shapes:
            by_shapes[shapes] = export_for(inputs)
        exported, program = by_shapes[shapes]
        results = program(*inputs)
        is_bare = isinstance(results, torch.Tensor)
        return (results,) if is_bare and not exported.call_spec.out_spec.is_leaf() else results

    return call
