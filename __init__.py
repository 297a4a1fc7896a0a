"""A differential fuzzer for pooling, view and other window operators. docs/api.md names its API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poolfuzz.fuzz.api import check
    from poolfuzz.fuzz.kernel_tests import kernel_test

__all__ = ["check", "kernel_test"]
_HOMES = {"check": "poolfuzz.fuzz.api", "kernel_test": "poolfuzz.fuzz.kernel_tests"}
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Each needs much of poolfuzz, and most who import the package need little of it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
