"""The two builds of a `diff`: whether they are two, and what each of them loads."""

import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field

from poolfuzz.backends.registry import Unavailable
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

# An interpreter may be a link or a wrapper script, so only it can say where it leads. A wrapper
# that sets a variable makes another build, unless that only serves to find the interpreter.
_IDENTITY = """
import os, sys
places = [os.path.realpath(path) for path in (sys.prefix, sys.executable, *sys.path) if path]
lookup = ("_", "PWD", "OLDPWD", "SHLVL", "PATH", "PS1", "PYENV_", "VIRTUAL_ENV")
settings = sorted(item for item in os.environ.items() if not item[0].startswith(lookup))
print(ascii((places, settings)))
"""
IDENTITY_SECONDS = 60


@dataclass(frozen=True)
class Build:
    """What a worker has loaded."""

    python: str
    preload: str | None
    versions: dict[str, str] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)  # of the same packages
    problem: str = ""  # why it does not start


def _identity(python: str) -> bytes | None:
    """Returns an interpreter's real paths and variables, or None if it does not run."""
    try:
        command = [python, "-c", _IDENTITY]
        return subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=IDENTITY_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None  # its worker will say what is wrong


def is_same_build(one: Target, other: Target) -> bool:
    """Whether both have one environment, preload, checkout and kernel, however each is spelled.

    A copy of a preload is another one, since it imports from its own folder.
    """
    if one.name != other.name:
        return False
    files = [each.kernel.file if each.kernel else None for each in (one, other)]
    for first, second in ((one.preload, other.preload), (one.source, other.source), files):
        is_same = os.path.samefile(first, second) if first and second else not (first or second)
        if not is_same:
            return False
    if one.interpreter == other.interpreter:
        return True
    identity = _identity(one.interpreter)
    return identity is not None and identity == _identity(other.interpreter)


def load_builds(*targets: Target) -> list[Build]:
    """Starts a worker of each target, and returns what each has loaded, or why it does not start.

    The imports run side by side.
    """
    builds: dict[int, Build] = {}
    with ExitStack() as stack:
        runners: dict[int, Runner] = {}
        for at, target in enumerate(targets):
            try:
                runners[at] = stack.enter_context(Runner(target))
            except Unavailable as error:
                builds[at] = Build(target.interpreter, target.preload, problem=str(error))
        for at, runner in runners.items():
            worker, problem = runner.worker, ""
            try:
                worker.start()
            except Unavailable as error:
                problem = str(error)
            worker.stop()  # an accelerator has one owner at a time
            preload = runner.target.preload
            builds[at] = Build(worker.python, preload, worker.versions, worker.paths, problem)
    return [builds[at] for at in range(len(targets))]
