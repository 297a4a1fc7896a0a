"""Runs a script in a process of its own, records it, and stops it if it does not end."""

import json
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poolfuzz.backends import record_script
from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.errors import BadInput
from poolfuzz.fuzz.check.binding import wanted
from poolfuzz.fuzz.check.recording import MOST_VALUES, TINY, Recording, short_name
from poolfuzz.fuzz.runtime.places import lease, shown
from poolfuzz.fuzz.runtime.process import START_SECONDS
from poolfuzz.fuzz.runtime.target import Target

STOP_SECONDS = 2.0  # for a script to reach its next operator, where it stops by itself
ROUNDS = 2  # of all its calls: a slow loop has repeated itself only after these
MOST_REPEATS = 50_000  # in a row, however fast they come
LAST_WORDS = 600
# torch.compile would trace the hook, and the script is to run eagerly.
_EAGER = {"TORCHDYNAMO_DISABLE": "1", "TORCH_COMPILE_DISABLE": "1", "PYTHONUNBUFFERED": "1"}
# Spinning threads would starve the reading of its events, and a plot's window would hold it up.
_POLITE = {"OMP_WAIT_POLICY": "passive", "MPLBACKEND": "agg"}
_NOT_SCRIPTS = {
    ".json": "`poolfuzz replay` runs a case file",
    ".ipynb": "in a notebook, call poolfuzz.check(model, *inputs)",
}


@dataclass(frozen=True)
class Script:
    path: Path
    arguments: tuple[str, ...] = ()
    seconds: float = 60.0
    patience: float = 10.0  # the seconds for which it may do nothing but repeat itself
    keeps_values: bool = False


class _NoFramework(Unavailable):
    pass


def interpreters(preferred: str | None = None) -> list[str]:
    """Where a script's packages may be: the active environment, poolfuzz's own, the default one."""
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    inside = [os.path.join(folder, "bin", "python") for folder in active if folder]
    found = (preferred, *inside, sys.executable, Target().interpreter)
    return list(dict.fromkeys(each for each in found if each and os.path.exists(each)))


def record(script: Script, pythons: Sequence[str]) -> Recording:
    """With the first of the interpreters that has the framework."""
    if hint := _NOT_SCRIPTS.get(script.path.suffix.lower()):
        raise BadInput(f"{script.path}: this is no Python script; {hint}")
    try:
        script.path.open("rb").close()
    except OSError as error:
        raise BadInput(f"{script.path}: cannot be read: {error.strerror}") from None
    for python in pythons[:-1]:
        with suppress(_NoFramework):
            return _Session(script, python).run()
    return _Session(script, pythons[-1]).run()


