"""Refuses a worker that has loaded other code than the user believes it has."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder


def _folder_of(module: object) -> str:
    """Returns the entry of the search path from which a top-level module was loaded, or ""."""
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    if os.path.basename(file).startswith("__init__."):
        file = os.path.dirname(file)
    return os.path.realpath(os.path.dirname(file)) if file else ""


def require_loaded_from(folders: list[str]) -> None:
    """Raises ImportError unless a package was loaded from one of the folders of `--source`."""
    loaded = {_folder_of(module) for name, module in list(sys.modules.items()) if "." not in name}
    if loaded.isdisjoint(map(os.path.realpath, folders)):
        raise ImportError(f"it imports no package from --source {folders[0]}")


def require_unshadowed(packages: list[str], preload: str) -> None:
    """Raises ImportError if the preload has put another copy of a loaded package on the path."""
    path = list(sys.path)
    if os.path.dirname(preload) in path:  # the worker has added it, for the preload's own imports
        path.remove(os.path.dirname(preload))
    for name in packages:
        loaded = getattr(sys.modules.get(name), "__file__", None)
        found = PathFinder.find_spec(name, path) if loaded else None
        if loaded and found and found.origin and not os.path.samefile(found.origin, loaded):
            raise ImportError(
                f"the preload puts {found.origin} on sys.path after {name} has been imported;"
                " give that checkout with --source instead"
            )
