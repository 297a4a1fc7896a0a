"""torchax: a torch function seen as a JAX function, to which JAX's transforms then apply."""

from typing import Any

import torchax
import torchax.interop

torchax.enable_accuracy_mode()  # 64-bit types, and the result dtypes that PyTorch has


def compiled(f: Any) -> Any:
    return torchax.interop.jax_view(f)
