"""`poolfuzz.kernel_test`, on the kernels of own_pools.py."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import Phase
from kernels import own_pools

from poolfuzz import kernel_test

UNSHRUNK = {"phases": [Phase.generate]}


@pytest.mark.parametrize(
    ("op", "faulty", "mended", "check"),
    [
        ("max_pool2d", "max_padded_with_zero", "max_mended", "values|gradient"),
        ("avg_pool2d", "average_counting_overhang", "average_mended", "values|gradient"),
        ("max_pool2d", "MaxStoringGradient", "MaxMended", "gradient"),
        ("adaptive_avg_pool2d", "adaptive_ignoring_strides", "adaptive_mended", "gradient"),
    ],
)
def test_a_subtle_fault_fails_and_its_mended_twin_passes(op, faulty, mended, check):
    with pytest.raises(AssertionError, match=f"^({check}): "):
        kernel_test(op, getattr(own_pools, faulty), report_multiple_bugs=False, **UNSHRUNK)()
    kernel_test(op, getattr(own_pools, mended), max_examples=100)()


def test_a_failure_is_shrunk_and_names_its_call():
    def pool(x, kernel_size: int):
        return F.avg_pool2d(x, kernel_size) + (kernel_size > 2)

    with pytest.raises(AssertionError) as failure:
        kernel_test("avg_pool2d", pool, gradients=False)()
    assert "The call: kernel(x, kernel_size=3)" in failure.value.__notes__


def test_it_is_not_green_without_the_gradients_that_were_asked_for():
    def forward_only(x, kernel_size):
        if x.requires_grad:
            raise NotImplementedError
        return F.avg_pool2d(x, kernel_size)

    with pytest.raises(AssertionError, match="no gradient was compared"):
        kernel_test("avg_pool2d", forward_only, max_examples=20)()
    kernel_test("avg_pool2d", forward_only, gradients=False, max_examples=20)()


def test_a_kernel_that_writes_to_its_input_fails():
    def careless(x, kernel_size):
        result = F.max_pool2d(x, kernel_size)
        x.copy_(torch.zeros_like(x))
        return result

    with pytest.raises(AssertionError, match=r"^aliasing"):
        kernel_test("max_pool2d", careless, gradients=False, layouts=False, **UNSHRUNK)()
