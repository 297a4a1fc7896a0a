"""What the backends that start from `torch.export` share."""

from poolfuzz.backends.backend import Backend, without_writes
from poolfuzz.backends.builtin.eager import LACKS
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Hooks, Traits, Tuning

# It is no backend of its own, and only runs what fails on those that are made from it.
EXPORT = Backend(
    name="torch-export",
    prelude=prelude("torch_export"),
    lacks=LACKS,
    ops=without_writes(),
    transforms=(),
    layouts="none",
    compiles=True,
    abilities=frozenset(),
    builds_on=("torch", "torch-meta"),
    traits=Traits(keeps_dim_order=True, sizes="static"),
    hooks=Hooks(head_start=prelude("export_shortcut")),
    tuning=Tuning(
        preimports=(
            *("torch._dynamo", "torch.export._trace", "torch._functorch.aot_autograd"),
            *("torch._inductor.codecache", "networkx"),
        )
    ),
)
