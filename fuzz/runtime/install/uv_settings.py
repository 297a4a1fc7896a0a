"""Which of the user's settings for uv are obeyed.

Environments are shared by all of a user's projects, so the project in the current folder has no
say in them. Of the user's own settings, those count that say where packages come from and how
they are fetched. Those that say what to install, or where to write, do not. The lists name what
is obeyed, so that a setting which a later uv brings cannot change an environment.
"""

import os
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from poolfuzz.cases.model.errors import BadInput

_VARIABLES = (
    # Indexes. `UV_INDEX*` includes the credentials of named ones.
    *("UV_INDEX*", "UV_DEFAULT_INDEX*", "UV_EXTRA_INDEX_URL", "UV_PROXY_INDEX*", "UV_FIND_LINKS"),
    *("UV_TORCH_BACKEND", "UV_CUDA_DRIVER_VERSION", "UV_AMD_GPU_ARCHITECTURE"),
    # Reaching them
    *("UV_OFFLINE", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST", "UV_HTTP_*"),
    *("UV_KEYRING_PROVIDER", "UV_CREDENTIALS_DIR", "UV_API_KEY", "UV_*_TOKEN", "UV_*_ENDPOINT_URL"),
    *("UV_PREVIEW", "UV_PREVIEW_FEATURES"),  # some ways of logging in are previews
    # Interpreters. `UV_PYTHON` itself would choose one.
    *("UV_PYTHON_*", "UV_MANAGED_PYTHON", "UV_NO_MANAGED_PYTHON", "UV_*_MIRROR*", "UV_LIBC"),
    # This machine
    *("UV_CACHE_DIR", "UV_NO_CACHE", "UV_LINK_MODE", "UV_CONCURRENT_*", "UV_*_TIMEOUT"),
    *("UV_NO_BUILD", "UV_NO_PROGRESS", "UV_STACK_SIZE"),
)
_ADDRESSES = ("index", "index-url", "extra-index-url", "find-links")
_KEYS = (
    *(*_ADDRESSES, "no-index", "index-strategy", "torch-backend"),
    *("offline", "native-tls", "system-certs", "allow-insecure-host", "keyring-provider"),
    *("http-proxy", "https-proxy", "no-proxy", "preview", "preview-features"),
    *("python-downloads", "python-downloads-json-url", "python-install-mirror"),
    *("python-preference", "cache-dir", "no-cache", "link-mode", "no-build"),
    *("concurrent-builds", "concurrent-downloads", "concurrent-installs"),
)


def is_obeyed(variable: str) -> bool:
    return any(fnmatchcase(variable, pattern) for pattern in _VARIABLES)


def is_true(switch: str) -> bool:
    """Whether pip and uv would read this value of a variable as true."""
    return switch.lower() in ("1", "true", "yes", "on", "y", "t")


def configuration() -> dict[str, Any]:
    """Returns what is obeyed of the user's and the system's uv.toml, as the table of one file."""
    merged: dict[str, Any] = {}
    for file in _files():
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise BadInput(f"uv's settings in {file} cannot be read: {error}") from None
        merged = _combined(merged, _obeyed(table, file.absolute().parent))
    return merged


def is_offline() -> bool:
    if switch := os.environ.get("UV_OFFLINE"):
        return is_true(switch)
    return configuration().get("offline") is True


def _files() -> list[Path]:
    """Returns the uv.toml files that uv reads outside a project. The first outranks the second."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    if is_true(os.environ.get("UV_NO_CONFIG", "")):
        return []
    users = [os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")]
    systems = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    if is_true(os.environ.get("UV_NO_SYSTEM_CONFIG", "")):
        systems = []
    readable = []
    for folders in (users, systems):
        files = [Path(folder, "uv", "uv.toml") for folder in folders if os.path.isabs(folder)]
        readable += [file for file in files if os.access(file, os.R_OK)][:1]
    return readable


def _obeyed(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the obeyed settings of a uv.toml in `folder`, with their paths made absolute."""
    kept = {key: value for key, value in table.items() if key in _KEYS}
    kept |= {key: _anchored(kept[key], folder) for key in _ADDRESSES if key in kept}
    if isinstance(kept.get("cache-dir"), str):  # uv takes this one from the current folder
        kept["cache-dir"] = os.path.abspath(kept["cache-dir"])
    if isinstance(table.get("pip"), dict):
        kept["pip"] = _obeyed(table["pip"], folder)
    return kept


def _anchored(address: Any, folder: Path) -> Any:
    """Makes a setting's relative paths start at `folder`, since uv reads a copy elsewhere."""
    if isinstance(address, list):
        return [_anchored(each, folder) for each in address]
    if isinstance(address, dict) and "url" in address:
        return address | {"url": _anchored(address["url"], folder)}
    if isinstance(address, str) and not urlsplit(address).scheme:
        return str(folder / address)
    return address


def _combined(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Merges two tables as uv does: lists are joined, and of two other values the first stands."""
    both = second | first
    for key in first.keys() & second.keys():
        if isinstance(first[key], list) and isinstance(second[key], list):
            both[key] = first[key] + second[key]
        elif isinstance(first[key], dict) and isinstance(second[key], dict):
            both[key] = _combined(first[key], second[key])
    return both
