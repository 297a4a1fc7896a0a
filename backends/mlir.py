"""torch-mlir's three lowerings and its shape refinement, and IREE."""

from dataclasses import replace

from poolfuzz.backends.backend import Backend, without_writes
from poolfuzz.backends.on_jax import jax_environment
from poolfuzz.backends.prelude import prelude

LINALG = Backend(
    name="mlir-linalg",
    prelude=prelude("mlir_linalg"),
    packages=("torch-mlir", "torch"),
    install="pip install '.[mlir]' in poolfuzz's folder",
    lacks=r"failed to legalize|NotImplementedError|unimplemented|unsupported|not supported",
    ops=without_writes(),
    transforms=(),
    layouts="none",
    compiles=True,
    preimports=(
        *("torch._dynamo", "torch.export._trace", "torch._functorch.aot_autograd"),
        *("torch._inductor.codecache", "networkx"),
    ),
)
TOSA = replace(LINALG, name="mlir-tosa", prelude=prelude("mlir_tosa"))
STABLEHLO = replace(
    LINALG,
    name="mlir-stablehlo",
    prelude=prelude("mlir_stablehlo"),
    packages=("torch-mlir", "torch", "jax"),
    environment=jax_environment,
)
SHAPES = replace(LINALG, name="mlir-shapes", prelude=prelude("mlir_shapes"), has_values=False)
IREE = replace(
    LINALG,
    name="iree",
    prelude=prelude("iree_cpu"),
    packages=("iree-base-compiler", "iree-base-runtime", "torch-mlir", "torch"),
    install="pip install '.[iree]' in poolfuzz's folder",
)
