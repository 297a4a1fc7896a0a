"""The shapes and dtypes that torch-mlir infers once it is denied those that export supplied."""

import re
from types import SimpleNamespace
from typing import Any

from torch_mlir import ir

from poolfuzz.backends.preludes.mlir.dtypes import DTYPES
from poolfuzz.backends.preludes.mlir.export import imported
from poolfuzz.backends.preludes.mlir.passes import run_passes

# What follows the first pass in torch-shape-refinement-pipeline, and in its twin for dtypes.
REFINE = """inline, func.func(torch-simplify-{0}-calculations, cse, torch-simplify-{0}-calculations,
    torch-drop-abstract-interp-calculations)"""


def described(tensor_type: str) -> Any:
    sizes, dtype = re.findall(r"vtensor(?:<(\*|\[.*\]),s?(\w+)>)?", tensor_type)[0]
    shape = tuple(int(size) for size in re.findall(r"-?\d+", sizes.replace("?", "-1")))
    return SimpleNamespace(shape=shape if "[" in sizes else None, dtype=DTYPES.get(dtype))


def build(module: Any) -> Any:
    run_passes(module, "func.func(torch-recompose-complex-ops)")  # splits become slices
    main, unknown = module.body.operations[0], ir.Type.parse("!torch.vtensor", module.context)
    *ops, end = main.entry_block.operations
    for result in (r for op in ops if op.name != "torch.vtensor.literal" for r in op.results):
        if str(result.type).startswith("!torch.vtensor"):
            result.set_type(unknown)
    with module.context:
        signature = ir.FunctionType.get(main.type.inputs, [y.type for y in end.operands])
        main.function_type = ir.TypeAttr.get(signature)
    run_passes(module, "torch-reify-shape-calculations")
    for op in main.entry_block.operations:
        if op.name != "torch.shape.calculate" and unknown in op.results.types:
            raise NotImplementedError(f"not supported, for want of a shape function: {op}")
    run_passes(module, REFINE.format("shape"), "torch-reify-dtype-calculations")
    run_passes(module, REFINE.format("dtype"), "torch-refine-public-return, canonicalize")
    return lambda inputs: [described(str(t)) for t in module.body.operations[0].type.results]


def compiled(f: Any) -> Any:
    return imported(f, build)
