"""Describes tensors and arguments as plain data, and numbers each tensor and storage."""

from __future__ import annotations

import importlib
import itertools
import numbers
from collections.abc import Mapping
from typing import Any

_LONG = 256  # a longer list is a data set, unless it starts with a tensor
_LEAST_STORAGES = 4096  # that are remembered before the freed ones are swept out


def function_name(function: Any) -> str:
    """Returns the bare name of a function, method or property that PyTorch's hook has seen."""
    name = getattr(function, "__name__", "")
    if name == "__get__":  # a property, such as x.T
        name = getattr(function.__self__, "__name__", "")
    return name.partition(".")[0]  # aten's overloads are NAME.OVERLOAD


def writes_in_place(name: str, options: Mapping[str, Any]) -> bool:
    """Whether a call changes its first tensor, going by PyTorch's naming."""
    if name.startswith("__"):
        return name == "__setitem__" or (name.startswith("__i") and name != "__invert__")
    return name.endswith("_") or bool(options.get("inplace"))


def tensors_in(torch: Any, value: Any) -> list[Any]:
    """The tensors in a value, at any depth of lists and tuples."""
    if isinstance(value, torch.Tensor):
        return [value]
    is_sequence = isinstance(value, (tuple, list))
    if is_sequence and (len(value) <= _LONG or isinstance(value[0], torch.Tensor)):
        return [tensor for item in value for tensor in tensors_in(torch, item)]
    return []


def plain_argument(torch: Any, value: Any, slots: Mapping[int, int]) -> Any:
    """An argument as JSON. A tensor is its position among the call's tensors, from `slots`."""
    if isinstance(value, torch.Tensor):
        return {"tensor": slots[id(value)]} if id(value) in slots else {"unknown": "Tensor"}
    if isinstance(value, (tuple, list)):
        container = "tuple" if isinstance(value, tuple) else "list"
        return {container: [plain_argument(torch, item, slots) for item in value]}
    if isinstance(value, slice):
        ends = (value.start, value.stop, value.step)
        return {"slice": [plain_argument(torch, end, slots) for end in ends]}
    if value is ...:
        return {"ellipsis": None}
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, (torch.dtype, torch.memory_format)):
        return str(value)
    return {"unknown": type(value).__name__}


def form_of(torch: Any, tensor: Any) -> dict[str, Any]:
    """Returns a tensor's shape, dtype, device and layout, or under "unknown" why it has none."""
    has_sizes = not tensor.is_nested and all(type(size) is int for size in tensor.shape)
    if not has_sizes or not (tensor.layout == torch.strided or tensor.is_mkldnn):
        return {"unknown": "a tensor without plain sizes and strides"}
    dtype = str(tensor.dtype).rpartition(".")[2]
    form = {"shape": list(tensor.shape), "dtype": dtype, "device": tensor.device.type}
    if tensor.is_mkldnn:
        return {**form, "kind": "mkldnn"}
    if tensor.is_quantized:  # what it stands for is floats
        form.update(kind=dtype, dtype="float32")
    return {**form, "strides": list(tensor.stride()), "offset": tensor.storage_offset()}


class Serials:
    """Serial numbers, from which the other side works out which calls are connected."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._tensors = importlib.import_module("torch.utils.weak").WeakIdKeyDictionary()
        reductions = importlib.import_module("torch.multiprocessing.reductions")
        self._weak_storage = reductions.StorageWeakRef
        self._storages: dict[int | None, tuple[Any, int]] = {}
        self._sweep_at = _LEAST_STORAGES

    def new(self) -> int:
        return next(self._numbers)

    def get(self, tensor: Any) -> int | None:
        """The tensor's number, if it has one."""
        number: int | None = self._tensors.get(tensor)
        return number

    def identity(self, tensor: Any) -> list[int]:
        """Returns the numbers of the tensor and of its storage, giving out new ones as needed."""
        serial = self._tensors.setdefault(tensor, self.new())
        if (address := _address(tensor)) is None:
            return [serial, serial]
        if address not in self._storages:
            self._sweep()
            # While a weak reference lasts, no other storage gets the same address.
            self._storages[address] = self._weak_storage(tensor.untyped_storage()), self.new()
        return [serial, self._storages[address][1]]

    def forget_tensor(self, tensor: Any) -> None:
        self._tensors.pop(tensor, None)

    def forget_storage(self, tensor: Any) -> None:
        self._storages.pop(_address(tensor), None)

    def _sweep(self) -> None:
        """Forgets the storages that have been freed, once enough are remembered."""
        if len(self._storages) > self._sweep_at:
            self._storages = {
                at: entry for at, entry in self._storages.items() if not entry[0].expired()
            }
            self._sweep_at = _LEAST_STORAGES + 2 * len(self._storages)


def _address(tensor: Any) -> int | None:
    try:
        return int(tensor.untyped_storage()._cdata)
    except RuntimeError:  # torch.func's tensors have no storage
        return None
