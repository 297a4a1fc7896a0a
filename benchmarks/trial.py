"""One measurement, in a process of its own. It prints one JSON object."""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from baseline import Baseline  # type: ignore[import-not-found]

from poolfuzz.backends import registry
from poolfuzz.cases.features import features
from poolfuzz.cases.model import Case
from poolfuzz.cases.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.campaign import Campaign, Options
from poolfuzz.fuzz.process import Launch
from poolfuzz.fuzz.runner import Runner

# For each live fault of torch_xla: the operator family, and what a failure must have to be it.
XLA_FAULTS = {
    "dilated-max-gradient": ("max_?pool", {"dilation > 1", "derivative"}),
    "divisor-under-ceil-mode": ("avg_?pool", {"divisor_override", "ceil_mode"}),
    "nan-in-window": ("max_?pool", {"NaN"}),
    "kernel-wider-than-input": ("pool", {"kernel wider than input"}),
    "as-strided-after-offset": ("as_strided", set()),
}


def memory(root: psutil.Process) -> int:
    """Proportional set size, which counts the pages that processes share only once."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        try:
            total += process.memory_full_info().pss
        except psutil.Error:
            continue
    return total


class Stopwatch:
    """Notes when each fault is first seen."""

    def __init__(self, blame: Callable[[Case], list[str]], wanted: int) -> None:
        self.blame, self.wanted = blame, wanted
        self.times: dict[str, float] = {}
        self.peak = 0
        self._seen: set[tuple[str, bool]] = set()
        self._sampled = 0.0

    def is_enough(self, case: Case, seconds: float) -> bool:
        for fault in self.blame(case):
            self.times[fault] = min(seconds, self.times.get(fault, seconds))
        return 0 < self.wanted <= len(self.times)

    def announce(self, finding: Finding) -> None:
        pass

    def update(self, campaign: Campaign) -> None:
        if not self.wanted and time.monotonic() - self._sampled > 5:
            self._sampled, self.peak = time.monotonic(), max(self.peak, memory(psutil.Process()))
        for finding in list(campaign.ledger.findings.values()):
            if (key := (finding.id, finding.minimized)) not in self._seen:
                self._seen.add(key)
                campaign.interrupted |= self.is_enough(finding.case, finding.found_after_seconds)


def _xla_blame(case: Case) -> list[str]:
    """Only a failure that fits exactly one of the faults counts for it."""
    has, ops = features(Plan(case)), " ".join(step.op.lower() for step in case.steps)
    fits = [name for name, (op, needs) in XLA_FAULTS.items() if re.search(op, ops) and needs <= has]
    return fits if len(fits) == 1 and not has & {"torch.func", "invalid"} else []


def trial(
    tool: str,
    backends: list[str],
    seed: int,
    seconds: float,
    planted: str | None,
    jobs: int,
    scheduler: str | None,
) -> dict[str, Any]:
    if planted:
        clean = Runner(registry.backend("torch"), Launch())
        clean.restart()
        watch = Stopwatch(lambda case: ["planted"] * (clean.replay(case).status == "pass"), 1)
    else:
        watch = Stopwatch(_xla_blame if backends == ["xla"] else lambda case: [], 0)
    if tool == "baseline":
        baseline = Baseline(backends[0], planted)
        baseline.search(seed, seconds, watch.is_enough)
        counts = (len(baseline.programs), len(baseline.inputs), baseline.seconds)
        share, peak = baseline.framework_seconds / baseline.seconds, memory(psutil.Process())
    else:
        with tempfile.TemporaryDirectory() as store:
            options = Options(
                tuple(backends),
                Path(store),
                seed,
                launch=Launch(preload=planted),
                seconds=seconds,
                minimize_seconds=0,
                jobs=jobs,
                scheduler=scheduler,
            )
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
    request = json.loads(sys.argv[1])
    os.sched_setaffinity(0, request.pop("cores"))
    print("\n" + json.dumps(trial(**request)), flush=True)
    os._exit(0)
