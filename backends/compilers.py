"""torch.compile, with AOTAutograd alone and with Inductor."""

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.eager import LACKS

# With fullgraph, Dynamo raises where it would otherwise fall back to eager: at a graph break, and
# at its recompile limit. The reset keeps that limit from ever being reached.
_PRELUDE = """
def compiled(f, dynamic):
    torch.compiler.reset()
    return torch.compile(f, backend="{}", fullgraph=True, dynamic=dynamic)
"""


def _backend(name: str, compiler: str, install: str, *preimports: str) -> Backend:
    return Backend(
        name=name,
        prelude=_PRELUDE.format(compiler),
        install=install,
        devices=None,
        lacks=LACKS,
        transforms=("backward",),
        transform_depth=1,  # AOTAutograd documents that it has no double backward
        compiles=True,
        has_dynamic_shapes=True,
        preimports=("torch._dynamo", "torch._functorch.aot_autograd", *preimports),
    )


AOT = _backend("torch-aot", "aot_eager", "pip install torch")
INDUCTOR = _backend(
    "torch-inductor",
    "inductor",
    "pip install torch setuptools, and install a C++ compiler",
    "torch._inductor.compile_fx",
)
