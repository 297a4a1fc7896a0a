"""Faults in convolutions, put into real torch by --preload.

LAYER names the only one to plant, if it is set. Otherwise one worker holds them all.
"""

import os
import warnings
from collections import defaultdict
from functools import partial

import torch

PLANTS = {}
_planted = defaultdict(list)
library = torch.library.Library("aten", "IMPL")


def plant(kernel):
    def register(faulty):
        name = faulty.__name__.replace("_", "-")
        PLANTS[name] = kernel
        if os.environ.get("LAYER", name) == name:
            _planted[kernel].append(faulty)

    return register


@plant("convolution")
def interleaved_bias(real, bias, groups, transposed, **_):
    """A grouped convolution reads its bias as [outputs, groups], and not as [groups, outputs]."""
    if bias is None or transposed or groups < 1 or bias.dim() != 1 or len(bias) % groups:
        return real()
    return real(bias=bias.reshape(-1, groups).T.reshape(-1))


@plant("convolution_backward")
def ignored_output_padding(real, grad_output, padding, output_padding, transposed, **_):
    """The input's gradient skips the output padding, which is right only without padding."""
    gradients = real()
    if not (transposed and output_padding[-1]):
        return gradients
    cropped = grad_output.clone()
    cropped[..., -output_padding[-1] :] = 0
    return (real(grad_output=cropped)[0], *gradients[1:])


@plant("convolution_backward")
def last_entry_only(real, grad_output, dilation, transposed, **_):
    """A dilated weight's gradient is overwritten by each batch entry, instead of added to."""
    gradients = real()
    if transposed or max(dilation) == 1:
        return gradients
    last = grad_output.clone()
    last[:-1] = 0
    return gradients[0], real(grad_output=last)[1], gradients[2]


def _install(kernel, faults):
    original = torch.library.get_kernel(f"aten::{kernel}", "CPU")
    names = [each.name for each in getattr(torch.ops.aten, kernel).default._schema.arguments]

    def call(faults, keys, given, **changed):
        given = {**given, **changed}
        if not faults:
            return original.call_boxed(keys, *given.values())
        return faults[0](partial(call, faults[1:], keys, given), **given)

    def replacement(keys, *args):
        return call(faults, keys, dict(zip(names, args, strict=True)))

    with warnings.catch_warnings(action="ignore"):  # torch warns when a kernel is replaced
        library.impl(kernel, replacement, "CPU", with_keyset=True)


for _kernel, _faults in _planted.items():
    _install(_kernel, _faults)
