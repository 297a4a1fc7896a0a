"""Runs pip, uv and other short-lived tools, so that none of them outlives poolfuzz."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from poolfuzz.fuzz.runtime.install.uv_settings import is_obeyed

# These would send an installation elsewhere, or make a package look installed already.
_MISLEADING = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")
_FOR_PIP = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_QUIET": "0",  # its answers are read from its output
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_USER": "0",
}
# Reads a process group's id, waits for the end of its input, and kills the group. See `_guard`.
_GUARD = 'read group && { read nothing; kill -s KILL -- "-$group"; }'
_MOST_REASON_CHARACTERS = 600


class ToolFailed(Exception):
    """A tool gave up. The message is its own reason, and `status` its exit status if it ran."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


def _inherited(obeys_uv_variables: bool) -> dict[str, str]:
    """The user's variables, without those that would change what a tool installs, or where."""

    def is_kept(name: str) -> bool:
        if name.startswith("UV_"):
            return obeys_uv_variables and is_obeyed(name)
        return name not in _MISLEADING

    return {name: value for name, value in os.environ.items() if is_kept(name)}


def output_of(
    command: Sequence[str | Path],
    settings: Mapping[str, str] | None = None,
    *,
    given: str = "",
    is_shown: bool = False,
    open_files: Sequence[int] = (),
    obeys_uv_variables: bool = True,
) -> str:
    """Returns the command's standard output, or raises ToolFailed.

    `settings` are further variables, `given` is its input, and it inherits the descriptors in
    `open_files`. With `is_shown`, its progress and errors go straight to the user. It sees those
    of the user's `UV_*` variables that `uv_settings` lists, or none without `obeys_uv_variables`.
    """
    try:
        with _guard() as report_to_guard:
            done = subprocess.run(
                command,
                env={**_inherited(obeys_uv_variables), **_FOR_PIP, **(settings or {})},
                input=given,
                stdout=subprocess.PIPE,
                stderr=None if is_shown else subprocess.PIPE,
                text=True,
                errors="replace",
                pass_fds=open_files,
                start_new_session=True,
                preexec_fn=report_to_guard,
            )
    except OSError as error:
        raise ToolFailed(f"{command[0]} does not run: {error.strerror}") from None
    if done.returncode:
        silent = f"{Path(command[0]).name} exited with status {done.returncode}"
        raise ToolFailed(_reason(done.stderr or "") or silent, done.returncode)
    return done.stdout


@contextmanager
def _guard() -> Iterator[Callable[[], int]]:
    """Gives a function by which a new process has its group killed when this block is left.

    No handler of ours runs on SIGKILL, so a shell does the killing. It waits for the end of a
    pipe, which closes however poolfuzz ends. A parent-death signal would stop uv, but not the
    builds that uv has started. The process reports itself before it becomes the tool, so the tool
    never runs unguarded.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # what ends poolfuzz's own group must not end the guard
    ) as shell:
        assert shell.stdin
        pipe = shell.stdin.fileno()
        yield lambda: os.write(pipe, b"%d\n" % os.getpid())


def _reason(errors: str) -> str:
    """One line from a tool's standard error: pip's last error, or both ends of uv's argument."""
    if of_pip := re.findall(r"^ERROR: (.*)", errors, re.MULTILINE):
        return str(of_pip[-1])
    text, half = " ".join(errors.split()), _MOST_REASON_CHARACTERS // 2
    return text if len(text) <= _MOST_REASON_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
