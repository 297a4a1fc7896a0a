"""A cached virtual environment for each release of a package.

A framework's release gets a whole stack of its own. Any other package is laid over the packages
that are installed already, which takes a second, and changes nothing else between releases.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.companions import FRAMEWORKS, companions, needed_by
from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.stacks import TORCH
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.identity import digest
from poolfuzz.fuzz.bisect.releases import published
from poolfuzz.fuzz.runtime.install.index import PIP
from poolfuzz.fuzz.runtime.install.installing import Uv, built_once, locked
from poolfuzz.fuzz.runtime.install.tools import ToolFailed, output_of
from poolfuzz.fuzz.runtime.places import cache_home

FREE_BYTES = 8 * 10**9  # for a stack with PyTorch, and its wheels while they are unpacked
_DESCRIBE = "import json, sys; print(json.dumps([sys.version, sys.path]))"


def cache_folder() -> Path:
    return cache_home() / "bisect"


def remove_cache() -> bool:
    """Removes every environment and download. Says whether there were any."""
    if not (folder := cache_folder()).exists():
        return False
    try:
        shutil.rmtree(folder)
    except OSError as error:
        raise Unavailable(f"{error.filename or folder} cannot be removed: {error}") from None
    return True


def _versions(sites: Sequence[str]) -> dict[str, str]:
    """Returns the release of each package in these folders. As on import, the first one wins."""
    installed = [(each.metadata["Name"], each.version) for each in distributions(path=list(sites))]
    return {str(canonicalize_name(name)): version for name, version in reversed(installed) if name}


class Environments:
    """Builds and keeps an environment for each release of one package.

    `python` is the interpreter to build from, `extra` are further requirements for each
    environment, and `say` is told of progress. Raises Unavailable if `python` does not run.
    """

    def __init__(
        self,
        package: str,
        backend: Backend,
        python: str,
        extra: Sequence[Requirement],
        say: Callable[[str], None],
    ) -> None:
        self.package, self.backend, self.extra, self.say = package, backend, extra, say
        self.python = python
        self.is_whole_stack = package in FRAMEWORKS
        # uv links an environment to its cache, so --clean frees nothing unless that goes too.
        self.uv = Uv(os.environ.get("UV_CACHE_DIR") or str(cache_folder() / "downloads"))
        try:
            self.index = self.uv.index
            described = output_of([python, "-c", _DESCRIBE], {"PYTHONSAFEPATH": "1"})
            self.python_version, path = json.loads(described)
        except (ToolFailed, ValueError) as error:
            raise Unavailable(f"no environment can be made from {python}: {error}") from None
        self.sites = [entry for entry in path if entry.endswith(("site-packages", "dist-packages"))]

    def releases(self) -> list[Version]:
        """Returns the releases that can be installed, oldest first.

        pip lists them, and offline it sees only wheel folders. So each listing is kept, and offline
        the last one is added to what pip sees.
        """
        for_python = [] if self.python == sys.executable else ["--python", self.python]
        key = digest(repr([self.python_version, self.index]))
        with locked(listing := cache_folder() / f"{self.package}-releases-{key}"):
            remembered = set()
            if self.index.is_offline and listing.exists():
                remembered = set(map(Version, listing.read_text().split()))
            try:
                listed = published(self.package, self.index, [*PIP, *for_python])
            except BadInput:  # pip sees none
                if not remembered:
                    raise
                listed = []
            if not self.index.is_offline:
                listing.write_text("\n".join(map(str, listed)))
        return sorted(remembered.union(listed))

    @cached_property
    def _installed(self) -> dict[str, str]:
        return _versions(self.sites)

    def _companions(self, version: Version) -> list[str]:
        """Returns the requirements to install beside a release. The user's `extra` ones win."""
        matching = {}
        if self.is_whole_stack:
            matching = companions(self.package, version, needed_by(self.backend), self._installed)
        wanted = {name: name + specifier for name, specifier in matching.items()}
        wanted |= {canonicalize_name(each.name): str(each) for each in self.extra}
        return sorted(wanted.values())

    def python_with(self, version: Version) -> Path:
        """Returns an interpreter that has the release. Raises ToolFailed if it does not install."""
        wanted = [f"{self.package}=={version}", *self._companions(version)]
        key = digest(repr([wanted, self.python_version, self.sites, self.index]))
        with locked(folder := cache_folder() / f"{self.package}-{version}-{key}"):
            return built_once(folder, partial(self._build, wanted), partial(self._flaw, wanted))

    def _flaw(self, wanted: list[str], folder: Path) -> str | None:
        # uv does not see the dependencies that lie underneath a package that is laid over them.
        options = [] if self.is_whole_stack else ["--no-deps"]
        return self.uv.unmet(folder, *options, *wanted)

    def _build(self, wanted: list[str], folder: Path) -> None:
        # A full disk would otherwise pass for one release after another that does not install.
        is_large = self.is_whole_stack and any(each.startswith(TORCH) for each in wanted)
        if is_large and (free := shutil.disk_usage(folder.parent).free) < FREE_BYTES:
            raise Unavailable(
                f"only {free / 1e9:.1f} GB is free in {folder.parent}; run `poolfuzz bisect "
                "--clean`, or set XDG_CACHE_HOME to a folder on a larger disk"
            )
        self.say(f"installing {' '.join(wanted)}")
        self.uv.create(folder, self.python)
        if self.is_whole_stack:
            self.uv.install(folder, *wanted)
        else:
            self._lay_over(folder, wanted)

    def _lay_over(self, folder: Path, wanted: list[str]) -> None:
        """Installs `wanted` into an environment that also sees the packages of `python`.

        uv does not see those packages, so it is told each dependency that they lack, level by
        level.
        """
        site = next(folder.glob("lib/*/site-packages"))
        asked: list[str] = []
        while wanted:
            asked += wanted
            self.uv.install(folder, "--no-deps", *asked)
            versions = self._installed | _versions([str(site)])
            needs = (need for each in asked for need in _needs(Requirement(each), site))
            unmet = {str(need) for need in needs if not _is_met(need, versions)}
            wanted = sorted(unmet - set(asked))
        lines = [f"import site; site.addsitedir({entry!a})\n" for entry in self.sites]
        (site / "underneath.pth").write_text("".join(lines))


def _needs(installed: Requirement, site: Path) -> Iterator[Requirement]:
    """Yields the direct dependencies of an installed package that apply here, without markers."""
    for distribution in distributions(name=installed.name, path=[str(site)]):
        for need in map(Requirement, distribution.requires or ()):
            marker = need.marker
            need.marker = None
            if not marker or any(marker.evaluate({"extra": e}) for e in ("", *installed.extras)):
                yield need


def _is_met(need: Requirement, versions: dict[str, str]) -> bool:
    version = versions.get(canonicalize_name(need.name))
    return version is not None and need.specifier.contains(version, prereleases=True)
