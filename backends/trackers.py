"""Where each owner takes bug reports."""

from poolfuzz.backends.traits import Tracker

TRACKERS = {
    "torch": Tracker("pytorch/pytorch"),
    "torch-xla": Tracker("pytorch/xla"),
    "torchax": Tracker("google/torchax"),
    "jax": Tracker("jax-ml/jax"),
    "torch-mlir": Tracker("llvm/torch-mlir"),
    "iree-base-compiler": Tracker("iree-org/iree", "bug_report.yml", "what-happened"),
    "onnxruntime": Tracker("microsoft/onnxruntime"),
    "onnxscript": Tracker("microsoft/onnxscript"),
    "openvino": Tracker("openvinotoolkit/openvino", "bug.yml", "bug_description"),
    "executorch": Tracker("pytorch/executorch"),
    "flax": Tracker("google/flax"),
    "equinox": Tracker("patrick-kidger/equinox"),
    "keras": Tracker("keras-team/keras"),
}
