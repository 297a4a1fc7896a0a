"""Where packages come from, by the user's settings for pip and uv, and which releases are there."""

import ast
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.version import InvalidVersion, Version

from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.errors import BadInput

# These would send an installation elsewhere, or make a package look installed already.
_MISLEADING = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "UV_OVERRIDE")
_FOR_PIP = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_QUIET": "0",  # its answers are read from its output
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_USER": "0",
}
_TRUE = ("1", "true", "yes", "on", "y", "t")


class ToolFailed(Exception):
    """pip, uv or venv gave up. The message is its own reason."""


def output_of(command: Sequence[str | Path], settings: Mapping[str, str] | None = None) -> str:
    inherited = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
    try:
        done = subprocess.run(
            command,
            env={**inherited, **_FOR_PIP, **(settings or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ToolFailed(f"{command[0]} does not run: {error.strerror}") from None
    if done.returncode:
        errors = re.findall(r"^ERROR: (.*)", done.stderr, re.MULTILINE)
        said = errors[-1] if errors else " ".join(done.stderr.split())[-300:]
        raise ToolFailed(said or f"{command[0]} exited with status {done.returncode}")
    return done.stdout


@dataclass(frozen=True)
class Index:
    """pip and uv ignore each other's settings, so these are gathered once and given to both."""

    main: str = ""
    extra: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    links_only: bool = False
    certificates: str = ""

    @classmethod
    def configured(cls, pip: Sequence[str]) -> "Index":
        listed = dict(re.findall(r"^(\S+?)=(.*)", output_of([*pip, "config", "list"]), re.M))

        def of_pip(name: str) -> str:
            keys = (f"{section}.{name}" for section in (":env:", "install", "global"))
            return next((str(ast.literal_eval(listed[key])) for key in keys if key in listed), "")

        def of_uv(*names: str) -> list[str]:
            entries = " ".join(os.environ.get(name, "") for name in names).split()
            return [re.sub(r"^[\w.-]+=", "", entry) for entry in entries]  # name=address

        main = [*of_uv("UV_DEFAULT_INDEX", "UV_INDEX_URL"), of_pip("index-url")]
        extra = [*of_uv("UV_INDEX", "UV_EXTRA_INDEX_URL"), *of_pip("extra-index-url").split()]
        links = [*os.environ.get("UV_FIND_LINKS", "").split(","), *of_pip("find-links").split()]
        switches = [of_pip("no-index"), *of_uv("UV_NO_INDEX", "UV_OFFLINE")]
        links_only = any(switch.lower() in _TRUE for switch in switches)
        return cls(main[0], _addresses(extra), _addresses(links), links_only, of_pip("cert"))

    def settings(self) -> dict[str, str]:
        """Variables, not options: an address may hold a password, and anyone can read options."""
        settings = {
            "PIP_INDEX_URL": self.main,
            "PIP_EXTRA_INDEX_URL": " ".join(self.extra),
            "PIP_FIND_LINKS": " ".join(self.links),
            "PIP_NO_INDEX": "1" if self.links_only else "",
            "UV_FIND_LINKS": ",".join(self.links),
        }
        # Where uv has settings of its own, they stand: a named index may have credentials.
        if not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & os.environ.keys():
            settings["UV_DEFAULT_INDEX"] = self.main
        if self.extra and not {"UV_INDEX", "UV_EXTRA_INDEX_URL"} & os.environ.keys():
            settings["UV_EXTRA_INDEX_URL"] = " ".join(self.extra)
            # These are pip's indexes, and pip looks in them all. uv would stop at the first.
            settings["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
        if "SSL_CERT_FILE" not in os.environ:
            settings["SSL_CERT_FILE"] = self.certificates
        return {name: value for name, value in settings.items() if value}


def _addresses(entries: Sequence[str]) -> tuple[str, ...]:
    """Paths become URLs, which hold no spaces. pip passes over a missing folder, but uv stops."""
    found = []
    for entry in filter(None, map(str.strip, entries)):
        parts = urlsplit(entry)
        if parts.scheme not in ("", "file"):
            found.append(entry)
            continue
        path = Path(url2pathname(parts.path) if parts.scheme else entry).expanduser()
        if path.exists():
            found.append(path.resolve().as_uri())
    return tuple(dict.fromkeys(found))


def published(package: str, index: Index, pip: Sequence[str]) -> list[Version]:
    """The releases that have a file for pip's interpreter and platform, oldest first."""
    command = [*pip, "index", "versions", "--pre", "--ignore-requires-python", package]
    try:
        listing = output_of(command, index.settings())
    except ToolFailed as error:
        if "No matching distribution" not in str(error):
            raise Unavailable(f"the releases of {package} cannot be listed: {error}") from None
        raise BadInput(
            f"--package: no release of {package} was found for this Python; check the name, "
            "and that the package index can be reached"
        ) from None
    line = listing.partition("Available versions:")[2].partition("\n")[0]
    return sorted({version for text in line.split(",") if (version := _parsed(text))})


def _parsed(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def between(releases: Sequence[Version], first: str, last: str) -> list[Version]:
    """Both ends and all between. Pre-releases count only if an end is one."""
    old, new = _release(releases, "--from", first), _release(releases, "--to", last)
    if old >= new:
        raise BadInput(f"--from {first} must be older than --to {last}, whichever of them fails")
    early = old.is_prerelease or new.is_prerelease
    inside = [v for v in releases if old < v < new and (early or not v.is_prerelease)]
    # 2.9.0 and 2.9.0+cpu are builds of one release.
    builds = {v.public: v for v in inside if v.public not in (old.public, new.public)}
    return [old, *builds.values(), new]


def _release(releases: Sequence[Version], option: str, text: str) -> Version:
    if (wanted := _parsed(text)) is None:
        raise BadInput(f"{option}: {text!a} is not a version such as 2.1.0")
    for release in releases:
        if wanted in (release, Version(release.public)):
            return release
    listed = [v for v in releases if wanted.is_prerelease or not v.is_prerelease] or releases
    near = [v for v in listed if v < wanted][-3:] + [v for v in listed if v > wanted][:3]
    raise BadInput(
        f"{option}: there is no release {wanted} for this Python (--python chooses another); "
        f"the nearest are {', '.join(map(str, near))}"
    )
