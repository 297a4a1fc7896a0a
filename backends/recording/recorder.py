"""Notes each call that it is shown: who made it, with what, and what came of it."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from .dim_orders import DimOrders
from .tensors import Serials, form_of, function_name, plain_argument, tensors_in, writes_in_place
from .values import EARLY_ELEMENTS, Sampler

# Who made a call: the program, one of torch's layers for it, or torch for its own ends, as an
# optimizer does. `wanted` maps each name to the highest of these whose calls are noted.
BY_PROGRAM, BY_LAYER, BY_TORCH = range(3)
# The files of torch that only hand a call on.
_RELAYS = (
    *("overrides.py", "functional.py", "_tensor.py", "_ops.py", "_jit_internal.py"),
    *(os.path.join("nn", "functional.py"), os.path.join("utils", "_device.py")),
    os.path.join("_library", "custom_ops.py"),
)
_LAYERS = os.path.join("nn", "modules", "")
_FX_CODE = "<eval_with_key>"
_GENERATED = (_FX_CODE, "<string>")  # torch writes some wrappers as text too
# These functions of torch's call nothing but what the program has handed them.
_RUNNERS = ("call_function", "call_method", "_flat_vmap")
_INITIALIZERS = re.compile(r"init\w*_weights?|weights?_init|reset_parameters")
_TRANSFORMS = {"Vmap": "vmap", "Grad": "vjp", "Jvp": "jvp"}

Event = dict[str, Any]
Place = tuple[str, int]  # a file and a line


def _home(function: Any) -> str:
    """Returns which of torch's namespaces a function is from: "aten", "functional" or "tensor"."""
    module = getattr(function, "__module__", None) or ""
    if module.startswith("torch._ops"):
        return "aten"
    return "functional" if module in ("torch.nn.functional", "torch._C._nn") else "tensor"


class _Thread(threading.local):
    is_in_call = False  # whether a call that has been noted is still running
    model: str | None = None  # the number of the model's call that is running, if one is
    on_swap: Callable[[], None] | None = None  # makes that model's tracer let go of its tensors


