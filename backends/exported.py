"""What the backends that start from `torch.export` share."""

from poolfuzz.backends.backend import Backend, without_writes
from poolfuzz.backends.eager import LACKS
from poolfuzz.backends.prelude import prelude

# It is no backend of its own, and only runs what fails on those that are made from it.
EXPORT = Backend(
    name="torch-export",
    prelude=prelude("torch_export"),
    lacks=LACKS,
    ops=without_writes(),
    transforms=(),
    layouts="none",
    keeps_order=True,
    compiles=True,
    abilities=frozenset(),
    fixes_shapes=True,
    builds_on=("torch", "torch-meta"),
    head_start=prelude("export_shortcut"),
    preimports=(
        *("torch._dynamo", "torch.export._trace", "torch._functorch.aot_autograd"),
        *("torch._inductor.codecache", "networkx"),
    ),
)
