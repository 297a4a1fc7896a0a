"""Faults in the CPU kernels of interpolation, put into real torch by --preload.

Each is in a kernel of its own, so that one worker can hold them all. PLANT names the only one to
plant, if it is set.
"""

import os
import warnings

import torch

aten = torch.ops.aten
library = torch.library.Library("aten", "IMPL")


def plant(kernel):
    def register(faulty):
        name = faulty.__name__.replace("_", "-")
        if (os.environ.get("PLANT") or name) != name:
            return
        original = torch.library.get_kernel(f"aten::{kernel}", "CPU")
        parameters = getattr(aten, kernel).default._schema.arguments

        def replacement(keys, *args):
            values = [*args, *(p.default_value for p in parameters[len(args) :])]
            given = {p.name: value for p, value in zip(parameters, values)}

            def real(**changed):
                return original.call_boxed(keys, *{**given, **changed}.values())

            return faulty(real, **given)

        with warnings.catch_warnings(action="ignore"):  # torch warns when a kernel is replaced
            library.impl(kernel, replacement, "CPU", with_keyset=True)

    return register


@plant("upsample_bilinear2d")
def vector_tail(real, self, align_corners, **_):
    """In channels-last, the channels after the last whole vector of 8 ignore `align_corners`."""
    y, whole = real(), self.shape[1] // 8 * 8
    if align_corners and whole and self.stride(1) == 1 and not self.is_contiguous():
        y[:, whole:] = real(align_corners=False)[:, whole:]
    return y


@plant("_upsample_bicubic2d_aa")
def forgotten_factor(real, self, output_size, **_):
    """Where the width shrinks, the filter is placed by the sizes and not by the factor."""
    return real(scales_w=None) if output_size[1] < self.shape[3] else real()


@plant("upsample_trilinear3d_backward")
def lost_last_slice(real, grad_output, input_size, align_corners, **_):
    """With `align_corners`, the last sample of a depth that shrinks gives no gradient."""
    if not align_corners or not 1 < grad_output.shape[2] < input_size[2]:
        return real()
    clipped = grad_output.clone()
    clipped[:, :, -1] = 0
    return real(grad_output=clipped)
