"""The host's end of a recording: it takes the events of each of a script's processes."""

import json
import os
import selectors
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from poolfuzz.backends import recording
from poolfuzz.backends.registry import Unavailable

OUTPUT_BYTES = 600  # are kept from the end of the script's output, to show if it fails
_CHUNK = 1 << 20


@dataclass
class _Connection:
    """One recorded process. `unfinished` is the start of an event that has not all arrived."""

    number: int
    pid: int | None = None
    unfinished: bytearray = field(default_factory=bytearray)


class Listener:
    """Receives events, as lines of JSON on a Unix socket, from the processes of a script.

    Any Python process that is started with `environment()` reports here, if it uses torch.
    """

    def __init__(self, folder: Path) -> None:
        """`folder` must be empty, and closed to other users. Raises Unavailable on failure."""
        self.output = b""
        self.pids: set[int] = set()  # of all processes that have reported
        self._folder, self._count = folder, 0
        package = Path(recording.__file__).parent
        (folder / "poolfuzz_recording").symlink_to(package)
        (folder / "sitecustomize.py").symlink_to(package / "sitecustomize.py")
        self._server = socket.socket(socket.AF_UNIX)
        try:
            self._server.bind(str(folder / "events"))
        except OSError as error:
            self._server.close()
            raise Unavailable(f"no socket can be made in {folder}: {error}; set TMPDIR") from None
        self._server.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._server, selectors.EVENT_READ)

    def environment(self, settings: Mapping[str, Any]) -> dict[str, str]:
        """Returns the variables that make Python load the recorder, with these settings."""
        search_path = filter(None, (str(self._folder), os.environ.get("PYTHONPATH")))
        return {
            "PYTHONPATH": os.pathsep.join(search_path),
            "POOLFUZZ_RECORDING": json.dumps({**settings, "address": str(self._folder / "events")}),
        }

    def read_output(self, stream: IO[bytes]) -> None:
        """Makes `events` read this stream too, and keep the end of it in `output`."""
        self._selector.register(stream, selectors.EVENT_READ)

    @property
    def running(self) -> list[int | None]:
        """The pid of each process that is still connected; None until it has told it."""
        return [key.data.pid for key in self._selector.get_map().values() if key.data]

    def events(self, timeout: float) -> Iterator[tuple[int, Mapping[str, Any]]]:
        """Waits up to `timeout` seconds, and yields each new event with its process's number."""
        for key, _ in self._selector.select(timeout):
            if key.fileobj is self._server:
                self._count += 1
                accepted = self._server.accept()[0]
                self._selector.register(accepted, selectors.EVENT_READ, _Connection(self._count))
            elif not (data := os.read(key.fd, _CHUNK)):
                self._drop(key)
            elif key.data is None:
                self.output = (self.output + data)[-OUTPUT_BYTES:]
            else:
                yield from ((key.data.number, event) for event in self._parsed(key.data, data))

    def _parsed(self, connection: _Connection, data: bytes) -> Iterator[Mapping[str, Any]]:
        connection.unfinished += data
        if b"\n" not in data:
            return
        *lines, connection.unfinished = connection.unfinished.split(b"\n")
        for event in map(json.loads, lines):
            if "pid" in event:
                connection.pid = event["pid"]
                self.pids.add(event["pid"])
            yield event

    def _drop(self, key: selectors.SelectorKey) -> None:
        self._selector.unregister(key.fileobj)
        if isinstance(key.fileobj, socket.socket):
            key.fileobj.close()

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            self._drop(key)
        self._selector.close()
