"""The host's end of one worker: starts it, waits for it with a fair clock, and replaces it."""

import io
import os
import pickle
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NoReturn

import psutil

from poolfuzz.backends import worker
from poolfuzz.backends.devices import require_device
from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.source.prelude import opening, workers_call
from poolfuzz.fuzz.runtime.deadline import OutOfTime, require_time
from poolfuzz.fuzz.runtime.places import lease
from poolfuzz.fuzz.runtime.quota import memory_limit
from poolfuzz.fuzz.runtime.target import Target, source_folders

START_SECONDS = 300.0
RELEASE_SECONDS = 10.0  # for each way of asking a worker to give an accelerator back
RETRY_SECONDS = (1, 4)  # its last owner may still be letting go of it
POLL_SECONDS = 0.1
LOG_BYTES = 6000
MOST_MESSAGE_BYTES = 2**33
_BUSY = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
_OUR_FRAMES = re.compile(rf'^  File "{re.escape(worker.__file__)}", line .*\n?', re.MULTILINE)
# `--jobs` counts cores, so each worker keeps to one. The user's own settings win.
_ONE_CORE = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), "1"
) | {"OMP_WAIT_POLICY": "PASSIVE"}  # a case's threads would otherwise spin on the others' cores


class NotInstalled(Unavailable):
    """The framework or the device is not there. That is a problem only for a named backend."""


class Lost(Exception):
    """The worker died, was ended for hanging, or sent a malformed message.

    `check` is "crash" or "hang". `cause` completes "the worker ...". It is empty only inside
    `WorkerProcess`, until the exit status is known.
    """

    def __init__(self, check: str, cause: str, diagnostics: str = "") -> None:
        super().__init__(cause)
        self.check, self.cause, self.diagnostics = check, cause, diagnostics


