"""Records one call of a model in this process, whose caller has imported the framework."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any
from unittest import mock

from poolfuzz.backends.recording.hooks import recording, replaced
from poolfuzz.backends.recording.models import Models
from poolfuzz.backends.recording.recorder import Recorder
from poolfuzz.backends.recording.script import installed
from poolfuzz.fuzz.check.capture.binding import kernels, layers, wanted
from poolfuzz.fuzz.check.capture.interpreters import backends_packages
from poolfuzz.fuzz.check.capture.recording import Recording, short_name

_OURS = str(Path(__file__).parents[2])


def record_call(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Recording:
    """Calls the model once, eagerly, and returns it and its calls. What it raises is passed on.

    `dynamic_shapes` is as for `torch.export`.
    """
    roots = [os.path.abspath(entry) for entry in sys.path]
    recorded = Recording(lambda file: short_name(file, roots))
    recorder = Recorder(
        wanted(), recorded.add, reads_values=True, layers=layers(), hidden_folder=_OURS
    )
    recorded.python, recorded.installed = sys.executable, installed(backends_packages())
    recorded.note_torch(str(recorder.torch.__version__))
    recorder.dim_orders.model_inputs = [*args, *(kwargs or {}).values()]
    if isinstance(model, recorder.torch.nn.Module):
        for module in model.modules():
            recorder.watch(module)
    models = Models(recorder, None if dynamic_shapes is None else {"shapes": dynamic_shapes})
    with _eagerly(recorder.torch), _noticing_processes(recorder), recording(recorder, kernels()):
        models.call(model, model, args, kwargs or {})
    return recorded


@contextmanager
def _eagerly(torch: Any) -> Iterator[None]:
    """Turns torch.compile off: for what it has wrapped already, and for what it is yet to wrap."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(mock.patch.dict(os.environ, TORCHDYNAMO_DISABLE="1"))
        yield


@contextmanager
def _noticing_processes(recorder: Recorder) -> Iterator[None]:
    """Notes a gap if the model starts a Python process, or sends anything to one."""
    is_noted = False  # these functions call each other, and the first has the model's line

    def noticed(function: Any, applies: Callable[..., bool] = lambda *_, **__: True) -> Any:
        def call(*args: Any, **options: Any) -> Any:
            nonlocal is_noted
            if not is_noted and applies(*args, **options):
                is_noted = True
                recorder.cannot_see("another process")
            return function(*args, **options)

        return call

    def runs_python(process: Any, args: Any, *_: Any, **__: Any) -> bool:
        return "python" in str(args) or "torchrun" in str(args)

    start_program = noticed(subprocess.Popen.__init__, runs_python)
    with (
        replaced(os, "fork", noticed(os.fork)),
        replaced(BaseProcess, "start", noticed(BaseProcess.start)),
        replaced(ForkingPickler, "dumps", staticmethod(noticed(ForkingPickler.dumps))),
        replaced(subprocess.Popen, "__init__", start_program),
    ):
        yield
