"""`make bench`: measures poolfuzz, alone and beside a plain test. See docs/performance.md."""

import os
import re
import runpy
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import chain, product
from multiprocessing import Pipe
from pathlib import Path
from queue import SimpleQueue
from statistics import geometric_mean
from typing import Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.benchmarks import commands, grouping, locations
from poolfuzz.benchmarks.measurement import Figures, Request, Tool
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

CORES = sorted(os.sched_getaffinity(0))[:2]
PLANTS = Path(__file__).with_name("plants.py")
PARTS = "first-cause faults two-cores xla batches speed scaling grouping locations causes"
BATCHING = ("onnxruntime", "executorch", "torch-inductor", "iree")
_ONE_AT_A_TIME = threading.Lock()  # two measurements share the one clean worker
# For each live fault of torch_xla: the operator family, and what a failure must have to be it.
XLA_FAULTS = {
    "dilated-max-gradient": ("max_?pool", {"dilation > 1", "derivative"}),
    "divisor-under-ceil-mode": ("avg_?pool", {"divisor_override", "ceil_mode"}),
    "nan-in-window": ("max_?pool", {"NaN"}),
    "kernel-wider-than-input": ("pool", {"kernel wider than input"}),
    "as-strided-after-offset": ("as_strided", set()),
}


def _xla_faults_in(case: Case) -> list[str]:
    """Returns the fault of xla that a failing case shows, unless it could be several or none."""
    present = features(Plan(case))
    ops = " ".join(step.op.lower() for step in case.steps)
    fitting = [
        name
        for name, (op, needed) in XLA_FAULTS.items()
        if re.search(op, ops) and needed <= present
    ]
    return fitting if len(fitting) == 1 and not present & {"torch.func", "invalid"} else []


def _faults_in(case: Case, request: Request) -> list[str]:
    """Returns the wanted faults that a failing case shows. For a plant, it must pass without."""
    if request.plant:
        with _ONE_AT_A_TIME:
            return [request.plant] if _clean_torch().replay(case).status == "pass" else []
    return _xla_faults_in(case) if request.wanted else []


@cache
def _clean_torch() -> Runner:
    return Runner(Target())


def measure(request: Request) -> Figures | None:
    """Runs one search in a new process. If that fails, prints why and returns None."""
    # The baseline runs in the backend's environment, and borrows what that lacks from ours.
    python = Target(request.backend).interpreter if request.tool == "baseline" else sys.executable
    channel, child_end = Pipe()
    source = (
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r});"
        f" from poolfuzz.benchmarks.measurement import main; main({child_end.fileno()})"
    )
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [python, "-P", "-c", source],
            env=os.environ | {"PLANTED": request.plant},
            pass_fds=[child_end.fileno()],
            stdout=log,
            stderr=log,
        ),
    ):
        child_end.close()
        channel.send(request)
        try:
            while not isinstance(message := channel.recv(), Figures):
                channel.send(_faults_in(message, request))
        except EOFError:
            log.seek(0)
            label = f"{request.tool} on {request.backend}, seed {request.seed}"
            print(f"  ({label}, failed: {log.read()[-400:]!r})", flush=True)
            return None
    return message


def side_by_side(request: Request, rival: Tool, seeds: int = 1) -> list[list[Figures]]:
    """Returns poolfuzz's figures and the rival's, each with one for every seed that ran.

    The searches take turns on two cores, one on each, so that both tools meet the same noise.
    """
    free: SimpleQueue[int] = SimpleQueue()
    for core in CORES:
        free.put(core)

    def on_a_free_core(job: tuple[int, Tool]) -> Figures | None:
        seed, tool = job
        core = free.get()
        try:
            return measure(replace(request, tool=tool, cores=[core], seed=seed))
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(CORES)) as pool:
        results = list(
            pool.map(on_a_free_core, product(range(1, seeds + 1), (request.tool, rival)))
        )
    return [list(filter(None, results[0::2])), list(filter(None, results[1::2]))]


def _plant_requests(planted: Path, limit: float) -> list[Request]:
    """Returns a search for each fault in the file that gives a wrong result."""
    _clean_torch().start()  # in this thread: a worker dies with the one that started it
    faults = runpy.run_path(str(planted))["FAULTS"]
    search = Request("torch", limit, cores=CORES, wanted=1, preload=str(planted.absolute()))
    return [replace(search, plant=name) for name, fault in faults.items() if fault[1] == "result"]


def _print_times(fault: str, results: list[list[Figures]], limit: float) -> list[list[float]]:
    """Prints and returns each tool's seconds to the fault, by seed. A miss counts as `limit`."""

    def cell(seconds: float) -> str:
        return f">{limit:.2f}".rjust(6) if seconds >= limit else f"{seconds:6.2f}"

    rows = [[min(limit, each.times.get(fault, limit)) for each in row] for row in results]
    print(f"  {fault:24}", " | ".join(" ".join(map(cell, row)) for row in rows), flush=True)
    return rows


