"""Runs torch-mlir's passes.

`export_and_import(output_type=...)` runs the same pipelines, but it hides the IR between them,
keeps the diagnostics out of its exception, and leaves a file behind when it fails.
"""

from typing import Any

from torch_mlir.passmanager import PassManager

from poolfuzz.backends.preludes.mlir.export import note


def run_passes(module: Any, *pipelines: str) -> None:
    for pipeline in pipelines:
        note(f"// input of {' '.join(pipeline.split())}\n{module}")
        PassManager.parse(f"builtin.module({pipeline})", module.context).run(module.operation)
