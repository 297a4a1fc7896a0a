"""The command line, and the exit status for each kind of trouble."""

import errno
import os
import sys
import traceback
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from poolfuzz import __version__
from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.storage.store import StoreError
from poolfuzz.fuzz.cli import bisect, check, diff, merging, minimize, replay, run, setup, triage
from poolfuzz.fuzz.cli.options import say

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.command()(check.check)
app.command("import")(check.import_script)
for command in (
    run.run,
    diff.diff,
    replay.replay,
    minimize.minimize,
    minimize.repro,
    triage.report,
    bisect.bisect,
    merging.merge,
    setup.setup,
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

    Exit status: 0 tested and right, 1 something is wrong, 2 bad input, 3 not all was tested.
    """


_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def _leave(status: int, message: str) -> NoReturn:
    """The status must hold even if the log is on the disk that is full."""
    with suppress(OSError):
        say(f"poolfuzz: {message}")
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and make the status 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def main() -> None:
    try:
        try:
            app(prog_name="poolfuzz")
        except SystemExit:
            with suppress(BrokenPipeError):
                print(end="", flush=True)  # a buffered write fails only now
            raise
    except (BadInput, StoreError, Unavailable) as error:
        _leave(2 if isinstance(error, BadInput) else 3, str(error))
    except Exception as error:  # Python's own status for this is 1, which would read as a finding
        if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
            _leave(3, f"{error.filename or 'the output'} cannot be written: {error.strerror}")
        _leave(3, f"a fault in poolfuzz itself:\n{traceback.format_exc()}")
