"""The list of commands, and the exit status for each error that one of them may raise."""

import errno
import gc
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
from poolfuzz.fuzz.cli.report import report
from poolfuzz.fuzz.cli.repro import repro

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
    repro,
    report,
    bisect.bisect,
    merging.merge,
    setup.setup,
    setup.doctor,
):
    app.command()(command)
app.add_typer(triage.triage, name="triage")


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"poolfuzz {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
)


@app.callback()
def _poolfuzz(version: Annotated[bool, _VERSION] = False) -> None:
    """Find where a PyTorch backend computes a pool, a convolution or a view wrongly.

    The exit status is 0 if all was tested and is right, 1 if something is wrong, 2 for bad input,
    and 3 if not all was tested. `poolfuzz COMMAND --help` describes a command.

    \b
    Examples:
      poolfuzz run --backend torch --time 30s
      poolfuzz check train.py --backend xla
    """


_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# At Python's 700, a short command spends much of its time on collections among what it imports.
_OBJECTS_PER_COLLECTION = 5000


def _leave(status: int, message: str) -> NoReturn:
    """Prints the message if it can, and exits with `status` even if the log's disk is full."""
    with suppress(OSError):
        say(f"poolfuzz: {message}")
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and make the status 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def main() -> None:
    """Runs the command line. Bad input exits with 2, and any other error with 3."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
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
