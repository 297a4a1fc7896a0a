"""The exported model, run by ONNX Runtime with its default optimizations."""

from typing import Any

import onnx
import onnxruntime
import torch

from poolfuzz.backends.preludes.exported.onnx_export import exported


def load(proto: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    providers = ["CPUExecutionProvider"]
    try:
        return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers)
    except Exception as error:
        # An invalid model is the exporter's fault. The runtime takes some that this would refuse.
        if "NOT_IMPLEMENTED" not in str(error):
            onnx.checker.check_model(proto, full_check=True)
        raise


def compiled(f: Any, **options: Any) -> Any:
    return exported(f, load, **options)
