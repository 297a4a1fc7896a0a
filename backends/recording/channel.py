"""A process's connection to the `poolfuzz check` that started the script."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable
from typing import Any


class Channel:
    """Sends each event as a line of JSON. Each process has a connection of its own."""

    def __init__(self, address: str, on_loss: Callable[[], None]) -> None:
        """`on_loss` is called when nobody listens any more."""
        self._address, self._on_loss = address, on_loss
        self._descriptor: int | None = None

    def connect(self) -> None:
        if self._descriptor is None:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(self._address)
                self._descriptor = connection.detach()  # open until the process has ended
            self.tell({"pid": os.getpid()})

    def after_fork(self) -> None:
        """The child leaves its parent's connection, and makes its own."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            self.tell({})

    def tell(self, event: dict[str, Any]) -> None:
        """Sends an event, connecting first if need be. If that fails, it calls `on_loss`."""
        data = memoryview(json.dumps(event).encode() + b"\n")
        try:
            self.connect()
            while data and self._descriptor is not None:
                data = data[os.write(self._descriptor, data) :]
        except OSError:
            self._on_loss()
