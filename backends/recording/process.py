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
os.register_at_fork(after_in_child=stopper.reset)
os.register_at_fork(after_in_child=channel.after_fork)


def _record(torch: Any) -> None:
    from .hooks import recording
    from .recorder import Recorder

    recorder = Recorder(
        SETTINGS["wanted"],
        channel.tell,
        reads_values=SETTINGS["reads_values"],
        before_call=lambda: stopper.raise_if_asked(sys._getframe()),
    )
    # Another thread may have held it at the fork, and does not exist in the child.
    os.register_at_fork(after_in_child=lambda: setattr(recorder, "lock", threading.RLock()))
    channel.tell({"torch": str(torch.__version__)})
    stack = contextlib.ExitStack()
    stack.enter_context(recording(recorder, SETTINGS["kernels"]))
    if threading.current_thread() is threading.main_thread():  # only it can leave its own mode
        atexit.register(stack.close)  # the script's handlers come later, and so run first
    _RECORDING.append(stack)


_RECORDING: list[contextlib.ExitStack] = []  # keeps the context from being collected


class _TorchFinder:
    """Finds torch as Python would, and starts the recorder once it has loaded."""

    is_searching = False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_record(module: Any) -> None:
            channel.tell({})  # connects before torch's libraries show in the process
            load(module)
            _record(module)

        spec.loader.exec_module = load_and_record
        return spec


def start() -> None:
    if "torch" in sys.modules:  # a .pth file has imported it
        _record(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _TorchFinder())