def _print_means(tables: list[list[list[float]]]) -> None:
    """Prints each tool's mean over all faults and seeds. Each table is from `_print_times`."""
    ours, baseline = (geometric_mean(chain(*rows)) for rows in zip(*tables))
    print(f"  geometric mean: {ours:.2f} | {baseline:.2f}, a ratio of {baseline / ours:.1f}\n")


def planted_faults(planted: Path, seeds: int, limit: float) -> None:
    print(f"Seconds to each planted fault: poolfuzz | the baseline. A miss counts as {limit:g}.")
    tables = []
    for request in _plant_requests(planted, limit):
        results = side_by_side(request, "baseline", seeds)
        tables.append(_print_times(request.plant, results, limit))
    _print_means(tables)


def on_two_cores(planted: Path, limit: float) -> None:
    print("Seconds to each planted fault, for poolfuzz on two cores.")
    for request in _plant_requests(planted, limit):
        if figures := measure(request):
            _print_times(request.plant, [[figures]], limit)
    print()


def xla_faults(seeds: int, limit: float) -> None:
    print(f"Seconds to each fault of xla: poolfuzz | the baseline. A miss counts as {limit:g}.")
    results = side_by_side(Request("xla", limit, wanted=len(XLA_FAULTS)), "baseline", seeds)
    _print_means([_print_times(name, results, limit) for name in XLA_FAULTS])


def rates(backends: Sequence[str], seconds: float, rival: Tool) -> None:
    print("Programs/s, comparisons/s, share of CPU time in the framework, peak GB.")
    for backend in backends:
        ours, rivals = side_by_side(Request(backend, seconds), rival)
        for tool, results in (("poolfuzz", ours), (rival, rivals)):
            for each in results:
                speed = f"{each.programs:7.2f} {each.comparisons:8.1f}"
                cost = f"{each.framework_share:5.0%} {each.peak_bytes / 1e9:5.2f}"
                print(f"  {backend:19}{tool:9}{speed} {cost}", flush=True)
        if ours and rivals:
            programs = ours[0].programs / rivals[0].programs
            comparisons = ours[0].comparisons / rivals[0].comparisons
            print(f"  {backend:19}{'ratio':9}{programs:7.2f} {comparisons:8.2f}")
    print()


def scaling(seconds: float) -> None:
    from distributed import LocalCluster

    def comparisons(cores: list[int], scheduler: str | None = None) -> float:
        figures = measure(Request("torch", seconds, cores=cores, scheduler=scheduler))
        return figures.comparisons if figures else sys.exit(1)

    one, two = comparisons(CORES[:1]), comparisons(CORES)
    os.sched_setaffinity(0, CORES)  # the cluster inherits these
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        dask = comparisons(CORES, cluster.scheduler_address)
    print(f"Comparisons/s on torch: one core {one:.0f}; two {two:.0f}, {two / one:.2f} times that;")
    print(f"two Dask workers {dask:.0f}, {dask / two:.2f} times two cores.")


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Run any of: {PARTS}.")] = None,
    planted: Annotated[Path, typer.Option(help="Plant the faults of this file.")] = PLANTS,
    seeds: Annotated[int, typer.Option(help="Repeat with this many seeds.")] = 5,
    limit: Annotated[float, typer.Option(help="Seek each plant for this many seconds.")] = 30,
    seconds: Annotated[float, typer.Option(help="Search this many seconds for a rate.")] = 60,
    backend: Annotated[list[str] | None, typer.Option(help="Give only this one's rates.")] = None,
    store: Annotated[
        Path | None, typer.Option(help="For grouping, reuse this store, or fill it.")
    ] = None,
) -> None:
    """Run the named parts of the benchmark, or else all of them."""
    measurements: dict[str, Callable[[], None]] = {
        "first-cause": lambda: commands.first_cause(seeds),
        "faults": lambda: planted_faults(planted, seeds, limit),
        "two-cores": lambda: on_two_cores(planted, limit),
        "xla": lambda: xla_faults(seeds, seconds),
        "batches": lambda: rates(backend or BATCHING, 3 * seconds, "unbatched"),
        "speed": lambda: rates(backend or list(registry.BUILT_IN), seconds, "baseline"),
        "scaling": lambda: scaling(seconds),
        "grouping": lambda: grouping.measure(store),
        "locations": locations.measure,
        "causes": lambda: commands.causes_found(seeds),
    }
    if not planted.is_file():
        raise typer.BadParameter(f"there is no {planted}", param_hint="--planted")
    if unknown := set(parts or ()) - set(measurements):
        raise typer.BadParameter(f"there is no part {min(unknown)}", param_hint="PARTS")
    for part in parts or measurements:
        measurements[part]()


if __name__ == "__main__":
    typer.run(main)
