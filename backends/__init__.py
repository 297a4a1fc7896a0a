"""The execution paths under test, and the worker that runs them."""

from poolfuzz.backends.backend import Backend

__all__ = ["Backend"]
