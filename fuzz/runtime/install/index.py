"""Where packages come from, by the user's settings for pip and uv."""

import ast
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from poolfuzz.fuzz.runtime.install.tools import output_of
from poolfuzz.fuzz.runtime.install.uv_settings import is_offline, is_true

PIP = (sys.executable, "-P", "-m", "pip")  # without -P it would import from the current folder


@dataclass(frozen=True)
class Index:
    """The package indexes and wheel folders that the user has configured.

    pip and uv ignore each other's settings, so these are gathered once and given to both. An empty
    string leaves a setting at the tool's default.
    """

    main: str = ""
    extra: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    links_only: bool = False
    certificates: str = ""
    # The repr is part of the name of bisect's environments, which are the same ones offline.
    is_offline: bool = field(default=False, repr=False)

    @classmethod
    def configured(cls, pip: Sequence[str]) -> "Index":
        """Reads uv's variables, and the settings of the command `pip`. uv's come first."""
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
        links_only = any(map(is_true, [of_pip("no-index"), *of_uv("UV_NO_INDEX")]))
        sources = main[0], _addresses(extra), _addresses(links)
        return cls(*sources, links_only, of_pip("cert"), is_offline())

    def settings(self) -> dict[str, str]:
        """Returns the environment variables that give these sources to pip and uv.

        They are not options, since an address may hold a password, and anyone can read a command
        line.
        """
        settings = {
            "PIP_INDEX_URL": self.main,
            "PIP_EXTRA_INDEX_URL": " ".join(self.extra),
            "PIP_FIND_LINKS": " ".join(self.links),
            # uv can answer for an index from its cache, but pip has no offline mode.
            "PIP_NO_INDEX": "1" if self.links_only or self.is_offline else "",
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
    """Returns the distinct entries as URLs, which hold no spaces.

    A missing folder is left out: pip would pass over it, but uv would stop.
    """
    addresses = []
    for entry in filter(None, map(str.strip, entries)):
        parts = urlsplit(entry)
        if parts.scheme not in ("", "file"):
            addresses.append(entry)
            continue
        path = Path(url2pathname(parts.path) if parts.scheme else entry).expanduser()
        if path.exists():
            addresses.append(path.resolve().as_uri())
    return tuple(dict.fromkeys(addresses))
