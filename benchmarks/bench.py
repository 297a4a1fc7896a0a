"""`make bench`: poolfuzz beside the baseline and a release. See docs/performance.md."""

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
from functools import cache
from itertools import chain, product
from multiprocessing import Pipe
from pathlib import Path
from queue import SimpleQueue
from statistics import geometric_mean
from typing import Annotated, Any

import grouping  # type: ignore[import-not-found]
import release  # type: ignore[import-not-found]
import typer

from poolfuzz.backends import registry
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

CORES = sorted(os.sched_getaffinity(0))
PLANTS = Path(__file__).with_name("plants.py")
TOOLS = ("poolfuzz", "baseline")  # besides, poolfuzz with "small" cases, or each program "alone"
PARTS = (
    "start",
    "first-cause",
    "small",
    "faults",
    "two-cores",
    "xla",
    "together",
    "speed",
    "scaling",
    "grouping",
    "causes",
    "listed-start",
)
TOGETHER = ("onnxruntime", "executorch", "torch-inductor", "iree")
RATES = "Programs/s, comparisons/s, share of CPU time in the framework, peak GB."
_ONE_AT_A_TIME = threading.Lock()
# For each live fault of torch_xla: the operator family, and what a failure must have to be it.
XLA_FAULTS = {
    "dilated-max-gradient": ("max_?pool", {"dilation > 1", "derivative"}),
    "divisor-under-ceil-mode": ("avg_?pool", {"divisor_override", "ceil_mode"}),
    "nan-in-window": ("max_?pool", {"NaN"}),
    "kernel-wider-than-input": ("pool", {"kernel wider than input"}),
    "as-strided-after-offset": ("as_strided", set()),
}


def _xla_blame(case: Case) -> list[str]:
    """Only a failure that fits exactly one of the faults counts for it."""
    has, ops = features(Plan(case)), " ".join(step.op.lower() for step in case.steps)
    fits = [name for name, (op, needs) in XLA_FAULTS.items() if re.search(op, ops) and needs <= has]
    return fits if len(fits) == 1 and not has & {"torch.func", "invalid"} else []


def _planted_blame(case: Case) -> list[str]:
    with _ONE_AT_A_TIME:
        return ["planted"] * (_clean_torch().replay(case).status == "pass")


@cache
def _clean_torch() -> Runner:
    return Runner(Target())


def _interpreter(tool: str, backend: str) -> list[str]:
    """The baseline runs in the backend's environment, and borrows what that lacks from ours."""
    if tool != "baseline":
        return [sys.executable]
    borrowing = (
        f"import runpy, site, sys; site.addsitedir({sysconfig.get_path('purelib')!r});"
        f" sys.path.append({str(Path(__file__).parent)!r}); del sys.argv[0];"
        " runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    return [Target(backend).interpreter, "-c", borrowing]


def trial(
    tool: str,
    backend: str,
    cores: list[int],
    seconds: float,
    seed: int = 1,
    *,
    planted: Path | None = None,
    fault: str = "",
    scheduler: str | None = None,
    python: str | None = None,
    wanted: int = 0,
) -> Any:
    request = {
        "tool": tool,
        "backends": [backend],
        "cores": cores,
        "jobs": len(cores),
        "seconds": seconds,
        "seed": seed,
        "planted": planted and str(planted.absolute()),
        "scheduler": scheduler,
        "python": python,
        "wanted": wanted,
    }
    blame = _planted_blame if planted else _xla_blame if wanted else lambda case: []
    ours, theirs = Pipe()
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [
                *_interpreter(tool, backend),
                Path(__file__).with_name("trial.py"),
                str(theirs.fileno()),
            ],
            env=os.environ | ({"PLANTED": fault} if fault else {}),
            pass_fds=[theirs.fileno()],
            stdout=log,
            stderr=log,
        ),
    ):
        theirs.close()
        ours.send(request)
        try:
            while isinstance(message := ours.recv(), Case):
                ours.send(blame(message))
        except EOFError:
            log.seek(0)
            print(
                f"  ({tool} on {backend}, seed {seed}, failed: {log.read()[-400:]!r})", flush=True
            )
            return None
    return message


def side_by_side(
    backend: str, seconds: float, seeds: int = 1, tools: tuple[str, str] = TOOLS, **options: Any
) -> list[list[Any]]:
    """Each tool's trials. They take turns on each core, so that both tools meet the same noise."""
    free: SimpleQueue[int] = SimpleQueue()
    for core in CORES[:2]:
        free.put(core)

    def on_a_free_core(job: tuple[int, str]) -> Any:
        core = free.get()
        try:
            return trial(job[1], backend, [core], seconds, job[0], **options)
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(CORES[:2])) as pool:
        done = list(pool.map(on_a_free_core, product(range(1, seeds + 1), tools)))
    return [done[0::2], done[1::2]]


def _times(found: list[float], limit: float) -> str:
    return " ".join(f"{'>' * (t >= limit)}{t:.2f}".rjust(6) for t in found)


def _result_faults(planted: Path) -> list[str]:
    _clean_torch().start()  # in this thread: a worker dies with the one that started it
    faults = runpy.run_path(str(planted))["FAULTS"]
    return [name for name, fault in faults.items() if fault[1] == "result"]


