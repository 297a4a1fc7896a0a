"""Says at intervals what a long command is doing, so that it is never silent for long."""

import threading
import time
from collections.abc import Callable
from typing import Self

SECONDS = 10.0


class Heartbeat:
    """A context in which a line goes to `say` every SECONDS, with all that is being done."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._started = say, time.monotonic()
        self._activities: dict[str, str] = {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def doing(self, who: str, activity: str | None) -> None:
        """Notes what a script or a backend is doing, or with None that it is done."""
        if activity is None:
            self._activities.pop(who, None)
        else:
            self._activities[who] = activity

    def _beat(self) -> None:
        while not self._ended.wait(SECONDS):
            doing = "; ".join(f"{who}: {what}" for who, what in self._activities.copy().items())
            self._say(f"{time.monotonic() - self._started:.0f} s  {doing or 'loading backends'}")
