"""ExecuTorch, with all that XNNPACK takes handed to it."""

from typing import Any

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from poolfuzz.backends.preludes.exported.executorch_runtime import lowered


def compiled(f: Any, **options: Any) -> Any:
    return lowered(f, XnnpackPartitioner(), **options)
