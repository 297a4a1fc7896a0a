"""Whole commands, as a user waits for them: beside the first release, and beside an import."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path
from statistics import median
from subprocess import PIPE
from typing import Any

import psutil
from memory import memory  # type: ignore[import-not-found]

from poolfuzz.backends.stacks import STACKS, Stack
from poolfuzz.findings.review.catalogue import catalogue
from poolfuzz.fuzz.runtime.installing import Uv
from poolfuzz.fuzz.runtime.setup import recipe_for, set_up
from poolfuzz.fuzz.runtime.target import Target

RELEASE, LATEST = "0980cbe", "5fb5a2d"
ROOT = Path(__file__).resolve().parent.parent
FUZZED = ("torch", "xla", "xla-nofunc", "torchax", "jax")
RELEASED_BACKENDS = (
    *(*FUZZED, "torch-meta", "torch-aot", "torch-inductor", "iree"),
    *("mlir-linalg", "mlir-tosa", "mlir-stablehlo", "mlir-shapes"),
)


@cache
def released_folder(commit: str = RELEASE) -> Path:
    """It holds that commit as the package `poolfuzz`."""
    package = ROOT / "build" / commit / "poolfuzz"
    package.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=PIPE).stdout
    subprocess.run(["tar", "-x"], cwd=package, input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", package], check=True)
    return package.parent


@cache
def released_python() -> str:
    """One environment with the frameworks that the release pinned, for both to run in."""
    lines = (released_folder() / "poolfuzz" / "constraints.txt").read_text().splitlines()
    pins = [pin for line in lines if (pin := line.partition("#")[0].strip())]
    stack = Stack("released", [*pins, "setuptools", "ml-dtypes"], python=STACKS["xla"].python)
    return str(set_up(recipe_for(stack, uv := Uv()), uv, print))


@contextmanager
def _run(*arguments: str | Path, released: str | None = None) -> Iterator[psutil.Popen]:
    """`poolfuzz run` on an empty store, of the work tree or of the commit `released`."""
    environment = os.environ | ({"PYTHONPATH": str(released_folder(released))} if released else {})
    command = [sys.executable, "-m", "poolfuzz", "run", *arguments]
    pipes: dict[str, Any] = {"stdout": PIPE, "stderr": PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        psutil.Popen(command, cwd=folder, env=environment, **pipes) as process,
    ):
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
                process.communicate()


def _wait_for(process: psutil.Popen, pattern: str) -> float:
    """The time, by time.monotonic(), of the next line of its log that matches."""
    if not any(re.match(pattern, line) for line in process.stderr):
        raise SystemExit(f"poolfuzz ended with status {process.wait()} before {pattern!r}")
    return time.monotonic()


def _each(option: str, values: Sequence[str]) -> list[str]:
    return [f"{option}={value}" for value in values]


def start() -> None:
    print(f"Seconds until the search starts, on 13 backends with the known list of {RELEASE}.")
    known = released_folder() / "poolfuzz" / "ci" / "known.toml"
    arguments = ["--python", released_python(), "--known", str(known), "--time", "10m"]
    arguments += _each("--backend", RELEASED_BACKENDS)
    began = time.monotonic()
    with _run(*arguments, released=RELEASE) as process:
        theirs = _wait_for(process, "searching") - began
        their_bytes = memory(process)
    began = time.monotonic()
    with _run(*arguments) as process:
        first = _wait_for(process, "starting and searching") - began
        last = _wait_for(process, "searching") - began
        our_bytes = memory(process)
    print(f"  {RELEASE}: {theirs:.1f}, with {their_bytes / 1e9:.2f} GB")
    print(f"  on the first backend: {first:.1f}, {theirs / first:.1f} times sooner")
    print(f"  on all: {last:.1f}, {theirs / last:.2f} times sooner, {our_bytes / 1e9:.2f} GB\n")


def first_cause(seeds: int) -> None:
    print("Seconds to import torch, and from the commands of `make fuzz` to a first cause.")
    ratios = []
    for seed in range(1, seeds + 1):
        began = time.monotonic()
        subprocess.run([Target().interpreter, "-c", "import torch"], check=True)
        imported, began = time.monotonic() - began, time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "poolfuzz", "setup", *FUZZED], check=True, stdout=PIPE
        )
        with _run(*_each("--backend", FUZZED), "--time", "3m", f"--seed={seed}") as process:
            found = _wait_for(process, "new ") - began
        ratios.append(found / imported)
        print(f"  {imported:5.1f} {found:5.1f}", flush=True)
    print(f"  the median is {median(ratios):.1f} times the import\n")


def listed_start() -> None:
    print("Seconds until the backends of `make fuzz` are all searching, with the shipped list.")
    times = []
    for commit in (LATEST, None):
        known = (released_folder(commit) / "poolfuzz" if commit else ROOT) / "ci" / "known.toml"
        began = time.monotonic()
        with _run(*_each("--backend", FUZZED), "--known", known, released=commit) as process:
            times.append(_wait_for(process, "searching") - began)
    print(f"  {LATEST}: {times[0]:.1f}; now: {times[1]:.1f}, {times[1] / times[0]:.2f} of that\n")


def causes_found(seeds: int) -> None:
    """A cause is counted as the catalogue's that has its id or one of its findings, if any does."""
    print("Distinct causes from the run of `make fuzz`, counted by the catalogue.")
    for seed, commit in product(range(1, seeds + 1), (LATEST, None)):
        arguments = (*_each("--backend", FUZZED), "--time=3m", f"--seed={seed}", "--json")
        began = time.monotonic()
        with _run(*arguments, released=commit) as process:
            run = json.loads(process.communicate()[0])
        listed, others = set(), 0
        for cause in run["causes"]:
            entries = filter(None, map(catalogue().cause, (cause["id"], *cause["findings"])))
            if entry := next(entries, None):
                listed.add(entry.id)
            else:
                others += 1
        pending = sum(not finding["minimized"] for finding in run["findings"])
        print(
            f"  seed {seed}, {commit or 'now'}: {len(listed)} listed and {others} others,"
            f" {pending} pending, in {time.monotonic() - began:.0f} s",
            flush=True,
        )


def released_rates(seconds: float, core: int) -> dict[str, float]:
    """Of `torch`, as benchmarks/trial.py gives them."""
    options = ("--backend=torch", "--jobs=1", "--seed=1", "--minimize-time=0", "--json")
    python, peak = released_python(), 0
    with _run(*options, "--python", python, f"--time={seconds}s", released=RELEASE) as process:
        process.cpu_affinity([core])
        _wait_for(process, "searching")
        for _ in range(int(seconds / 5)):
            peak = max(peak, memory(process))
            time.sleep(5)
        run = json.loads(process.communicate()[0])
    tally = run["backends"]["torch"]
    inside = tally["framework_cpu_seconds"]
    return {
        **{name: tally[name] / run["seconds"] for name in ("programs", "comparisons")},
        "framework_share": inside / (inside + tally["host_cpu_seconds"]),
        "peak_bytes": peak,
    }
