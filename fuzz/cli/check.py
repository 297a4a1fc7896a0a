"""`poolfuzz import` and `poolfuzz check`"""

import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    Backends,
    Cases,
    Device,
    Dtypes,
    FailOn,
    Jobs,
    Json,
    KnownFile,
    Ops,
    Preload,
    Python,
    Scheduler,
    Seed,
    StoreDir,
    Timeout,
    Transforms,
    duration,
    emit,
    interpreter,
    known_faults,
    priority,
    say,
    show,
    space,
    target,
)

if TYPE_CHECKING:
    from poolfuzz.fuzz.check.pieces import Imported

ScriptFile = Annotated[
    Path, typer.Argument(metavar="SCRIPT", readable=False, help="It is run, so you must trust it.")
]
Arguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The script's own.")
]
ScriptTime = Annotated[str, typer.Option(metavar="T", help="Stop the script after this long.")]
Patience = Annotated[
    str, typer.Option(metavar="T", help="Stop it when it has only repeated itself for this long.")
]
Values = Annotated[
    bool,
    typer.Option("--values", help="Let the script's values into cases, reproducers and the store."),
]
SEARCH_SECONDS = 20.0


def _import(
    path: Path,
    arguments: list[str] | None,
    pythons: list[str],
    seconds: str,
    patience: str,
    *,
    reads_values: bool,
    shares_values: bool,
) -> "Imported":
    from poolfuzz.fuzz.check.capture.script import Script, record
    from poolfuzz.fuzz.check.pieces import imported

    limits = duration(seconds, "--script-time"), duration(patience, "--patience")
    script = Script(path, tuple(arguments or ()), *limits, reads_values)
    return imported(record(script, pythons, say), shares_values=shares_values)


def _say_how_it_ended(found: "Imported", script: Path) -> None:
    from poolfuzz.fuzz.cli.table import reason_for_nothing

    recording = found.recording
    if recording.notice:
        say(f"poolfuzz: {recording.notice}")
    if recording.is_faulty and found.pieces:
        say("poolfuzz: what it had done until then was kept, and nothing later was seen")
    if not found.pieces:
        say(f"poolfuzz: {reason_for_nothing(found, script.name)}")


def import_script(
    script: ScriptFile,
    out: Annotated[Path, typer.Option(metavar="DIR", readable=False, help="For the case files.")],
    arguments: Arguments = None,
    python: Annotated[
        str | None,
        typer.Option(
            "--script-python",
            "--python",
            metavar="PATH",
            help="The one with the script's packages.",
        ),
    ] = None,
    script_time: ScriptTime = "60s",
    patience: Patience = "10s",
    values: Values = False,
    as_json: Json = False,
) -> None:
    """Run a script on eager PyTorch, and write its pooling and view calls as case files.

    This executes the script, as `python SCRIPT` would. The case files are only data.
    """
    from poolfuzz.fuzz.check.capture.interpreters import for_script
    from poolfuzz.fuzz.check.files import read_index, write_cases
    from poolfuzz.fuzz.cli.table import gaps_in, other_operators
    from poolfuzz.reports.wording import counted

    read_index(out)  # refuses a folder that is in use before the script has run for minutes
    pythons = [interpreter(python, "--python")] if python else for_script()
    found = _import(
        script, arguments, pythons, script_time, patience, reads_values=values, shares_values=values
    )
    files = write_cases(found, out)
    altered = (p.gap.at(f"{p.subject.source}: {p.subject.op}") for p in found.pieces if p.gap)
    gaps = list(dict.fromkeys([*found.unheld, *altered]))
    if as_json:
        written = {str(file): lines for file, lines in files.items()}
        emit(found.to_json() | {"files": written, "incomplete": list(map(str, gaps))})
    lines = [f"{file}  {', '.join(sources)}" for file, sources in files.items()] + gaps_in(gaps)
    if files:
        lines.append(other_operators(found))
        lines.append(f"Wrote {counted(len(files), 'case')}; `poolfuzz replay {out}` runs them.")
    if lines:
        (say if as_json else show)("\n".join(lines))
    _say_how_it_ended(found, script)
    raise typer.Exit(2 if found.recording.is_faulty or not files else 0)


