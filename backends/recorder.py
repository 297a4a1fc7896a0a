"""Notes what a program does with tensors, through PyTorch's own hook.

Like the worker it needs no poolfuzz, and suits Python 3.9 and torch 2.1. It knows no operator:
it is given the names to look out for, and tells of each such call in plain data.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import itertools
import numbers
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

# Who made a call: the program, one of torch's layers for it, or torch for its own ends, as an
# optimizer does. Each name that is looked out for comes with the last of these that counts.
BY_PROGRAM, BY_LAYER, BY_TORCH = range(3)
# The files of torch that only hand a call on.
_RELAYS = (
    *("overrides.py", "functional.py", "_tensor.py", "_ops.py", "_jit_internal.py"),
    *(os.path.join("nn", "functional.py"), os.path.join("utils", "_device.py")),
)
_LAYERS = os.path.join("nn", "modules", "")
_GENERATED = "<eval_with_key>"  # the code of a torch.fx graph
_TRANSFORMS = {"Vmap": "vmap", "Grad": "vjp", "Jvp": "jvp"}
_LONG = 256  # a longer list is a data set, unless it starts with a tensor
_LEAST_STORAGES = 4096  # that are remembered before the freed ones are swept out

Event = dict[str, Any]


def _name(function: Any) -> str:
    name = getattr(function, "__name__", "")
    if name == "__get__":  # a property, such as x.T
        name = getattr(function.__self__, "__name__", "")
    return name.partition(".")[0]  # aten's overloads are NAME.OVERLOAD


def _home(function: Any) -> str:
    module = getattr(function, "__module__", None) or ""
    if module.startswith("torch._ops"):
        return "aten"
    return "functional" if module in ("torch.nn.functional", "torch._C._nn") else "tensor"


class Recorder:
    def __init__(
        self, wanted: Mapping[str, int], tell: Callable[[Event], None], most_values: int
    ) -> None:
        """The values of a tensor with more than `most_values` elements are never read."""
        self.torch: Any = importlib.import_module("torch")
        self.wanted, self.tell, self.most_values = wanted, tell, most_values
        self.is_on = True
        self.modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._torch_folder = os.path.join(os.path.dirname(str(self.torch.__file__)), "")
        reductions = importlib.import_module("torch.multiprocessing.reductions")
        self._weak_storage = reductions.StorageWeakRef
        self._not_the_programs: tuple[str, ...] = (__file__, _GENERATED)
        self._serials = itertools.count(1)
        self._tensors = importlib.import_module("torch.utils.weak").WeakIdKeyDictionary()
        self._storages: dict[int | None, tuple[Any, int]] = {}
        self._sweep_at = _LEAST_STORAGES
        self._unused: set[int] = set()  # results that no other operator has taken yet
        self._others: set[str] = set()
        self._valued: set[Any] = set()
        self._lock = threading.RLock()

    def mode(self) -> Any:
        """A context in which the calls of the current thread are noted."""
        recorder = self

        class Noting(self.torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), options: Any = None
            ) -> Any:
                return recorder.run(function, args, options or {})

        return Noting()

    def watch(self, module: Any, *_: object) -> None:
        """From now on, the module's buffers are told from other tensors."""
        self.modules[id(module)] = module

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        register = self.torch.nn.modules.module.register_module_buffer_registration_hook
        with register(self.watch), self.mode():
            yield

    def record(self, model: Any, args: Any, options: Mapping[str, Any], folder: str) -> None:
        """One eager call of a model. The files in `folder` have led here, and are not its own."""
        self._not_the_programs += (folder,)
        for module in model.modules() if isinstance(model, self.torch.nn.Module) else ():
            self.watch(module)
        stance = getattr(self.torch.compiler, "set_stance", None)
        has_compiled = stance is not None and "torch._dynamo" in sys.modules
        eagerly = stance("force_eager") if stance and has_compiled else contextlib.nullcontext()
        with eagerly, self.noting():
            model(*args, **options)

    def run(self, function: Any, args: Any, options: Mapping[str, Any]) -> Any:
        if not self.is_on:
            return function(*args, **options)
        name = _name(function)
        if name in self.wanted and not self._is_tracing():
            caller, frame = self._caller()
            if caller <= self.wanted[name]:
                return self._run_wanted(function, args, options, frame)
        result = function(*args, **options)
        if results := self._tensors_in(result):
            with self._lock:
                self._note_other(name, self._tensors_in([args, list(options.values())]), results)
                if options.get("inplace") or (name.endswith("_") and not name.endswith("__")):
                    self._storages.pop(self._address(results[0]), None)  # its past ends here
        return result

    def _run_wanted(
        self, function: Any, args: Any, options: Mapping[str, Any], frame: FrameType
    ) -> Any:
        place = (frame.f_code.co_filename, frame.f_lineno)
        with self._lock:
            given = self._tensors_in([args, list(options.values())])
            slots = {id(tensor): at for at, tensor in reversed(list(enumerate(given)))}
            modules = list(self.modules.values())
            buffers = {id(each) for module in modules for each in module._buffers.values()}
            call = {
                "name": _name(function),
                "home": _home(function),
                "place": place,
                "args": [self._plain(each, slots) for each in args],
                "options": {key: self._plain(value, slots) for key, value in options.items()},
                # One that is written in Python has done so before the hook sees the call.
                "fills_defaults": inspect.isfunction(function),
                "tensors": [{**self._form(each), "buffer": id(each) in buffers} for each in given],
                "modes": self._modes(),
                "transforms": self._transforms(),
            }
            serial, identities = next(self._serials), [self._identity(each) for each in given]
            values = self._values(repr(call), given)
            # Told before it runs, since it may be the call that kills the program.
            self.tell({"call": call, "serial": serial, "given": identities, "values": values})
        result = function(*args, **options)
        with self._lock:
            results = given[:1] if result is None else self._tensors_in(result)
            for tensor in results:
                self._tensors[tensor] = fresh = next(self._serials)
                self._unused.add(fresh)
            made = [[*self._identity(each), self._form(each)] for each in results]
            has_gradient = self.torch.is_grad_enabled() and any(map(self._has_gradient, results))
            self.tell({"returned": serial, "results": made, "has_gradient": has_gradient})
        return result

    def _note_other(self, name: str, given: list[Any], results: list[Any]) -> None:
        if used := self._unused.intersection(self._tensors.get(tensor) for tensor in given):
            self._unused -= used
            self.tell({"used": sorted(used)})
        for tensor in results:  # one that is handed back has been changed, or may have been
            self._tensors.pop(tensor, None)
        if given and name not in self._others and self._caller()[0] < BY_TORCH:
            self._others.add(name)
            self.tell({"other": name})

    def _is_tracing(self) -> bool:
        """An export's calls compute nothing, and what is done to note them would join its graph."""
        is_compiling = getattr(self.torch.compiler, "is_compiling", bool)
        return bool(is_compiling() or self.torch._C._get_tracing_state())

    def _caller(self) -> tuple[int, FrameType]:
        """Who made the call, and the innermost frame outside torch."""
        frame, caller = sys._getframe(1), BY_PROGRAM
        while frame.f_back:
            file = frame.f_code.co_filename
            is_torchs, inside = file.startswith(self._torch_folder), file[len(self._torch_folder) :]
            if not (is_torchs or file.startswith(self._not_the_programs)):
                break
            if caller == BY_PROGRAM and is_torchs and inside not in _RELAYS:
                is_layer = inside.startswith(_LAYERS) and "forward" in frame.f_code.co_name
                caller = BY_LAYER if is_layer else BY_TORCH
            frame = frame.f_back
        return caller, frame

    def _tensors_in(self, value: Any) -> list[Any]:
        if isinstance(value, self.torch.Tensor):
            return [value]
        is_sequence = isinstance(value, (tuple, list))
        if is_sequence and (len(value) <= _LONG or isinstance(value[0], self.torch.Tensor)):
            return [tensor for item in value for tensor in self._tensors_in(item)]
        return []

    def _plain(self, value: Any, slots: Mapping[int, int]) -> Any:
        """An argument as JSON. A tensor is its position among the call's tensors."""
        if isinstance(value, self.torch.Tensor):
            return {"tensor": slots[id(value)]} if id(value) in slots else {"unknown": "Tensor"}
        if isinstance(value, (tuple, list)):
            kind = "tuple" if isinstance(value, tuple) else "list"
            return {kind: [self._plain(item, slots) for item in value]}
        if isinstance(value, slice):
            return {"slice": [self._plain(n, slots) for n in (value.start, value.stop, value.step)]}
        if value is ...:
            return {"ellipsis": None}
        if value is None or isinstance(value, (bool, str)):
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if isinstance(value, (self.torch.dtype, self.torch.memory_format)):
            return str(value)
        return {"unknown": type(value).__name__}

    def _form(self, tensor: Any) -> dict[str, Any]:
        has_sizes = not tensor.is_nested and all(type(size) is int for size in tensor.shape)
        if not has_sizes or not (tensor.layout == self.torch.strided or tensor.is_mkldnn):
            return {"unknown": "a tensor without plain sizes and strides"}
        form = {"shape": list(tensor.shape), "dtype": str(tensor.dtype).rpartition(".")[2]}
        if tensor.is_mkldnn:
            return {**form, "kind": "mkldnn"}
        if tensor.is_quantized:  # what it stands for is floats
            form.update(kind=form["dtype"], dtype="float32")
        return {**form, "strides": list(tensor.stride()), "offset": tensor.storage_offset()}

    def _identity(self, tensor: Any) -> list[int]:
        """The serial numbers of the tensor and of its storage."""
        serial = self._tensors.setdefault(tensor, next(self._serials))
        if (address := self._address(tensor)) is None:
            return [serial, serial]
        if address not in self._storages:
            self._sweep()
            # While a weak reference lasts, no other storage gets the same address.
            weak = self._weak_storage(tensor.untyped_storage())
            self._storages[address] = weak, next(self._serials)
        return [serial, self._storages[address][1]]

    def _address(self, tensor: Any) -> int | None:
        try:
            return int(tensor.untyped_storage()._cdata)
        except RuntimeError:  # torch.func's tensors have no storage
            return None

    def _sweep(self) -> None:
        if len(self._storages) > self._sweep_at:
            self._storages = {k: v for k, v in self._storages.items() if not v[0].expired()}
            self._sweep_at = _LEAST_STORAGES + 2 * len(self._storages)

    def _values(self, call: str, given: list[Any]) -> list[Any]:
        """Those of small tensors, the first time that the call is made."""
        found: list[Any] = [None] * len(given)
        real = (self.torch.Tensor, self.torch.nn.Parameter)  # a subclass may only stand for values
        if hash(call) not in self._valued:
            self._valued.add(hash(call))
            for at, tensor in enumerate(given):
                with contextlib.suppress(Exception):  # meta and batched tensors have none
                    is_real = type(tensor) in real and not tensor.is_complex()
                    if is_real and tensor.numel() <= self.most_values:
                        found[at] = tensor.detach().flatten().tolist()
        return found

    def _has_gradient(self, tensor: Any) -> bool:
        """Whether autograd follows it, outside whatever torch.func does."""
        functorch = self.torch._C._functorch
        while functorch.is_functorch_wrapped_tensor(tensor):
            tensor = functorch.get_unwrapped(tensor)
        return bool(tensor.requires_grad)

    def _modes(self) -> list[str]:
        torch = self.torch
        try:
            casts = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        except TypeError:  # before torch 2.4
            casts = torch.is_autocast_cpu_enabled() or torch.is_autocast_enabled()
        modes = {
            "no_grad": not (torch.is_grad_enabled() or torch.is_inference_mode_enabled()),
            "inference_mode": torch.is_inference_mode_enabled(),
            "autocast": casts,
            "deterministic": torch.are_deterministic_algorithms_enabled(),
        }
        return [name for name, is_on in modes.items() if is_on]

    def _transforms(self) -> list[dict[str, Any]]:
        """torch.func's, outermost first. `grad` and the Jacobians are made of these."""
        functorch = self.torch._C._functorch
        if (level := functorch.peek_interpreter_stack()) is None:
            return []
        name = _TRANSFORMS.get(level.key().name)
        size = functorch.CVmapInterpreterPtr(level).batchSize() if name == "vmap" else None
        own = [{"name": name, "size": size if type(size) is int else None}] if name else []
        innermost = functorch.pop_dynamic_layer_stack()  # torch 2.1 shows only the top one
        try:
            return self._transforms() + own
        finally:
            functorch.push_dynamic_layer_stack(innermost)
