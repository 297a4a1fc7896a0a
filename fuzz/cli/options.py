"""The options that commands share, and how they read cases and print."""

import fnmatch
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from poolfuzz.cases import BadInput, Case, load
from poolfuzz.cases.model.errors import quoted
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import PRIORITIES, Priority
from poolfuzz.findings.storage.store import FILE_NAME, Store
from poolfuzz.findings.text import inert
from poolfuzz.fuzz.cli.ids import Named, is_absent, look_up

if TYPE_CHECKING:
    from poolfuzz.findings.review.known import Known
    from poolfuzz.fuzz.runtime.target import Target
    from poolfuzz.fuzz.runtime.verdict import Trial
    from poolfuzz.strategies.programs import Space

DEFAULT_STORE = Path(".poolfuzz")

# readable=False leaves permissions to the store: they are no fault of usage, and get status 3.
StoreDir = Annotated[
    Path, typer.Option("--store", metavar="DIR", readable=False, help="Where findings are kept.")
]
Backends = Annotated[
    list[str] | None,
    typer.Option("--backend", metavar="NAME", help="Repeatable. Default: every installed one."),
]
Python = Annotated[
    str | None,
    typer.Option("--python", metavar="PATH", help="The workers'. Default: what setup built."),
]
Device = Annotated[
    str, typer.Option("--device", metavar="NAME", help="cpu, cuda, tpu, or a vendor's.")
]
CaseDevice = Annotated[
    str | None, typer.Option("--device", metavar="NAME", help="Default: a finding's own, or cpu.")
]
Preload = Annotated[
    Path | None,
    typer.Option("--preload", metavar="FILE", help="Python to import in each worker first."),
]
Timeout = Annotated[
    str, typer.Option("--timeout", metavar="T", help="For one case; past it is a hang.")
]
Ops = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only these operators.")]
Dtypes = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these dtypes.")]
Transforms = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only under these; or none.")
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Default: a new one.")]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: the cores.")]
Cases = Annotated[int | None, typer.Option(min=1, metavar="N", help="Programs for each backend.")]
FailOn = Annotated[
    str, typer.Option(metavar="high|medium|low", help="The least priority that is red.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on Dask.")]
KnownFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Known faults.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]

_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def duration(text: str, option: str, *, may_be_zero: bool = False) -> float:
    """Seconds, from 90, 90s, 5m, 1.5h or 1h30m."""
    spelled = text.strip().lower()
    part = r"(\d+\.?\d*|\.\d+) ?(ms|sec|min|[smhd]|$) ?"
    seconds = sum(float(number) * _UNITS.get(unit, 1) for number, unit in re.findall(part, spelled))
    if (
        not re.fullmatch(f"({part})+", spelled)
        or not math.isfinite(seconds)
        or not (seconds or may_be_zero)
    ):
        raise BadInput(f"{option}: {quoted(text)} is not a length of time such as 90s, 5m or 2h")
    return seconds


def priority(name: str) -> Priority:
    from poolfuzz.cases.reading.plain import at, named

    with at("--fail-on"):
        return PRIORITIES[PRIORITIES.index(named(name, "priority", PRIORITIES))]


def interpreter(given: str, option: str) -> str:
    inside = Path(given, "bin", "python")
    # Not resolved: a virtual environment's interpreter is a link out of it.
    if (found := shutil.which(inside if os.path.isfile(inside) else given)) is None:
        raise BadInput(f"{option}: {given} is not an interpreter or a virtual environment")
    return os.path.abspath(found)


def target(
    python: str | None, device: str, preload: Path | None, timeout: str, prefix: str = "--"
) -> "Target":
    from poolfuzz.backends.devices import device_name
    from poolfuzz.fuzz.runtime.process import memory_limit
    from poolfuzz.fuzz.runtime.target import Target

    memory_limit()  # refuses a bad setting now, and not in the middle of the night
    python = None if python is None else interpreter(python, f"{prefix}python")
    if preload is not None and not os.path.isfile(preload):
        raise BadInput(f"{prefix}preload: {preload} is not a file that can be read")
    file = str(preload.absolute()) if preload else None
    seconds = duration(timeout, "--timeout")
    return Target(python=python, device=device_name(device), preload=file, timeout=seconds)


