"""Convolutions against PyTorch's own samples, and against the algorithms that backends may use."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import case

from poolfuzz.cases import BadInput, Undefined, parse
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.oracles import compare, reference

FUNCTIONS = [f"{family}{rank}d" for family in ("conv", "conv_transpose") for rank in (1, 2, 3)]


def tensor(x):
    return {"shape": list(x.shape), "dtype": str(x.dtype), "values": x.detach().flatten().tolist()}


def case_of(op, x, transforms=(), modes=(), **args):
    """Returns the case of one call. Its tensor arguments are inputs of their own names."""
    inputs = {name: tensor(v) for name, v in args.items() if isinstance(v, torch.Tensor)}
    step = {"op": op, "args": args | {name: name for name in inputs}}
    rest = {"transforms": list(transforms), "modes": list(modes)}
    if not transforms:
        step["args"], inputs = args | inputs, {}
    return parse({"input": tensor(x), "inputs": inputs, "steps": [step], **rest})


def opinfo(name):
    from torch.testing._internal.common_methods_invocations import op_db

    return next(info for info in op_db if info.name == f"nn.functional.{name}")


def arguments(name, sample):
    return dict(zip(OPERATORS[name].defaults, sample.args)) | sample.kwargs


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_agrees_with_every_sample_of_opinfo_and_with_each_gradient(name):
    torch.manual_seed(0)
    samples = list(opinfo(name).sample_inputs("cpu", torch.float64, requires_grad=True))
    assert len(samples) >= 8
    for sample in samples:
        x, args = sample.input, arguments(name, sample)
        result = getattr(F, name)(x, **args)
        assert compare(case_of(name, x, **args), result) is None, sample
        cotangent = torch.randn_like(result)
        for wrt, operand in {"x": x, "weight": args["weight"], "bias": args.get("bias")}.items():
            if operand is not None:
                (gradient,) = torch.autograd.grad(result, operand, cotangent, retain_graph=True)
                backward = {"name": "backward", "wrt": wrt, "cotangent": tensor(cotangent)}
                example = case_of(name, x, [backward], **args)
                assert compare(example, gradient) is None, (wrt, sample)
    assert compare(example, gradient * (1 + 1e-9)) is not None


def test_it_rejects_every_error_input_of_opinfo():
    count, others = 0, Counter()
    for name in FUNCTIONS:
        info = opinfo(name)
        for error in info.error_inputs("cpu") if info.error_inputs_func else ():
            sample = error.sample_input
            try:
                example = case_of(name, sample.input, **arguments(name, sample))
                assert Plan(example).trace.invalid, example.without_values()
                count += 1
            except (BadInput, Undefined) as reason:
                others[str(reason).split(";")[0]] += 1
    assert count > 20
    # These have a bias of another dtype than the input's. No backend is judged on them.
    assert others == {
        "the reference does not convert float64 to int64": 3,
        'steps[0].args.bias.dtype: unknown dtype "complex128"': 3,
    }


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", ["same", (2, 1)])
def test_a_module_pads_as_torch_does(mode, padding):
    torch.manual_seed(0)
    sizes = {"in_channels": 4, "out_channels": 6, "kernel_size": (4, 2)}
    options = {"padding": padding, "dilation": (1, 3), "groups": 2, "padding_mode": mode}
    module, x = torch.nn.Conv2d(**sizes, **options), torch.randn(2, 4, 3, 5)
    example = case_of("Conv2d", x, weight=module.weight, bias=module.bias, **sizes, **options)
    assert compare(example, module(x)) is None


@pytest.mark.parametrize("backend", ["torch", "torch-aot"])
def test_a_module_is_compiled_batched_and_differentiated_by_the_cases_weight(runner, backend):
    sizes = {"in_channels": 2, "out_channels": 3, "kernel_size": 2}
    transforms = [{"name": "backward", "wrt": "weight"}] if backend != "torch" else ["vmap", "vjp"]
    x, weight = torch.arange(8.0).view(1, 2, 4), torch.arange(12.0).view(2, 3, 2)
    example = case_of("ConvTranspose1d", x, transforms, weight=weight, stride=2, **sizes)
    assert runner(backend).replay(example).status == "pass"


def winograd(x, weight, points):
    """Convolves one tile with a 3 x 3 kernel in float32, by interpolation at these points."""

    def powers(count):  # the last row stands for the point at infinity
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    size = len(points) + 1
    matrices = (powers(size - 2).T, powers(3), np.linalg.inv(powers(size)).T)
    back, of_weight, of_input = (torch.tensor(each, dtype=torch.float32) for each in matrices)
    return back @ ((of_weight @ weight @ of_weight.T) * (of_input @ x @ of_input.T)) @ back.T


def fourier(x, weight):
    spectrum = torch.fft.rfft2(x) * torch.fft.rfft2(weight, x.shape[-2:]).conj()
    return torch.fft.irfft2(spectrum, x.shape[-2:])[..., :-2, :-2]


TILED = {
    "F(4, 3)": (6, lambda x, weight: winograd(x, weight, [0, 1, -1, 2, -2])),
    "F(6, 3)": (8, lambda x, weight: winograd(x, weight, [0, 1, -1, 2, -2, 0.5, -0.5])),
    "FFT": (16, fourier),
}


@pytest.mark.parametrize("name", TILED)
def test_a_tiled_algorithm_is_legal_even_beside_a_peak_or_an_infinity(name):
    torch.manual_seed(0)
    size, convolve = TILED[name]
    for kind in ("normal", "whole", "one tap", "peak", "infinity") * 4:
        x, weight = torch.randn(40, 1, size, size), torch.randn(1, 1, 3, 3)
        if kind == "whole":
            x, weight = (3 * x).round(), (2 * weight).round()
        elif kind == "one tap":  # the worst case
            x, weight = x.sign(), F.pad(weight[..., :1, :1], (0, 2, 0, 2))
        x[..., 1, 2] = {"peak": 1e6, "infinity": torch.inf}.get(kind, 1)
        assert compare(case_of("conv2d", x, weight=weight), convolve(x, weight)) is None, kind


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_small_whole_numbers_may_not_be_off_by_one(dtype, stride):
    x, weight = torch.full((1, 4, 3, 3), 2, dtype=dtype), torch.full((1, 4, 3, 3), 3, dtype=dtype)
    example, right = case_of("conv2d", x, weight=weight, stride=stride), F.conv2d(x, weight)
    assert compare(example, right) is None
    assert compare(example, right + 1).check == "values"


def test_float32_may_not_be_computed_in_the_ten_bits_of_tf32():
    torch.manual_seed(0)
    x, weight = torch.randn(1, 8, 8, 8), torch.randn(8, 8, 2, 2)
    narrow = F.conv2d(x.half().float(), weight.half().float())
    assert compare(case_of("conv2d", x, weight=weight), narrow).check == "values"


def test_a_nan_must_reach_its_windows_and_may_not_reach_another_batch_entry():
    x, weight = torch.ones(2, 1, 4), torch.ones(1, 1, 2)
    x[0, 0, 0] = torch.nan
    example, right = case_of("conv1d", x, weight=weight), F.conv1d(x, weight)
    assert compare(example, right) is None
    assert compare(example, right.nan_to_num(2)) is not None
    assert compare(example, torch.full_like(right, torch.nan)) is not None


def test_autocast_narrows_float32():
    torch.manual_seed(0)
    x, weight = torch.randn(1, 3, 9), torch.randn(4, 3, 2)
    example = case_of("conv1d", x, modes=["autocast"], weight=weight)
    with torch.autocast("cpu", torch.bfloat16):
        result = F.conv1d(x, weight)
    assert compare(example, result) is None
    assert compare(replace(example, modes=()), result).check == "dtype"


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
def test_the_adjoint_computes_the_inputs_gradient(op):
    args = {"weight": {"shape": [4, 2, 3, 2]}, "stride": [2, 3], "padding": [1, 0], "groups": 2}
    made = case([2, 4, 6, 7], (op, args))
    (stage,) = Plan(made).stages
    step, shape = stage.operator.adjoint(stage)
    adjoint = replace(case(list(shape), ("square", {}), values=1), steps=(step,))
    gradient = reference(case([2, 4, 6, 7], (op, args), transforms=["backward"]))[0]
    assert np.array_equal(reference(adjoint)[0], gradient)
