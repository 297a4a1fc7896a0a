"""`interpolate` against PyTorch's kernels, decompositions and samples, and its legal answers."""

from collections import Counter
from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import case

from poolfuzz.cases import BadInput, Tensor, Transform, Undefined
from poolfuzz.cases.families.interpolate import MODES
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.source import call
from poolfuzz.cases.plans.trace import input_flow, trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.oracles import compare, reference
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.invalid import rule_breakers
from poolfuzz.strategies.steps import step_on


def case_of(x, **args):
    given = {"dtype": str(x.dtype), "values": x.detach().flatten().tolist()}
    return case(list(x.shape), ("interpolate", args), **given)


def gradient_of(example, cotangent):
    values = cotangent.double().numpy().ravel()
    given = Tensor(tuple(cotangent.shape), example.input.dtype, values=values)
    return replace(example, transforms=(Transform("backward", (given,)),))


def mismatches(x, function=F.interpolate, **args):
    """Returns what is wrong with the function's values, and with its gradient."""
    example = case_of(x, **args)
    if not x.is_floating_point():
        return compare(example, function(x, **args)), None
    x = x.detach().requires_grad_()
    y = function(x, **args)
    cotangent = torch.randn_like(y)
    (gradient,) = torch.autograd.grad(y, x, cotangent)
    return compare(example, y), compare(gradient_of(example, cotangent), gradient)


def ramp(*sizes, dtype=torch.float32):
    return torch.arange(1, np.prod(sizes) + 1).reshape(1, 1, *sizes).to(dtype)


def opinfos(name):
    from torch.testing._internal.common_methods_invocations import op_db

    return [info for info in op_db if info.name == name]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.uint8])
def test_it_agrees_with_every_sample_of_opinfo(dtype):
    torch.manual_seed(0)
    tested = Counter()
    for info in opinfos("nn.functional.interpolate"):
        if info.variant_test_name not in MODES or dtype not in info.supported_dtypes("cpu"):
            continue
        assert info.error_inputs_func is None  # there are none to compare with
        for sample in info.sample_inputs("cpu", dtype):
            args = dict(zip(["size"], sample.args)) | sample.kwargs
            assert mismatches(sample.input, **args) == (None, None), args
            tested[args["mode"]] += 1
    assert len(tested) == (4 if dtype == torch.uint8 else len(MODES))
    assert tested.total() > 70


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_it_agrees_with_the_antialiased_samples_of_opinfo(mode, dtype):
    torch.manual_seed(0)
    samples = list(opinfos("_upsample_bilinear2d_aa")[0].sample_inputs("cpu", dtype))
    assert len(samples) >= 7
    for sample in samples:  # only aten takes a size together with factors, so those are left out
        size, factors = sample.kwargs["output_size"], sample.kwargs.get("scale_factors")
        args = {"size": size and list(size), "scale_factor": factors, "antialias": True}
        args["align_corners"] = sample.kwargs["align_corners"]
        assert mismatches(sample.input[:1], mode=mode, **args) == (None, None), args


@pytest.mark.parametrize("op", ["interpolate", "Upsample"])
def test_torch_refuses_a_call_for_each_rule(op):
    breakers = rule_breakers(op, "float32")
    for example in breakers:
        with pytest.raises((ValueError, RuntimeError)):
            eval(
                call(example.steps[0]),
                {"torch": torch, "F": F, "x": torch.ones(example.input.shape)},
            )
    assert len(breakers) >= (9 if op == "interpolate" else 8)


def test_each_mode_is_valid_where_torch_takes_it():
    options = ({}, {"antialias": True}, {"align_corners": False})
    for rank, mode, option in product(range(5), MODES, options):
        x, args = torch.ones(1, 1, *[2] * rank), {"size": 3, "mode": mode, **option}
        if Plan(case_of(x, **args)).trace.invalid:
            with pytest.raises((ValueError, RuntimeError)):
                F.interpolate(x, **args)
        else:
            assert compare(case_of(x, **args), F.interpolate(x, **args)) is None


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_what_is_drawn_for_a_tensor_fits_it(dtype):
    dice, modes = Dice(Random(0).randrange), set()
    for shape, _ in product([(1, 2, 1), (0, 2, 5, 3), (2, 1, 2, 7, 1), (1, 1, 70000)], range(60)):
        x = Tensor(shape, dtype)
        step = step_on(dice, OPERATORS["interpolate"], input_flow(x))
        assert trace(replace(case([1], ("square", {})), input=x, steps=(step,))).invalid is None
        modes.add(step.args.get("mode", "nearest"))
    assert len(modes) == (4 if dtype == "uint8" else len(MODES))


