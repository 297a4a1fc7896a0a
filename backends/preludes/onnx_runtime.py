"""The exported model, run by ONNX Runtime with its default optimizations."""

from typing import Any

import onnxruntime
import torch

from poolfuzz.backends.preludes.onnx_export import exported


def load(proto: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers)


def compiled(f: Any) -> Any:
    return exported(f, load)
