"""Tells whether an export of the model would see a tensor with the dim_order that it has eagerly.

An export takes its inputs as they are, and keeps a `memory_format` that is asked for. But where
eager PyTorch makes a permuted view, an export makes a contiguous copy. So only the dim_orders of
inputs, and those that are asked for, reach the operators of an exported model.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from .tensors import tensors_in

_MODULE_FILE = os.path.join("torch", "nn", "modules", "module.py")


def _dim_order(tensor: Any) -> tuple[int, ...]:
    """The dimensions from the outermost in memory to the innermost."""
    return tuple(sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim)))


def _has_dim_order(tensor: Any, dim_order: tuple[int, ...]) -> bool:
    if len(dim_order) != tensor.dim():
        return False
    strides = [tensor.stride(dim) for dim in dim_order if tensor.size(dim) > 1]
    return strides == sorted(strides, reverse=True)


class DimOrders:
    """Remembers which dim_orders the program has asked for, to answer `reach_export`."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._asked_for: set[tuple[int, ...]] = set()
        self.model_inputs: list[Any] | None = None  # if not those of the outermost module's call

    def note_request(self, result: Any) -> None:
        """Remembers the dim_order of the result of a call that asks for channels-last."""
        self._asked_for.update(map(_dim_order, self._reordered(result)))

    def reach_export(self, given: list[Any]) -> bool:
        """Whether any of a call's tensors is not contiguous, and would be so in an export too."""
        if not (reordered := self._reordered(given)):
            return False
        inputs = self.model_inputs if self.model_inputs is not None else _outermost_inputs()
        if inputs is None:  # outside any model, each tensor may be an export's input
            return True
        kept = {*self._asked_for, *map(_dim_order, self._reordered(inputs))}
        return any(_has_dim_order(tensor, each) for tensor in reordered for each in kept)

    def _reordered(self, value: Any) -> list[Any]:
        """Returns the strided tensors in a value whose dimensions are permuted in memory."""
        tensors = tensors_in(self._torch, value)
        strided = (t for t in tensors if t.layout == self._torch.strided and not t.is_nested)
        return [each for each in strided if not _has_dim_order(each, tuple(range(each.dim())))]


def _outermost_inputs() -> list[Any] | None:
    """The arguments of the outermost module that is being called, if one is."""
    frame: Any = sys._getframe()
    outermost = None
    while frame:
        if frame.f_code.co_name == "_call_impl" and frame.f_code.co_filename.endswith(_MODULE_FILE):
            outermost = frame
        frame = frame.f_back
    if outermost is None:
        return None
    given = [*outermost.f_locals["args"], *outermost.f_locals["kwargs"].values()]
    return [list(each.values()) if isinstance(each, dict) else each for each in given]