class Recorder:
    """Turns the calls that it is shown into events. `hooks.recording` shows it a whole process.

    A wanted call gives a `call` event before it runs and a `returned` event after, joined by a
    serial number. Other events say what was `traced` for an export, which results were `used` by
    other operators, the names of those `other` operators, and what went `unseen`.
    """

    def __init__(
        self,
        wanted: Mapping[str, int],
        tell: Callable[[Event], None],
        *,
        reads_values: bool,
        layers: Collection[str] = (),
        before_call: Callable[[], None] = lambda: None,
        hidden_folder: str = os.path.dirname(__file__),
    ) -> None:
        """`wanted` has the names to look out for, and `tell` takes each event.

        The values of large calls of `layers` are left to the model that makes them. `before_call`
        may raise, to stop the program between two operators. Files in `hidden_folder` are never
        taken for the program's.
        """
        self.torch: Any = importlib.import_module("torch")
        self.wanted, self.tell, self._before_call = wanted, tell, before_call
        self.is_on, self._layers = True, layers
        self.lock = threading.RLock()
        self._torch_folder = os.path.join(os.path.dirname(str(self.torch.__file__)), "")
        self._hidden = (os.path.dirname(__file__) + os.sep, hidden_folder + os.sep)
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._serials = Serials()
        self.thread = _Thread()
        self.dim_orders = DimOrders(self.torch)
        self._sampler = Sampler(self.torch, tell) if reads_values else None
        self._unused: set[int] = set()  # results that no other operator has taken yet
        # The unwanted operators that have been told of, and whether that was inside a model.
        self._others: set[tuple[str, bool]] = set()
        recorder = self

        class Noting(self.torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), options: Any = None
            ) -> Any:
                return recorder.run(function, args, options or {})

        # A context in which the calls of the current thread are noted. PyTorch leaves it for the
        # length of each call, so what that call does inside is not seen.
        self.mode: Callable[[], contextlib.AbstractContextManager[None]] = Noting

    def watch(self, module: Any, *_: object) -> None:
        """From now on, the module's buffers are told from other tensors."""
        self._modules[id(module)] = module

    @property
    def is_listening(self) -> bool:
        """Whether recording is on, and this thread is not inside a call that is being noted."""
        return self.is_on and not self.thread.is_in_call

    def cannot_see(self, what: str, name: str = "") -> None:
        """Tells of something that the program runs, and whose calls escape the recorder.

        It is known by its line, unless it has a `name`.
        """
        with self.lock:
            self.tell({"unseen": what, "place": self.caller()[1], "name": name})

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Within this context, the calls of this thread are not the program's."""
        self.thread.is_in_call = True
        try:
            yield
        finally:
            self.thread.is_in_call = False

    def describe(self, function: Any, args: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a call's place, and for a wanted call all that the host needs to read it."""
        place = self.caller()[1]
        if function_name(function) not in self.wanted:
            return {"place": place}
        return {
            **self._as_written(function, args, options, place),
            "schema": self._schema(function),
            # A function that is written in Python has filled them in before the hook sees the call.
            "fills_defaults": inspect.isfunction(function),
            "tensors": [form_of(self.torch, each) for each in self._given(args, options)],
        }

    def let_go(self, tensor: Any) -> None:
        """Drops the weak references to a tensor."""
        if self.thread.on_swap:
            self.thread.on_swap()
        with self.lock:
            self._serials.forget_tensor(tensor)
            if self._sampler:
                self._sampler.forget(tensor)

    def run(self, function: Any, args: Any, options: Mapping[str, Any]) -> Any:
        """Makes the call and returns its result, having noted it if it is wanted."""
        if not self.is_listening or self.is_dynamo_tracing():
            return function(*args, **options)
        result = self._run(function, args, options)
        is_request = "channels_last" in str(options.get("memory_format"))
        if is_request and not self.is_exporting():
            self.dim_orders.note_request(result)
        return result

    def _run(self, function: Any, args: Any, options: Mapping[str, Any]) -> Any:
        name = function_name(function)
        if isinstance(function, self.torch._ops.HigherOrderOperator):
            return self._run_higher_order(function, args, options)
        if name in self.wanted:
            # What a constructor computes from views, such as a table of positions, is a weight.
            is_setup = self.wanted[name] < BY_TORCH and self._is_constructing()
            if self.caller()[0] <= self.wanted[name] and not is_setup:
                with self.noting_call(function, args, options) as results:
                    results.append(function(*args, **options))
                return results[0]
        result = function(*args, **options)
        if results := tensors_in(self.torch, result):
            with self.lock:
                self._note_other(name, self._given(args, options), results)
                if writes_in_place(name, options):
                    self._serials.forget_storage(results[0])  # earlier calls no longer explain it
        return result

    @contextlib.contextmanager
    def noting_call(
        self, function: Any, args: Any, options: Mapping[str, Any]
    ) -> Iterator[list[Any]]:
        """Notes a call that the block makes. The block appends its result to the list."""
        given = self._given(args, options)
        results: list[Any] = []
        if not given or self.is_exporting():
            # These calls compute nothing, and what is done to note them would join the graph.
            with self.lock:
                self.tell({"traced": self._as_written(function, args, options, self.caller()[1])})
            yield results
            return
        self._before_call()
        with self.paused():
            with self.lock, self.torch._C.DisableTorchFunction():
                serial = self._tell_call(function, args, options, given)
            yield results
            with self.lock, self.torch._C.DisableTorchFunction():
                self._tell_result(serial, given, results[0])

    def _run_higher_order(self, operator: Any, args: Any, options: Mapping[str, Any]) -> Any:
        """Runs an operator that takes functions. `torch.cond` is the `if` that it stands for."""
        is_if = operator.name() == "cond" and not self.is_transformed(args[0])
        if is_if and not self.is_exporting():
            predicate, if_true, if_false, operands = args
            with self.mode():
                return (if_true if predicate else if_false)(*operands)
        self.cannot_see("control flow")
        return operator(*args, **options)

    def _given(self, args: Any, options: Mapping[str, Any]) -> list[Any]:
        return tensors_in(self.torch, [args, list(options.values())])

    def _as_written(
        self, function: Any, args: Any, options: Mapping[str, Any], place: Place
    ) -> dict[str, Any]:
        """Returns a call's name, place and arguments as plain data."""
        torch, given = self.torch, self._given(args, options)
        slots = {id(tensor): at for at, tensor in reversed(list(enumerate(given)))}
        return {
            "name": function_name(function),
            "home": _home(function),
            "place": place,
            "args": [plain_argument(torch, each, slots) for each in args],
            "options": {key: plain_argument(torch, each, slots) for key, each in options.items()},
        }

    def _tell_call(
        self, function: Any, args: Any, options: Mapping[str, Any], given: list[Any]
    ) -> int:
        """Tells of a call before it is made, since it may kill the program. Returns its serial."""
        modules = list(self._modules.values())
        buffers = {id(each) for module in modules for each in module._buffers.values()}
        call = self.describe(function, args, options)
        forms = [{**form, "buffer": id(t) in buffers} for form, t in zip(call["tensors"], given)]
        call |= {
            "tensors": forms,
            "exports_dim_order": self.dim_orders.reach_export(given),
            "modes": self.modes(),
            "transforms": self._transforms() + self._forward_mode(given),
        }
        is_read = not any("unknown" in form for form in forms)
        if is_read and self.thread.model and call["name"] in self._layers:
            is_read = sum(tensor.numel() for tensor in given) <= EARLY_ELEMENTS
        values = self._sampler.sample(repr(call), given) if self._sampler and is_read else None
        serial = self._serials.new()
        identities = [self._serials.identity(tensor) for tensor in given]
        facts = {"serial": serial, "given": identities, "values": values}
        self.tell({"call": call, **facts, "in_model": self.thread.model})
        return serial

    def _schema(self, function: Any) -> dict[str, Any] | None:
        """Returns the argument names and result count of a kernel that is called directly.

        They may differ from those of the function of the same name, for which this returns None.
        """
        if inspect.isfunction(function) or self.wanted[function_name(function)] < BY_TORCH:
            return None
        packet = getattr(self.torch.ops.aten, function_name(function), None)
        overload = function if hasattr(function, "_schema") else getattr(packet, "default", None)
        if overload is None:
            return None
        names = [each.name for each in overload._schema.arguments]
        return {"arguments": names, "results": len(overload._schema.returns)}

    def _tell_result(self, serial: int, given: list[Any], result: Any) -> None:
        """Tells what a call has returned. One that returns None has written to its first tensor."""
        results = given[:1] if result is None else tensors_in(self.torch, result)
        described = []
        for tensor in results:
            self._serials.forget_tensor(tensor)  # one that was written to is a new value
            identity = self._serials.identity(tensor)
            self._unused.add(identity[0])
            described.append([*identity, form_of(self.torch, tensor)])
        # Where a kernel is seen, autograd has yet to mark its result. So the input tells too.
        has_floats = any(tensor.is_floating_point() for tensor in results)
        is_followed = any(map(self._requires_gradient, (*results, *given[:1])))
        has_gradient = self.torch.is_grad_enabled() and has_floats and is_followed
        followed = [slot for slot, tensor in enumerate(given) if tensor.requires_grad]
        if not self.torch.is_grad_enabled():
            followed = []
        facts = {"results": described, "has_gradient": has_gradient, "followed": followed}
        self.tell({"returned": serial, **facts})

    def _note_other(self, name: str, given: list[Any], results: list[Any]) -> None:
        """Tells which noted results an unwanted operator has taken, and its name the first time."""
        if used := self._unused.intersection(map(self._serials.get, given)):
            self._unused -= used
            self.tell({"used": sorted(used)})
        for tensor in results:  # one that is handed back has been changed, or may have been
            self._serials.forget_tensor(tensor)
        in_model = self.thread.model is not None
        is_news = given and (name, in_model) not in self._others and self.caller()[0] < BY_TORCH
        if is_news and (in_model or not self._is_setting_up(given)):
            self._others.add((name, in_model))
            self.tell({"other": name, "in_model": in_model})

    def _is_setting_up(self, given: list[Any]) -> bool:
        """Whether a call is in a constructor or an initializer of weights, or on a parameter."""
        if self._is_constructing():
            return True
        frame: Any = sys._getframe()
        while frame and not _INITIALIZERS.search(frame.f_code.co_name):
            frame = frame.f_back
        return bool(frame) or isinstance(given[0], self.torch.nn.Parameter)

    def _is_constructing(self) -> bool:
        """Whether a module's constructor is running, and no model is."""
        frame: Any = sys._getframe() if self.thread.model is None else None
        while frame:
            is_constructor = frame.f_code.co_name == "__init__"
            if is_constructor and isinstance(frame.f_locals.get("self"), self.torch.nn.Module):
                return True
            frame = frame.f_back
        return False

    def is_dynamo_tracing(self) -> bool:
        return bool(getattr(self.torch.compiler, "is_dynamo_compiling", bool)())

    def is_exporting(self) -> bool:
        is_compiling = getattr(self.torch.compiler, "is_compiling", bool)
        return bool(is_compiling() or self.torch._C._get_tracing_state())

    def caller(self) -> tuple[int, Place]:
        """Returns who made the call, such as BY_LAYER, and the innermost line outside torch."""
        frame, caller = sys._getframe(1), BY_PROGRAM
        while frame.f_back:
            file = frame.f_code.co_filename
            is_torchs = file.startswith(self._torch_folder)
            inside = file.removeprefix(self._torch_folder)
            is_ours = file.startswith(self._hidden) or file == contextlib.__file__
            name = frame.f_code.co_name
            is_hook = name == "__torch_function__"  # as a fix has; it only hands the call on
            if not (is_torchs or is_ours or is_hook or file.startswith(_GENERATED)):
                break
            if caller == BY_PROGRAM and file.startswith(_FX_CODE):
                caller = BY_LAYER
            elif caller == BY_PROGRAM and is_torchs and inside not in _RELAYS:
                is_layer = inside.startswith(_LAYERS) and "forward" in name
                caller = BY_LAYER if is_layer or name in _RUNNERS else BY_TORCH
            frame = frame.f_back
        return caller, (frame.f_code.co_filename, frame.f_lineno)

    def is_transformed(self, value: Any) -> bool:
        """Whether the value is a tensor that one of torch.func's transforms has wrapped."""
        is_tensor = isinstance(value, self.torch.Tensor)
        return is_tensor and bool(self.torch._C._functorch.is_functorch_wrapped_tensor(value))

    def _requires_gradient(self, tensor: Any) -> bool:
        """Whether autograd follows it, outside whatever torch.func does."""
        while self.is_transformed(tensor):
            tensor = self.torch._C._functorch.get_unwrapped(tensor)
        return bool(tensor.requires_grad)

    def modes(self) -> list[str]:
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
        """Returns torch.func's active transforms, outermost first. `grad` shows as a `vjp`."""
        functorch = self.torch._C._functorch
        if (level := functorch.peek_interpreter_stack()) is None:
            return []
        name = _TRANSFORMS.get(level.key().name)
        size = functorch.CVmapInterpreterPtr(level).batchSize() if name == "vmap" else None
        transforms = [{"name": name, "size": size if type(size) is int else None}] if name else []
        innermost = functorch.pop_dynamic_layer_stack()  # torch 2.1 shows only the top one
        try:
            return self._transforms() + transforms
        finally:
            functorch.push_dynamic_layer_stack(innermost)

    def _forward_mode(self, given: list[Any]) -> list[dict[str, Any]]:
        """Returns a `jvp` transform if a tensor is one of autograd's duals, which is the same."""
        forward_ad = self.torch.autograd.forward_ad
        if forward_ad._current_level < 0 or self.torch._C._functorch.peek_interpreter_stack():
            return []
        is_dual = any(forward_ad.unpack_dual(each).tangent is not None for each in given)
        return [{"name": "jvp", "size": None}] if is_dual else []
