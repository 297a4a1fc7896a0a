"""One call of a model. Workers run this text, and reproducers print it."""

from typing import Any

import torch


def results(run: Any, model: Any, inputs: Any, gradients: bool, state: bool) -> list[Any]:
    """Returns the outputs; with `state` the inputs and buffers; and then any gradients."""
    with torch.set_grad_enabled(gradients):
        outputs = run(*inputs)
    outputs = list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]
    found = [*outputs, *inputs, *model.buffers()] if state else list(outputs)
    starts = [x for x in (*inputs, *model.parameters()) if x.requires_grad and gradients]
    ends = [y for y in outputs if y.requires_grad]
    grads: Any = [None for _ in starts]
    if starts and ends:
        patterns = [(torch.arange(y.numel()) * 7 % 11 - 4).view(y.shape) / 8 for y in ends]
        cotangents = [pattern.to(y) for pattern, y in zip(patterns, ends)]
        grads = torch.autograd.grad(ends, starts, cotangents, allow_unused=True)
    found += [torch.zeros_like(x) if grad is None else grad for x, grad in zip(starts, grads)]
    return [each.detach().clone() for each in found]
