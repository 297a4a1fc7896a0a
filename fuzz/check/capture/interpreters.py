"""Which interpreter runs the script, and which one runs each backend."""

import os
import sys
from contextlib import suppress
from dataclasses import replace

from poolfuzz.backends import registry
from poolfuzz.fuzz.check.capture.recording import Recording
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.runtime.places import shown
from poolfuzz.fuzz.runtime.target import Target


def for_script(preferred: str | None = None) -> list[str]:
    """Where a script's packages may be: the active environment, poolfuzz's own, the default one."""
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    inside = [os.path.join(folder, "bin", "python") for folder in active if folder]
    found = (preferred, *inside, sys.executable, Target().interpreter)
    return list(dict.fromkeys(each for each in found if each and os.path.exists(each)))


def backends_packages() -> list[str]:
    """The distributions by which an interpreter may have a backend."""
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


def beside_script(recording: Recording, target: Target) -> Target:
    """The target in the script's interpreter, if that has its packages."""
    return replace(target, python=recording.python) if script_has(recording, target) else target


def other_release(recording: Recording, loaded: dict[str, str], problem: str) -> Gap | None:
    """The gap, if a backend that the script's interpreter has was loaded in another release.

    `problem` says why it did not start in that interpreter, if that is the reason.
    """
    for package, version in loaded.items():
        if (own := recording.installed.get(package, version)) != version:
            reason = f"the script has {package} {own}, and {version} was tested"
            because = f", where it does not start: {problem}" if problem else ""
            return Gap(reason, f"make the backend run in {shown(recording.python)}{because}")
    return None
