"""A max pool in Triton, with one fault. test-a-kernel.md finds it."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def pool_kernel(
    source, target, count, height, width, rows, columns,
    K: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    plane, row, column = at // (rows * columns), at // columns % rows, at % columns
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for place in range(K * K):
        h, w = row * STRIDE - PADDING + place // K, column * STRIDE - PADDING + place % K
        inside = (at < count) & (h >= 0) & (h < height) & (w >= 0) & (w < width)
        value = tl.load(source + (plane * height + h) * width + w, mask=inside, other=0.0)
        best = tl.where((value > best) | (value != value), value, best)
    tl.store(target + at, best, mask=at < count)


def my_pool(x, kernel_size: int, stride: int, padding: int = 0):
    if x.dtype != torch.float32:
        raise NotImplementedError("only float32")
    height, width = x.shape[-2:]
    rows, columns = ((n + 2 * padding - kernel_size) // stride + 1 for n in (height, width))
    result = x.new_empty(*x.shape[:-2], rows, columns)
    sizes = (result.numel(), height, width, rows, columns)
    grid = (triton.cdiv(result.numel(), BLOCK),)
    pool_kernel[grid](x.contiguous(), result, *sizes, kernel_size, stride, padding, BLOCK)
    return result
