"""ExecuTorch, with its own kernels and with XNNPACK."""

from dataclasses import replace

from poolfuzz.backends.builtin.exported import EXPORT
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Tracker

PORTABLE = replace(
    EXPORT,
    name="executorch",
    prelude=prelude("exported/executorch_portable"),
    packages=("executorch", "torch"),
    stack="executorch",
    tracker=Tracker(
        "pytorch/executorch",
        headings=("🐛 Describe the bug", "", "", "Versions"),
        environment="-m torch.utils.collect_env",
    ),
    lacks=r"not Aten Canonical|not in Core ATen|Missing out variants|Missing operator|0x:?14\b",
    builds_on=(EXPORT.name,),
    traits=replace(
        EXPORT.traits,
        channels_last_ranks=(4,),  # its Python runtime takes no other
        needs_size_bounds=True,
    ),
    tuning=replace(EXPORT.tuning, batch_size=48),
)
XNNPACK = replace(
    PORTABLE,
    name="executorch-xnnpack",
    prelude=prelude("exported/executorch_xnnpack"),
    builds_on=(PORTABLE.name,),
)

BACKENDS = [PORTABLE, XNNPACK]
POSITION = 80
