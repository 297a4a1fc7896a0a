"""One measurement, in a process of its own. It asks bench.py whose fault each failure is."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
from baseline import Baseline  # type: ignore[import-not-found]
from memory import memory  # type: ignore[import-not-found]

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.parsing import parse
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.batching import Batcher
from poolfuzz.fuzz.search.campaign import Campaign, Options
from poolfuzz.fuzz.triage.failure import Failure
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.strategies.programs import Space


class Stopwatch:
    """Notes when each fault is first seen."""

    def __init__(self, blame: Callable[[Case], list[str]], wanted: int) -> None:
        self.blame, self.wanted = blame, wanted
        self.times: dict[str, float] = {}
        self.peak = 0
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self._sampled, self._unfinished = 0.0, ""

    def is_enough(self, case: Case, seconds: float) -> bool:
        for fault in self.blame(case):
            self.times[fault] = min(seconds, self.times.get(fault, seconds))
        return 0 < self.wanted <= len(self.times)

    def announce(self, cause: Cause, finding: Finding) -> None:
        pass

    def update(self, campaign: Campaign) -> None:
        if not self.wanted and time.monotonic() - self._sampled > 5:
            self._sampled, self.peak = time.monotonic(), max(self.peak, memory(psutil.Process()))
        *lines, self._unfinished = (self._unfinished + self._log.read()).split("\n")
        for line in lines:
            data, seconds = json.loads(line)
            campaign.interrupted |= self.is_enough(parse(data), seconds)

    def overhear_triage(self) -> None:
        """A fault counts when a case first fails of it, as it does for the baseline."""
        add, name = Triage.add, self._log.name

        def logged(triage: Triage, failure: Failure) -> bool:
            if (case := failure.verdict.case) and sys._getframe(1).f_code.co_name == "_report":
                with open(name, "ab", buffering=0) as log:
                    log.write(json.dumps([case.to_json(), failure.found_after]).encode() + b"\n")
            return add(triage, failure)

        Triage.add = logged  # type: ignore[assignment, method-assign]


def trial(
    channel: Connection,
    tool: str,
    backends: list[str],
    seed: int,
    seconds: float,
    planted: str | None,
    jobs: int,
    scheduler: str | None,
    python: str | None,
    wanted: int,
) -> dict[str, Any]:
    """`wanted` is the number of faults after which it stops. bench.py names the tools."""

    def blame(case: Case) -> list[str]:
        channel.send(case)
        return list(channel.recv())

    watch = Stopwatch(blame, wanted)
    if tool == "baseline":
        baseline = Baseline(backends[0], planted)
        baseline.search(seed, seconds, watch.is_enough)
        counts = (len(baseline.programs), len(baseline.inputs), baseline.seconds)
        share, peak = baseline.framework_seconds / baseline.seconds, baseline.peak_bytes
    else:
        with tempfile.TemporaryDirectory() as store:
            options = Options(
                tuple(Target(name, python, preload=planted) for name in backends),
                Path(store),
                seed,
                space=Space(long=0, tails=0) if tool == "small" else Space(),
                seconds=seconds,
                minimize_seconds=0,
                jobs=jobs,
                scheduler=scheduler,
            )
            if wanted:
                watch.overhear_triage()
            if tool == "alone":
                Batcher.is_due = lambda *_: False  # type: ignore[method-assign]
            campaign = Campaign(options, watch)
            campaign.execute()
        if campaign.run.problems and not campaign.interrupted:
            raise SystemExit("\n".join(campaign.run.problems))
        tallies = campaign.run.backends.values()
        inside = sum(tally.framework_cpu_seconds for tally in tallies)
        share = inside / max(inside + sum(tally.host_cpu_seconds for tally in tallies), 1e-9)
        counts = (
            sum(tally.programs for tally in tallies),
            campaign.run.comparisons,
            campaign.run.seconds,
        )
        peak = watch.peak
    programs, comparisons, spent = counts
    rates = {"programs": programs / spent, "comparisons": comparisons / spent}
    return {**rates, "framework_share": share, "peak_bytes": peak, "times": watch.times}


if __name__ == "__main__":
    parent = Connection(int(sys.argv[1]))
    request = parent.recv()
    os.sched_setaffinity(0, request.pop("cores"))
    parent.send(trial(parent, **request))
    os._exit(0)
