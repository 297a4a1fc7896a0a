"""ExecuTorch with no delegate."""

from typing import Any

from poolfuzz.backends.preludes.exported.executorch_runtime import lowered


def compiled(f: Any, **options: Any) -> Any:
    return lowered(f, **options)
