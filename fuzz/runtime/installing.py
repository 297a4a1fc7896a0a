"""Builds virtual environments with uv, each one whole or not at all."""

import fcntl
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from uv import find_uv_bin

from poolfuzz.backends.registry import Unavailable
from poolfuzz.fuzz.runtime.index import Index, output_of
from poolfuzz.fuzz.runtime.places import COMPLETE


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes out, and says so if the folder cannot be written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise Unavailable(f"{path} cannot be written: {error.strerror}") from None


def built_once(folder: Path, build: Callable[[Path], object]) -> Path:
    """Its interpreter. The mark is written last, so a build that was killed is started afresh."""
    python = folder / "bin" / "python"
    if not ((folder / COMPLETE).exists() and python.exists()):
        shutil.rmtree(folder, ignore_errors=True)
        try:
            build(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        (folder / COMPLETE).touch()
    return python


def remove_unless_used(folder: Path) -> None:
    """A worker that lost its files would fail, and the backend would be blamed."""
    with open(folder / COMPLETE, "ab") as mark, suppress(BlockingIOError):
        fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (folder / COMPLETE).unlink()
        shutil.rmtree(folder)


class Uv:
    """Each method raises ToolFailed with uv's own reason."""

    def __init__(self, cache: str | None = None, *, shows_progress: bool = False) -> None:
        self._cache = {"UV_CACHE_DIR": cache} if cache else {}
        self._shows_progress = shows_progress

    @cached_property
    def index(self) -> Index:
        return Index.configured([sys.executable, "-m", "pip"])

    def _run(self, *arguments: str | Path, given: str = "", is_shown: bool = False) -> str:
        settings = self.index.settings() | self._cache
        return output_of([find_uv_bin(), *arguments], settings, given=given, is_shown=is_shown)

    def _pip(self, *arguments: str | Path, given: str = "", is_shown: bool = False) -> str:
        no_index = ["--no-index"] * self.index.links_only
        return self._run("pip", *arguments, *no_index, given=given, is_shown=is_shown)

    def installed_python(self, versions: str) -> str:
        options = ("--system", "--no-project", "--no-python-downloads")
        command = [find_uv_bin(), "python", "find", *options, versions]
        return output_of(command, self._cache).strip()  # to ask pip for its index takes a second

    def newest(self, python: str, requirements: Sequence[str], *options: str) -> list[str]:
        """A pin for each of the requirements, and for what they depend on."""
        plain = ("--quiet", "--no-header", "--no-annotate", "--refresh")
        listed = "\n".join(requirements)
        return self._pip("compile", "--python", python, *plain, *options, "-", given=listed).split()

    def create(self, folder: Path, python: str) -> None:
        self._run("venv", "--no-project", "--python", python, folder)

    def install(self, folder: Path, *arguments: str) -> None:
        self._pip("install", "--python", folder, *arguments, is_shown=self._shows_progress)
