"""Where lanes run: in local processes, or on the workers of a Dask cluster."""

import ctypes
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import psutil

from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.worker import die_with_parent

Perform = Callable[[Any], Any]  # carries out a task, and gives the report
Reports = list[tuple[str, Any]]  # by lane; a string in place of a report says why the lane is lost
CLOSE_SECONDS = 90.0  # for a lane to end its task and give an accelerator back
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # options of glibc's `mallopt`
KEPT_BYTES = 2**25  # as far as glibc would raise both by itself


class Interim(NamedTuple):
    """What a lane says in the middle of a task. It comes among the reports, and ends no task."""

    news: Any


_CHANNEL: ContextVar[Connection | None] = ContextVar("channel", default=None)  # of a local lane


def tell_campaign(news: Any) -> None:
    """Sends an `Interim` from inside a task. A lane on a cluster has no way to, and does not."""
    if channel := _CHANNEL.get():
        channel.send(Interim(news))


class Host(Protocol):
    """Carries out the tasks of a campaign's lanes. A lane keeps its state from task to task."""

    slots: int  # how many tasks may be under way at once

    def submit(self, key: str, task: Any) -> None:
        """Gives a task to the lane `key`, which must be idle, and returns at once."""

    def collect(self, timeout: float) -> Reports:
        """The reports that arrive within `timeout`, each with its lane's key."""

    def close(self) -> None:
        """Ends the lanes and their workers."""


def _serve(channel: Connection, perform: Perform, clean_up: Callable[[], None]) -> None:
    """Runs in a lane's process, and carries out tasks until it is sent None."""
    die_with_parent()
    _CHANNEL.set(channel)
    for number in (signal.SIGINT, signal.SIGTERM):  # the campaign decides when a lane ends
        signal.signal(number, lambda *_: None)
    with suppress(EOFError, OSError):
        while (task := channel.recv()) is not None:
            channel.send(perform(task))
        clean_up()


class LocalHost:
    """A process for each lane, since drawing and the reference take as long as an eager kernel."""

    def __init__(
        self,
        slots: int,
        keys: list[str],
        perform: Perform,
        clean_up: Callable[[], None],
        *,
        on_accelerator: bool,
    ) -> None:
        self.slots = slots
        self._on_accelerator = on_accelerator
        self._lanes: dict[str, tuple[BaseProcess, Connection]] = {}
        self._busy: dict[Any, str] = {}
        context = multiprocessing.get_context("fork")  # before any thread or store exists
        for key in keys:
            host_end, lane_end = context.Pipe()
            process = context.Process(
                target=_serve, args=[lane_end, perform, clean_up], daemon=True
            )
            process.start()
            lane_end.close()
            self._lanes[key] = process, host_end

    def submit(self, key: str, task: Any) -> None:
        channel = self._lanes[key][1]
        self._busy[channel] = key
        with suppress(OSError):  # collect() will say that it is gone
            channel.send(task)

    def collect(self, timeout: float) -> Reports:
        reports = []
        for channel in wait(list(self._busy), timeout):
            assert isinstance(channel, Connection)
            try:
                report = channel.recv()
            except (EOFError, OSError):
                report = "its search process was killed"
            reports.append((self._busy[channel], report))
            if not isinstance(report, Interim):
                del self._busy[channel]
        return reports

    def close(self) -> None:
        for process, channel in self._lanes.values():
            if self._on_accelerator:  # a device whose owner is killed may stay locked
                with suppress(EOFError, OSError):
                    while channel in self._busy and channel.poll(CLOSE_SECONDS):
                        if not isinstance(channel.recv(), Interim):
                            break
                    channel.send(None)
                process.join(CLOSE_SECONDS)
            with suppress(psutil.Error):  # a worker dies with its parent, but its compiler does not
                for descendant in reversed(psutil.Process(process.pid).children(recursive=True)):
                    with suppress(psutil.Error):
                        descendant.kill()
            process.kill()
            channel.close()
        for process, _ in self._lanes.values():
            process.join()