def _print_times(
    name: str, results: list[list[Any]], fault: str, limit: float
) -> list[list[float]]:
    rows = [[min(limit, r["times"].get(fault, limit)) for r in row if r] for row in results]
    print(f"  {name:24}", " | ".join(_times(row, limit) for row in rows), flush=True)
    return rows


def _print_means(tables: list[list[list[float]]]) -> None:
    ours, theirs = (geometric_mean(chain(*rows)) for rows in zip(*tables))
    print(f"  geometric mean: {ours:.2f} | {theirs:.2f}, a ratio of {theirs / ours:.1f}\n")


def planted_faults(planted: Path, seeds: int, limit: float) -> None:
    print(f"Seconds to each planted fault: poolfuzz | the baseline. A miss counts as {limit:g}.")
    tables = []
    for name in _result_faults(planted):
        results = side_by_side("torch", limit, seeds, planted=planted, fault=name, wanted=1)
        tables.append(_print_times(name, results, "planted", limit))
    _print_means(tables)


def on_two_cores(planted: Path, limit: float) -> None:
    print("Seconds to each planted fault, for poolfuzz on two cores.")
    for name in _result_faults(planted):
        result = trial("poolfuzz", "torch", CORES[:2], limit, planted=planted, fault=name, wanted=1)
        _print_times(name, [[result]], "planted", limit)
    print()


def xla_faults(seeds: int, limit: float) -> None:
    print(f"Seconds to each fault of xla: poolfuzz | the baseline. A miss counts as {limit:g}.")
    results = side_by_side("xla", limit, seeds, wanted=len(XLA_FAULTS))
    _print_means([_print_times(name, results, name, limit) for name in XLA_FAULTS])


def _print_rates(backend: str, tools: tuple[str, str], results: list[Any]) -> None:
    for tool, r in zip(tools, results):
        if r:
            figures = f"{r['programs']:7.2f} {r['comparisons']:8.1f} {r['framework_share']:5.0%}"
            print(f"  {backend:15}{tool:9}{figures} {r['peak_bytes'] / 1e9:5.2f}", flush=True)
    if all(results):
        ratios = (results[0][key] / results[1][key] for key in ("programs", "comparisons"))
        print(f"  {backend:15}{'ratio':9}" + "{:7.2f} {:8.2f}".format(*ratios))


def rates(backends: Sequence[str], seconds: float, tools: tuple[str, str]) -> None:
    print(RATES)
    for backend in backends:
        _print_rates(backend, tools, [row[0] for row in side_by_side(backend, seconds, 1, tools)])
    print()


def small_cases(seconds: float) -> None:
    print(RATES)
    python = release.released_python()
    with ThreadPoolExecutor(len(CORES[:2])) as pool:
        ours = pool.submit(trial, "small", "torch", CORES[:1], seconds, python=python)
        theirs = pool.submit(release.released_rates, seconds, CORES[:2][-1])
    _print_rates("torch", ("poolfuzz", release.RELEASE), [ours.result(), theirs.result()])
    print()


def scaling(seconds: float) -> None:
    from distributed import LocalCluster

    one, two = (trial("poolfuzz", "torch", CORES[:n], seconds)["comparisons"] for n in (1, 2))
    os.sched_setaffinity(0, CORES[:2])
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        dask = trial("poolfuzz", "torch", CORES[:2], seconds, scheduler=cluster.scheduler_address)[
            "comparisons"
        ]
    print(f"Comparisons/s on torch: one core {one:.0f}; two {two:.0f}, {two / one:.2f} times that;")
    print(f"two Dask workers {dask:.0f}, {dask / two:.2f} times two cores.")


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(PARTS)}.")] = None,
    planted: Annotated[Path, typer.Option(help="A file of planted faults.")] = PLANTS,
    seeds: int = 5,
    limit: Annotated[float, typer.Option(help="Seconds for each planted fault.")] = 30,
    seconds: Annotated[float, typer.Option(help="Seconds for each rate.")] = 60,
    backend: Annotated[list[str] | None, typer.Option(help="Default: all.")] = None,
    store: Annotated[
        Path | None, typer.Option(help="For grouping: a folder of stores to reuse, or to fill.")
    ] = None,
) -> None:
    measurements: dict[str, Callable[[], None]] = {
        "start": release.start,
        "first-cause": lambda: release.first_cause(seeds),
        "small": lambda: small_cases(seconds),
        "faults": lambda: planted_faults(planted, seeds, limit),
        "two-cores": lambda: on_two_cores(planted, limit),
        "xla": lambda: xla_faults(seeds, seconds),
        "together": lambda: rates(backend or TOGETHER, 3 * seconds, ("poolfuzz", "alone")),
        "speed": lambda: rates(backend or list(registry.BUILT_IN), seconds, TOOLS),
        "scaling": lambda: scaling(seconds),
        "grouping": lambda: grouping.measure(
            {"poolfuzz": None, release.LATEST: release.released_folder(release.LATEST)}, store
        ),
        "causes": lambda: release.causes_found(seeds),
        "listed-start": release.listed_start,
    }
    if not planted.is_file():
        raise typer.BadParameter(f"there is no {planted}", param_hint="--planted")
    if unknown := set(parts or ()) - set(measurements):
        raise typer.BadParameter(f"there is no part {min(unknown)}", param_hint="PARTS")
    for part in parts or PARTS:
        measurements[part]()


if __name__ == "__main__":
    typer.run(main)
