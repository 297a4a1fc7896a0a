"""Spares the search the exporter's table of operators, which it would build for each program."""

from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

import torch

from poolfuzz.backends.preludes.export_shortcut import without_bookkeeping


@cache
def _registry() -> tuple[Any, Any]:
    """Its class, and one instance. They are private, and may go."""
    try:
        from torch.onnx._internal.exporter._registration import ONNXRegistry
    except ImportError:
        return mock.Mock(), None
    return ONNXRegistry, ONNXRegistry().from_torchlib()


@contextmanager
def shortcut() -> Any:
    kind, made = _registry()
    with without_bookkeeping(), mock.patch.object(kind, "from_torchlib", return_value=made):
        yield


def warm_up() -> None:
    with shortcut():
        torch.onnx.export(torch.nn.AvgPool1d(1).eval(), (torch.ones(1, 1, 1),), verbose=False)
