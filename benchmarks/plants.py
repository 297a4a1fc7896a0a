"""Faults for `make bench` to find. As a --preload file, it plants the one that PLANTED names.

Each wraps one CPU kernel. `kernel` is the real one, and `call` holds the arguments by name.
"""

import os
import warnings
from collections.abc import Callable
from typing import Any

import torch

Call = dict[str, Any]
Kernel = Callable[[Call], Any]
Plant = Callable[[Kernel, Call], Any]

FAULTS: dict[str, tuple[str, str, Plant]] = {}  # the kernel, the kind of harm, and the plant
LIBRARY = torch.library.Library("aten", "IMPL")  # a kernel stays replaced while this lives
_last_divisors: dict[Any, Any] = {}


def into(kernel: str) -> Callable[[Plant], Plant]:
    """Lists the decorated function in FAULTS, as a replacement for this ATen kernel."""

    def listed(plant: Plant) -> Plant:
        FAULTS[plant.__name__.replace("_", "-")] = (kernel, "result", plant)
        return plant

    return listed


def _as_if_dense(x: Any) -> Any:
    """Returns what a kernel would read if it ignored the strides, if the storage has room."""
    room = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    return x.as_strided((x.numel(),), (1,)).view(x.shape) if x.numel() <= room else x


@into("avg_pool3d")
def padding_always_counted(kernel: Kernel, call: Call) -> Any:
    return kernel(call | {"count_include_pad": True})


@into("avg_pool2d_backward")
def overhang_without_gradient(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    if call["ceil_mode"] and result.shape[-1] % call["kernel_size"][-1]:
        result[..., -1] = 0
    return result


@into("adaptive_max_pool2d")
def upsampled_indices_off(kernel: Kernel, call: Call) -> Any:
    values, indices = kernel(call)
    is_upsampled = values.shape[-1] > call["self"].shape[-1] > 1
    return values, indices.flip(-1) if is_upsampled else indices


@into("reflection_pad2d")
def widest_reflection_replicates(kernel: Kernel, call: Call) -> Any:
    result, x = kernel(call), call["self"]
    is_widest = call["padding"][0] == x.shape[-1] - 1 > 0
    return torch.ops.aten.replication_pad2d(x, call["padding"]) if is_widest else result


@into("max_unpool2d")
def unpool_forgets_strides(kernel: Kernel, call: Call) -> Any:
    return kernel(call | {"self": _as_if_dense(call["self"])})


@into("avg_pool2d")
def batch_counted_in_a_byte(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    if result.dim() == 4:
        result[256:] = 0
    return result


@into("max_pool2d_with_indices")
def indices_in_16_bits(kernel: Kernel, call: Call) -> Any:
    values, indices = kernel(call)
    return values, indices % 2**16


@into("avg_pool2d")
def divisor_of_the_last_call(kernel: Kernel, call: Call) -> Any:
    key = repr([call["self"].shape, *list(call.values())[1:-1]])
    result = kernel(call)
    stale = _last_divisors.get(key)
    _last_divisors[key] = call["divisor_override"]
    return kernel(call | {"divisor_override": stale}) if stale else result


@into("max_pool3d_with_indices")
def last_thread_idle(kernel: Kernel, call: Call) -> Any:
    values, indices = kernel(call)
    if torch.get_num_threads() > 1 and values.shape[-4] % torch.get_num_threads() == 3:
        values[..., -1, :, :, :] = 0
    return values, indices


@into("_adaptive_avg_pool2d")
def deterministic_path_rounds(kernel: Kernel, call: Call) -> Any:
    result = kernel(call)
    is_other_path = torch.are_deterministic_algorithms_enabled()
    return result.half().to(result.dtype) if is_other_path else result


@into("cat")
def cat_forgets_strides(kernel: Kernel, call: Call) -> Any:
    first, *rest = call["tensors"]
    return kernel(call | {"tensors": [first, *map(_as_if_dense, rest)]})


@into("mul_.Tensor")
def alias_taken_for_itself(kernel: Kernel, call: Call) -> Any:
    x, other = call["self"], call["other"]
    is_alias = torch.is_tensor(other) and other.untyped_storage() is x.untyped_storage()
    return kernel(call | {"other": x}) if is_alias else kernel(call)


def install(name: str) -> None:
    """Replaces the fault's kernel with the plant, for the rest of this process."""
    operator, _, plant = FAULTS[name]
    packet, _, overload = operator.partition(".")
    schema = getattr(getattr(torch.ops.aten, packet), overload or "default")._schema
    real = torch.library.get_kernel(f"aten::{operator}", "CPU")
    defaults = {each.name: each.default_value for each in schema.arguments}

    def planted(keys: Any, *given: Any) -> Any:
        call = defaults | dict(zip(defaults, given))
        return plant(lambda changed: real.call_boxed(keys, *changed.values()), call)

    with warnings.catch_warnings(action="ignore"):
        LIBRARY.impl(operator, planted, "CPU", with_keyset=True)


if chosen := os.environ.get("PLANTED"):
    install(chosen)
