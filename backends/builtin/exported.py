"""What the backends that start from `torch.export` share."""

from dataclasses import replace

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.builtin.eager import LACKS
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Hooks, Traits, Tuning
from poolfuzz.cases.plans.earlier import ability_for
from poolfuzz.cases.table import OPERATORS

_PREIMPORTS = (
    *("torch._dynamo", "torch.export._trace", "torch._functorch.aot_autograd"),
    *("torch._inductor.codecache", "networkx"),
)
# An export for the sizes of its example. The backends that start from one are made from this.
STATIC_EXPORT = Backend(
    name="torch-export",
    prelude=prelude("exported/torch_export"),
    lacks=LACKS,
    ops=tuple(name for name, operator in OPERATORS.items() if not operator.is_write),
    transforms=(),
    layouts="none",
    compiles=True,
    abilities=frozenset(),
    builds_on=("torch", "torch-meta"),
    traits=Traits(is_export=True, keeps_dim_order=True, sizes="static"),
    hooks=Hooks(head_start=prelude("workers_only/export_shortcut")),
    tuning=Tuning(preimports=_PREIMPORTS),
)


def for_any_size(backend: Backend) -> Backend:
    """Returns the backend with a second way to export, in which the inputs' sizes are dynamic.

    Its `compiled` must take `dynamic_shapes`. It can then be run at a second size.
    """
    return replace(
        backend,
        abilities=backend.abilities | {ability_for("size")},
        traits=replace(backend.traits, takes_dynamic_shapes=True),
    )


EXPORT = for_any_size(STATIC_EXPORT)  # the export alone

FRONT_ENDS = [EXPORT]
