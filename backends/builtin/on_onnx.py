"""ONNX Runtime, and the exporter that feeds it."""

from dataclasses import replace

from poolfuzz.backends.builtin.exported import EXPORT
from poolfuzz.backends.source.prelude import pooling_lines, prelude
from poolfuzz.backends.traits import Locator, Tracker

# What ONNX's reference evaluator gets wrong in the same way is the exporter's fault.
EXPORTER = replace(
    EXPORT,
    name="onnx-export",
    prelude=prelude("exported/onnx_reference"),
    packages=("onnxscript", "onnx", "torch"),  # onnxscript translates the operators
    stack="onnxruntime",
    tracker=Tracker("microsoft/onnxscript"),
    environment=lambda device: {"ORT_DISABLE_TELEMETRY": "1"},
    lacks=r"NOT_IMPLEMENTED|NotImplementedError|No ONNX function found|has unsupported type",
    dtypes=tuple(
        name for name in EXPORT.dtypes if name != "bfloat16"
    ),  # a session takes NumPy arrays
    builds_on=(EXPORT.name,),
    traits=replace(
        EXPORT.traits,
        boilerplate=(
            r"<OpOverload\(op=|, overload='\w+'\)>|(, )?node name: \w+|Name:'\w+'"
            r"|\n\(op_type:.*"  # what follows from the first node's error
        ),
    ),
    hooks=replace(
        EXPORT.hooks,
        head_start=prelude("workers_only/onnx_shortcut"),
        locator=Locator(prelude("workers_only/onnx_export_locator")),
    ),
)
RUNTIME = replace(
    EXPORTER,
    name="onnxruntime",
    prelude=prelude("exported/onnx_runtime"),
    packages=("onnxruntime", *EXPORTER.packages),
    tracker=Tracker(
        "microsoft/onnxruntime",
        "08-general.yml",
        "issue-descript",
        ("Describe the issue", "To reproduce", "", "System information"),
    ),
    builds_on=(EXPORTER.name,),
    hooks=replace(
        EXPORTER.hooks,
        watch=pooling_lines("onnxscript.function_libs.torch_lib.ops.nn"),
        locator=Locator(prelude("workers_only/onnx_runtime_locator")),
    ),
    tuning=replace(EXPORTER.tuning, batch_size=48),
)

BACKENDS = [RUNTIME]
FRONT_ENDS = [EXPORTER]
POSITION = 60
