"""Records the current process, from when it imports torch until it ends.

Each Python process of the script's imports this file as it starts, through sitecustomize.py.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import json
import os
import sys
import threading
from typing import Any

from .channel import Channel
from .stopping import Stopper

SETTINGS = json.loads(os.environ["POOLFUZZ_RECORDING"])
stopper: Stopper = Stopper(on_raise=lambda: channel.tell({"interrupted": True}))
channel: Channel = Channel(SETTINGS["address"], on_loss=stopper.ask)
_RECORDING = contextlib.ExitStack()
os.register_at_fork(after_in_child=stopper.reset)
os.register_at_fork(after_in_child=channel.after_fork)


def _record(torch: Any) -> None:
    """Starts to record this process, which has just imported torch."""
    from .hooks import recording
    from .models import Models
    from .recorder import Recorder

    recorder = Recorder(
        SETTINGS["wanted"],
        channel.tell,
        reads_values=SETTINGS["reads_values"],
        layers=SETTINGS["layers"],
        before_call=lambda: stopper.raise_if_asked(sys._getframe()),
    )
    # Another thread may have held it at the fork, and does not exist in the child.
    os.register_at_fork(after_in_child=lambda: setattr(recorder, "lock", threading.RLock()))
    channel.tell({"torch_version": str(torch.__version__)})
    _RECORDING.enter_context(recording(recorder, SETTINGS["kernels"]))
    if SETTINGS["models"]:
        dynamic = {"dims": SETTINGS["dynamic"]} if SETTINGS["dynamic"] else None
        _RECORDING.enter_context(Models(recorder, dynamic).everywhere())
    if threading.current_thread() is threading.main_thread():
        atexit.register(_RECORDING.close)  # the script's handlers come later, and so run first
    else:
        recorder.cannot_see("imported in a thread")


def _keep_eager(dynamo: Any) -> None:
    """Has torch.compile run its functions as they are, since it would trace the recorder too.

    With a stance it still wraps a module, whose checkpoints so keep their keys.
    """
    compiler = sys.modules["torch"].compiler
    if set_stance := getattr(compiler, "set_stance", None):
        set_stance("force_eager")
        compiler.set_stance = lambda *_, **__: set_stance("force_eager")
    else:  # before torch 2.6
        dynamo.config.disable = True


_AFTER_IMPORT = {"torch": _record, "torch._dynamo": _keep_eager}


class _Finder:
    """Finds a module of _AFTER_IMPORT as Python would, and follows up once it has loaded."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, *_: Any) -> Any:
        if name not in _AFTER_IMPORT or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_follow_up(module: Any) -> None:
            # This also connects, before torch's libraries show in the process.
            channel.tell({"importing": name})
            load(module)
            _AFTER_IMPORT[name](module)

        spec.loader.exec_module = load_and_follow_up
        return spec


def start() -> None:
    """Arranges for recording to begin as soon as this process has imported torch."""
    # The variable is taken away, so that a script which starts itself again is told only once.
    if sys.argv[0] == os.environ.get("POOLFUZZ_SCRIPT"):
        from .script import prepare

        prepare(os.environ.pop("POOLFUZZ_SCRIPT"), SETTINGS["packages"], channel.tell)
    for name, follow_up in _AFTER_IMPORT.items():
        if name in sys.modules:  # a .pth file has imported it
            follow_up(sys.modules[name])
    sys.meta_path.insert(0, _Finder())
