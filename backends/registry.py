"""The built-in backends, and those that other packages add."""

import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from math import inf

from poolfuzz.backends import builtin
from poolfuzz.backends.backend import Backend
from poolfuzz.backends.kernels.kernel import FORMAT, is_kernel_name
from poolfuzz.backends.traits import Tracker
from poolfuzz.cases.model.errors import BadInput, quoted, suggestion

DEFAULT = "torch"
ENTRY_POINT = "poolfuzz.backends"


def _listed_under(key: str) -> dict[str, Backend]:
    """Returns, by name, what the files of builtin/ list under `key`.

    The files are taken by their `POSITION`, and those without one last, alphabetically.
    """
    files = pkgutil.iter_modules(builtin.__path__, f"{builtin.__name__}.")
    modules = [import_module(file.name) for file in files]
    modules.sort(key=lambda module: getattr(module, "POSITION", inf))
    return {entry.name: entry for module in modules for entry in getattr(module, key, ())}


BUILT_IN = _listed_under("BACKENDS")
_DESCRIBED = BUILT_IN | _listed_under("FRONT_ENDS")


class Unavailable(Exception):
    """The backend cannot run here. The message says why, and what would help."""


@cache
def names() -> tuple[str, ...]:
    """Returns the names that a user can give: the built-in backends, and then the plug-ins."""
    return tuple(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT).names)]))


def chosen(wanted: Sequence[str]) -> tuple[str, ...]:
    """Returns the wanted names without repeats, or all names if none is wanted.

    Raises BadInput for a name that is unknown.
    """
    for name in wanted:
        if is_kernel_name(name) and name not in names():
            raise BadInput(f"{quoted(name)} is no backend; give a function with --kernel {FORMAT}")
        if name not in names():
            raise BadInput(f"unknown backend {quoted(name)}; {suggestion(name, names())}")
    return tuple(dict.fromkeys(wanted)) or names()


@cache
def backend(name: str) -> Backend:
    """Returns the description of a built-in backend, a front end or a plug-in.

    Raises BadInput if the name is unknown, and Unavailable if its plug-in is broken.
    """
    if built_in := _DESCRIBED.get(name):
        return built_in
    chosen([name])
    try:
        plug_in = entry_points(group=ENTRY_POINT)[name].load()
    except Exception as error:
        raise Unavailable(f"its plug-in does not load: {type(error).__name__}: {error}") from None
    if not isinstance(plug_in, Backend) or plug_in.name != name:
        raise Unavailable(f"its entry point must be a Backend with the name {quoted(name)}")
    return plug_in


def trackers() -> dict[str, Tracker]:
    """Returns where each owner of a built-in backend takes bug reports: its first backend's."""
    described = reversed(_DESCRIBED.values())
    return {entry.owner: entry.tracker for entry in described if entry.tracker}


def tracker_for(root: str, owner: str) -> Tracker | None:
    """Returns where to report a fault of the backend `root`, which may have a form of its own."""
    entry = _DESCRIBED.get(root)
    if entry and entry.tracker and entry.owner == owner:
        return entry.tracker
    return trackers().get(owner)
