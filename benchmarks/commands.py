"""Measures whole commands as a user runs them: those of `make fuzz`, on an empty store."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from subprocess import PIPE

from poolfuzz.findings.review.catalogue import catalogue
from poolfuzz.fuzz.runtime.target import Target

POOLFUZZ = (sys.executable, "-m", "poolfuzz")
FUZZED = ("torch", "xla", "xla-nofunc", "torchax", "jax")  # as in the Makefile


@contextmanager
def _campaign(seed: int) -> Iterator[subprocess.Popen[str]]:
    """Starts the run of `make fuzz` with --json, and ends it on leaving if it still runs."""
    backends = [f"--backend={name}" for name in FUZZED]
    command = [*POOLFUZZ, "run", *backends, "--time=3m", f"--seed={seed}", "--json"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=PIPE, stderr=PIPE, text=True) as process,
    ):
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
                process.communicate()


def first_cause(seeds: int) -> None:
    """Prints the wait for a first cause. That for `import torch` shows how fast the machine is."""
    print("Seconds to import torch, and from the commands of `make fuzz` to a first cause.")
    ratios = []
    for seed in range(1, seeds + 1):
        began = time.monotonic()
        subprocess.run([Target().interpreter, "-c", "import torch"], check=True)
        import_seconds = time.monotonic() - began
        began = time.monotonic()
        subprocess.run([*POOLFUZZ, "setup", *FUZZED], check=True, stdout=PIPE)
        with _campaign(seed) as process:
            if not any(line.startswith("new ") for line in process.stderr or ()):
                raise SystemExit(f"poolfuzz ended with status {process.wait()} and no new cause")
            cause_seconds = time.monotonic() - began
        ratios.append(cause_seconds / import_seconds)
        print(f"  {import_seconds:5.1f} {cause_seconds:5.1f}", flush=True)
    print(f"  the median is {median(ratios):.1f} times the import\n")


def causes_found(seeds: int) -> None:
    """Prints how many distinct causes a run finds.

    A cause counts as the catalogue's if the catalogue has its id or one of its findings. So two
    causes of the run that the catalogue holds to be one count once.
    """
    print("Distinct causes from the run of `make fuzz`, counted by the catalogue.")
    for seed in range(1, seeds + 1):
        began = time.monotonic()
        with _campaign(seed) as process:
            run = json.loads(process.communicate()[0])
        listed = set()
        others = 0
        for cause in run["causes"]:
            entries = filter(None, map(catalogue().cause, (cause["id"], *cause["findings"])))
            if entry := next(entries, None):
                listed.add(entry.id)
            else:
                others += 1
        pending = sum(not finding["minimized"] for finding in run["findings"])
        print(
            f"  seed {seed}: {len(listed)} listed and {others} others,"
            f" {pending} pending, in {time.monotonic() - began:.0f} s",
            flush=True,
        )
