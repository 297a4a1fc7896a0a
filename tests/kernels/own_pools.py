"""Four kernels as their authors might write them, each with a subtle fault and a mended twin."""

import torch
import torch.nn.functional as F


def _pair(value):
    items = (value,) if isinstance(value, int) else tuple(value)
    return items * 2 if len(items) == 1 else items


def _count(size, kernel, stride, padding, ceil_mode=False):
    count = (size + 2 * padding - kernel + (stride - 1 if ceil_mode else 0)) // stride + 1
    return count - 1 if ceil_mode and (count - 1) * stride >= size + padding else count


def _windows(x, kernel, stride, padding, filler, ceil_mode=False):
    """Returns [..., rows, columns, places in a window], with `filler` around the input."""
    sizes = x.shape[-2:]
    counts = [_count(*axis, ceil_mode) for axis in zip(sizes, kernel, stride, padding)]
    ends = [
        (n - 1) * s + k - p - size
        for n, s, k, p, size in zip(counts, stride, kernel, padding, sizes)
    ]
    x = F.pad(x, (padding[1], max(ends[1], 0), padding[0], max(ends[0], 0)), value=filler)
    return x.unfold(-2, kernel[0], stride[0]).unfold(-2, kernel[1], stride[1]).flatten(-2)


def _max_pool(x, kernel_size, stride, padding, filler):
    if not x.is_floating_point():
        raise NotImplementedError("only floats")
    kernel = _pair(kernel_size)
    windows = _windows(x, kernel, _pair(stride or kernel), _pair(padding), filler)
    # A window of -inf alone must still choose an element of the input, and not the padding.
    inside = _windows(torch.ones_like(x), kernel, _pair(stride or kernel), _pair(padding), 0)
    best = windows.amax(-1, keepdim=True)
    is_best = (windows == best) | windows.isnan()
    return windows.gather(-1, (is_best * (1 + inside)).argmax(-1, keepdim=True)).squeeze(-1)


def max_padded_with_zero(x, kernel_size, stride=None, padding=0):
    """Wrong only where a window at the border holds nothing but negative numbers."""
    return _max_pool(x, kernel_size, stride, padding, 0.0)


def max_mended(x, kernel_size, stride=None, padding=0):
    return _max_pool(x, kernel_size, stride, padding, float("-inf"))


def _average(x, kernel_size, stride, padding, ceil_mode, *, counts_overhang):
    if not x.is_floating_point():
        raise NotImplementedError("only floats")
    kernel, padding = _pair(kernel_size), _pair(padding)
    stride = _pair(stride or kernel)
    sums = _windows(x.double(), kernel, stride, padding, 0, ceil_mode).sum(-1)
    if counts_overhang:
        return (sums / (kernel[0] * kernel[1])).to(x.dtype)
    rows, columns = (
        (size + 2 * p - torch.arange(count) * s).clamp(max=k)
        for size, count, k, s, p in zip(x.shape[-2:], sums.shape[-2:], kernel, stride, padding)
    )
    return (sums / (rows[:, None] * columns)).to(x.dtype)


def average_counting_overhang(x, kernel_size, stride=None, padding=0, ceil_mode=False):
    """Wrong only in a last window that reaches past the padding."""
    return _average(x, kernel_size, stride, padding, ceil_mode, counts_overhang=True)


def average_mended(x, kernel_size, stride=None, padding=0, ceil_mode=False):
    return _average(x, kernel_size, stride, padding, ceil_mode, counts_overhang=False)


class MaxMended(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, kernel_size: int, stride: int):
        values, ctx.indices = F.max_pool2d(x, kernel_size, stride, return_indices=True)
        ctx.shape = x.shape
        return values

    @staticmethod
    def backward(ctx, gradient):
        flat = gradient.new_zeros(ctx.shape, dtype=torch.float64).flatten(-2)
        flat.scatter_add_(-1, ctx.indices.flatten(-2), gradient.double().flatten(-2))
        return flat.view(ctx.shape).to(gradient.dtype), None, None


class MaxStoringGradient(MaxMended):
    """Stores where it should add, so it is wrong only if two windows share their maximum."""

    @staticmethod
    def backward(ctx, gradient):
        flat = gradient.new_zeros(ctx.shape).flatten(-2)
        flat.scatter_(-1, ctx.indices.flatten(-2), gradient.flatten(-2))
        return flat.view(ctx.shape), None, None


def _adaptive_operator(name, read_gradient):
    """Returns a custom operator whose backward pass takes its gradient through `read_gradient`."""

    @torch.library.custom_op(f"own_pools::{name}", mutates_args=())
    def pool(x: torch.Tensor, output_size: int) -> torch.Tensor:
        return F.adaptive_avg_pool2d(x.double(), output_size).to(x.dtype)

    def remember(ctx, inputs, output):
        ctx.shape = inputs[0].shape

    def backward(ctx, gradient):
        x = gradient.new_empty(ctx.shape, dtype=torch.float64)
        wide = read_gradient(gradient.double())
        return torch.ops.aten._adaptive_avg_pool2d_backward(wide, x).to(gradient.dtype), None

    pool.register_autograd(backward, setup_context=remember)
    return pool


def _as_if_contiguous(tensor):
    """Reads the memory in its own order, as a kernel does that is handed only a pointer."""
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


adaptive_ignoring_strides = _adaptive_operator("ignoring_strides", _as_if_contiguous)
adaptive_mended = _adaptive_operator("mended", torch.Tensor.contiguous)
