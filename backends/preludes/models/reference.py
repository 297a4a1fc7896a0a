"""The reference for a model: eager PyTorch in the model's own dtypes, and in float64."""

import re
from typing import Any

import torch

from poolfuzz.backends.preludes.models.driver import built, packed, program

# Operators that choose. Their values are continuous, and their gradients and indices jump.
CHOOSES = re.compile(
    r"(?<!soft)(max|min)(?!or)|sort|topk|median|kthvalue|^mode$|relu|abs|clamp|clip|^hard|threshold"
    r"|shrink|l1_loss|grid_sample"
)
# Operators whose values jump.
JUMPS = re.compile(
    r"^_*(gt|ge|lt|le|eq|ne|floor|ceil|round|trunc|sign|sgn|frac|remainder|fmod|mod|floordiv"
    r"|floor_divide|int|long|bool|byte|to|type|bucketize|searchsorted|fake_quantize\w*)_*$"
)
NUDGE = 4.0  # times eager's own error in an operand
TIE_BREAK = 1e-12
NUDGED_RUNS = ((0, 1), (0, -1), (1, 1), (1, -1))  # a seed and a sign: one of each pair crosses


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def rms(x: Any) -> Any:
    return x.nan_to_num(0, 0, 0).square().mean().sqrt()


class InFloat64(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Turns each request for a floating dtype into one for float64."""

    def __torch_function__(self, f: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        def wide(value: Any) -> Any:
            is_narrow = isinstance(value, torch.dtype) and value.is_floating_point
            return torch.float64 if is_narrow else value

        if f in (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16):
            f = torch.Tensor.double
        return f(*map(wide, args), **{name: wide(each) for name, each in (options or {}).items()})


class AtDecisions(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Hands each call of an operator that chooses or jumps to `decide(f, args, options)`."""

    def __init__(self, decide: Any) -> None:
        super().__init__()
        self.decide = decide

    def __torch_function__(self, f: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        name = getattr(f, "__name__", "")
        if (CHOOSES.search(name) or JUMPS.search(name)) and any(map(is_float, args)):
            return self.decide(f, args, options or {})
        return f(*args, **options or {})


def eagerly(data: Any, wide: bool, decide: Any = None) -> Any:
    """Returns the results of each call, up to the first after the script's own that raises."""
    model, calls = built(data, wide=wide)

    def run(*inputs: Any) -> Any:
        with InFloat64() if wide else torch.overrides.BaseTorchFunctionMode():
            if decide is None:
                return model(*inputs)
            with AtDecisions(decide):
                return model(*inputs)

    found: list[Any] = []
    torch.set_default_dtype(torch.float64 if wide else torch.float32)
    try:
        for inputs in calls:
            found.append([packed(each) for each in program["call"](run, model, inputs)])
    except Exception:
        if not found:
            raise
    finally:
        torch.set_default_dtype(torch.float32)
    return found


def reference(data: Any) -> Any:
    return eagerly(data, wide=False), eagerly(data, wide=True)


def nudged(data: Any) -> Any:
    """Returns float64 runs in which each close decision may fall the other way.

    A maximum between near or equal values, a ReLU near zero and a rounding near a half can go
    either way on a correct backend. So each such operator is shown operands that are moved by a
    few times eager's own error in them. Continuous values stay as they are, so that these runs
    differ from the reference only by what those decisions change.
    """
    in_eager: list[Any] = []

    def keep(f: Any, args: Any, options: Any) -> Any:
        in_eager.append([x.detach().clone() if is_float(x) else None for x in args])
        return f(*args, **options)

    eagerly(data, wide=False, decide=keep)
    runs = []
    for seed, sign in NUDGED_RUNS:
        torch.manual_seed(seed)
        runs.append(eagerly(data, wide=True, decide=nudging(iter(in_eager), sign)))
    return runs


def nudging(in_eager: Any, sign: int) -> Any:
    """Returns a `decide` that moves each operand, given what eager's run had in its place."""

    def moved(x: Any, eager: Any, chooses: bool) -> Any:
        if not is_float(x) or eager.shape != x.shape:
            return x
        error = (x.detach() - eager).nan_to_num(0, 0, 0)
        size = NUDGE * rms(error) * (error != 0)
        if chooses:
            size = size + TIE_BREAK * (x.detach().abs().nan_to_num(0, 0, 0) + rms(x.detach()))
        return x + sign * size * (1 + torch.rand_like(size)) * torch.randn_like(size).sign()

    def restored(y: Any, true: Any) -> Any:
        """Gives a float result its true values again, and keeps the gradient of the moved one."""
        if isinstance(y, (tuple, list)):
            return [restored(*pair) for pair in zip(y, true)]
        return y + (true - y).detach().nan_to_num(0, 0, 0) if is_float(y) else y

    def decide(f: Any, args: Any, options: Any) -> Any:
        chooses = bool(CHOOSES.search(f.__name__))
        operands = [moved(x, eager, chooses) for x, eager in zip(args, next(in_eager))]
        true = f(*(x.detach().clone() if is_float(x) else x for x in args), **options)
        if f.__name__ in ("to", "type") and is_float(true):
            return f(*args, **options)
        y = f(*operands, **options)
        is_in_place = y is operands[0]
        y = restored(y, true) if chooses else y
        return args[0].copy_(y) if is_in_place else y

    return decide


def values_at_cut(data: Any) -> Any:
    """Runs a model whose source calls `keep(x)`, and returns those tensors for each call.

    Each is the number of its storage, its dtype and its layout. The storages are returned too.
    """
    model, calls = built(data)
    numbers: dict[Any, int] = {}
    storages: list[Any] = []
    alive = []
    kept: list[list[Any]] = []

    def keep(x: Any) -> None:
        key = (x.untyped_storage()._cdata, x.dtype, x._version)
        if key not in numbers:
            numbers[key] = len(storages)
            length = x.untyped_storage().nbytes() // x.element_size()
            storages.append(packed(x.as_strided((length,), (1,), 0)))
            alive.append(x)  # so that no other storage gets its address
        kept[-1].append((numbers[key], (tuple(x.shape), x.stride(), x.storage_offset())))

    program["keep"] = keep
    with torch.no_grad():
        for inputs in calls:
            kept.append([])
            model(*inputs)
    return storages, kept
