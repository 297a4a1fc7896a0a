"""torch-mlir's lowering to StableHLO, executed by XLA.

StableHLO's own lowering to Linalg lacks scatter and empty tensors, which is no fault of torch-mlir.
"""

import re
from typing import Any

import jax
import torch
from jaxlib import xla_client

from poolfuzz.backends.preludes.mlir.export import imported, note
from poolfuzz.backends.preludes.mlir.passes import run_passes

jax.config.update("jax_enable_x64", True)


def build(module: Any) -> Any:
    run_passes(module, "torchdynamo-export-to-torch-backend-pipeline")
    run_passes(module, "torch-backend-to-stablehlo-backend-pipeline")
    text = str(module)
    for name, data in re.findall(r'(\S+): "0x.{8}(\w*)"', text):  # XLA reads only inline constants
        text = text.replace(f"dense_resource<{name}>", f'dense<"0x{data}">')
    note(text)
    cpu = jax.devices("cpu")[0]
    program = cpu.client.compile_and_load(text, [cpu], xla_client.CompileOptions())

    def run(inputs: Any) -> Any:
        copies = [x.clone(memory_format=torch.contiguous_format) for x in inputs]
        results = program.execute([jax.dlpack.from_dlpack(x) for x in copies])
        return [torch.from_dlpack(y) for y in results]

    return run


def compiled(f: Any) -> Any:
    return imported(f, build)
