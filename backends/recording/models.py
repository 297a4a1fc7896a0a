"""Finds the models that a program calls, and tells of one call of each as a graph.

A model is an outermost module, a function that was handed to `torch.compile`, or the callable that
was given to `poolfuzz.check`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .dynamic import add_other_sizes
from .hooks import replaced
from .recorder import Recorder
from .storages import tensors_within
from .tracer import Tracer

# Each costs an export on each backend. Models without weights, such as the transforms of a data
# set, are counted apart, so that they cannot crowd out the others.
MOST_MODELS = 32  # in one process
_ALIGNMENT = 16  # elements; a compiler may assume that its inputs start at a multiple of this


def _settings(module: Any) -> tuple[type, str]:
    """Returns a module's class, and its plain attributes as text."""
    plain = (bool, int, float, str, tuple, list, type(None))
    return type(module), repr([pair for pair in vars(module).items() if isinstance(pair[1], plain)])


class Models:
    """Tells the recorder's listener of each distinct call of a model, in a `model` event.

    `dynamic` says which sizes of the inputs may vary: it has a list of dimensions under "dims", or
    what `torch.export` takes as dynamic shapes under "shapes".
    """

    def __init__(self, recorder: Recorder, dynamic: Mapping[str, Any] | None = None) -> None:
        self._recorder, self._torch, self._dynamic = recorder, recorder.torch, dynamic
        self._numbers: dict[Any, str] = {}  # of the calls that have been told of, by their key
        self._loads: Counter[int] = Counter()  # of a state, by the id of the module
        self._alive: list[Any] = []  # so that no other model gets the id of one of these

    @contextlib.contextmanager
    def everywhere(self) -> Iterator[None]:
        """Within this context, each outermost module and compiled function goes through `call`."""
        torch = self._torch
        call_module, compile_ = torch.nn.Module.__call__, torch.compile

        def call_outermost(module: Any, /, *args: Any, **options: Any) -> Any:
            if self._recorder.is_dynamo_tracing() or not tensors_within(torch, [args, options]):
                return call_module(module, *args, **options)
            return self.call(module, functools.partial(call_module, module), args, options)

        def compile_and_watch(model: Any = None, **settings: Any) -> Any:
            function = compile_(model, **settings)
            if model is None or isinstance(model, torch.nn.Module):
                return function

            @functools.wraps(function)
            def call_compiled(*args: Any, **options: Any) -> Any:
                return self.call(model, function, args, options)

            return call_compiled

        @functools.wraps(load := torch.nn.Module.load_state_dict)
        def load_and_count(module: Any, /, *args: Any, **options: Any) -> Any:
            self._loads[id(module)] += 1
            return load(module, *args, **options)

        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(torch.nn.Module, "__call__", call_outermost))
            stack.enter_context(replaced(torch.nn.Module, "load_state_dict", load_and_count))
            stack.enter_context(
                replaced(torch, "compile", functools.wraps(compile_)(compile_and_watch))
            )
            yield

    def call(
        self,
        model: Any,
        function: Callable[..., Any],
        args: Sequence[Any],
        options: Mapping[str, Any],
    ) -> Any:
        """Returns `function(*args, **options)`, which calls `model`, and traces it if it is new."""
        recorder, thread = self._recorder, self._recorder.thread
        is_inner = thread.model is not None or not recorder.is_listening
        if is_inner or recorder.is_dynamo_tracing() or recorder.is_exporting():
            return function(*args, **options)
        model = getattr(model, "_orig_mod", model)  # inside torch.compile's wrapper
        inputs = tensors_within(self._torch, [args, options])
        with self._torch._C.DisableTorchFunction():
            key = self._key(model, inputs, [*args, *options.values()])
        is_new = key not in self._numbers
        if is_new and sum(other[0] == key[0] for other in self._numbers) >= MOST_MODELS:
            recorder.cannot_see("too many models")
            is_new = False
        elif is_new:
            self._numbers[key] = f"{os.getpid()}/{threading.get_ident()}/{len(self._alive)}"
            self._alive.append(model)
        thread.model = self._numbers.get(key, "")
        try:
            if is_new:
                return self._traced(model, function, args, options, inputs)
            return function(*args, **options)
        except BaseException:
            if is_new:  # a later call may get through
                del self._numbers[key]
            raise
        finally:
            thread.model = None

    def _key(self, model: Any, inputs: list[Any], arguments: list[Any]) -> Any:
        """Returns what two calls must have in common for one of them to stand for both.

        Its first item says whether the model has weights. Their values change with each step of
        training, so they count only when they are loaded.
        """
        torch = self._torch
        identity: Any = id(model)
        weights = []
        if isinstance(model, torch.nn.Module):
            weights = [each.dtype for each in (*model.parameters(), *model.buffers())]
            modes = tuple(module.training for module in model.modules())
            if weights:
                identity = (identity, modes, tuple(weights), self._loads[id(model)])
            else:  # such a module is often made anew for each call
                identity = tuple(map(_settings, model.modules()))
        switches = [each for each in arguments if isinstance(each, (bool, int, str, type(None)))]
        starts: dict[int, int] = {}
        forms = []
        for tensor in inputs:
            form: tuple[Any, ...] = (type(tensor), tensor.dtype, tensor.requires_grad)
            with contextlib.suppress(RuntimeError):  # it may have no plain sizes or storage
                form += (tuple(tensor.shape), tensor.stride(), str(tensor.device))
                offset = tensor.storage_offset()
                start = starts.setdefault(tensor.untyped_storage()._cdata, offset)
                form += (len(starts), offset - start, start % _ALIGNMENT == 0)
            forms.append(form)
        return bool(weights), identity, tuple(forms), tuple(switches), tuple(self._recorder.modes())

    def _traced(
        self,
        model: Any,
        function: Callable[..., Any],
        args: Sequence[Any],
        options: Mapping[str, Any],
        inputs: list[Any],
    ) -> Any:
        recorder, torch = self._recorder, self._torch
        facts = {
            "model": recorder.thread.model,
            "name": getattr(model, "__name__", type(model).__name__),
            "place": recorder.caller()[1],
            "has_autograd": torch.is_grad_enabled(),
        }
        tracer = Tracer(torch, model, inputs, recorder.describe, copies=True)
        recorder.thread.on_swap = lambda: tracer.let_go("swaps tensors")
        try:
            with tracer.mode():
                result = function(*args, **options)
            tracer.finish(tensors_within(torch, result))
        finally:
            recorder.thread.on_swap = None
            tracer.let_go()
        if self._dynamic and not tracer.problem:
            with recorder.paused():
                add_other_sizes(tracer, model, args, options, self._dynamic, recorder.describe)
        if tracer.problem:
            facts["problem"] = tracer.problem
        else:
            facts |= {"graph": tracer.graph, "storages": tracer.storages.data}
        with recorder.lock:
            recorder.tell(facts)
        return result
