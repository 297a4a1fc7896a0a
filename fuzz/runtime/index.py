"""Where packages come from, by the user's settings for pip and uv."""

import ast
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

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
    """pip or uv gave up. The message is its own reason."""


def output_of(
    command: Sequence[str | Path],
    settings: Mapping[str, str] | None = None,
    *,
    given: str = "",
    is_shown: bool = False,
) -> str:
    """With `is_shown`, the tool's progress and errors go straight to the user."""
    inherited = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
    try:
        done = subprocess.run(
            command,
            env={**inherited, **_FOR_PIP, **(settings or {})},
            input=given,
            stdout=subprocess.PIPE,
            stderr=None if is_shown else subprocess.PIPE,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ToolFailed(f"{command[0]} does not run: {error.strerror}") from None
    if done.returncode:
        errors = re.findall(r"^ERROR: (.*)", done.stderr or "", re.MULTILINE)
        said = errors[-1] if errors else " ".join((done.stderr or "").split())[-300:]
        raise ToolFailed(said or f"{Path(command[0]).name} exited with status {done.returncode}")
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
