"""One search, by poolfuzz or by the baseline, measured in a process of its own.

bench.py starts the process and sends a Request. For each case that fails, the process sends the
case back, and is told which of the wanted faults it shows. Its last message is the Figures.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal

import psutil

from poolfuzz.benchmarks.baseline import Baseline
from poolfuzz.benchmarks.memory import memory
from poolfuzz.cases import Case, parse
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.batching import Batcher
from poolfuzz.fuzz.search.campaign import Campaign
from poolfuzz.fuzz.search.options import Options
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.triage import Triage

Tool = Literal["poolfuzz", "baseline", "unbatched"]  # the last compiles each program alone
SAMPLE_EVERY_SECONDS = 5


@dataclass(frozen=True)
class Request:
    """What to search, with what, and for how long."""

    backend: str
    seconds: float
    tool: Tool = "poolfuzz"
    cores: Sequence[int] = ()  # the process is kept to these, and runs one job for each
    seed: int = 1
    wanted: int = 0  # it stops after this many distinct faults; with 0, only rates are measured
    preload: str | None = None  # a file of planted faults
    plant: str = ""  # the one to plant, as the variable PLANTED names it
    scheduler: str | None = None


@dataclass(frozen=True)
class Figures:
    """What was measured. The rates are for one second of search."""

    programs: float
    comparisons: float
    framework_share: float  # of the time spent
    peak_bytes: int
    times: dict[str, float]  # by fault: the seconds of search until a case first failed of it


class Stopwatch:
    """Notes when each fault is first seen. As a campaign's watcher, it also samples the memory."""

    def __init__(self, parent: Connection, wanted: int) -> None:
        self._parent, self._wanted = parent, wanted
        self.times: dict[str, float] = {}
        self.peak_bytes = 0
        # Lanes are other processes, so they tell of their failures through a file.
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self._partial_line = ""
        self._sampled_at = 0.0

    def note_failure(self, case: Case, seconds: float) -> bool:
        """Notes the faults that a failing case shows. Returns whether all wanted ones are seen."""
        self._parent.send(case)
        for fault in self._parent.recv():
            self.times[fault] = min(seconds, self.times.get(fault, seconds))
        return 0 < self._wanted <= len(self.times)

    def announce(self, cause: Cause, finding: Finding) -> None:
        pass

    def update(self, campaign: Campaign) -> None:
        if not self._wanted and time.monotonic() - self._sampled_at > SAMPLE_EVERY_SECONDS:
            self._sampled_at = time.monotonic()
            self.peak_bytes = max(self.peak_bytes, memory(psutil.Process()))
        *lines, self._partial_line = (self._partial_line + self._log.read()).split("\n")
        for line in lines:
            data, seconds = json.loads(line)
            campaign.interrupted |= self.note_failure(parse(data), seconds)

    def overhear_triage(self) -> None:
        """Patches Triage.add, so that the lanes that are forked later log the search's failures.

        A fault then counts when a case first fails of it, as it does for the baseline, and not
        when it has been minimized.
        """
        add, path = Triage.add, self._log.name

        def logged(triage: Triage, failure: Failure) -> bool:
            if (case := failure.verdict.case) and sys._getframe(1).f_code.co_name == "_report":
                with open(path, "ab", buffering=0) as log:
                    log.write(json.dumps([case.to_json(), failure.found_after]).encode() + b"\n")
            return add(triage, failure)

        Triage.add = logged  # type: ignore[assignment, method-assign]


def _measure_baseline(request: Request, watch: Stopwatch) -> Figures:
    baseline = Baseline(request.backend, request.preload)
    baseline.search(request.seed, request.seconds, watch.note_failure)
    return Figures(
        programs=len(baseline.programs) / baseline.seconds,
        comparisons=len(baseline.inputs) / baseline.seconds,
        framework_share=baseline.framework_seconds / baseline.seconds,
        peak_bytes=baseline.peak_bytes,
        times=watch.times,
    )


def _measure_campaign(request: Request, watch: Stopwatch) -> Figures:
    if request.wanted:
        watch.overhear_triage()
    if request.tool == "unbatched":
        Batcher.is_due = lambda *_: False  # type: ignore[method-assign]
    with tempfile.TemporaryDirectory() as store:
        options = Options(
            targets=(Target(request.backend, preload=request.preload),),
            store=Path(store),
            seed=request.seed,
            seconds=request.seconds,
            minimize_seconds=0,
            jobs=len(request.cores),
            scheduler=request.scheduler,
        )
        campaign = Campaign(options, watch)
        campaign.execute()
    if campaign.run.problems and not campaign.interrupted:
        raise SystemExit("\n".join(campaign.run.problems))
    tally = campaign.run.backends[request.backend]
    cpu_seconds = tally.framework_cpu_seconds + tally.host_cpu_seconds
    return Figures(
        programs=tally.programs / campaign.run.seconds,
        comparisons=tally.comparisons / campaign.run.seconds,
        framework_share=tally.framework_cpu_seconds / max(cpu_seconds, 1e-9),
        peak_bytes=watch.peak_bytes,
        times=watch.times,
    )


def main(descriptor: int) -> None:
    """Serves one request on the connection with this file descriptor, and ends the process."""
    parent = Connection(descriptor)
    request = parent.recv()
    os.sched_setaffinity(0, request.cores)
    measure = _measure_baseline if request.tool == "baseline" else _measure_campaign
    parent.send(measure(request, Stopwatch(parent, request.wanted)))
    os._exit(0)
