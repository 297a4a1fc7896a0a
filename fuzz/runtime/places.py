"""Where environments are kept, and which one a backend runs in."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.stacks import STACKS

COMPLETE = "complete"  # the file that marks an environment as whole


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "poolfuzz").absolute()


def environments_folder() -> Path:
    """Returns the folder with a link for each stack, to the environment that `setup` last chose."""
    return cache_home() / "environments"


def is_whole(folder: Path) -> bool:
    """Whether an environment's build finished, and its interpreter is still there."""
    return os.path.exists(folder / COMPLETE) and os.path.exists(folder / "bin" / "python")


def python_for(backend: Backend, device: str) -> str | None:
    """The interpreter that `setup` built for the backend, if it has."""
    if (stack := STACKS.get(backend.stack)) is None:
        return None
    folder = (environments_folder() / stack.name_for(device)).resolve()
    return str(folder / "bin" / "python") if is_whole(folder) else None


def lease(python: str) -> IO[bytes] | None:
    """Returns an open file that keeps `setup` from removing the interpreter's environment.

    Close it to end the lease. Returns None for an interpreter that `setup` did not build.
    """
    folder = Path(python).parent.parent
    if folder.parent != environments_folder().resolve():
        return None
    with suppress(OSError):
        mark = open(folder / COMPLETE, "rb")  # noqa: SIM115
        fcntl.flock(mark, fcntl.LOCK_SH)
        return mark
    return None


def shown_path(python: str) -> str:
    """Returns an interpreter's path as it is printed and stored.

    It goes through the stack's link, which outlives an environment, and has `~` for the user's
    home.
    """
    path = Path(python)
    if path.parent.parent.parent == environments_folder().resolve():
        path = environments_folder() / path.parent.parent.name.partition(".")[0] / "bin" / "python"
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)
