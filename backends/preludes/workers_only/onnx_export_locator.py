"""Finds the translations that the ONNX exporter uses, and tries it without its optimizer.

locating.py has the contract.
"""

from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch


@contextmanager
def watching(record: Any) -> Any:
    from torch.onnx._internal.exporter import _dispatching

    dispatch = _dispatching.dispatch

    def recording(node: Any, registry: Any) -> Any:
        translation, message = dispatch(node, registry)
        record(node.target.__name__.partition(".")[0], translation)
        return translation, message

    with mock.patch.object(_dispatching, "dispatch", recording):
        yield


def stage(passes: Any) -> dict[str, Any]:
    with mock.patch.object(torch.onnx, "export", partial(torch.onnx.export, optimize=False)):
        if not passes():
            return {}
    return {"words": "the exporter's optimizer: it passes with optimize=False", "lowering": None}