def check(
    script: ScriptFile,
    arguments: Arguments = None,
    backend: Backends = None,
    time: Annotated[
        str | None, typer.Option(metavar="T", help="Of search nearby; 0s for none. Default: 20s.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", readable=False, help="For reproducers. Default: in the store."),
    ] = None,
    script_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The one with the script's packages.")
    ] = None,
    script_time: ScriptTime = "60s",
    patience: Patience = "10s",
    values: Values = False,
    test_time: Annotated[
        str, typer.Option(metavar="T", help="For testing the script's calls, on each backend.")
    ] = "10m",
    allow_incomplete: Annotated[
        bool, typer.Option("--allow-incomplete", help="Exit with 0 though some calls are untested.")
    ] = False,
    op: Ops = None,
    cases: Cases = None,
    seed: Seed = None,
    dtype: Dtypes = None,
    transform: Transforms = None,
    jobs: Jobs = None,
    minimize_time: Annotated[
        str | None, typer.Option(metavar="T", help="For each backend, and again nearby.")
    ] = None,
    known: KnownFile = None,
    fail_on: FailOn = "low",
    scheduler: Scheduler = None,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: Device = "cpu",
    preload: Preload = None,
    timeout: Timeout = "60s",
    as_json: Json = False,
) -> None:
    """Run a script, and check each of its pooling and view calls on each backend.

    This executes the script, as `python SCRIPT` would, on eager PyTorch and without --preload.
    Then it searches nearby: --op, --dtype, --transform and --cases apply to that search alone.
    The status is 1 if one of the script's own calls is wrong, whatever is found nearby, and
    otherwise 3 if any of them was not tested.
    """
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.check.capture.interpreters import for_script
    from poolfuzz.fuzz.check.checking import check_calls, search_nearby, write_reproducers
    from poolfuzz.fuzz.cli import table
    from poolfuzz.fuzz.cli.summary import Progress
    from poolfuzz.fuzz.search.campaign import Options
    from poolfuzz.reports.wording import counted

    how, usual = target(python, device, preload, timeout), None if cases else SEARCH_SECONDS
    options = Options(
        targets=tuple(map(how.on, registry.chosen(backend or []))),
        required=bool(backend),
        store=store,
        seed=secrets.randbelow(10**9) if seed is None else seed,
        space=space(op or [], dtype or [], transform or []),
        known=known_faults(known),
        seconds=usual if time is None else duration(time, "--time", may_be_zero=True),
        cases=cases,
        minimize_seconds=None
        if minimize_time is None
        else duration(minimize_time, "--minimize-time", may_be_zero=True),
        jobs=jobs,
        scheduler=scheduler,
        fail_on=priority(fail_on),
    )
    test_seconds = duration(test_time, "--test-time")
    pythons = for_script(how.python)
    pythons = [interpreter(script_python, "--script-python")] if script_python else pythons
    found = _import(
        script, arguments, pythons, script_time, patience, reads_values=True, shares_values=values
    )
    tell = say if as_json else show
    if found.pieces:
        say(f"recorded {counted(len(found.calls), 'distinct call')}")
    checked = check_calls(
        found,
        options,
        lambda name: say(f"done with {name}"),
        test_seconds=test_seconds,
        allows_incomplete=allow_incomplete,
    )
    write_reproducers(checked, out or store / "reproducers")
    if checked.outcomes:
        tell(f"\n{table.own_calls(checked)}")
        if options.seconds != 0:
            with Progress() as progress:
                search_nearby(checked, progress)
            tell(f"\n{table.nearby(checked)}")
    if as_json:
        emit(checked.to_json())
    _say_how_it_ended(found, script)
    for problem in checked.problems:
        say(f"poolfuzz: {problem}")
    tell(table.conclusion(checked))
    raise typer.Exit(checked.status)
