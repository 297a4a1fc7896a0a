"""The life of a worker: its start, its health check, and its replacement."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.families import HEALTH_CHECKS
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.build import plainest
from poolfuzz.fuzz.runtime.process import NotInstalled, WorkerProcess
from poolfuzz.fuzz.runtime.running.exchange import BrokenEnvironment, Exchange
from poolfuzz.fuzz.runtime.target import Target

MOST_GROWTH_BYTES = 150 * 2**20
MOST_GROWTH_BYTES_ON_ACCELERATOR = 2**31  # there, a new worker is slow to get the device
REMEMBERED_CALLS = 8


class Supervisor:
    """Keeps a healthy worker for one target. Use it in a `with` block, or `close` it.

    Anyone may call `worker.stop()` between programs: `ensure_started` then brings a fresh one.
    With `lazy`, the worker puts off its slow imports. With `keeps_outputs`, the verdict on a
    failure holds what the backend returned. Raises Unavailable if the interpreter does not run.
    """

    def __init__(self, target: Target, *, lazy: bool = False, keeps_outputs: bool = False) -> None:
        self.target, self.backend = target, target.backend
        self.worker = WorkerProcess(target, lazy=lazy)
        self.exchange = Exchange(target, self.worker, keeps_outputs=keeps_outputs)
        self.usage, self.observe = self.exchange.usage, self.exchange.observe
        self._calls: deque[Case] = deque(maxlen=REMEMBERED_CALLS)  # the worker's latest
        self._programs_served = self._settled_memory = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.worker.close()

    def start(self) -> None:
        """Shows that the target works, before anything is blamed on it. Raises Unavailable."""
        self._restart()

    def ensure_started(self) -> None:
        """Starts a worker unless one is serving. Raises Unavailable."""
        if self.worker.pid is None:
            self._restart()

    @contextmanager
    def without_preload(self) -> Iterator[None]:
        """Inside this block, the workers are new ones that have not run the preload."""
        self.worker.stop()
        self.worker.skips_preload = True
        try:
            yield
        finally:
            self.worker.skips_preload = False
            self.worker.stop()

    def _restart(self) -> None:
        """Starts a fresh worker, which must pass one of a few plain cases. Raises Unavailable."""
        self._programs_served = self._settled_memory = 0
        self._calls.clear()
        problems = []
        self.worker.start()
        ops = [op for op in HEALTH_CHECKS if op in self.backend.ops] or self.backend.ops[:4]
        if self.backend.own_function:  # if it fails the plainest call, that is a finding
            ops = [op for op in HEALTH_CHECKS if op not in self.backend.ops]
        dtype = "float32" if "float32" in self.backend.dtypes else self.backend.dtypes[0]
        timeout = max(self.target.timeout, self.target.budget.least_start_seconds)
        for op in ops:
            if self.worker.pid is None:
                self.worker.start()
            try:
                verdict = self.exchange.run_plain(plainest(op, dtype), timeout)
            except BrokenEnvironment as error:
                raise NotInstalled(str(error)) from None
            if verdict.status == "pass":
                return
            problems.append(f"{op}: {verdict.mismatch}")
        raise Unavailable(f"no plain case passes ({problems[0]})")

    @property
    def is_fresh(self) -> bool:
        """Whether the next case will be its worker's first."""
        return self.worker.pid is None or not self._calls

    @property
    def usual_seconds(self) -> float:
        """About the longest that a recent program took."""
        return self.usage.usual_seconds

    def note_calls(self, cases: Sequence[Case]) -> None:
        """Records what the worker is about to run, since a later failure may depend on it."""
        self._calls.extend(cases)

    def recycle_if_grown(self) -> None:
        """Counts a program, and now and then stops a worker whose caches have grown too large."""
        self._programs_served += 1
        if self._programs_served % self.target.budget.programs_per_memory_check == 0:
            memory = self.worker.memory()
            self._settled_memory = self._settled_memory or memory
            on_accelerator = self.target.is_accelerator
            most = MOST_GROWTH_BYTES_ON_ACCELERATOR if on_accelerator else MOST_GROWTH_BYTES
            if memory > self._settled_memory + most:
                self.worker.stop()
