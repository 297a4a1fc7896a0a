"""What the backends that start from `torch.export` share."""

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.builtin.eager import LACKS
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Hooks, Traits, Tuning
from poolfuzz.cases.table import OPERATORS

_PREIMPORTS = (
    *("torch._dynamo", "torch.export._trace", "torch._functorch.aot_autograd"),
    *("torch._inductor.codecache", "networkx"),
)
# The export alone. The backends that start from one are made from this description.
EXPORT = Backend(
    name="torch-export",
    prelude=prelude("exported/torch_export"),
    lacks=LACKS,
    ops=tuple(name for name, operator in OPERATORS.items() if not operator.is_write),
    transforms=(),
    layouts="none",
    compiles=True,
    abilities=frozenset(),
    builds_on=("torch", "torch-meta"),
    traits=Traits(keeps_dim_order=True, sizes="static"),
    hooks=Hooks(head_start=prelude("workers_only/export_shortcut")),
    tuning=Tuning(preimports=_PREIMPORTS),
)

FRONT_ENDS = [EXPORT]
