"""The exported model, run by ONNX's reference evaluator."""

from typing import Any

from onnx.reference import ReferenceEvaluator

from poolfuzz.backends.preludes.onnx_export import exported


def compiled(f: Any) -> Any:
    return exported(f, ReferenceEvaluator)
