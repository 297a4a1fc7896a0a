"""The exported model, checked by ONNX and run by its reference evaluator."""

from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

from poolfuzz.backends.preludes.exported.onnx_export import exported


def load(proto: Any) -> Any:
    onnx.checker.check_model(proto, full_check=True)
    return ReferenceEvaluator(proto)


def compiled(f: Any, **options: Any) -> Any:
    return exported(f, load, **options)