class _Session:
    def __init__(self, script: Script, python: str) -> None:
        self.script, self.python, self.name = script, python, script.path.name
        self.recording = Recording(lambda file: short_name(file, self._roots))
        self._roots: list[str] = []
        self._output, self._unfinished = b"", bytearray()
        self._error: Mapping[str, Any] = {}
        self._started_at = self._repeating_since = time.monotonic()

    def run(self) -> Recording:
        ours, theirs = os.pipe()
        most = MOST_VALUES if self.script.keeps_values else TINY
        settings = json.dumps({"pipe": theirs, "wanted": wanted(), "most_values": most})
        script = os.path.abspath(self.script.path)
        with open(ours, "rb", buffering=0) as events, lease(self.python) or nullcontext():
            try:
                process = subprocess.Popen(
                    [self.python, record_script.__file__, settings, script, *self.script.arguments],
                    env={**_POLITE, **os.environ, **_EAGER},
                    pass_fds=[theirs],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # so that its own children can be ended with it
                )
            except OSError as error:
                raise Unavailable(f"{self.python} does not run: {error.strerror}") from None
            finally:
                os.close(theirs)
            with process:
                try:
                    stopped = "you pressed Ctrl-C"
                    with suppress(KeyboardInterrupt):
                        stopped = self._listen(process, events)
                    events.close()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(STOP_SECONDS)
                finally:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
        self._conclude(stopped, process.returncode)
        return self.recording

    def _listen(self, process: "subprocess.Popen[bytes]", events: Any) -> str:
        """Until the script has ended, or else must be stopped. Gives the reason for that."""
        assert process.stdout
        with selectors.DefaultSelector() as selector:
            for stream in (events, process.stdout):
                selector.register(stream, selectors.EVENT_READ)
            while True:
                has_ended = process.poll() is not None
                ready = selector.select(0 if has_ended else 0.1)
                for key, _ in ready:
                    if not (data := os.read(key.fd, 1 << 16)):
                        selector.unregister(key.fileobj)
                    elif key.fileobj is events:
                        for event in self._events(data):
                            self._take(event)
                    else:
                        self._output = (self._output + data)[-LAST_WORDS:]
                # A child of the script's may hold the pipes open, and go on printing.
                if has_ended and not any(key.fileobj is events for key, _ in ready):
                    return ""
                if reason := self._reason_to_stop():
                    return reason

    def _events(self, data: bytes) -> Iterator[Mapping[str, Any]]:
        self._unfinished += data
        if b"\n" in data:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            yield from map(json.loads, lines)

    def _take(self, event: Mapping[str, Any]) -> None:
        if "no_framework" in event:
            raise _NoFramework(f"{shown(self.python)} cannot run a script: {event['no_framework']}")
        if "started" in event:
            self._roots = event["started"]
            self._started_at = self._repeating_since = time.monotonic()
        elif "raised" in event:
            self._error = event
        else:
            self.recording.add(event)
            if "call" in event and self.recording.repeats <= 1:
                self._repeating_since = time.monotonic()

    def _reason_to_stop(self) -> str:
        script, recording, now = self.script, self.recording, time.monotonic()
        if now - self._started_at > (script.seconds if self._roots else START_SECONDS):
            return f"it had not ended after {script.seconds:g} s (--script-time)"
        if recording.is_full:
            return (
                f"a recording has no room for more than its {len(recording.calls):,} distinct calls"
            )
        is_looping = recording.repeats > ROUNDS * len(recording.calls)
        if recording.repeats > MOST_REPEATS:
            return f"its last {MOST_REPEATS:,} calls were nothing new"
        if is_looping and now - self._repeating_since > script.patience:
            return f"nothing new had come for {script.patience:g} s (--patience)"
        return ""

    def _conclude(self, stopped: str, status: int) -> None:
        recording, said = self.recording, self._output.decode(errors="replace").strip()
        last_words = "".join(f"\n  {line}" for line in said.splitlines()[-4:])
        if not self._roots:
            raise Unavailable(f"{shown(self.python)} did not get as far as the script{last_words}")
        if self._error:
            recording.notice = self._described(self._error)
        elif stopped:
            recording.notice = f"{self.name} was stopped: {stopped}"
        elif -status in signal.valid_signals():
            recording.notice = f"{self.name} died of {signal.Signals(-status).name}{last_words}"
        elif status:
            recording.notice = f"{self.name} exited with status {status}{last_words}"
        recording.is_faulty = bool(self._error or (status and not stopped))

    def _described(self, error: Mapping[str, Any]) -> str:
        kind, message = error["raised"], " ".join(error["message"].split())[:300]
        if error["recorder_traceback"]:
            raise Unavailable(f"a fault in the recorder:\n{error['recorder_traceback']}{message}")
        place = f"{self.name}:{error['line']}" if error["line"] else self.name
        if kind == "BdbQuit" or (kind == "EOFError" and message in ("", "EOF when reading a line")):
            return f"{place} waits for input, and gets none here"
        said = f"{place} raised {kind}" + f": {message}" * bool(message)
        if kind == "ModuleNotFoundError":
            said += f"; it ran with {shown(self.python)}, and --script-python names another"
        return said
