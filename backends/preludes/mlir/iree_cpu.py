"""IREE's compiler and local runtime, given the torch dialect as the FX importer writes it."""

from typing import Any

import iree.compiler
import iree.runtime
import ml_dtypes
import torch

from poolfuzz.backends.preludes.mlir.export import imported, note

FLAGS = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]


def to_iree(x: Any) -> Any:
    return x.float().numpy().astype(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy()


def to_torch(y: Any, torch_type: str) -> Any:
    if y.dtype == ml_dtypes.bfloat16:
        return torch.tensor(y.view("int16")).view(torch.bfloat16)
    # IREE's integers have no sign: only the torch dialect tells uint8 from int8.
    return torch.tensor(y.view("uint8") if y.dtype == "int8" and "ui8" in torch_type else y)


def build(module: Any) -> Any:
    note(str(module))
    types = [str(t) for t in module.body.operations[0].type.results]
    try:
        binary = iree.compiler.compile_str(
            str(module), input_type="torch", target_backends=["llvm-cpu"], extra_args=FLAGS
        )
    except iree.compiler.CompilerToolError as error:
        if "Error code: -" in str(error):  # killed by a signal
            raise ChildProcessError(str(error)) from None
        raise
    main = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync").main

    def run(inputs: Any) -> Any:
        results = main(*map(to_iree, inputs))
        results = results if len(types) > 1 else [results]
        return [to_torch(y.to_host(), t) for y, t in zip(results, types)]

    return run


def compiled(f: Any, **options: Any) -> Any:
    return imported(f, build, **options)
