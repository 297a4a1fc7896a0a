"""PyTorch itself: eager kernels, autograd and torch.func, and meta tensors."""

from poolfuzz.backends.backend import Backend

LACKS = (
    r"not implemented for|with arguments from the '\w+' backend"
    r"|not (currently )?(implemented|supported)"
    r"|there was no fake impl or Meta kernel"
    r"|Trying to use forward AD with \w+ that does not support it"
)
# TorchTPU registers the device as torch is imported, and compiles each operator with XLA.
ON_TORCH_TPU = {"packages": ("torch-tpu", "torch"), "layouts": "views", "compiles": True}
LAZY_MODULES = ("torch._dynamo", "torch.fx.experimental.symbolic_shapes")

TORCH = Backend(
    name="torch",
    stack="torch",
    devices=None,
    lacks=LACKS,
    has_buffers=True,
    by_device={"tpu": ON_TORCH_TPU},
    preimports=(*LAZY_MODULES, "torch._decomp.decompositions_for_jvp"),
)

META = Backend(
    name="torch-meta",
    prelude='device = "meta"\n',
    stack="torch",
    lacks=LACKS,
    builds_on=(TORCH.name,),
    has_values=False,
    preimports=LAZY_MODULES,
)
