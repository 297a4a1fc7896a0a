"""torch-mlir's FX importer alone. Eager PyTorch runs the graph that was imported."""

from typing import Any

from torch_mlir import fx

from poolfuzz.backends.preludes.exported.decomposed import decomposed
from poolfuzz.backends.preludes.exported.first_call import built_on_first_call


def compiled(f: Any, **options: Any) -> Any:
    def build(model: Any, inputs: Any) -> Any:
        fx.export_and_import(model, *inputs, **options)
        return decomposed(model, inputs, fx.get_decomposition_table(), **options)

    return built_on_first_call(f, build)
