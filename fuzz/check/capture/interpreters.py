"""Which interpreter runs the script, and which one runs each backend."""

import os
import sys
from contextlib import suppress

from poolfuzz.backends import registry
from poolfuzz.fuzz.check.capture.recording import Recording
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.runtime.places import shown_path
from poolfuzz.fuzz.runtime.target import Target


def script_interpreters(preferred: str | None = None) -> list[str]:
    """Returns the interpreters that may have a script's packages, in the order to try them.

    They are `preferred`, the active environment's, poolfuzz's own, and the default stack's.
    """
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    inside = [os.path.join(folder, "bin", "python") for folder in active if folder]
    pythons = (preferred, *inside, sys.executable, Target().interpreter)
    return list(dict.fromkeys(each for each in pythons if each and os.path.exists(each)))


def backends_packages() -> list[str]:
    """Returns the distributions of all backends, to look for in the script's interpreter."""
    packages: set[str] = set()
    for name in registry.names():
        with suppress(registry.Unavailable):  # a broken plug-in is reported when it is run
            packages.update(registry.backend(name).packages)
    return sorted(packages)


def script_has(recording: Recording, target: Target) -> bool:
    """Whether the script's interpreter has the backend, and the user has named no other."""
    with suppress(registry.Unavailable):
        return target.python is None and set(target.backend.packages) <= recording.installed.keys()
    return False


def other_release(recording: Recording, loaded: dict[str, str], problem: str) -> Gap | None:
    """Returns a gap if the `loaded` versions differ from those in the script's interpreter.

    `problem` says why the backend did not start in that interpreter, if it was tried there.
    """
    for package, version in loaded.items():
        if (installed := recording.installed.get(package, version)) != version:
            reason = f"the script has {package} {installed}, and {version} was tested"
            because = f", where it does not start: {problem}" if problem else ""
            return Gap(reason, f"make the backend run in {shown_path(recording.python)}{because}")
    return None
