"""`torch.export` and its decompositions alone. Eager PyTorch runs the graph."""

from typing import Any

from poolfuzz.backends.preludes.exported.decomposed import decomposed
from poolfuzz.backends.preludes.exported.first_call import built_on_first_call


def compiled(f: Any, **options: Any) -> Any:
    return built_on_first_call(f, lambda model, inputs: decomposed(model, inputs, **options))
