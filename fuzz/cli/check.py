"""`poolfuzz import` and `poolfuzz check`, which both run a script and record its calls."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases import BadInput
from poolfuzz.fuzz.cli import options
from poolfuzz.fuzz.cli.options import option, say, show

if TYPE_CHECKING:
    from poolfuzz.fuzz.check.capture.launching import Script
    from poolfuzz.fuzz.check.pieces import Imported

ScriptFile = Annotated[
    str | None, typer.Argument(metavar="SCRIPT", help="Give a script that you trust.")
]
Module = Annotated[
    str | None, option("MODULE", "Run this module as `python -m` would, and no script.", "-m")
]
Arguments = Annotated[
    options.Repeated, typer.Argument(metavar="[-- ARGS]", help="These are passed to the script.")
]
ScriptTime = Annotated[str, option("T", "Stop the script after this long.")]
Patience = Annotated[str, option("T", "Stop the script once it has only repeated calls this long.")]
Values = Annotated[
    bool,
    typer.Option("--values", help="Let the script's values into cases, reproducers and the store."),
]
_SCRIPT_PYTHON = "Run the script with this interpreter or virtual environment."
SEARCH_SECONDS = 20.0


def _script(
    file: str | None, module: str | None, arguments: list[str] | None, seconds: str, patience: str
) -> "Script":
    """Returns what to run. With a `module`, what was taken for the file is its first argument."""
    from poolfuzz.fuzz.check.capture.launching import Script

    limits = options.duration(seconds, "--script-time"), options.duration(patience, "--patience")
    given = tuple(each for each in (file, *(arguments or ())) if each is not None)
    if module is not None:
        return Script(module, given, *limits)
    if file is None:
        raise BadInput("name a script, or a module with -m")
    return Script(Path(file), given[1:], *limits)


def _say_how_it_ended(recorded: "Imported", script: "Script", has_work: bool) -> None:
    """Warns if the script failed, was stopped, or made no call that can be checked."""
    from poolfuzz.fuzz.cli.table import reason_for_nothing

    recording = recorded.recording
    if recording.notice:
        say(f"poolfuzz: {recording.notice}")
    if recording.is_faulty and has_work:
        say("poolfuzz: what it had done until then was kept, and nothing later was seen")
    if not has_work:
        say(f"poolfuzz: {reason_for_nothing(recorded, script.name)}")


def import_script(
    out: Annotated[Path, option("DIR", "Write the case files into this folder.", readable=False)],
    file: ScriptFile = None,
    arguments: Arguments = None,
    module: Module = None,
    python: Annotated[
        str | None, option("PATH", _SCRIPT_PYTHON, "--script-python", "--python")
    ] = None,
    script_time: ScriptTime = "60s",
    patience: Patience = "10s",
    values: Values = False,
    as_json: options.Json = False,
) -> None:
    """Write a script's pools, layers and views as case files.

    This executes the script on eager PyTorch, as `python SCRIPT` would. The case files are only
    data.

    \b
    Example:
      poolfuzz import train.py --out cases -- --epochs 1
    """
    from poolfuzz.fuzz.check.capture.interpreters import script_interpreters
    from poolfuzz.fuzz.check.capture.script import record
    from poolfuzz.fuzz.check.files import read_index, write_cases
    from poolfuzz.fuzz.check.pieces import cut_into_pieces
    from poolfuzz.fuzz.cli.table import gaps_in, other_operators
    from poolfuzz.reports.wording import counted

    read_index(out)  # refuses a folder that is in use before the script has run for minutes
    pythons = [options.interpreter(python, "--python")] if python else script_interpreters()
    script = replace(_script(file, module, arguments, script_time, patience), reads_values=values)
    recorded = cut_into_pieces(record(script, pythons, say), shares_values=values)
    files = write_cases(recorded, out)
    gaps = list(recorded.gaps_without_case)
    for piece in recorded.pieces:
        if piece.gap:  # its case differs from what the script did
            gaps.append(piece.gap.at(f"{piece.subject.source}: {piece.subject.op}"))
    gaps = list(dict.fromkeys(gaps))
    if as_json:
        written = {str(file): lines for file, lines in files.items()}
        options.emit(recorded.to_json() | {"files": written, "incomplete": list(map(str, gaps))})
    lines = [f"{file}  {', '.join(sources)}" for file, sources in files.items()] + gaps_in(gaps)
    if files:
        lines.append(other_operators(recorded.others()))
        lines.append(f"Wrote {counted(len(files), 'case')}; `poolfuzz replay {out}` runs them.")
    if lines:
        (say if as_json else show)("\n".join(lines))
    _say_how_it_ended(recorded, script, has_work=bool(files))
    raise typer.Exit(2 if recorded.recording.is_faulty or not files else 0)


def check(
    file: ScriptFile = None,
    arguments: Arguments = None,
    module: Module = None,
    backend: options.Backends = None,
    dynamic: Annotated[
        list[int] | None,
        option("DIM", "Export for any size of this dimension of the inputs. It is repeatable."),
    ] = None,
    fix: Annotated[
        Path | None,
        option(
            "FILE", "Write the workarounds here, as a module with apply(model).", readable=False
        ),
    ] = None,
    time: Annotated[
        str | None,
        option("T", f"Search nearby this long; 0s skips it. The default is {SEARCH_SECONDS:g}s."),
    ] = None,
    out: Annotated[
        Path | None, option("DIR", "Write reproducers here, not into the store.", readable=False)
    ] = None,
    script_python: Annotated[str | None, option("PATH", _SCRIPT_PYTHON)] = None,
    script_time: ScriptTime = "60s",
    patience: Patience = "10s",
    values: Values = False,
    test_time: Annotated[str, option("T", "Test the calls at most this long per backend.")] = "10m",
    allow_incomplete: Annotated[
        bool, typer.Option("--allow-incomplete", help="Exit with 0 though some calls are untested.")
    ] = False,
    op: options.Ops = None,
    cases: options.Cases = None,
    seed: options.Seed = None,
    dtype: options.Dtypes = None,
    transform: options.Transforms = None,
    jobs: options.Jobs = None,
    minimize_time: Annotated[
        str | None, option("T", "Minimize at most this long per backend, and again nearby.")
    ] = None,
    known: options.KnownFile = None,
    fail_on: options.FailOn = "low",
    scheduler: options.Scheduler = None,
    store: options.StoreDir = options.DEFAULT_STORE,
    python: options.Python = None,
    device: options.Device = "cpu",
    preload: options.Preload = None,
    timeout: options.Timeout = "60s",
    as_json: options.Json = False,
) -> None:
    """Check whether a script's models are right on each backend.

    This executes the script, as `python SCRIPT` would, on eager PyTorch and without --preload.
    Each model that it calls is run whole, and each pooling and view call alone. So is each
    convolution and interpolation, but for most of those inside a model. Then poolfuzz searches
    nearby: the same calls at other sizes, layouts and dtypes. --op, --dtype, --transform and
    --cases apply to that search alone.

    The exit status is 1 if one of its models or calls is wrong, whatever is found nearby, and
    otherwise 3 if any of them was not tested. A time T is written like 90s, 5m or 2h.

    \b
    Example:
      poolfuzz check train.py --backend xla --backend onnxruntime --fix fix.py -- --epochs 1
    """
    from poolfuzz.fuzz.check.capture.interpreters import script_interpreters
    from poolfuzz.fuzz.check.capture.script import record
    from poolfuzz.fuzz.check.checking import (
        add_fix,
        check_program,
        search_nearby,
        write_reproducers,
    )
    from poolfuzz.fuzz.check.heartbeat import Heartbeat
    from poolfuzz.fuzz.check.models.fixing import require_replaceable
    from poolfuzz.fuzz.check.pieces import cut_into_pieces
    from poolfuzz.fuzz.cli import table
    from poolfuzz.fuzz.cli.model_table import fix_lines
    from poolfuzz.fuzz.cli.summary import Progress
    from poolfuzz.fuzz.search.options import Options
    from poolfuzz.reports.wording import counted

    target = options.target(python, device, preload, timeout)
    settings = Options(
        targets=tuple(map(target.on, registry.chosen(backend or []))),
        required=bool(backend),
        store=store,
        seed=secrets.randbelow(10**9) if seed is None else seed,
        space=options.space(op or [], dtype or [], transform or []),
        known=options.known_faults(known),
        seconds=options.search_seconds(time, cases, SEARCH_SECONDS, may_be_zero=True),
        cases=cases,
        minimize_seconds=options.minimize_seconds(minimize_time),
        jobs=jobs,
        scheduler=scheduler,
        fail_on=options.priority(fail_on),
    )
    test_seconds = options.duration(test_time, "--test-time")
    pythons = script_interpreters(target.python)
    if script_python:
        pythons = [options.interpreter(script_python, "--script-python")]
    script = _script(file, module, arguments, script_time, patience)
    script = replace(script, traces_models=True, dynamic=tuple(dynamic or ()))
    if fix:
        require_replaceable(fix)
    tell = say if as_json else show
    with Heartbeat(say) as heartbeat:
        heartbeat.doing(script.name, "running")
        recorded = cut_into_pieces(record(script, pythons, say), shares_values=values)
        heartbeat.doing(script.name, None)
        if recorded.pieces or recorded.recording.models:
            models = counted(len(recorded.recording.models), "model")
            say(f"recorded {models} and {counted(len(recorded.calls), 'distinct call')}")
        checked = check_program(
            recorded,
            settings,
            heartbeat.doing,
            test_seconds=test_seconds,
            allows_incomplete=allow_incomplete,
        )
        write_reproducers(checked, out or store / "reproducers")
        if checked.outcomes:
            tell(f"\n{table.own_calls(checked)}")
            if fix:
                add_fix(checked, fix, heartbeat.doing)
    if checked.fix:
        tell(f"\n{fix_lines(checked.fix)}")
    if checked.outcomes and settings.seconds != 0:
        with Progress() as progress:
            search_nearby(checked, progress)
        tell(f"\n{table.nearby(checked)}")
    if as_json:
        options.emit(checked.to_json())
    _say_how_it_ended(recorded, script, checked.has_work)
    for problem in checked.problems:
        say(f"poolfuzz: {problem}")
    tell(f"\n{table.conclusion(checked)}")
    raise typer.Exit(checked.status)
