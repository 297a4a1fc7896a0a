"""torch-mlir's lowering to TOSA, executed through MLIR's own lowering of TOSA to Linalg."""

from typing import Any

from poolfuzz.backends.preludes.mlir.export import imported
from poolfuzz.backends.preludes.mlir.jit import jit

TO_TOSA = "torch-backend-to-tosa-backend-pipeline"
TO_LINALG = "func.func(tosa-to-linalg-named, tosa-to-linalg, tosa-to-tensor, tosa-to-arith)"


def compiled(f: Any) -> Any:
    return imported(f, lambda module: jit(module, TO_TOSA, TO_LINALG))