def stored_findings(store: Path) -> list[Finding]:
    if is_absent(store / FILE_NAME):
        return []
    with Store(store) as opened:
        return opened.findings()


def folder_of(context: typer.Context, given: Path) -> Path:
    """--store may stand before or after a subcommand."""
    return context.obj if given == DEFAULT_STORE and context.obj else given


class Wanted(NamedTuple):
    """A case that the user has named.

    For a cause's id, `finding` is its lead, which is moved to the backend at fault, and
    `cause.finding(finding.id)` is the same as it was seen. A file has neither a finding nor a
    cause, and a pending finding has no cause.
    """

    label: str
    case: Case
    finding: Finding | None = None
    cause: Cause | None = None

    @property
    def sighting(self) -> Finding | None:
        """The finding on the backend on which it was seen."""
        return self.cause.finding(self.finding.id) if self.cause and self.finding else self.finding


def case_or_finding(argument: str, store: Path) -> Wanted:
    """What a file holds, or else what an id of the store or of the catalogue stands for."""
    if not is_absent(argument):
        return Wanted(argument, load(argument))
    finding, cause, _ = look_up(argument, store) or Named(None, None)
    if finding is None and cause:
        finding = cause.lead
    if finding is None:
        raise BadInput(
            f"{argument}: there is no such file, and no finding or cause with this id in {store}"
        )
    return Wanted(argument, finding.case, finding, cause)


def _files(folder: str) -> Iterator[Path]:
    def refuse(error: OSError) -> None:  # to skip it would pass cases that never ran
        raise BadInput(f"{error.filename}: cannot be read: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        # Hidden ones are not the user's: macOS's ._case.json, Jupyter's checkpoints.
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if name.lower().endswith(".json") and not name.startswith("."):
                yield Path(parent, name)


def cases_in(argument: str, store: Path) -> list[Wanted]:
    """Those of a file, a folder or an id."""
    if not os.path.isdir(argument):
        return [case_or_finding(argument, store)]
    if not (files := sorted(_files(argument))):
        raise BadInput(f"{argument}: there is no .json file in this folder")
    return [Wanted(str(file), load(file)) for file in files]


def known_faults(path: Path | None) -> "Known":
    from poolfuzz.backends import registry
    from poolfuzz.findings.review.known import Known, load_known

    known = load_known(path) if path else Known()
    for name in {entry.scope.backend for entry in known.entries}:
        if not fnmatch.filter(registry.names(), name):  # it may be a plug-in of another machine's
            say(f"poolfuzz: {path}: no backend here is called {quoted(name)}")
    return known


def trial_of(case: Case, finding: Finding | None) -> "Trial":
    from poolfuzz.fuzz.runtime.verdict import Trial

    return Trial(case, finding.earlier, repeats=finding.repeats) if finding else Trial(case)


def say(message: str) -> None:
    """For a person, on standard error."""
    print(inert(message), file=sys.stderr, flush=True)


def show(message: str) -> None:
    print(inert(message), flush=True)


def emit(data: Any) -> None:
    print(json.dumps(data, allow_nan=False), flush=True)


def space(ops: list[str], dtypes: list[str], transforms: list[str]) -> "Space":
    from poolfuzz.cases.model.dtypes import FLOATS
    from poolfuzz.cases.plans.transforms import TRANSFORMS
    from poolfuzz.cases.reading.plain import at, dtype_name, named
    from poolfuzz.cases.table import matching
    from poolfuzz.strategies.programs import Space

    chosen = Space()
    with at("--op"):
        chosen = replace(chosen, ops=matching(ops))
    with at("--dtype"):
        chosen = replace(
            chosen, dtypes=tuple(dict.fromkeys(map(dtype_name, dtypes))) or chosen.dtypes
        )
    with at("--transform"):
        names = [named(name, "transform", (*TRANSFORMS, "none")) for name in transforms]
    if names:
        chosen = replace(chosen, transforms=tuple(name for name in TRANSFORMS if name in names))
        chosen = chosen if "none" in names else replace(chosen, transformed=1, invalid=0)
    if chosen.transformed == 1 and "vmap" not in names and not set(chosen.dtypes) & set(FLOATS):
        raise BadInput("integers have no derivative: choose a float dtype, or --transform vmap")
    if not chosen.weights:
        raise BadInput("PyTorch defines none of the chosen operators for the chosen dtypes")
    return chosen
