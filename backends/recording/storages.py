"""Copies a model's tensors as plain data, with their layouts and the storages that they share."""

from __future__ import annotations

import base64
import ctypes
from collections.abc import Sequence
from typing import Any

from .spelling import Uncapturable

# A batch may be a view far into a data set, of which only this many elements before it are copied.
_MOST_BEFORE = 2**16
_MOST_DEPTH = 6  # of the containers around a model's inputs and outputs


def tensors_within(torch: Any, value: Any, depth: int = _MOST_DEPTH) -> list[Any]:
    """Returns each tensor in the lists, dictionaries and objects of a value, once."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        items = list(value.values())
    elif isinstance(value, (list, tuple)):
        items = list(value)
    elif isinstance(value, (torch.nn.Module, type, type(torch))) or callable(value):
        items = []
    else:
        slots = getattr(type(value), "__slots__", ())
        items = [
            *getattr(value, "__dict__", {}).values(),
            *(getattr(value, n, None) for n in slots),
        ]
    if not depth:
        return []
    found = {id(each): each for item in items for each in tensors_within(torch, item, depth - 1)}
    return list(found.values())


def require_plain(torch: Any, tensor: Any) -> None:
    """Raises Uncapturable unless this is an ordinary dense tensor with values."""
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise Uncapturable("runs under a transform of torch.func")
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise Uncapturable(f"has a tensor of the class {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise Uncapturable("has a sparse, nested, quantized or meta tensor")


def _end(tensor: Any) -> int:
    """Returns the position in its storage after the tensor's last element."""
    span = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return int(tensor.storage_offset() + span + 1) if tensor.numel() else 0


class Storages:
    """The copied parts of storages, as `data`. Tensors that share a storage share its copy."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.data: list[dict[str, str]] = []

    def copy(self, tensors: Sequence[Any]) -> list[dict[str, Any]]:
        """Copies these tensors as they are now, and returns where each lies in `data`."""
        groups: dict[Any, list[Any]] = {}
        for tensor in tensors:
            require_plain(self._torch, tensor)
            groups.setdefault((tensor.untyped_storage()._cdata, tensor.dtype), []).append(tensor)
        places = {}
        for group in groups.values():
            first = min(tensor.storage_offset() for tensor in group)
            start = first - first % _MOST_BEFORE
            length = max(max(map(_end, group)) - start, 0)
            flat = group[0].detach().as_strided((length,), (1,), start)
            self.data.append(self._packed(flat))
            for tensor in group:
                places[id(tensor)] = {
                    "storage": len(self.data) - 1,
                    "dtype": str(tensor.dtype).removeprefix("torch."),
                    "shape": list(tensor.shape),
                    "strides": list(tensor.stride()),
                    "offset": tensor.storage_offset() - start,
                }
        return [places[id(tensor)] for tensor in tensors]

    def _packed(self, flat: Any) -> dict[str, str]:
        """Returns the elements in a dtype that NumPy has, which the script may itself lack."""
        if flat.is_floating_point() and flat.element_size() < 4:
            flat = flat.float()
        flat = flat.cpu().resolve_conj().resolve_neg()
        raw = ctypes.string_at(flat.data_ptr(), flat.numel() * flat.element_size())
        carrier = str(flat.dtype).removeprefix("torch.")
        return {"carrier": carrier, "bytes": base64.b64encode(raw).decode()}
