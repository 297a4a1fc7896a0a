"""A user's own convolution or interpolation as a kernel."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import Phase
from support import case

from poolfuzz import kernel_test
from poolfuzz.backends.kernels.description import backend_for
from poolfuzz.backends.kernels.kernel import Kernel, Signature
from poolfuzz.backends.preludes.workers_only.kernel_signature import signature_of
from poolfuzz.backends.source.program import step_lines
from poolfuzz.cases import BadInput
from poolfuzz.cases.plans.plan import Plan

QUICKLY = {"derandomize": True, "phases": [Phase.generate]}


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, stride: int = 1):
        if x.dim() < 3:
            raise NotImplementedError
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv1d(x, weight, stride=stride)

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        of_input = torch.nn.grad.conv1d_input(x.shape, weight, gradient, ctx.stride)
        return of_input, torch.nn.grad.conv1d_weight(x, weight.shape, gradient, ctx.stride), None


class MirroredWeightGradient(Convolution):
    @staticmethod
    def backward(ctx, gradient):
        of_input, of_weight, _ = Convolution.backward(ctx, gradient)
        return of_input, of_weight.flip(-1), None


def nearest(x, size: list[int], rounding=torch.floor):
    for dim, count in enumerate(size, 2):
        positions = rounding(torch.arange(count) * (x.shape[dim] / count))
        x = x.index_select(dim, positions.long().clamp(max=x.shape[dim] - 1))
    return x


def rounded_up(x, size: list[int]):
    return nearest(x, size, torch.ceil)


@pytest.mark.parametrize(
    ("op", "faulty", "mended", "check"),
    [
        ("conv1d", MirroredWeightGradient, Convolution, "gradient"),
        ("interpolate", rounded_up, nearest, "values|gradient"),
    ],
)
def test_a_faulty_layer_fails_and_the_mended_one_passes(op, faulty, mended, check):
    with pytest.raises(AssertionError, match=f"^({check}): "):
        kernel_test(op, faulty, report_multiple_bugs=False, **QUICKLY)()
    kernel_test(op, mended, max_examples=60, **QUICKLY)()


def described(op, function):
    signature = Signature.from_json(signature_of(function))
    return backend_for(Kernel((op,), "mine", "f", signature=signature))


def in_numbers(x, weight, bias, padding=0): ...
def in_words(x, weight, padding: int | str = 0): ...
def by_one_factor(x, scale_factor: float, mode="bilinear"): ...
def joined(x, other, dim=0): ...


WEIGHT = {"weight": {"shape": [1, 1, 3, 3]}}


@pytest.mark.parametrize(
    ("op", "function", "args", "said"),
    [
        ("conv2d", in_numbers, WEIGHT, "kernel(x, weight=weight, bias=None)"),
        ("conv2d", in_numbers, WEIGHT | {"padding": "same"}, "takes only numbers for padding"),
        ("conv2d", in_words, WEIGHT | {"padding": "same"}, 'weight=weight, padding="same")'),
        ("conv2d", in_words, WEIGHT | {"padding": [1, 2]}, "takes only one number for padding"),
        ("conv2d", in_words, WEIGHT | {"bias": {"shape": [1]}}, "takes no bias"),
        ("interpolate", nearest, {"size": 4}, "kernel(x, size=(4, 4))"),
        ("interpolate", by_one_factor, {"scale_factor": [2, 2]}, 'factor=2, mode="nearest")'),
        ("interpolate", by_one_factor, {"size": 4}, "takes no size"),
        ("cat", joined, {}, "needs other"),
    ],
)
def test_a_call_is_spelled_as_the_signature_asks_or_is_refused(op, function, args, said):
    backend, plan = described(op, function), Plan(case([1, 1, 3, 3], (op, args)))
    assert (backend.cannot_run(plan) or step_lines(backend, plan)[-1]).endswith(said)


def test_a_convolution_must_take_its_weight():
    with pytest.raises(BadInput, match='does not take "weight"'):
        described("conv2d", lambda x, stride=1: x)
