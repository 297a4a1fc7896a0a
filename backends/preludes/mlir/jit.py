"""Executes tensor-level IR with LLVM's JIT. The torch-mlir wheel ships no reference backend.

Results are written to tensors of the caller's, so that no buffer changes owner. Runtime
verification turns an access out of bounds into an abort, before it can spoil a later case. bfloat16
arithmetic is spelled out in float32, because LLVM would call a helper that the JIT may not find.
"""

import ctypes
from typing import Any

import torch
from torch_mlir.execution_engine import ExecutionEngine

from poolfuzz.backends.preludes.mlir.dtypes import DTYPES
from poolfuzz.backends.preludes.mlir.passes import run_passes

LINALG_TO_LLVM = """
    func.func(refback-generalize-tensor-pad, refback-generalize-tensor-concat, tm-tensor-bufferize),
    one-shot-bufferize{copy-before-write bufferize-function-boundaries
        function-boundary-type-conversion=identity-layout-map},
    buffer-results-to-out-params{modify-public-functions}, buffer-deallocation-pipeline,
    func.func(tm-tensor-to-loops, refback-munge-memref-copy, convert-linalg-to-loops),
    generate-runtime-verification, expand-strided-metadata, lower-affine, convert-scf-to-cf,
    math-extend-to-supported-types{extra-types=f16 target-type=f32},
    arith-emulate-unsupported-floats{source-types=bf16 target-type=f32}, arith-expand{include-bf16},
    func.func(llvm-request-c-wrappers), convert-to-llvm, reconcile-unrealized-casts"""


def memref(x: Any) -> Any:
    fields = (x.data_ptr(), x.data_ptr(), 0, *x.shape, *x.stride())
    return ctypes.pointer(ctypes.pointer((ctypes.c_int64 * len(fields))(*fields)))


def jit(module: Any, lowering: str, to_linalg: str = "canonicalize") -> Any:
    # Integers lose their sign in lowering: only the torch dialect tells uint8 from int8.
    signs = ["u" if "ui8" in str(t) else "" for t in module.body.operations[0].type.results]
    run_passes(module, "torchdynamo-export-to-torch-backend-pipeline", lowering)
    types = module.body.operations[0].type.results
    results = [(t.shape, DTYPES[f"{sign}{t.element_type}"]) for sign, t in zip(signs, types)]
    try:
        run_passes(module, to_linalg, LINALG_TO_LLVM)
    except Exception as error:
        raise NotImplementedError(f"not supported after torch-mlir's part: {error}") from None
    engine = ExecutionEngine(module)
    if not engine.raw_lookup("main"):  # some bfloat16 code still calls __truncsfbf2
        raise NotImplementedError("not supported: the JIT lacks a helper that this program calls")

    def run(inputs: Any) -> Any:
        outputs = [torch.empty(shape, dtype=dtype) for shape, dtype in results]
        inputs = [x.contiguous() for x in inputs]  # the IR's tensors have no strides
        engine.invoke("main", *map(memref, [*inputs, *outputs]))
        return outputs

    return run
