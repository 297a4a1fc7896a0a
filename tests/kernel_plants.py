"""Three faults at once in the CPU kernel of the 2-d average pool, for --preload."""

import warnings

import torch

KERNEL = torch.library.get_kernel("aten::avg_pool2d", "CPU")
LIBRARY = torch.library.Library("aten", "IMPL")


def faulty(keys, x, kernel, stride=(), padding=(0,), ceil_mode=False, counts=True, divisor=None):
    if divisor and divisor % 2:
        divisor += 1  # an odd divisor is rounded up
    result = KERNEL.call_boxed(keys, x, kernel, stride, padding, ceil_mode, counts, divisor)
    whole = (x.shape[-1] + 2 * padding[-1] - kernel[-1]) // (stride or kernel)[-1] + 1
    if result.shape[-1] > whole:
        result[..., -1] = 0  # the overhanging window of ceil_mode is skipped
    if x.dim() == 4 and x.shape[1] > 1 and x.stride(1) == 1 and x.stride(3) > 1:
        result[:, 0] = result[:, 1]  # channels-last input is read one channel late
    return result


with warnings.catch_warnings(action="ignore"):  # torch warns when a kernel is replaced
    LIBRARY.impl("avg_pool2d", faulty, "CPU", with_keyset=True)
