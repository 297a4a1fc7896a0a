"""`im2col` and `col2im` against PyTorch and JAX."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from support import case

from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.oracles import compare, reference

WINDOW = {"kernel_size": [2, 3], "dilation": [2, 1], "padding": [2, 1], "stride": [1, 2]}


def test_a_column_holds_one_window_channel_by_channel():
    example = case([1, 2, 1, 3], ("im2col", {"kernel_size": [1, 2]}), values=[1, 2, 3, 4, 5, 6])
    assert reference(example)[0][0].T.tolist() == [[1, 2, 4, 5], [2, 3, 5, 6]]


def test_col2im_adds_where_windows_overlap():
    args = {"output_size": [1, 3], "kernel_size": [1, 2]}
    example = case([2, 2], ("col2im", args), values=[1, 2, 10, 20])
    assert reference(example)[0].ravel().tolist() == [1, 12, 20]
    assert compare(example, torch.tensor([[[1.0, 10, 20]]])).check == "values"


@pytest.mark.parametrize(
    ("op", "function", "shape", "more"),
    [
        ("im2col", F.unfold, [2, 2, 3, 2], {}),
        ("col2im", F.fold, [2, 4, 6], {"output_size": [3, 2]}),
    ],
)
def test_every_small_window_gives_what_torch_gives_or_is_refused_by_both(op, function, shape, more):
    valid = 0
    for kernel, dilation, padding, stride in product(range(5), range(3), range(-1, 4), range(4)):
        args = {"kernel_size": [kernel, 1], "dilation": dilation, "stride": [stride, 1], **more}
        args["padding"] = [padding, 0]
        example = case(shape, (op, args), dtype="float64")
        x = torch.tensor(example.input.array())
        if Plan(example).trace.invalid:
            with pytest.raises(RuntimeError):
                function(x, **args)
        else:
            valid += 1
            assert compare(example, function(x, **args)) is None, args
    assert valid > 8


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("transforms", [[], ["vjp"], ["vmap", "jvp"]], ids=str)
def test_there_and_back_passes(runner, backend, transforms):
    steps = ("im2col", WINDOW), ("square", {}), ("col2im", {"output_size": [3, 5], **WINDOW})
    example = variants(case([2, 2, 3, 5], *steps, transforms=transforms))[-1]
    assert runner(backend).replay(example).status == "pass"
