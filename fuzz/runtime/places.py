"""Where environments are kept, and which one a backend runs in."""

import os
from pathlib import Path

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.stacks import STACKS


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "poolfuzz").absolute()


def environments_folder() -> Path:
    """It holds a link for each stack, to the environment that `setup` last chose."""
    return cache_home() / "environments"


def python_for(backend: Backend, device: str) -> str | None:
    """The interpreter that `setup` built for the backend, if it has."""
    if (stack := STACKS.get(backend.stack)) is None:
        return None
    python = (environments_folder() / stack.name_for(device)).resolve() / "bin" / "python"
    return str(python) if os.path.exists(python) else None


def from_home(path: str) -> str:
    """Without the user's name, since reports are shared."""
    return (
        f"~/{Path(path).relative_to(Path.home())}"
        if Path(path).is_relative_to(Path.home())
        else path
    )