def accepts(example, *values):
    observed = torch.tensor(values, dtype=getattr(torch, example.input.dtype))
    return compare(example, observed.reshape(reference(example)[0].shape)) is None


def test_a_sample_on_an_edge_may_take_either_neighbour_and_nothing_between():
    example = case_of(ramp(2), size=6)  # the fourth is at 3 * (1 / 3)
    legal = [value for value in (0, 1, 1.5, 2, 3) if accepts(example, 1, 1, 1, value, 2, 2)]
    assert legal == [1, 2]
    assert not accepts(example, 1, 1, 2, 2, 2, 2)
    gradient = gradient_of(example, ramp(6))
    assert accepts(gradient, 6, 15)
    assert accepts(gradient, 10, 11)
    assert not accepts(gradient, 1, 20)


def test_a_ratio_that_is_a_power_of_two_leaves_no_choice():
    example = case_of(ramp(4), size=2, mode="nearest-exact")
    assert accepts(example, 2, 4)
    assert not accepts(example, 1, 3)


def test_a_size_that_rounding_decides_is_left_open():
    assert reference(case_of(ramp(10), scale_factor=0.7))[0].shape == (1, 1, 7)
    with pytest.raises(Undefined, match="rounded"):  # 28.999999999999996, and 29 in float32
        Plan(case_of(ramp(100), scale_factor=0.29))


@pytest.mark.parametrize("factor", ["nan", "inf", 1e300])
def test_a_factor_must_be_finite(factor):
    with pytest.raises(BadInput, match="finite factor"):
        case_of(ramp(2), scale_factor=factor)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_an_axis_that_keeps_its_size_is_copied_which_the_decomposition_forgets(mode):
    x, factors = ramp(3, 4), [1.3, 1.5]
    if mode == "nearest":
        kernel, args = torch.ops.aten.upsample_nearest2d.default, ()
    else:
        kernel, args = torch.ops.aten.upsample_bilinear2d.default, (False,)
    decomposed = torch._decomp.decomposition_table[kernel](x, [3, 6], *args, *factors)
    assert mismatches(x, scale_factor=factors, mode=mode) == (None, None)
    assert compare(case_of(x, scale_factor=factors, mode=mode), decomposed).check == "values"


@pytest.mark.parametrize(
    ("sizes", "args"),
    [((2,), {}), ((3, 3), {"mode": "bicubic"}), ((3, 3), {"mode": "bilinear", "antialias": True})],
)
def test_the_gradient_is_that_of_the_forward_pass_where_a_factor_keeps_the_size(sizes, args):
    x, args = ramp(*sizes, dtype=torch.float64), {"scale_factor": 1.3, **args}
    units = torch.eye(x.numel(), dtype=x.dtype).reshape(-1, 1, *sizes)
    jacobian = F.interpolate(units, **args).flatten(1)
    true_gradient = (jacobian @ x.flatten()).reshape(x.shape)
    assert compare(gradient_of(case_of(x, **args), x), true_gradient) is None


@pytest.mark.parametrize("mode", ["linear", "nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_coordinates_far_along_an_axis_may_be_rounded_but_not_shifted(mode, dtype):
    torch.manual_seed(0)
    x = torch.randn(1, 1, 9001, dtype=dtype)
    assert mismatches(x, size=12345, mode=mode) == (None, None)

    def shifted(x, size, mode):  # by a fifth of an element, at the far end
        return F.interpolate(x, scale_factor=(size + 0.27) / 9001, mode=mode)

    assert all(mismatches(x, shifted, size=12345, mode=mode))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_error_of_one_in_ten_thousand_shows(mode, dtype):
    def nudged(x, **args):
        return F.interpolate(x, **args) * 1.0001

    torch.manual_seed(0)
    assert all(mismatches(ramp(3, 4, dtype=dtype), nudged, size=[5, 7], mode=mode))


def test_an_infinity_may_spread_through_a_weight_of_zero_and_no_further():
    inf, nan = float("inf"), float("nan")
    example = case_of(torch.tensor([[[1, inf, 3, 4]]]), size=4, mode="linear")
    assert accepts(example, 1, inf, 3, 4)
    assert accepts(example, nan, nan, 3, 4)
    assert not accepts(example, 1, 2, 3, 4)
    assert not accepts(example, 1, inf, 3, nan)


def test_bytes_are_rounded_and_saturated():
    x = torch.tensor([[[[0, 255, 255, 0]]]], dtype=torch.uint8)
    args = {"size": [1, 7], "mode": "bicubic"}
    exact = F.interpolate(x.double(), **args)
    example = case_of(x, **args)
    assert compare(example, exact.round().clamp(0, 255).byte()) is None
    assert compare(example, exact.clamp(0, 255).byte())  # truncated
    assert compare(example, exact.round().long().byte())  # wrapped around
