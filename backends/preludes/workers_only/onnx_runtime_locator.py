"""Tells a fault of ONNX Runtime's kernels from one of its graph optimizations. See locating.py."""

from typing import Any
from unittest import mock

import onnx
import onnxruntime

LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED")  # below the default


def stage(passes: Any) -> dict[str, Any]:
    session = onnxruntime.InferenceSession
    operators: dict[str, None] = {}  # those of the model, in order

    def passes_at(level: str) -> bool:
        def at_level(model: bytes, options: Any, providers: Any) -> Any:
            nodes = onnx.load_from_string(model).graph.node
            operators.update(dict.fromkeys(node.op_type for node in nodes))
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
            return session(model, options, providers)

        with mock.patch.object(onnxruntime, "InferenceSession", at_level):
            return bool(passes())

    failing = next((level for level in LEVELS if not passes_at(level)), "ORT_ENABLE_ALL")
    if failing != LEVELS[0]:
        return {"words": f"a graph optimization of the level {failing}: it passes below that"}
    operators.pop("Constant", None)
    return {"words": f"the kernel of {' or '.join(operators)}: it fails with {failing} too"}
