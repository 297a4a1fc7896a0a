"""A cached virtual environment for each release of a package.

A framework's release gets a whole stack of its own. Any other package is laid over the packages
that are installed already, which takes a second, and changes nothing else between releases.
"""

import fcntl
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.companions import FRAMEWORKS, companions, needed_by
from poolfuzz.backends.registry import Unavailable
from poolfuzz.fuzz.runtime.releases import Index, ToolFailed, output_of, published

FREE_BYTES = 8 * 10**9  # for a stack with PyTorch, and its wheels while they are unpacked
_COMPLETE = "complete"
_DESCRIBE = "import json, sys; print(json.dumps([sys.version, sys.path]))"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "poolfuzz", "bisect")


def remove_cache() -> bool:
    """Removes every environment and download. Says whether there were any."""
    if not (folder := cache_folder()).exists():
        return False
    try:
        shutil.rmtree(folder)
    except OSError as error:
        raise Unavailable(f"{error.filename or folder} cannot be removed: {error}") from None
    return True


def _built_once(folder: Path, build: Callable[[Path], object]) -> Path:
    """Its interpreter. The mark is written last, so an interrupted build is started afresh."""
    python = folder / "bin" / "python"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # another bisection may be building the same one
            if not ((folder / _COMPLETE).exists() and python.exists()):
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    build(folder)
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
                (folder / _COMPLETE).touch()
    except OSError as error:
        raise Unavailable(f"{folder} cannot be written: {error.strerror}") from None
    return python


def _pip() -> list[str]:
    python = Path(sys.executable)
    if find_spec("pip") is None:  # as in an environment that uv made
        python = _built_once(
            cache_folder() / "pip", lambda folder: output_of([python, "-m", "venv", folder])
        )
    return [str(python), "-m", "pip"]


def _uv() -> str | None:
    return shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")


class Environments:
    def __init__(
        self,
        package: str,
        backend: Backend,
        python: str | None,
        extra: Sequence[Requirement],
        say: Callable[[str], None],
    ) -> None:
        self.package, self.backend, self.extra, self.say = package, backend, extra, say
        self.python = python or sys.executable
        self.is_whole_stack = package in FRAMEWORKS
        try:
            self.pip = _pip()
            self.index = Index.configured(self.pip)
            self.python_version, path = json.loads(output_of([self.python, "-c", _DESCRIBE]))
        except (ToolFailed, ValueError) as error:
            raise Unavailable(f"bisect needs a Python with pip and venv: {error}") from None
        self.sites = [entry for entry in path if entry.endswith(("site-packages", "dist-packages"))]

    def releases(self) -> list[Version]:
        other = [] if self.python == sys.executable else ["--python", self.python]
        return published(self.package, self.index, [*self.pip, *other])

    @cached_property
    def _stack(self) -> tuple[set[str], dict[str, str]]:
        found = [(each.metadata["Name"], each.version) for each in distributions(path=self.sites)]
        installed = {str(canonicalize_name(name)): version for name, version in found if name}
        return needed_by(self.backend), installed

    def _companions(self, version: Version) -> list[str]:
        ours = companions(self.package, version, *self._stack) if self.is_whole_stack else {}
        wanted = {name: name + specifier for name, specifier in ours.items()}
        wanted |= {canonicalize_name(each.name): str(each) for each in self.extra}
        return sorted(wanted.values())

    def python_with(self, version: Version) -> Path:
        """An interpreter that has the release. Raises ToolFailed if it does not install."""
        pin, beside = f"{self.package}=={version}", self._companions(version)
        recipe = repr([beside, self.python_version, self.sites, self.index])
        name = f"{self.package}-{version}-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
        return _built_once(cache_folder() / name, lambda folder: self._build(folder, pin, beside))

    def _build(self, folder: Path, pin: str, beside: list[str]) -> None:
        # A full disk would otherwise pass for one release after another that does not install.
        is_large = self.is_whole_stack and any(each.startswith("torch") for each in (pin, *beside))
        if is_large and (free := shutil.disk_usage(folder.parent).free) < FREE_BYTES:
            raise Unavailable(
                f"only {free / 1e9:.1f} GB is free in {folder.parent}; run `poolfuzz bisect "
                "--clean`, or set XDG_CACHE_HOME to a folder on a larger disk"
            )
        self.say(f"installing {' '.join([pin, *beside])}")
        output_of([self.python, "-m", "venv", "--without-pip", folder])
        if self.is_whole_stack:
            self._install(folder, [pin, *beside])
            return
        self._install(folder, ["--no-deps", pin])
        site = next(folder.glob("lib/*/site-packages"))
        has_needs = any(each.requires for each in distributions(path=[str(site)]))
        lines = [f"import site; site.addsitedir({entry!a})\n" for entry in self.sites]
        (site / "underneath.pth").write_text("".join(lines))
        if has_needs or beside:
            self._install_by_pip(folder, [pin, *beside])  # uv would not see what lies underneath

    def _install(self, folder: Path, arguments: list[str]) -> None:
        if uv := _uv():
            command = [uv, "pip", "install", "--python", str(folder), *arguments]
            # uv links an environment to its cache, so --clean frees nothing unless that goes too.
            cache = os.environ.get("UV_CACHE_DIR") or str(cache_folder() / "downloads")
            command += ["--cache-dir", cache, *["--no-index"] * self.index.links_only]
            try:
                output_of(command, self.index.settings())
                return
            except ToolFailed:
                self.say("uv could not install it; trying pip")
        self._install_by_pip(folder, arguments)

    def _install_by_pip(self, folder: Path, arguments: list[str]) -> None:
        command = [*self.pip, "--python", str(folder), "install", "--no-cache-dir", "--no-compile"]
        output_of([*command, "--prefer-binary", *arguments], self.index.settings())
