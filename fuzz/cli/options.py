"""The options that commands share, the functions that read their values, and printing.

Each reader raises BadInput, with the option's name, for a value that it cannot use.
"""

import fnmatch
import json
import math
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poolfuzz.backends import registry
from poolfuzz.backends.kernels.kernel import FORMAT, Kernel, is_kernel_name
from poolfuzz.cases import BadInput, load
from poolfuzz.cases.model.dtypes import DTYPES, FLOATS
from poolfuzz.cases.model.errors import quoted
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.cases.reading.plain import at, dtype_name, named
from poolfuzz.cases.table import OPERATORS, matching
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import PRIORITIES, Priority
from poolfuzz.findings.storage.store import FILE_NAME, Store
from poolfuzz.findings.text import inert
from poolfuzz.fuzz.cli.ids import GivenCase, case_or_finding, is_absent

if TYPE_CHECKING:
    from poolfuzz.findings.review.known import Known
    from poolfuzz.fuzz.runtime.target import Target
    from poolfuzz.strategies.space import Space

DEFAULT_STORE = Path(".poolfuzz")
_HELP_WIDTH = 46  # what 80 columns leave beside the names of the options
_SECONDS_IN = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _listing(names: Iterable[str]) -> str:
    """Returns a paragraph of help that lists the distinct names.

    The backspace stops Click from wrapping it again, which would break names at their hyphens.
    """
    sentence = f"Choose from {', '.join(dict.fromkeys(names))}."
    return f"\n\n\b\n{textwrap.fill(sentence, _HELP_WIDTH, break_on_hyphens=False)}"


def option(metavar: str, help: str, *flags: str, **settings: Any) -> Any:
    """Declares an option that takes a value. Without `flags` it is named after its parameter."""
    return typer.Option(*flags, metavar=metavar, help=help, **settings)


BACKEND_NAMES = _listing([*registry.BUILT_IN, "or a plug-in's name"])
_OPERATOR_GLOBS = _listing(re.sub(r"\dd", "?d", name) for name in OPERATORS)
_DTYPE_NAMES, _TRANSFORM_NAMES = _listing(DTYPES), _listing([*TRANSFORMS, "none"])

# The values of an option that may be repeated, or None if it was not given.
Repeated = list[str] | None

