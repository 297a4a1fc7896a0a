"""Keeps JAX's own frames in a traceback, which it would take out. locating.py has the contract."""

from contextlib import contextmanager
from typing import Any


@contextmanager
def watching(record: Any) -> Any:
    import jax

    config: Any = jax.config
    before = config.jax_traceback_filtering
    config.update("jax_traceback_filtering", "off")
    try:
        yield
    finally:
        config.update("jax_traceback_filtering", before)
