"""JAX itself, and torchax on top of it."""

from poolfuzz.backends.backend import Backend, overriding
from poolfuzz.backends.source.lax_source import LAX_OPS, lax_refuses, lax_steps
from poolfuzz.backends.source.prelude import TORCH_IMPORTS, pooling_lines, prelude
from poolfuzz.backends.traits import Hooks, Locator, Tracker, Traits

_HARMLESS = {
    "JAX_DISABLE_JIT": "0",
    "JAX_PLATFORM_NAME": "",  # an older way to choose the device
    # These make errors of valid cases.
    "JAX_DEBUG_NANS": "0",
    "JAX_DEBUG_INFS": "0",
    "JAX_NUMPY_DTYPE_PROMOTION": "standard",
    "JAX_NUMPY_RANK_PROMOTION": "allow",
    "JAX_TRANSFER_GUARD": "allow",
}
_WHERE_TRACED = r"\s*(The error occurred while tracing|This \w+ with object id).*"


def jax_environment(device: str) -> dict[str, str]:
    """Returns the environment variables for a worker or reproducer that runs JAX on a device."""
    # By default JAX takes most of a GPU's memory as it starts.
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if device == "cuda" else {}
    return {"JAX_PLATFORMS": device, **sharing, **overriding(_HARMLESS)}


JAX = Backend(
    name="jax",
    prelude="import numpy as np\nfrom jax import lax\n" + prelude("jax_device"),
    packages=("jax",),
    stack="jax",
    tracker=Tracker("jax-ml/jax", "none"),  # it has turned blank issues off
    devices=("cpu", "cuda", "tpu"),
    environment=jax_environment,
    lacks=r"NotImplementedError|Linearization failed|not implemented|UNIMPLEMENTED",
    ops=LAX_OPS,
    layouts="none",
    compiles=True,
    abilities=frozenset(),
    traits=Traits(
        rejects_invalid=False, framework="jax", refuses=lax_refuses, boilerplate=_WHERE_TRACED
    ),
    hooks=Hooks(write_steps=lax_steps, locator=Locator(prelude("workers_only/jax_locator"))),
)

TORCHAX = Backend(
    name="torchax",
    prelude=TORCH_IMPORTS + prelude("torchax_bridge"),
    packages=("torchax", "jax", "torch"),
    stack="torchax",
    tracker=Tracker("google/torchax"),
    devices=("cpu", "cuda", "tpu"),
    environment=jax_environment,
    lacks=r"OperatorNotFound|has no lowering|NotImplementedError|UNIMPLEMENTED",
    layouts="none",
    compiles=True,
    abilities=frozenset(),
    builds_on=("torch", JAX.name),
    traits=Traits(has_autograd=True, boilerplate=_WHERE_TRACED, framework="jax"),
    hooks=Hooks(
        watch=pooling_lines("torchax.ops.jaten", "torchax.ops.jtorch", "torchax.decompositions"),
        locator=Locator(prelude("workers_only/torchax_locator")),
        model_route=prelude("models/torchax_route"),
    ),
)

BACKENDS = [TORCHAX, JAX]
POSITION = 40
