"""An environment for each stack, at its pins or at the newest releases."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from platform import python_version
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from poolfuzz.backends.companions import companions
from poolfuzz.backends.stacks import Stack
from poolfuzz.findings.identity import digest
from poolfuzz.fuzz.runtime.install.installing import Uv, built_once, locked, remove_unless_used
from poolfuzz.fuzz.runtime.install.tools import ToolFailed
from poolfuzz.fuzz.runtime.places import environments_folder


@dataclass(frozen=True)
class Recipe:
    """What one environment is built from. Equal recipes share a folder."""

    name: str  # of the link by which backends find it
    releases: Literal["pinned", "latest"]  # one environment of each is kept
    python: str  # an interpreter, or the versions among which uv finds or fetches one
    requirements: Sequence[str]

    @property
    def folder(self) -> Path:
        torch_build = os.environ.get("UV_TORCH_BACKEND", "")
        key = digest(self.python, torch_build, *self.requirements)
        return environments_folder() / f"{self.name}.{self.releases}.{key}"


def recipe_for(
    stack: Stack, uv: Uv, *, device: str = "cpu", latest: bool = False, python: str | None = None
) -> Recipe:
    """Returns the recipe of a stack on a device, at its pins or at the `latest` releases.

    For the latest, the stack's first package is taken at its newest release, and the others at
    releases that go with it. That asks the index, and may raise ToolFailed.
    """
    python = os.path.realpath(python) if python else _python(stack, uv)
    pins, further = stack.pins_for(device), stack.unpinned_for(device)
    if not latest:
        return Recipe(stack.name_for(device), "pinned", python, [*pins, *further])
    lead, *rest = dict.fromkeys(Requirement(pin).name for pin in pins)
    (newest,) = uv.newest(python, [lead], "--no-deps")
    beside = companions(lead, Version(newest.partition("==")[2]), set(rest), {})
    wanted = [newest, *(name + versions for name, versions in beside.items()), *further]
    return Recipe(stack.name_for(device), "latest", python, uv.newest(python, wanted))


def _python(stack: Stack, uv: Uv) -> str:
    """Returns the interpreter to build a stack from, or else the versions that uv should fetch."""
    # Not the environment's running link to it, so that every installation of poolfuzz agrees.
    running = os.path.realpath(sys.executable)
    if stack.better_python and not _is_own_python_in(stack.better_python):
        with suppress(ToolFailed):
            return uv.installed_python(stack.better_python)
    return running if _is_own_python_in(stack.python) else stack.python


def _is_own_python_in(versions: str) -> bool:
    return SpecifierSet(versions).contains(python_version().rstrip("+"), prereleases=True)


def set_up(recipe: Recipe, uv: Uv, say: Callable[[str], None]) -> Path:
    """Returns the interpreter of the recipe's environment, which backends use from now on.

    Until a new environment is whole, they keep the one they had. One that lacks the recipe's
    releases is removed and built again.
    """

    def build(folder: Path) -> None:
        say(f"{recipe.name}: installing into {folder}")
        uv.create(folder, recipe.python)
        # Compiled bytecode cuts torch's import to a third.
        uv.install(folder, "--compile-bytecode", *recipe.requirements)

    def flaw(folder: Path) -> str | None:
        if reason := uv.unmet(folder, *recipe.requirements):
            say(f"{recipe.name}: {folder} does not hold the releases that it should")
        return reason

    link, folder = environments_folder() / recipe.name, recipe.folder
    with locked(link):
        python = built_once(folder, build, flaw)
        fresh = Path(f"{link}.new")
        fresh.unlink(missing_ok=True)
        fresh.symlink_to(folder.name)
        fresh.replace(link)
        for older in set(folder.parent.glob(f"{recipe.name}.{recipe.releases}.*")) - {folder}:
            remove_unless_used(older)
    return python
