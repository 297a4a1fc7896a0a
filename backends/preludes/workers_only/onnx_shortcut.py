"""Spares the search the exporter's table of operators, which it would build for each program."""

from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

import torch

from poolfuzz.backends.preludes.workers_only.export_shortcut import without_bookkeeping


@cache
def _registry() -> tuple[Any, Any]:
    """Returns the table's class and one instance, or stand-ins if this private API is gone."""
    try:
        from torch.onnx._internal.exporter._registration import ONNXRegistry
    except ImportError:
        return mock.Mock(), None
    return ONNXRegistry, ONNXRegistry().from_torchlib()


@contextmanager
def shortcut() -> Any:
    registry_class, registry = _registry()
    with (
        without_bookkeeping(),
        mock.patch.object(registry_class, "from_torchlib", return_value=registry),
    ):
        yield


def warm_up() -> None:
    with shortcut():
        torch.onnx.export(torch.nn.AvgPool1d(1).eval(), (torch.ones(1, 1, 1),), verbose=False)
