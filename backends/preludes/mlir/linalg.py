"""torch-mlir's lowering to Linalg, executed."""

from typing import Any

from poolfuzz.backends.preludes.mlir.export import imported
from poolfuzz.backends.preludes.mlir.jit import jit

TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"


def compiled(f: Any) -> Any:
    return imported(f, lambda module: jit(module, TO_LINALG))
