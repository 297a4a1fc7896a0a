"""The command line, and the exit status for each kind of trouble."""

import sys
import traceback
from typing import Annotated

import typer

from poolfuzz import __version__
from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.errors import BadInput
from poolfuzz.findings.store import StoreError
from poolfuzz.fuzz.commands import bisect, minimize, replay, run, triage
from poolfuzz.fuzz.commands.options import say

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)
for command in (
    run.run,
    replay.replay,
    minimize.minimize,
    minimize.repro,
    triage.report,
    bisect.bisect,
    triage.merge,
    replay.doctor,
):
    app.command()(command)
app.add_typer(triage.triage, name="triage")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"poolfuzz {__version__}")
        raise typer.Exit


@app.callback()
def _poolfuzz(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Finds where a PyTorch backend computes pooling or a view wrongly.

    Exit status: 0 nothing new, 1 a new finding or a failing case, 2 bad input, 3 a broken harness.
    """


def main() -> None:
    try:
        app(prog_name="poolfuzz")
    except (BadInput, StoreError, Unavailable) as error:
        say(f"poolfuzz: {error}")
        sys.exit(2 if isinstance(error, BadInput) else 3)
    except Exception:  # Python's own status for this is 1, which would read as a finding
        say(f"poolfuzz: a fault in poolfuzz itself:\n{traceback.format_exc()}")
        sys.exit(3)
