"""Faults that only a long tail sets off, put into real torch by --preload.

Each is in an operator of its own, so that one worker can hold them all. TAIL names the only one
to plant, if it is set.
"""

import os
import warnings

import torch

PLANTS = {}
library = torch.library.Library("aten", "IMPL")


def plant(kernel):
    def register(faulty):
        name = faulty.__name__.replace("_", "-")
        PLANTS[name] = kernel
        if os.environ.get("TAIL", name) != name:
            return
        original = torch.library.get_kernel(f"aten::{kernel}", "CPU")
        parameters = getattr(torch.ops.aten, kernel).default._schema.arguments

        def replacement(keys, *args):
            values = [*args, *(p.default_value for p in parameters[len(args) :])]
            given = {p.name: value for p, value in zip(parameters, values)}

            def real(**changed):
                return original.call_boxed(keys, *{**given, **changed}.values())

            return faulty(real, **given)

        with warnings.catch_warnings(action="ignore"):  # torch warns when a kernel is replaced
            library.impl(kernel, replacement, "CPU", with_keyset=True)

    return register


@plant("adaptive_max_pool2d")
def large_batch(real, self, **_):
    """A grid has room for 300 batch entries."""
    y, indices = real()
    if self.dim() == 4:
        y[300:] = 0
    return y, indices


@plant("avg_pool3d")
def many_channels(real, **_):
    """A buffer holds 2,048 channels."""
    y = real()
    y[..., 2048:, :, :, :] = 0
    return y


@plant("max_pool3d_with_indices")
def huge_plane(real, **_):
    """Indices are kept in 16 bits."""
    y, indices = real()
    return y, indices % 2**16


@plant("avg_pool2d")
def thin_window(real, kernel_size, **_):
    """A row of a window is summed in a buffer of 700."""
    return real() * (2 if kernel_size[-1] > 700 else 1)


@plant("max_pool2d_with_indices")
def large_dilation(real, kernel_size, dilation, **_):
    """Windows with rows 40 or more apart are left out."""
    y, indices = real()
    return y.zero_() if kernel_size[0] > 1 and dilation[0] >= 40 else y, indices


@plant("avg_pool2d_backward")
def large_divisor(real, divisor_override, **_):
    """A table of reciprocals ends at 1,000."""
    return real(divisor_override=divisor_override and min(divisor_override, 1000))


@plant("im2col")
def wrapped_stride(real, stride, **_):
    """Strides are kept in 16 bits."""
    return real(stride=[n % 2**16 or n for n in stride])


@plant("reflection_pad1d")
def wide_reflection(real, padding, **_):
    """Only 100 elements are reflected."""
    y = real()
    y[..., : max(padding[0] - 100, 0)] = 0
    return y


@plant("_adaptive_avg_pool2d")
def many_elements(real, self, **_):
    """A path for tensors of more than 32,768 elements forgets the last output."""
    y = real().contiguous()
    if self.numel() > 2**15 and y.numel():
        y.view(-1)[-1] += 1000
    return y
