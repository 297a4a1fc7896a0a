"""Shows the recorder the calls that PyTorch's own hook would hide from it.

That hook, a `TorchFunctionMode`, holds in one thread, and is off inside any call that it has
seen, `backward()` included. Each function here closes one such hole, or tells of one.
"""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.process import BaseProcess
from typing import Any

from .recorder import BY_PROGRAM, Recorder


@contextlib.contextmanager
def recording(recorder: Recorder, kernels: Sequence[str]) -> Iterator[None]:
    """Within this context the whole process is recorded. See `_in_kernels` for `kernels`."""
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, recorder, "is_on", False)  # a thread may outlive the context
        stack.enter_context(_watching_modules(recorder))
        stack.enter_context(_allowing_swaps(recorder))
        stack.enter_context(_in_threads(recorder))
        stack.enter_context(_noticing_failed_processes(recorder))
        stack.enter_context(_in_backward_passes(recorder))
        stack.enter_context(_in_kernels(recorder, kernels))
        stack.enter_context(_around_torchscript(recorder))
        stack.enter_context(recorder.mode())
        yield


@contextlib.contextmanager
def replaced(owner: Any, name: str, new: Any) -> Iterator[None]:
    """Sets an attribute for a while. (`unittest.mock` would cost each process an import.)"""
    old = vars(owner)[name]
    setattr(owner, name, new)
    try:
        yield
    finally:
        setattr(owner, name, old)


@contextlib.contextmanager
def _watching_modules(recorder: Recorder) -> Iterator[None]:
    """Shows the recorder each module that gets a buffer, is copied, or is loaded from a file."""
    modules = recorder.torch.nn.modules.module
    restore = modules.Module.__setstate__

    def restore_and_watch(module: Any, state: Any) -> None:
        restore(module, state)
        recorder.watch(module)

    on_new_buffer = modules.register_module_buffer_registration_hook(recorder.watch)
    with on_new_buffer, replaced(modules.Module, "__setstate__", restore_and_watch):
        yield


def _allowing_swaps(recorder: Recorder) -> contextlib.AbstractContextManager[None]:
    """Keeps `swap_tensors` working, which refuses a tensor that the recorder refers to weakly."""
    if not (swap := getattr(recorder.torch.utils, "swap_tensors", None)):
        return contextlib.nullcontext()

    def let_go_and_swap(*tensors: Any) -> None:
        for tensor in tensors:
            recorder.let_go(tensor)
        swap(*tensors)

    return replaced(recorder.torch.utils, "swap_tensors", let_go_and_swap)


class _Thread(threading.local):
    has_mode = False


_THREAD = _Thread()


