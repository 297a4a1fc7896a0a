"""A --preload for test_models.py. Each fault needs a size or an argument that no other test has."""

import torch
import torch.nn.functional as F

real = {name: getattr(F, name) for name in ("conv2d", "softplus", "gelu", "silu", "max_pool2d")}
real_mul, real_tanh, real_flip = torch.Tensor.mul_, torch.tanh, torch.flip
last_tanh = []


def conv2d(x, weight, bias=None, *args):
    """Rounds otherwise than eager, which is legal. With five channels it is 1% off."""
    wide = real["conv2d"](
        x.double(), weight.double(), None if bias is None else bias.double(), *args
    )
    return wide.to(x.dtype) * (1.01 if len(weight) == 5 else 1)


def max_pool2d(x, *args, **options):
    """Takes the last of equal maxima, which is legal."""
    return real["max_pool2d"](real_flip(x, [-2, -1]), *args, **options).flip(-2, -1)


def softplus(x, *args, **options):
    y = real["softplus"](x, *args, **options)
    return y + (y - y.detach()) / 10  # only the gradient is wrong


def gelu(x, **options):
    raise RuntimeError("gelu has no kernel")


def silu(x, **options):
    return real["silu"](x.mean().expand_as(x))  # right on a constant input


def tanh(x):
    last_tanh[:] = [real_tanh(x)]
    return last_tanh[0]


def flip(x, dims):
    """Is wrong only straight after tanh, as a fusion might be."""
    return x.clone() if last_tanh and x is last_tanh[0] else real_flip(x, dims)


F.conv2d, F.max_pool2d, F.softplus, F.gelu, F.silu = conv2d, max_pool2d, softplus, gelu, silu
torch.tanh, torch.flip = tanh, flip
torch.Tensor.mul_ = lambda x, other: x * other if other == 7 else real_mul(x, other)
