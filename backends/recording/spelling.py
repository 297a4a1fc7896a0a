"""Writes a call that PyTorch's hook has seen as Python source that makes the same call.

The source is a template for `string.Template`, in which `$name` stands for a tensor. It needs only
`torch`, `F`, `math` and a variable `device`, so it runs without the script and its packages.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_NAMESPACES = ("_C._nn", "_C._VariableFunctions", "nn.init", "special", "fft", "linalg")
_METHOD = "torch.Tensor."


class Uncapturable(Exception):
    """The model does something that source text cannot repeat. The message completes "it ..."."""


def _public_names(torch: Any) -> dict[int, str]:
    """Returns the source of each of torch's functions, by its id. Later namespaces win."""
    owners = []
    for path in _NAMESPACES:
        owner = torch
        for part in path.split("."):
            owner = getattr(owner, part)
        owners.append((f"torch.{path}.", {name: getattr(owner, name) for name in dir(owner)}))
    owners += [(_METHOD, vars(base)) for base in reversed(torch.Tensor.__mro__)]
    owners += [("torch.", vars(torch)), ("F.", vars(torch.nn.functional))]
    names: dict[int, str] = {}
    for prefix, members in owners:
        for name, member in list(members.items()):
            is_own_name = callable(member) and getattr(member, "__name__", None) == name
            if is_own_name or (callable(member) and id(member) not in names):
                names[id(member)] = prefix + name
    return names


class Speller:
    """Spells functions and arguments. `device` is the type of the device that the model is on."""

    def __init__(self, torch: Any, name_of: Callable[[Any], str], device: str) -> None:
        """`name_of` gives the source of a tensor or of a symbolic size."""
        self._torch, self._name_of, self._device = torch, name_of, device
        self._functions = _public_names(torch)

    def function(self, function: Any) -> str:
        """Returns a name such as `F.relu` or `torch.Tensor.view`. Raises Uncapturable."""
        name = getattr(function, "__name__", repr(function))
        if name == "__get__":  # a property, such as x.T
            return _METHOD + str(function.__self__.__name__)
        if id(function) in self._functions:
            return self._functions[id(function)]
        operators = (self._torch._ops.OpOverload, self._torch._ops.OpOverloadPacket)
        if isinstance(function, operators) and str(function).startswith("aten."):
            return f"torch.ops.{function}"
        raise Uncapturable(f"calls {name}, which is not one of PyTorch's own operators")

    def expression(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> str:
        """Returns the call as an expression, or as a statement if it is `x[key] = value`."""
        path = self.function(function)
        if not path.startswith(_METHOD):
            return f"{path}({self._arguments(args, options)})"
        name, subject = path.removeprefix(_METHOD), self.value(args[0])
        if function.__name__ == "__get__":
            return f"{subject}.{name}"
        if name == "__getitem__":
            return f"{subject}[{self._key(args[1])}]"
        if name == "__setitem__":
            return f"{subject}[{self._key(args[1])}] = {self.value(args[2])}"
        if name == "cuda":
            return f"{subject}.to(device)"
        return f"{subject}.{name}({self._arguments(args[1:], options)})"

    def _arguments(self, args: Sequence[Any], options: Mapping[str, Any]) -> str:
        named = (f"{name}={self.value(each)}" for name, each in options.items())
        return ", ".join([*map(self.value, args), *named])

    def _key(self, key: Any) -> str:
        if isinstance(key, tuple) and len(key) > 1:
            return ", ".join(map(self._key, key))
        if not isinstance(key, slice):
            return self.value(key)
        ends = [key.start, key.stop] if key.step is None else [key.start, key.stop, key.step]
        return ":".join("" if end is None else self.value(end) for end in ends)

    def value(self, value: Any) -> str:
        """Returns the source of one argument. Raises Uncapturable if it has none."""
        torch = self._torch
        if isinstance(value, (torch.Tensor, torch.SymInt, torch.SymFloat)):
            return self._name_of(value)
        if isinstance(value, (torch.device, str)) and str(value).partition(":")[0] == self._device:
            return "device"  # on a backend, the model is wherever its tensors are
        if isinstance(value, (torch.device, str)):
            return ascii(str(value)).replace("$", "$$")
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, tuple):
            items = ", ".join(map(self.value, value))
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, slice):
            return "slice" + self.value((value.start, value.stop, value.step))
        if value is ...:
            return "..."
        if value is None or isinstance(
            value, (bool, torch.dtype, torch.memory_format, torch.layout)
        ):
            return str(value)
        if isinstance(value, type(torch.FloatTensor)):
            return str(value.dtype)
        if isinstance(value, numbers.Integral):
            return str(int(value))
        if isinstance(value, numbers.Real):
            return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'
        raise Uncapturable(f"passes an argument of type {type(value).__name__}")