def _with_mode(recorder: Recorder, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function`, wrapped so that its calls are recorded in whichever thread runs it."""

    def run(*args: Any, **options: Any) -> Any:
        had_mode, _THREAD.has_mode = _THREAD.has_mode, True
        try:
            with recorder.mode():
                return function(*args, **options)
        finally:
            _THREAD.has_mode = had_mode

    return run


@contextlib.contextmanager
def _in_threads(recorder: Recorder) -> Iterator[None]:
    """Records each new thread, and each job of an executor, whose threads may be older."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_recorded(thread: Any) -> None:
        function = _with_mode(recorder, thread.run)

        def run() -> None:
            try:
                function()
            except Exception:
                if not thread.daemon:  # those often fail as the program ends
                    recorder.cannot_see("failed", thread.name)
                raise

        thread.run = run
        start(thread)

    def submit_recorded(executor: Any, job: Any, /, *args: Any, **options: Any) -> Any:
        return submit(executor, _with_mode(recorder, job), *args, **options)

    in_new_threads = replaced(threading.Thread, "start", start_recorded)
    with in_new_threads, replaced(ThreadPoolExecutor, "submit", submit_recorded):
        yield


def _noticing_failed_processes(recorder: Recorder) -> contextlib.AbstractContextManager[None]:
    """Tells of each child of multiprocessing that fails, since its parent may never ask."""
    bootstrap = vars(BaseProcess)["_bootstrap"]

    def run_child(process: Any, *args: Any, **options: Any) -> Any:
        if status := bootstrap(process, *args, **options):
            recorder.cannot_see("failed", process.name)
        return status

    return replaced(BaseProcess, "_bootstrap", run_child)


def _in_backward_passes(recorder: Recorder) -> contextlib.AbstractContextManager[None]:
    """Records hooks, custom backward functions, and what `checkpoint` computes again."""
    torch = recorder.torch
    engine = torch.autograd.Variable._execution_engine

    class RecordedEngine:
        def run_backward(self, *args: Any, **options: Any) -> Any:
            # torch.func always asks for a graph, and its transforms are noted with each call.
            creates_graph = args[3] if len(args) > 3 else options.get("create_graph")
            is_twice = creates_graph and not any(map(recorder.is_transformed, args[0]))
            with recorder.lock:
                recorder.tell({"derivative_order": 2 if is_twice else 1})
            with recorder.mode():  # the engine hands it on to its own threads
                return engine.run_backward(*args, **options)

        def __getattr__(self, name: str) -> Any:
            return getattr(engine, name)

    return replaced(torch.autograd.Variable, "_execution_engine", RecordedEngine())


@contextlib.contextmanager
def _in_kernels(recorder: Recorder, names: Sequence[str]) -> Iterator[None]:
    """Records these kernels wherever they run: in a custom operator, or in torch's own code.

    Every call in every thread passes the dispatch key `BackendSelect` just before its kernel,
    and only operators that take no tensor use that key for themselves.
    """
    torch = recorder.torch
    if not hasattr(torch._ops.OpOverload, "redispatch"):
        recorder.cannot_see("old torch")
        yield
        return
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    older_threads = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}

    def intercept(operator: Any, keys: Any, *args: Any, **options: Any) -> Any:
        with torch._C.DisableTorchFunction():
            if not recorder.is_listening or args[0].is_meta:
                return operator.redispatch(keys & later_keys, *args, **options)
            if threading.get_ident() in older_threads and not _THREAD.has_mode:
                recorder.cannot_see("older thread")
            with recorder.noting_call(operator, args, options) as results:
                results.append(operator.redispatch(keys & later_keys, *args, **options))
            return results[0]

    library = torch.library.Library("aten", "IMPL")
    try:
        for name in filter(functools.partial(_has_own_kernel, torch), names):
            kernel = functools.partial(intercept, getattr(torch.ops.aten, name).default)
            library.impl(name, kernel, "BackendSelect", with_keyset=True)
        yield
    finally:
        library._destroy()


def _has_own_kernel(torch: Any, name: str) -> bool:
    """False for a name that aten lacks, and for an operator that only calls others."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    exists = hasattr(getattr(torch.ops.aten, name, None), "default")
    return exists and not has_kernel(f"aten::{name}", "CompositeImplicitAutograd")


@contextlib.contextmanager
def _around_torchscript(recorder: Recorder) -> Iterator[None]:
    """Tells of each TorchScript function that runs, if it has a wanted operator."""
    names = [name for name, callers in recorder.wanted.items() if callers > BY_PROGRAM]
    has_wanted = re.compile(rf"aten::({'|'.join([*names, 'slice'])})\(").search
    looked_at: dict[int, Any] = {}  # each is kept alive, so that no other gets its id

    def watched(call: Any) -> Any:
        def run(scripted: Any, *args: Any, **options: Any) -> Any:
            if id(scripted) not in looked_at:
                looked_at[id(scripted)] = scripted
                if has_wanted(str(scripted.inlined_graph)):
                    recorder.cannot_see("TorchScript")
            return call(scripted, *args, **options)

        return run

    with contextlib.ExitStack() as stack:
        for owner in (recorder.torch._C.ScriptFunction, recorder.torch._C.ScriptMethod):
            stack.enter_context(replaced(owner, "__call__", watched(owner.__call__)))
        yield
