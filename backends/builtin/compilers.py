"""torch.compile, with AOTAutograd alone and with Inductor."""

from dataclasses import replace
from typing import Any

from poolfuzz.backends.backend import Backend, overriding
from poolfuzz.backends.builtin.eager import (
    ABILITIES,
    LACKS,
    NOT_DETERMINISTIC,
    ON_TORCH_TPU,
    PT2_TRACKER,
    WITHOUT_TF32,
)
from poolfuzz.backends.source.prelude import pooling_lines, prelude
from poolfuzz.backends.traits import Hooks, Locator, Traits, Tuning

# With fullgraph, Dynamo raises where it would otherwise fall back to eager: at a graph break, and
# at its recompile limit. The reset keeps that limit from ever being reached.
_PRELUDE = """
def compiled(f, dynamic):
    torch.compiler.reset()
    return torch.compile(f, backend="{}", fullgraph=True, dynamic=dynamic)
"""
# These two settings make torch.compile run eagerly despite fullgraph, and overriding environment
# variables does not undo them. So a worker refuses to start under either.
_REALLY_COMPILES = """
def refuse_eager():
    import torch._dynamo

    if torch._dynamo.config.disable:
        raise RuntimeError("torch._dynamo.config.disable is set, so nothing would be compiled")
    try:
        from torch._inductor.compiler_bisector import CompilerBisector as bisector
    except ImportError:
        return
    if bisector.get_backend():
        raise RuntimeError(f"a compiler bisection would replace the backend: {bisector.get_dir()}")

refuse_eager()
"""
# Dynamo builds the guards of dynamic shapes with g++, which takes ten times as long as the rest.
_SHORTCUT = """
def shortcut():
    config, name = torch._dynamo.config, "enable_cpp_symbolic_shape_guards"
    return config.patch({name: False} if hasattr(config, name) else {})
"""
# Each new worker would otherwise probe the CPU again, with a Python of its own for each extension.
_WARM_UP = """
def warm_up():
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    pick_vec_isa()
"""
_OWN_KERNEL_CACHE = f"""
{prelude("workers_only/kernel_cache")}
from torch._inductor.codecache import cache_dir

use_own_kernel_cache(torch.__file__, cache_dir())
"""
_HARMLESS = {
    "TORCHDYNAMO_DISABLE": "0",
    "TORCH_COMPILE_DISABLE": "0",
    "TORCHDYNAMO_SUPPRESS_ERRORS": "",  # "0" turns it on
    "TORCH_BISECT_BACKEND": "",
    "TORCH_CACHING_PRECOMPILE": "0",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_NAN_ASSERTS": "0",
}
# The graph cache's key covers torch's Python files, but not libtorch or a lowering that is
# registered from outside, so a hit could hide a change. This turns AOTAutograd's cache off too.
# Kernels are still cached, by their generated source.
_NO_GRAPH_CACHE = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0"}
_PREIMPORTS = ("torch._dynamo", "torch._functorch.aot_autograd")
# The modules whose pooling lines are counted.
_LOWERINGS = (
    "torch._inductor.lowering",
    "torch._inductor.decomposition",
    "torch._decomp.decompositions",
)


def _by_device(compiler: str) -> dict[str, dict[str, Any]]:
    return {"cuda": {"prelude": WITHOUT_TF32 + _PRELUDE.format(compiler)}, "tpu": ON_TORCH_TPU}


AOT = Backend(
    name="torch-aot",
    prelude=_PRELUDE.format("aot_eager"),
    stack="torch",
    tracker=PT2_TRACKER,
    devices=None,
    environment=lambda device: overriding(_HARMLESS),
    lacks=LACKS,
    abilities=ABILITIES,
    transforms=("backward",),
    compiles=True,
    builds_on=("torch", "torch-meta"),
    by_device=_by_device("aot_eager"),
    # AOTAutograd documents that it has no double backward.
    traits=Traits(
        excused_errors=NOT_DETERMINISTIC,
        transform_depth=1,
        sizes="both",
        graph_breaks=r"\A(Unsupported|UserError): ",
    ),
    hooks=Hooks(worker_setup=_REALLY_COMPILES, head_start=_SHORTCUT),
    tuning=Tuning(fuses=True, preimports=_PREIMPORTS),
)
INDUCTOR = replace(
    AOT,
    name="torch-inductor",
    prelude=_PRELUDE.format("inductor"),
    install="it needs setuptools, which `poolfuzz setup torch-inductor` brings, and a C++ compiler",
    environment=lambda device: {**_NO_GRAPH_CACHE, **overriding(_HARMLESS)},
    builds_on=(AOT.name,),
    by_device=_by_device("inductor"),
    hooks=Hooks(
        worker_setup=_REALLY_COMPILES + _OWN_KERNEL_CACHE,
        head_start=_SHORTCUT + _WARM_UP,
        watch=pooling_lines(*_LOWERINGS),
        locator=Locator(prelude("workers_only/inductor_locator"), bisects=True),
    ),
    tuning=Tuning(
        fuses=True, batch_size=16, preimports=(*_PREIMPORTS, "torch._inductor.compile_fx")
    ),
)

BACKENDS = [AOT, INDUCTOR]
POSITION = 20
