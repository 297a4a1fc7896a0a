"""Builds virtual environments with uv, each one whole or not at all."""

import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import tomlkit
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from poolfuzz.backends.registry import Unavailable
from poolfuzz.fuzz.runtime.install.index import PIP, Index
from poolfuzz.fuzz.runtime.install.tools import ToolFailed, output_of
from poolfuzz.fuzz.runtime.install.uv_settings import configuration
from poolfuzz.fuzz.runtime.places import COMPLETE, is_whole

# uv looks for interpreters from here. In a project, pyenv's shims would obey its .python-version.
_NO_PROJECT = ("--no-project", "--directory", "/")
_FOLDERS = ("UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "UV_PYTHON_CACHE_DIR")
_NO_SOLUTION = 1  # uv's exit status. It gives 2 if it could not try.


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a lock on `path` against other processes. Raises Unavailable for any OSError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise Unavailable(f"{path} cannot be written: {error.strerror}") from None


def built_once(
    folder: Path, build: Callable[[Path], object], flaw: Callable[[Path], str | None]
) -> Path:
    """Returns the interpreter of a whole and sound environment, which is built if there is none.

    `flaw` says what is wrong with an environment's packages, if anything. It is asked about one
    that is there already too, since anything may have installed into it. The mark is written
    last, so a build that was killed is started afresh. Raises ToolFailed.
    """
    if is_whole(folder) and flaw(folder) and not remove_unless_used(folder):
        raise ToolFailed(
            f"{folder} lacks the releases that it should have, and cannot be rebuilt while "
            "poolfuzz runs in it; try again when that has ended"
        )
    if not is_whole(folder):
        (folder / COMPLETE).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            build(folder)
            if reason := flaw(folder):
                raise ToolFailed(f"what was installed is not what was asked for: {reason}")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        (folder / COMPLETE).touch()
    return folder / "bin" / "python"


def remove_unless_used(folder: Path) -> bool:
    """Removes an environment unless a worker has a lease on it, and says whether it is gone.

    A worker that lost its files would get its backend blamed.
    """
    with suppress(FileNotFoundError), open(folder / COMPLETE, "r+b") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        (folder / COMPLETE).unlink()
    shutil.rmtree(folder)
    return True


class Uv:
    """uv, with the user's indexes and none of a project's settings.

    Each method raises ToolFailed with uv's own reason. A `python` is the path of an interpreter,
    or a range of versions.
    """

    def __init__(self, cache: str | None = None, *, shows_progress: bool = False) -> None:
        # uv is not always run in the current folder.
        folders = {name: os.environ.get(name) for name in _FOLDERS}
        if cache:
            folders["UV_CACHE_DIR"] = cache
        self._folders = {name: os.path.abspath(path) for name, path in folders.items() if path}
        self._shows_progress = shows_progress

    @cached_property
    def index(self) -> Index:
        return Index.configured(PIP)

    def _run(
        self,
        *arguments: str | Path,
        settings: Mapping[str, str] | None = None,
        given: str = "",
        is_shown: bool = False,
    ) -> str:
        # Given a file of settings, uv looks for no other. This one has no name, since an address
        # may hold a password, and a killed poolfuzz could not delete it.
        with tempfile.TemporaryFile() as file:
            file.write(tomlkit.dumps(configuration()).encode())
            file.flush()
            return output_of(
                [find_uv_bin(), "--config-file", f"/dev/fd/{file.fileno()}", *arguments],
                {**(settings or {}), **self._folders},
                given=given,
                is_shown=is_shown,
                open_files=[file.fileno()],
            )

    def _pip(self, *arguments: str | Path, given: str = "", is_shown: bool = False) -> str:
        if self.index.links_only:
            arguments += ("--no-index",)
        settings = self.index.settings()
        return self._run("pip", *arguments, settings=settings, given=given, is_shown=is_shown)

    def installed_python(self, versions: str) -> str:
        """Returns the path of an installed interpreter within `versions`. It downloads none."""
        options = ("--system", "--no-python-downloads", *_NO_PROJECT)
        return self._run("python", "find", *options, versions).strip()

    def newest(self, python: str, requirements: Sequence[str], *options: str) -> list[str]:
        """Returns a pin for each requirement, and for what they depend on. It installs nothing."""
        options += ("--quiet", "--no-header", "--no-annotate", *self._resolving_for(python))
        if not self.index.is_offline:
            options += ("--refresh",)
        return self._pip("compile", *options, "-", given="\n".join(requirements)).split()

    def _resolving_for(self, python: str) -> list[str]:
        """The options that name the Python which `create` would use, without fetching it."""
        if os.path.isabs(python):
            return ["--python", python]
        with suppress(ToolFailed):
            return ["--python", self.installed_python(python)]
        *_, newest = SpecifierSet(python).filter(f"3.{minor}" for minor in range(100))
        return ["--python", sys.executable, "--python-version", newest]

    def create(self, folder: Path, python: str) -> None:
        settings = self.index.settings()  # its certificates serve to fetch a Python too
        self._run("venv", *_NO_PROJECT, "--python", python, folder, settings=settings)

    def install(self, folder: Path, *arguments: str) -> None:
        self._pip("install", "--python", folder, *arguments, is_shown=self._shows_progress)

    def unmet(self, folder: Path, *arguments: str) -> str | None:
        """Says why the environment lacks what `install` should give it, or None if it has that.

        uv plans the installation with nowhere to get a package from. That succeeds only if each
        requirement, and all that it depends on, is there at a version that fits.
        """
        no_sources = ("--no-config", "--no-index", "--no-cache", "--offline")
        command = ["pip", "install", "--dry-run", "--quiet", *no_sources, "--python", str(folder)]
        try:
            output_of([find_uv_bin(), *command, *arguments], obeys_uv_variables=False)
        except ToolFailed as error:
            if error.status != _NO_SOLUTION:
                raise
            return str(error).partition(" hint:")[0]  # its hints are about the indexes
        return None
