"""ExecuTorch, with its own kernels and with XNNPACK."""

from dataclasses import replace

from poolfuzz.backends.exported import EXPORT
from poolfuzz.backends.prelude import prelude

PORTABLE = replace(
    EXPORT,
    name="executorch",
    prelude=prelude("executorch_portable"),
    packages=("executorch", "torch"),
    stack="executorch",
    lacks=r"not Aten Canonical|not in Core ATen|Missing out variants|Missing operator|0x:?14\b",
    together=48,
    builds_on=(EXPORT.name,),
)
XNNPACK = replace(
    PORTABLE,
    name="executorch-xnnpack",
    prelude=prelude("executorch_xnnpack"),
    builds_on=(PORTABLE.name,),
)
