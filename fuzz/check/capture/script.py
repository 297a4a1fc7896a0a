"""Runs a script in a process of its own, records it, and stops it if it does not end."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from poolfuzz.backends.recording.stopping import KILL_SECONDS, STOP_SIGNAL
from poolfuzz.backends.registry import Unavailable
from poolfuzz.fuzz.check.capture.binding import kernels, layers, wanted
from poolfuzz.fuzz.check.capture.interpreters import backends_packages
from poolfuzz.fuzz.check.capture.launching import Launch, Script
from poolfuzz.fuzz.check.capture.listener import Listener
from poolfuzz.fuzz.check.capture.recording import Recording, short_name
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.runtime.places import lease, shown_path
from poolfuzz.fuzz.runtime.process import START_SECONDS

ROUNDS = 2  # a script counts as looping once it has repeated all its calls this often
POLL_SECONDS = 0.1
LOOK_SECONDS = 0.25  # between looks for unrecorded processes; none imports torch faster
HELPER_SECONDS = 5.0  # for a program that the script has left running: to end, then after SIGTERM
_UNBUFFERED = {"PYTHONUNBUFFERED": "1"}  # so that a crash does not swallow its last words
# Spinning threads would starve the reading of its events, and a plot's window would hold it up.
_DEFAULTS = {"OMP_WAIT_POLICY": "passive", "MPLBACKEND": "agg"}


class _NoFramework(Unavailable):
    """The interpreter lacks torch, so the next one should be tried."""

    pass


def record(
    script: Script, pythons: Sequence[str], say: Callable[[str], None] = lambda message: None
) -> Recording:
    """Runs the script with the first of `pythons` that has torch, and returns its calls.

    `say` is told if the script has to be stopped. A script that fails still gives a recording,
    whose `notice` says how it ended. Raises BadInput if the file is no readable script, and
    Unavailable if no interpreter can run it.
    """
    launch = script.launch()
    for python in pythons[:-1]:
        with suppress(_NoFramework):
            return _ScriptRun(script, launch, python, say).run()
    return _ScriptRun(script, launch, pythons[-1], say).run()


class _ScriptRun:
    """One run of a script in one interpreter, with all the processes that it starts."""

    def __init__(
        self, script: Script, launch: Launch, python: str, say: Callable[[str], None]
    ) -> None:
        self._launch = launch
        self.script, self.python, self.name, self._say = script, python, script.name, say
        self.recording = Recording(lambda file: short_name(file, self._roots))
        self.recording.python = python
        self._roots: list[str] = []
        self._error: Mapping[str, Any] = {}
        self._torches: dict[str, None] = {}  # the releases that its processes have loaded
        self._with_torch: dict[int, str] = {}  # by pid: the programs that it has started
        self._presses = 0  # of Ctrl-C
        self._was_cut_short = False
        self._is_loading = True  # Python, or torch
        self._started_at = self._repeating_since = self._looked_at = time.monotonic()

    def run(self) -> Recording:
        with ExitStack() as stack:
            folder = stack.enter_context(TemporaryDirectory(prefix="poolfuzz-"))
            self._listener = stack.enter_context(closing(Listener(Path(folder))))
            if held := lease(self.python):
                stack.enter_context(held)
            usual_handler = signal.signal(signal.SIGINT, self._on_ctrl_c)
            stack.callback(signal.signal, signal.SIGINT, usual_handler)
            self._process = stack.enter_context(self._start())
            stack.callback(self._end_group)
            if stop := self._listen(self._reason_to_stop):
                self._stop(stop)
        self._conclude(stop if self._was_cut_short else None)
        self._note_gaps_of_processes()
        return self.recording

    def _on_ctrl_c(self, *_: object) -> None:
        self._presses += 1

    def _start(self) -> "subprocess.Popen[bytes]":
        settings = {
            "wanted": wanted(),
            "kernels": kernels(),
            "layers": layers(),
            "packages": backends_packages(),
            "reads_values": self.script.reads_values,
            "models": self.script.traces_models,
            "dynamic": self.script.dynamic,
        }
        command, search_path = self._launch
        ours = self._listener.environment(settings) | {"POOLFUZZ_SCRIPT": command[0]}
        ours["PYTHONPATH"] = os.pathsep.join([ours["PYTHONPATH"], *search_path])
        try:
            process = subprocess.Popen(
                [self.python, *command, *self.script.arguments],
                env={**_DEFAULTS, **os.environ, **_UNBUFFERED, **ours},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its own children can be ended with it
            )
        except OSError as error:
            raise Unavailable(f"{self.python} does not run: {error.strerror}") from None
        assert process.stdout
        self._listener.read_output(process.stdout)
        return process

    def _listen(self, reason_to_leave: Callable[[], Gap | None]) -> Gap | None:
        """Takes events until all recorded processes have ended, and then returns None.

        It returns early with the gap that `reason_to_leave` gives, as soon as that gives one.
        """
        last_alive = time.monotonic()
        while True:
            if self._process.poll() is None or self._listener.running:
                had_ended, last_alive = False, time.monotonic()
            else:  # a process that it has left behind may be about to import torch
                had_ended = time.monotonic() - last_alive > HELPER_SECONDS or not self._has_group()
            for process, event in self._listener.events(0 if had_ended else POLL_SECONDS):
                self._take(event, process)
            if had_ended and not self._listener.running:
                return None
            if time.monotonic() - self._looked_at > LOOK_SECONDS:
                self._look_for_programs()
            if not had_ended and (reason := reason_to_leave()):
                return reason

    def _take(self, event: Mapping[str, Any], process: int) -> None:
        """Handles an event about the script's life, and hands any other to the recording."""
        if "no_framework" in event:
            raise _NoFramework(
                f"{shown_path(self.python)} cannot run a script: {event['no_framework']}"
            )
        if "started" in event:
            self._roots, self.recording.installed = event["started"], event["installed"]
            self._is_loading, self._started_at = False, time.monotonic()
        elif "raised" in event:
            self._error = event
        elif "interrupted" in event:
            self._was_cut_short = True
        elif "importing" in event:
            self._is_loading = not self._torches
        elif "torch_version" in event:
            if not self._torches:  # the import is not on the script's clock
                self._is_loading, self._started_at = False, time.monotonic()
                self.recording.note_torch(event["torch_version"])
            self._torches[event["torch_version"]] = None
        else:
            self.recording.add(event, process)
            if "call" in event and self.recording.repeats <= 1:
                self._repeating_since = time.monotonic()

    def _look_for_programs(self) -> None:
        """Notes the children that have loaded torch and not reported.

        One that ignores PYTHONPATH never will, and becomes a gap when the script has ended.
        """
        self._looked_at = time.monotonic()
        children: list[psutil.Process] = []
        with suppress(psutil.Error):
            children = psutil.Process(self._process.pid).children(recursive=True)
        for child in children:
            if child.pid not in self._listener.pids:
                with suppress(psutil.Error, OSError):
                    parent, command = child.parent(), child.cmdline()
                    is_fork = parent is None or command == parent.cmdline()
                    libraries = b"" if is_fork else Path(f"/proc/{child.pid}/maps").read_bytes()
                    if b"libtorch_python" in libraries and command:
                        self._with_torch[child.pid] = os.path.basename(command[0])

    def _reason_to_stop(self) -> Gap | None:
        script, recording, now = self.script, self.recording, time.monotonic()
        if self._presses:
            return Gap("you pressed Ctrl-C", "let it end")
        if now - self._started_at > (START_SECONDS if self._is_loading else script.seconds):
            reason = f"it had not ended after {script.seconds:g} s"
            return Gap(reason, "let it take fewer steps, or raise --script-time")
        is_looping = recording.repeats > ROUNDS * len(recording.calls)
        if is_looping and now - self._repeating_since > script.patience:
            reason = f"nothing new had come for {script.patience:g} s"
            return Gap(reason, "let it take fewer steps, or raise --patience")
        return None

    def _stop(self, why: Gap) -> None:
        """Asks each process to stop, and goes on recording while they clean up."""
        self._say(f"stopping {self.name}, as {why.reason}; a further Ctrl-C kills it")
        deadline, presses = time.monotonic() + KILL_SECONDS, self._presses
        asked: set[int] = set()

        def reason_to_kill() -> Gap | None:
            for pid in set(filter(None, self._listener.running)) - asked:
                asked.add(pid)
                with suppress(ProcessLookupError):
                    os.kill(pid, STOP_SIGNAL)
            return why if self._presses > presses or time.monotonic() > deadline else None

        if self._listen(reason_to_kill) or self._process.returncode:
            self._was_cut_short = True
        if self._process.poll() is None:
            self._process.kill()

    def _end_group(self) -> None:
        """Ends what is left, such as a server or an encoder that the script has started."""
        deadline = time.monotonic() + HELPER_SECONDS
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGTERM)
            while time.monotonic() < deadline and self._has_group():
                time.sleep(POLL_SECONDS / 5)
            os.killpg(self._process.pid, signal.SIGKILL)

    def _has_group(self) -> bool:
        """Returns whether a process of the script is alive. A signal would find zombies too."""
        for process in psutil.process_iter(["status"]):
            with suppress(ProcessLookupError):
                is_member = os.getpgid(process.pid) == self._process.pid
                if is_member and process.info["status"] != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def _conclude(self, stop: Gap | None) -> None:
        """Notes in the recording how the script ended. `stop` is why we cut it short, if we did.

        Raises Unavailable if the interpreter never reached the script.
        """
        recording, status = self.recording, self._process.returncode
        output = self._listener.output.decode(errors="replace").strip()
        tail = "".join(f"\n  {line}" for line in output.splitlines()[-4:])
        if not self._roots:
            raise Unavailable(f"{shown_path(self.python)} did not get as far as the script{tail}")
        if stop:
            recording.notice = f"{self.name} was stopped: {stop.reason}"
            recording.add_gap(Gap(f"{recording.notice}, so nothing later was seen", stop.way_out))
        elif self._error:
            recording.notice = self._described(self._error)
        elif -status in signal.valid_signals():
            recording.notice = f"{self.name} died of {signal.Signals(-status).name}{tail}"
        elif status:
            recording.notice = f"{self.name} exited with status {status}{tail}"
        recording.is_faulty = bool(recording.notice and not stop)

    def _note_gaps_of_processes(self) -> None:
        """Notes each child that used torch unrecorded, and any mixture of torch's releases."""
        for pid, program in self._with_torch.items():
            if pid not in self._listener.pids:
                reason = f"{self.name} started a {program} that uses torch and was not recorded"
                way_out = "leave it the environment's variables, and drop -I, -E or -S"
                self.recording.add_gap(Gap(reason, way_out))
        if len(self._torches) > 1:
            reason = f"the processes of {self.name} use torch {' and '.join(self._torches)}"
            way_out = "check each of their scripts with its own --script-python"
            self.recording.add_gap(Gap(reason, way_out))

    def _described(self, error: Mapping[str, Any]) -> str:
        """Words the script's uncaught exception. Raises Unavailable if it is the recorder's."""
        exception, message = error["raised"], " ".join(error["message"].split())[:300]
        if error["recorder_traceback"]:
            raise Unavailable(f"a fault in the recorder:\n{error['recorder_traceback']}{message}")
        place = f"{error['file']}:{error['line']}" if error["line"] else self.name
        reads_stdin = exception == "EOFError" and message in ("", "EOF when reading a line")
        if reads_stdin or exception == "BdbQuit":
            return f"{place} waits for input, and gets none here"
        notice = f"{place} raised {exception}"
        if message:
            notice += f": {message}"
        if exception == "ModuleNotFoundError":
            notice += f"; it ran with {shown_path(self.python)}, and --script-python names another"
        return notice
