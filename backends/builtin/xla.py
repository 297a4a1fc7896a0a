"""torch_xla, with and without functionalization."""

from poolfuzz.backends.backend import EARLIER_CALLS, Backend, overriding
from poolfuzz.backends.builtin.eager import LACKS, LAZY_MODULES, NOT_DETERMINISTIC
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Hooks, Tracker, Traits, Tuning
from poolfuzz.cases.plans.modes import WITHOUT_AUTOGRAD

# torch_xla counts each operator that it hands to the CPU under the operator's aten name.
_FELL_BACK = """
def fell_back():
    from torch_xla.debug import metrics

    names = metrics.counter_names()
    metrics.clear_counters()
    return any(name.startswith("aten::") for name in names)
"""
# By default a TPU multiplies float32 in bfloat16, and a GPU in TF32.
_FULL_PRECISION = 'import torch_xla.backends\ntorch_xla.backends.set_mat_mul_precision("highest")\n'
_HARMLESS = {
    # These narrow a tensor on the device, while its dtype still says otherwise.
    "XLA_USE_BF16": "0",
    "XLA_DOWNCAST_BF16": "0",
    "XLA_USE_FP16": "0",
    "XLA_DOWNCAST_FP16": "0",
    "XLA_USE_32BIT_LONG": "0",
    "XLA_USE_EAGER_DEBUG_MODE": "0",  # one compilation for each operator, so nothing is fused
    "XLA_PERSISTENT_CACHE_PATH": "",  # a hit skips the lowering, which is what is under test
}


def _backend(name: str, *, builds_on: str, disable_functionalization: str) -> Backend:
    return Backend(
        name=name,
        prelude=prelude("xla_device"),
        packages=("torch-xla", "torch"),
        stack="xla",
        tracker=Tracker("pytorch/xla"),
        devices=("cpu", "cuda", "tpu"),
        environment=lambda device: {
            "PJRT_DEVICE": device.upper(),
            "XLA_DISABLE_FUNCTIONALIZATION": disable_functionalization,
            **overriding(_HARMLESS),
        },
        lacks=LACKS,
        layouts="views",  # .to(device) loses a layout, and as_strided is itself under test
        compiles=True,
        builds_on=(builds_on,),
        abilities=EARLIER_CALLS | {*WITHOUT_AUTOGRAD, "deterministic"},
        by_device={
            accelerator: {"prelude": prelude("xla_device") + _FULL_PRECISION}
            for accelerator in ("cuda", "tpu")
        },
        traits=Traits(has_buffers=True, excused_errors=NOT_DETERMINISTIC),
        # One sync at the end of a run makes one compilation of all its results.
        hooks=Hooks(before_results="sync()", worker_setup=_FELL_BACK),
        tuning=Tuning(preimports=LAZY_MODULES),
    )


XLA = _backend("xla", builds_on="torch", disable_functionalization="0")
XLA_NOFUNC = _backend("xla-nofunc", builds_on="xla", disable_functionalization="1")

BACKENDS = [XLA, XLA_NOFUNC]
POSITION = 30
