"""torch.compile, with AOTAutograd alone and with Inductor."""

from poolfuzz.backends.backend import Backend, overriding
from poolfuzz.backends.builtin.eager import ABILITIES, LACKS, NOT_DETERMINISTIC, ON_TORCH_TPU
from poolfuzz.backends.builtin.watching import pooling_lines
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Hooks, Traits, Tuning

# With fullgraph, Dynamo raises where it would otherwise fall back to eager: at a graph break, and
# at its recompile limit. The reset keeps that limit from ever being reached.
_PRELUDE = """
def compiled(f, dynamic):
    torch.compiler.reset()
    return torch.compile(f, backend="{}", fullgraph=True, dynamic=dynamic)
"""
# Not even fullgraph objects to these two, which need no environment variable.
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
{prelude("kernel_cache")}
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
# Its key covers torch's Python files, but not libtorch or a lowering that is registered from
# outside. AOTAutograd's cache goes with it. Kernels are still cached, by their generated source.
_NO_GRAPH_CACHE = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0"}
_LOWERINGS = (
    "torch._inductor.lowering",
    "torch._inductor.decomposition",
    "torch._decomp.decompositions",
)


def _backend(name: str, compiler: str, install: str, *preimports: str) -> Backend:
    always = _NO_GRAPH_CACHE if compiler == "inductor" else {}  # aot_eager is never cached
    return Backend(
        name=name,
        prelude=_PRELUDE.format(compiler),
        install=install,
        stack="torch",
        devices=None,
        environment=lambda device: {**always, **overriding(_HARMLESS)},
        lacks=LACKS,
        abilities=ABILITIES,
        transforms=("backward",),
        compiles=True,
        builds_on=("torch-aot",) if compiler == "inductor" else ("torch", "torch-meta"),
        by_device={"tpu": ON_TORCH_TPU},
        traits=Traits(
            own_limits=NOT_DETERMINISTIC,
            transform_depth=1,  # AOTAutograd documents that it has no double backward
            sizes="both",
        ),
        hooks=Hooks(
            worker_setup=_REALLY_COMPILES + (_OWN_KERNEL_CACHE if compiler == "inductor" else ""),
            head_start=_SHORTCUT + _WARM_UP * (compiler == "inductor"),
            watch=pooling_lines(*_LOWERINGS) if compiler == "inductor" else "",
        ),
        tuning=Tuning(
            fuses=True,
            batch_size=16 if compiler == "inductor" else 1,
            preimports=("torch._dynamo", "torch._functorch.aot_autograd", *preimports),
        ),
    )


AOT = _backend("torch-aot", "aot_eager", "")
INDUCTOR = _backend(
    "torch-inductor",
    "inductor",
    "it needs setuptools, which `poolfuzz setup torch-inductor` brings, and a C++ compiler",
    "torch._inductor.compile_fx",
)
