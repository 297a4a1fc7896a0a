"""A differential fuzzer for pooling and view operators. docs/api.md names the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poolfuzz.fuzz.api import check

__all__ = ["check"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """`check` needs all of poolfuzz, and most who import the package need little of it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("poolfuzz.fuzz.api"), name)