class _PlainData(pickle.Unpickler):
    """An unpickler that loads no class, so that a corrupted worker cannot run code here."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("a worker sends only plain data")


class _Clock:
    """Counts the time that a process computes or sleeps, but not its wait for a free core."""

    def __init__(self, pid: int) -> None:
        self.pid, self.seconds = pid, 0.0
        self.cpu: float | None = None
        self.last = time.monotonic()

    def tick(self) -> None:
        """Adds the time since the last tick. Raises Lost if the process takes too much memory."""
        cpu, memory, runnable = 0.0, 0, False
        with suppress(psutil.Error):
            root = psutil.Process(self.pid)
            for process in (root, *root.children(recursive=True)):
                with process.oneshot():
                    cpu += sum(process.cpu_times()[:4])
                    memory += process.memory_info().rss
                    runnable |= process.status() in _BUSY
        if memory > memory_limit():
            raise Lost("crash", f"ran out of memory at {memory / 2**30:.1f} GiB")
        now = time.monotonic()
        wall = now - self.last
        used = 0.0 if self.cpu is None else max(cpu - self.cpu, 0.0)
        is_working = runnable or used > wall / 20
        # A starved process is still charged a little, so that every wait ends. A sleeping one is
        # charged a second at most, since a longer gap means that we were stopped ourselves.
        self.seconds += min(wall, max(used, wall / 50)) if is_working else min(wall, 1.0)
        self.cpu, self.last = cpu, now


def _path_checks(target: Target) -> str:
    """Returns source that raises if the checkout, or one that the preload adds, is not in use."""
    calls = []
    if target.source and not target.inherited_python:  # a base need not be what is checked out
        calls.append(f"require_loaded_from({source_folders(target.source)!a})")
    if target.preload:
        modules = [name.replace("-", "_") for name in target.backend.packages]
        calls.append(f"require_unshadowed({modules!a}, {target.preload!a})")
    return "".join(f"\n{workers_call('search_path', call)}\n" for call in calls)


def _settings(target: Target, lazy: bool) -> dict[str, Any]:
    """Returns the first message to a worker, which says what to import and how to set up."""
    backend = target.backend
    imports, setup = opening(backend, target.device)
    return {
        "imports": imports,
        "setup": setup + backend.hooks.worker_setup + _path_checks(target),
        "preload": target.preload,
        "framework": backend.traits.framework,
        "packages": (*target.watched, *backend.packages),
        "owner": backend.owners_module,
        "boilerplate": backend.traits.boilerplate,
        # Some of these touch a GPU as they load, which no process may do before it forks.
        "preimports": () if target.is_accelerator else backend.tuning.preimports,
        "head_start": "" if target.is_accelerator else backend.hooks.head_start,
        "watch": backend.hooks.watch,
        "is_lazy": lazy,
        "releases_device": target.is_accelerator,
    }


class WorkerProcess:
    """A parent process that has imported the framework, and the one child of it that serves.

    The constructor only begins the import, and `start` waits for it and forks a child. `stop` ends
    the child and keeps the parent, so a fresh worker costs no import. `close` ends both. A `lazy`
    worker does without the backend's slow preimports.
    """

    def __init__(self, target: Target, *, lazy: bool = False) -> None:
        """Launches the parent process, and does not wait for its import.

        Raises NotInstalled if the machine lacks the device, and Unavailable if the interpreter
        cannot be run. A failed import is raised later, by `start`.
        """
        self.is_lazy = lazy
        self.skips_preload = False  # for the children that start from now on
        backend = target.backend
        try:
            require_device(backend, target.device)
        except Unavailable as error:
            raise NotInstalled(str(error)) from None
        self._target = target
        self._may_lack_runtime = target.needs_runtime and target.interpreter == sys.executable
        self.versions: dict[str, str] = {}
        self.paths: dict[str, str] = {}  # from which each of those packages was loaded
        self.device = self.platform = ""
        self.pid: int | None = None  # of the serving child, if there is one
        self._imported = False
        self._holds_device = target.is_accelerator
        self._log, self._note = b"", ""  # its latest output, and its last note during a request
        self._control, worker_end = socket.socketpair()  # to the parent
        self._channel: socket.socket | None = None  # to the serving child
        environment = {
            **_ONE_CORE,
            **os.environ,
            "PYTHONUNBUFFERED": "1",
            **target.source_variables,
            **backend.environment(target.device),
        }
        self.python = target.interpreter
        self._lease = lease(self.python)
        command = [self.python, worker.__file__, str(worker_end.fileno())]
        with worker_end:
            try:
                self._parent = subprocess.Popen(
                    command,
                    env=environment,
                    pass_fds=[worker_end.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # Ctrl-C is for the campaign to handle
                )
            except OSError as error:
                self._control.close()
                raise Unavailable(f"{command[0]} does not run: {error.strerror}") from None
        threading.Thread(target=self._drain, args=[self._parent.stdout], daemon=True).start()
        with suppress(OSError):
            worker.send(self._control, _settings(target, lazy))

    def _drain(self, output: IO[bytes]) -> None:
        with output:
            while chunk := os.read(output.fileno(), 1 << 16):
                self._log = (self._log + chunk)[-LOG_BYTES:]

    def start(self) -> None:
        """Forks a fresh child, in place of any other. Raises Unavailable, or NotInstalled."""
        for pause in RETRY_SECONDS if self._holds_device else ():
            try:
                return self._start()
            except Unavailable:
                if not self._imported:
                    raise
                self.stop()
                time.sleep(pause)
        self._start()

    def _start(self) -> None:
        self.stop()
        try:
            if not self._imported:
                reply = self._receive(self._control, self._parent.pid, START_SECONDS)
                self._raise_if_failed(reply, is_missing=bool(reply.get("missing")))
                self._imported = True
            self._channel, worker_end = socket.socketpair()
            with worker_end:
                mode = worker.LAZY if self.is_lazy else worker.FULL
                mode = worker.BARE if self.skips_preload else mode
                socket.send_fds(self._control, [mode], [worker_end.fileno()])
            self.pid = int(self._receive(self._control, self._parent.pid, START_SECONDS)["pid"])
            reply = self._receive(self._channel, self.pid, START_SECONDS)
        except (Lost, OSError) as error:
            lost = self._lost(error)
            last_words = f": {_one_line(lost.diagnostics[-300:])}" if lost.diagnostics else ""
            raise Unavailable(f"the worker {lost.cause} as it started{last_words}") from None
        if "from --source" in reply.get("failed", ""):  # the checkout may be another backend's
            raise NotInstalled(_one_line(reply["failed"].removeprefix("ImportError: ")))
        self._raise_if_failed(reply, is_missing=self._may_lack_runtime)
        self.device, self.versions = reply["device"], reply["versions"]
        self.platform, self.paths = reply["platform"], reply["paths"]

    def _raise_if_failed(self, reply: dict[str, Any], *, is_missing: bool) -> None:
        if "failed" in reply:
            problem = _one_line(reply["failed"])
            if is_missing:
                raise NotInstalled(self._target.with_advice(problem))
            raise Unavailable(problem)

    def ask(
        self, request: dict[str, Any], timeout: float, if_long: Callable[[], None] | None = None
    ) -> dict[str, Any]:
        """Sends a request to the child and returns its reply.

        `if_long` is called once, if the child has been busy with it for long. Raises Lost, or
        OutOfTime at the end of a run's time, each with the child ended.
        """
        assert self._channel and self.pid
        self._log, self._note = b"", ""
        long_after = time.monotonic() + self._target.budget.long_call_seconds

        def while_waiting() -> None:
            nonlocal if_long
            require_time()
            if if_long and time.monotonic() > long_after:
                if_long()
                if_long = None

        try:
            require_time()
            self._channel.settimeout(max(timeout, 10))  # only a stopped worker does not read
            worker.send(self._channel, request)
            while "note" in (
                reply := self._receive(self._channel, self.pid, timeout, while_waiting)
            ):
                self._note = str(reply["note"]) or self._note
                while_waiting()
        except OutOfTime:
            self.stop()
            raise
        except (Lost, OSError) as error:
            raise self._lost(error) from None
        return reply

    def _receive(
        self,
        channel: socket.socket,
        pid: int,
        timeout: float,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> dict[str, Any]:
        """Reads one message. Raises Lost if `pid` dies, or takes `timeout` by the fair clock."""
        clock = _Clock(pid)
        waiter = select.poll()
        waiter.register(channel, select.POLLIN)

        def read(size: int) -> bytes:
            data = bytearray()
            while len(data) < size:
                while not waiter.poll(1000 * POLL_SECONDS * (1 + min(clock.seconds, 4))):
                    clock.tick()
                    if clock.seconds > timeout:
                        raise Lost("hang", f"gave no answer in {timeout:g} s")
                    if not psutil.pid_exists(pid):  # a process of its own may hold the socket
                        raise Lost("crash", "")
                    while_waiting()
                if not (chunk := channel.recv(min(size - len(data), 1 << 22))):
                    raise Lost("crash", "")
                data += chunk
            return bytes(data)

        magic, size = worker.HEADER.unpack(read(worker.HEADER.size))
        if magic == worker.MAGIC and size < MOST_MESSAGE_BYTES:
            data = read(size)
            with suppress(Exception):
                if isinstance(message := _PlainData(io.BytesIO(data)).load(), dict):
                    return message
        raise Lost("crash", "answered with garbage")

    def _lost(self, error: Exception) -> Lost:
        """Ends the child, and returns the error with its cause and its diagnostics filled in."""
        check, cause = (error.check, error.cause) if isinstance(error, Lost) else ("crash", "")
        status = self.stop(grace=0 if cause else 2)
        if status is None:
            with suppress(subprocess.TimeoutExpired):
                status = self._parent.wait(1)
        if not cause:
            cause = f"exited with status {status}"
            if status is not None and -status in signal.valid_signals():
                cause = f"died of {signal.Signals(-status).name}"
        time.sleep(0.02)  # its last words may still be in the pipe
        return Lost(check, cause, self.diagnostics())

    def diagnostics(self) -> str:
        """Returns what the worker last printed, without the frames of our own code."""
        output = _OUR_FRAMES.sub("", self._log.decode(errors="replace"))
        return f"{output.strip()}\n\n{self._note}".strip()

    def memory(self) -> int:
        """Returns the serving child's resident bytes, or 0 if there is none."""
        with suppress(psutil.Error):
            return psutil.Process(self.pid).memory_info().rss if self.pid else 0
        return 0

    def stop(self, grace: float = 0) -> int | None:
        """Ends the serving child, if there is one, and returns its exit status.

        A child that is dying already gets `grace` seconds, so that the status is its own.
        """
        pid = self.pid
        self.pid = status = None
        if pid is not None:
            if not self._has_ended(grace) and self._holds_device:
                self._ask_to_end(pid)
            for kill in (os.killpg, os.kill):
                with suppress(ProcessLookupError, PermissionError):
                    kill(pid, signal.SIGKILL)
            with suppress(Lost, OSError):
                status = self._receive(self._control, self._parent.pid, 30).get("status")
        if self._channel:
            self._channel.close()
            self._channel = None
        return status

    def _has_ended(self, seconds: float) -> bool:
        return bool(select.select([self._control], [], [], seconds)[0])

    def _ask_to_end(self, pid: int) -> None:
        """Asks the child to exit, since a device whose owner is killed may stay locked."""
        with suppress(OSError):
            if self._channel:
                self._channel.shutdown(socket.SHUT_WR)
            if not self._has_ended(RELEASE_SECONDS):
                os.kill(pid, signal.SIGTERM)
                self._has_ended(RELEASE_SECONDS)

    def kill(self) -> None:
        """Kills the child and the parent. Unlike `close`, this is safe from any thread."""
        if self._holds_device and (pid := self.pid):
            with suppress(psutil.Error):
                psutil.Process(pid).terminate()
                psutil.Process(pid).wait(RELEASE_SECONDS)
        if self.pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._parent.kill()

    def close(self) -> None:
        if self._holds_device:
            self.stop()
        self.kill()
        self._parent.wait()
        for held in (self._control, self._channel, self._lease):
            if held:
                held.close()
        self.pid = self._channel = None


def _one_line(text: str) -> str:
    return " ".join(text.split())[:400]
