"""Stops a process of the script's without losing what it was writing.

It gets a `KeyboardInterrupt`, as from Ctrl-C, so its `finally` blocks run and its files are
closed. That is raised before its next operator if one comes soon, and never inside `torch.save`.
"""

from __future__ import annotations

import _thread
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

STOP_SIGNAL = signal.SIGRTMIN + 5  # a script may ignore or handle SIGINT and SIGTERM
NEXT_OPERATOR_SECONDS = 5.0  # after these, the script is interrupted wherever it is
KILL_SECONDS = 60.0  # after these, a script that has not ended is killed
_RETRY_SECONDS = 0.1
# An exception in these would cut a checkpoint, or one of the recorder's events, in half.
_UNINTERRUPTIBLE = (os.path.join("torch", "serialization.py"), "poolfuzz_recording/channel.py")


class Stopper:
    """Interrupts this process once STOP_SIGNAL has come, or `ask` has been called."""

    def __init__(self, on_raise: Callable[[], None]) -> None:
        """Must be made in the main thread. `on_raise` is called just before each interruption."""
        self._on_raise = on_raise
        self.reset()
        signal.signal(STOP_SIGNAL, self._on_signal)

    def reset(self) -> None:
        """Forgets any request to stop. A forked child does so, since it gets its own signal."""
        self._asked_at: float | None = None
        self._interrupted: set[int] = set()  # threads: each gets to clean up in peace

    def ask(self) -> None:
        """Asks the process to stop, and starts the clock after which it is forced to."""
        if self._asked_at is None:
            self._asked_at = time.monotonic()
            _thread.start_new_thread(self._insist, ())  # `threading` takes locks; a handler may not

    def raise_if_asked(self, frame: FrameType | None) -> None:
        """Interrupts the current thread, once, unless `frame` is in the middle of writing."""
        if self._asked_at is None or threading.get_ident() in self._interrupted:
            return
        while frame:
            if frame.f_code.co_filename.endswith(_UNINTERRUPTIBLE):
                return
            frame = frame.f_back
        self._interrupted.add(threading.get_ident())
        self._on_raise()
        raise KeyboardInterrupt

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.ask()
        if self._asked_at and time.monotonic() - self._asked_at >= NEXT_OPERATOR_SECONDS:
            self.raise_if_asked(frame)

    def _insist(self) -> None:
        """Signals the main thread until it has been interrupted, and in the end kills the process.

        It runs in a thread of its own, since the process that asked may be gone by now.
        """
        deadline, main = time.monotonic() + KILL_SECONDS, threading.main_thread().ident or 0
        time.sleep(NEXT_OPERATOR_SECONDS)
        while time.monotonic() < deadline:
            if main not in self._interrupted and threading.main_thread().is_alive():
                signal.pthread_kill(main, STOP_SIGNAL)
            time.sleep(_RETRY_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)
