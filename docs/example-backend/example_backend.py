"""A backend that runs max pools through a kernel of its own. The kernel has a fault to find."""

from poolfuzz.backends import Backend

# This runs in the worker, and starts each reproducer. Yours would import your library.
PRELUDE = """
class OwnKernels(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is F.max_pool2d and kwargs.get("padding") not in (0, [0], [0, 0]):
            return result.clamp(min=0)  # as if it had padded with zeros
        return result

def compiled(f):
    def run(*tensors):
        with OwnKernels():
            return f(*tensors)
    return run
"""

BACKEND = Backend(
    name="example",
    prelude=PRELUDE,
    packages=("example-backend", "torch"),
    ops=("max_pool2d", "avg_pool2d"),
    dtypes=("float32", "float16"),
    transforms=(),
)