CaseArgument = Annotated[
    str, typer.Argument(metavar="CASE", help="Give a case file, or a cause's or finding's id.")
]
# readable=False leaves permissions to the store: they are no fault of usage, and get status 3.
StoreDir = Annotated[Path, option("DIR", "Use the store in this folder.", readable=False)]
Backends = Annotated[
    Repeated,
    option("NAME", f"Use this backend, instead of all of them. It is repeatable.{BACKEND_NAMES}"),
]
CaseBackend = Annotated[
    str | None, option("NAME", f"Use this backend, instead of the finding's.{BACKEND_NAMES}")
]
Python = Annotated[
    str | None,
    option(
        "PATH",
        "Test the packages of this interpreter or virtual environment, such as your own build."
        " The default is the environment that `poolfuzz setup` built.",
    ),
]
BuilderPython = Annotated[
    str | None, option("PATH", "Make the environments from this interpreter.")
]
Device = Annotated[str, option("NAME", "Use this device: cpu, cuda, tpu, or a vendor's name.")]
CaseDevice = Annotated[
    str | None, option("NAME", "Use this device. The default is a finding's own, or else cpu.")
]
Preload = Annotated[
    Path | None, option("FILE", "Import this Python file in each worker before its first case.")
]
Source = Annotated[
    Path | None, option("DIR", "Put the packages of this checkout before the installed ones.")
]
Kernels = Annotated[
    Repeated,
    option(
        "OP=FILE:FUNCTION",
        "Test this function of your own as the operator OP. FILE is a Python file or the name of a"
        " module. It is repeatable.",
    ),
]
Timeout = Annotated[str, option("T", "Report a hang if one case takes longer than this.")]
Ops = Annotated[
    Repeated,
    option("GLOB", f"Search only operators that match this. It is repeatable.{_OPERATOR_GLOBS}"),
]
Dtypes = Annotated[
    Repeated, option("NAME", f"Search only this dtype. It is repeatable.{_DTYPE_NAMES}")
]
Transforms = Annotated[
    Repeated,
    option("NAME", f"Search only under this transform. It is repeatable.{_TRANSFORM_NAMES}"),
]
Seed = Annotated[int | None, option("N", "Draw programs from this seed, instead of a new one.")]
Jobs = Annotated[
    int | None, option("N", "Run this many workers at once, instead of one for each core.", min=1)
]
Cases = Annotated[int | None, option("N", "Search this many programs on each backend.", min=1)]
FailOn = Annotated[
    str, option("|".join(PRIORITIES), "Exit with 1 only for a cause of this priority or higher.")
]
Scheduler = Annotated[str | None, option("ADDRESS", "Search on the Dask cluster at this address.")]
KnownFile = Annotated[Path | None, option("FILE", "Read known faults from this TOML file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


def duration(text: str, flag: str, *, may_be_zero: bool = False) -> float:
    """Returns the seconds in a length of time such as 90, 90s, 5m, 1.5h or 1h30m."""
    spelled = text.strip().lower()
    part = r"(\d+\.?\d*|\.\d+) ?(ms|sec|min|[smhd]|$) ?"
    parts = re.findall(part, spelled)
    seconds = sum(float(number) * _SECONDS_IN.get(unit, 1) for number, unit in parts)
    is_in_range = math.isfinite(seconds) and (seconds > 0 or may_be_zero)
    if not (re.fullmatch(f"({part})+", spelled) and is_in_range):
        raise BadInput(f"{flag}: {quoted(text)} is not a length of time such as 90s, 5m or 2h")
    return seconds


def search_seconds(
    time: str | None, cases: int | None, default: float, *, may_be_zero: bool = False
) -> float | None:
    """Reads --time. Returns None, for no limit, if only --cases was given."""
    if time is not None:
        return duration(time, "--time", may_be_zero=may_be_zero)
    return None if cases else default


def minimize_seconds(text: str | None) -> float | None:
    return None if text is None else duration(text, "--minimize-time", may_be_zero=True)


def priority(name: str) -> Priority:
    with at("--fail-on"):
        return PRIORITIES[PRIORITIES.index(named(name, "priority", PRIORITIES))]


def interpreter(given: str, flag: str) -> str:
    """Returns the absolute path of Python, given its path, its name or its virtual environment."""
    inside = Path(given, "bin", "python")
    if (path := shutil.which(inside if os.path.isfile(inside) else given)) is None:
        raise BadInput(f"{flag}: {given} is not an interpreter or a virtual environment")
    # Links are not resolved: a virtual environment's interpreter is a link out of it.
    return os.path.abspath(path)


def _checkout(given: Path, flag: str) -> str:
    """Returns the absolute path of a folder that can go on Python's search path."""
    if not os.path.isdir(given):
        raise BadInput(f"{flag}: {given} is not a folder")
    folder = os.path.abspath(given)
    if os.pathsep in folder:
        raise BadInput(f"{flag}: Python cannot search a folder with {os.pathsep} in its path")
    return folder


def target(
    python: str | None,
    device: str,
    preload: Path | None,
    timeout: str,
    prefix: str = "--",
    *,
    source: Path | None = None,
) -> "Target":
    """Returns the target that these options describe. Its `on(name)` chooses the backend.

    An error puts `prefix` before "python", "preload" or "source", to name the option as typed.
    """
    from poolfuzz.backends.devices import device_name
    from poolfuzz.fuzz.runtime.quota import memory_limit
    from poolfuzz.fuzz.runtime.target import Target

    memory_limit()  # refuses a bad setting now, and not in the middle of the night
    python = None if python is None else interpreter(python, f"{prefix}python")
    if preload is not None and not os.path.isfile(preload):
        raise BadInput(f"{prefix}preload: {preload} is not a file that can be read")
    file = str(preload.absolute()) if preload else None
    seconds = duration(timeout, "--timeout")
    checkout = _checkout(source, f"{prefix}source") if source else None
    return Target(
        python=python, device=device_name(device), preload=file, timeout=seconds, source=checkout
    )


def kernel_targets(values: Repeated, setting: "Target", flag: str = "--kernel") -> list["Target"]:
    """Reads --kernel, and returns a target for each function. That imports each, in a process."""
    from poolfuzz.fuzz.runtime.kernel_probe import read_kernels

    return list(map(setting.with_kernel, read_kernels(values or [], setting, flag)))


def kernel_target(values: Repeated, setting: "Target", flag: str = "--kernel") -> "Target | None":
    """As `kernel_targets`, for a command that works on one function at most."""
    targets = kernel_targets(values, setting, flag)
    if len(targets) > 1:
        raise BadInput(f"{flag}: this command takes one function at a time")
    return targets[0] if targets else None


def require_backend(finding: Finding) -> None:
    """Raises BadInput for a finding of a user's function, which only --kernel may load."""
    if is_kernel_name(finding.backend):
        way = (
            Kernel.from_json(finding.function).option if finding.function else f"--kernel {FORMAT}"
        )
        raise BadInput(f"{finding.id} was seen on {finding.backend}; give {way}")


def space(ops: list[str], dtypes: list[str], transforms: list[str]) -> "Space":
    """Returns the programs to search, from --op, --dtype and --transform. Empty means all."""
    from poolfuzz.strategies.space import Space

    with at("--op"):
        chosen = Space(ops=matching(ops))
    if dtypes:
        with at("--dtype"):
            chosen = replace(chosen, dtypes=tuple(dict.fromkeys(map(dtype_name, dtypes))))
    with at("--transform"):
        names = [named(name, "transform", (*TRANSFORMS, "none")) for name in transforms]
    if names:
        chosen = replace(chosen, transforms=tuple(name for name in TRANSFORMS if name in names))
        if "none" not in names:
            chosen = replace(chosen, transformed=1, invalid=0)
    if chosen.transformed == 1 and "vmap" not in names and not set(chosen.dtypes) & set(FLOATS):
        raise BadInput("integers have no derivative: choose a float dtype, or --transform vmap")
    if not chosen.weights:
        raise BadInput("PyTorch defines none of the chosen operators for the chosen dtypes")
    return chosen


def known_faults(path: Path | None) -> "Known":
    """Loads the file of --known, if any, and warns of backends in it that do not exist here."""
    from poolfuzz.findings.review.known import Known, load_known

    known = load_known(path) if path else Known()
    for name in {entry.scope.backend for entry in known.entries}:
        # It may be a plug-in of another machine's.
        if not (fnmatch.filter(registry.names(), name) or is_kernel_name(name)):
            say(f"poolfuzz: {path}: no backend here is called {quoted(name)}")
    return known


def stored_findings(store: Path) -> list[Finding]:
    """Returns the findings in a store, or none if there is no store. None is created."""
    if is_absent(store / FILE_NAME):
        return []
    with Store(store) as opened:
        return opened.findings()


def folder_of(context: typer.Context, given: Path) -> Path:
    """Returns the store of a `triage` subcommand, since --store may stand before or after it."""
    return context.obj if given == DEFAULT_STORE and context.obj else given


def cases_in(argument: str, store: Path) -> list[GivenCase]:
    """Returns the case of a file or an id, or those of all the JSON files under a folder."""
    if not os.path.isdir(argument):
        return [case_or_finding(argument, store)]
    if not (files := sorted(_case_files(argument))):
        raise BadInput(f"{argument}: there is no .json file in this folder")
    return [GivenCase(str(file), load(file)) for file in files]


def _case_files(folder: str) -> Iterator[Path]:
    def refuse(error: OSError) -> None:  # to skip a folder would pass cases that never ran
        raise BadInput(f"{error.filename}: cannot be read: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        # Hidden files are not the user's: macOS's ._case.json, Jupyter's checkpoints.
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if name.lower().endswith(".json") and not name.startswith("."):
                yield Path(parent, name)


def say(message: str) -> None:
    """Prints progress or a warning on standard error, without control sequences."""
    print(inert(message), file=sys.stderr, flush=True)


def show(message: str) -> None:
    """Prints a command's result on standard output, without control sequences."""
    print(inert(message), flush=True)


def emit(data: Any) -> None:
    """Prints a command's result as one line of JSON."""
    print(json.dumps(data, allow_nan=False), flush=True)
