"""A model under `jax.jit`, with its weights as arguments. JAX takes its gradients."""

from typing import Any

import jax
import torch
import torchax.interop


def routed(model: Any) -> Any:
    weights = {**dict(model.named_parameters()), **dict(model.named_buffers())}

    def functional(*tensors: Any) -> Any:
        state = dict(zip(weights, tensors))
        return torch.func.functional_call(model, state, tensors[len(state) :])

    f = jax.jit(torchax.interop.jax_view(functional))

    def to_jax(x: Any) -> Any:
        return jax.device_put(jax.dlpack.from_dlpack(x.detach().clone()), jax.devices()[0])

    def to_torch(y: Any) -> Any:
        return torch.from_dlpack(y).cpu().clone()

    class OnJax(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, *tensors: Any) -> Any:
            ctx.arrays = [to_jax(x) for x in tensors]
            return tuple(map(to_torch, f(*ctx.arrays)))

        @staticmethod
        def backward(ctx: Any, *cotangents: Any) -> Any:
            outputs, pull = jax.vjp(f, *ctx.arrays)
            given = [
                to_jax(each) if y.dtype.kind not in "iub" else jax.numpy.zeros_like(y)
                for y, each in zip(outputs, cotangents)
            ]
            grads = pull(tuple(given))
            return tuple(to_torch(g) if n else None for g, n in zip(grads, ctx.needs_input_grad))

    return lambda *inputs: OnJax.apply(*weights.values(), *inputs)
