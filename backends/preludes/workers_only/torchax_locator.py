"""Finds the lowerings that torchax uses. locating.py has the contract."""

from contextlib import contextmanager
from typing import Any
from unittest import mock


@contextmanager
def watching(record: Any) -> Any:
    from torchax.tensor import Environment

    look_up = Environment._get_op_or_decomp

    def recording(environment: Any, operator: Any) -> Any:
        entry = look_up(environment, operator)
        record(operator.__name__.partition(".")[0], entry.func)
        return entry

    with mock.patch.object(Environment, "_get_op_or_decomp", recording):
        yield