def _perform_on_cluster(perform: Perform, task: Any) -> Any:
    """Carries out a task on a Dask worker, with glibc's usual reuse of freed memory.

    Dask has its workers return each freed array to the system, at a cost of page faults.
    """
    if os.environ.pop("MALLOC_TRIM_THRESHOLD_", None):
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, KEPT_BYTES)
    return perform(task)


class DaskHost:
    """Each lane stays on one Dask worker. If that is lost, the lane starts again on another."""

    PATIENCE_SECONDS = 120.0  # for a cluster without workers

    def __init__(
        self,
        address: str,
        slots: int | None,
        perform: Perform,
        clean_up: Callable[[], None],
        *,
        on_accelerator: bool = False,
    ) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise Unavailable("--scheduler needs Dask: pip install 'dask[distributed]'") from None
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
            self._client.wait_for_workers(1, timeout=self.PATIENCE_SECONDS)
        except (OSError, ValueError, TimeoutError) as error:
            raise Unavailable(
                f"no Dask cluster with workers answers at {address}: {error}"
            ) from None
        self._perform, self._clean_up = perform, clean_up
        self._on_accelerator = on_accelerator
        self._owners: dict[str, str] = {}  # the Dask worker that has each machine's accelerator
        # A Dask worker's threads share one interpreter lock, so each worker is one slot.
        count = len(self._workers())
        self.slots = min(slots or count, count) if on_accelerator else slots or count
        self._homes: dict[str, str] = {}  # each lane's Dask worker
        self._busy: dict[Any, tuple[str, Any]] = {}
        self._staffed_at = time.monotonic()  # when the cluster last had a worker
        self._has_news = threading.Event()

    def _workers(self) -> list[str]:
        """Returns the addresses of the Dask workers that may take a lane.

        For an accelerator that is one on each machine, and the same one for as long as it lives.
        """
        workers = list(self._client.nthreads())
        if not self._on_accelerator:
            return workers
        self._owners = {host: each for host, each in self._owners.items() if each in workers}
        for each in workers:
            self._owners.setdefault(urlsplit(each).hostname or "", each)
        return list(self._owners.values())

    def submit(self, key: str, task: Any) -> None:
        workers = self._workers()
        if self._homes.get(key) not in workers and workers:
            self._homes[key] = min(workers, key=list(self._homes.values()).count)
        # With no worker left, it waits for a name that none has, until collect() finds it a home.
        home = [self._homes.get(key, key)]
        future = self._client.submit(
            _perform_on_cluster, self._perform, task, workers=home, pure=False
        )
        future.add_done_callback(lambda _: self._has_news.set())
        self._busy[future] = key, task

    def collect(self, timeout: float) -> Reports:
        """Returns the reports that have arrived, and resubmits each task whose worker is lost."""
        self._has_news.wait(timeout)  # distributed.wait works only with a default client
        self._has_news.clear()
        try:
            workers = self._client.nthreads()
        except Exception:
            workers = {}
        if workers:
            self._staffed_at = time.monotonic()
        is_dead = (
            time.monotonic() - self._staffed_at > self.PATIENCE_SECONDS
            or self._client.status == "closed"
        )
        reports = []
        for future, (key, task) in list(self._busy.items()):
            report = None
            if future.status == "finished":
                with suppress(Exception):
                    report = future.result(timeout=10)
            elif is_dead or (future.status == "error" and self._homes.get(key) in workers):
                cause = "no Dask worker is left" if is_dead else repr(future.exception())
                report = f"the cluster failed: {cause}"
            if report is not None:
                del self._busy[future]
                reports.append((key, report))
            elif workers and (self._homes.get(key) not in workers or future.cancelled()):
                del self._busy[future]
                future.cancel()
                self.submit(key, task)
        return reports

    def close(self) -> None:
        patience = CLOSE_SECONDS if self._on_accelerator else 2
        with suppress(Exception):
            self._client.run(self._clean_up, on_error="ignore", callback_timeout=patience)
        self._client.close(timeout=1)
