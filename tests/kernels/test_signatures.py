"""What a function's signature says about the calls that it gets."""

import re
from typing import Optional

import pytest
import torch
from support import case

from poolfuzz.backends.kernels.description import backend_for
from poolfuzz.backends.kernels.kernel import Kernel, Signature
from poolfuzz.backends.preludes.workers_only.kernel_signature import Unfit, signature_of
from poolfuzz.backends.source.program import step_lines
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.choice import Chooser
from poolfuzz.fuzz.search.search import space_for
from poolfuzz.strategies.space import Space


def kernel_of(function, op="max_pool2d"):
    signature = Signature.from_json(signature_of(function))
    return Kernel((op,), "mine", "pool", signature=signature)


def call(function, **args):
    """Returns the call as it is written, or why there is none."""
    backend = backend_for(kernel_of(function))
    plan = Plan(case([1, 1, 6, 6], ("max_pool2d", args)))
    return backend.cannot_run(plan) or step_lines(backend, plan)[0].removeprefix("return ")


def square(x, kernel_size: int, stride: Optional[int] = None): ...  # noqa: UP045
def lists(x, kernel_size: list[int], stride: list[int], padding: list[int]): ...
def paired(x, kernel_size) -> tuple[torch.Tensor, torch.Tensor]: ...


class Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, kernel_size, block=64, padding=0, warps=4): ...


class Module(torch.nn.Module):
    def __init__(self, kernel_size, padding=0): ...


@pytest.mark.parametrize(
    ("function", "args", "written"),
    [
        (lambda x, kernel_size, stride=None: 0, {}, "kernel(x, kernel_size=2)"),
        (lambda x, kernel_size, stride=1: 0, {}, "kernel(x, kernel_size=2, stride=2)"),
        (lambda x, kernel_size: 0, {"stride": [2, 2]}, "kernel(x, kernel_size=2)"),
        (lambda x, kernel_size: 0, {"stride": 1}, "mine:pool takes no stride"),
        (lambda x, **rest: 0, {"dilation": 2}, "kernel(x, kernel_size=2, dilation=2)"),
        (square, {"stride": [3, 3]}, "kernel(x, kernel_size=2, stride=3)"),
        (square, {"stride": [1, 3]}, "mine:pool takes only one number for stride"),
        (lists, {}, "kernel(x, kernel_size=[2, 2], stride=[2, 2], padding=[0, 0])"),
        (paired, {}, "kernel(x, kernel_size=2)[0]"),
        (paired, {"return_indices": True}, "kernel(x, kernel_size=2)"),
        (Function, {"padding": 1}, "kernel(x, 2, 64, 1)"),
        (Module, {"padding": 1}, "kernel(kernel_size=2, padding=1)(x)"),
    ],
)
def test_a_call_means_what_it_does_in_pytorch(function, args, written):
    assert call(function, kernel_size=2, **args) == written


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, size: 0, 'takes "size", which is no argument of max_pool2d'),
        (lambda x, kernel_size, pad=0: 0, 'did you mean "padding"?'),
        (lambda x, stride=None: 0, 'does not take "kernel_size"'),
        (lambda kernel_size, x: 0, "must take the input first"),
        (lambda x, *rest: 0, "name its parameters"),
        (3, "cannot be called"),
    ],
)
def test_a_signature_that_does_not_fit_is_refused(function, message):
    with pytest.raises((BadInput, Unfit), match=re.escape(message)):
        backend_for(kernel_of(function))


def test_only_what_it_takes_is_drawn_and_no_position_is_wasted():
    target = Target().with_kernel(kernel_of(square))
    space = space_for(target.backend, Space())
    chooser = Chooser(target, space, 1, (), adaptive=False)
    plans = [chooser.choose(space, (), None).program[0] for _ in range(60)]
    assert [plan for plan in plans if target.backend.cannot_run(plan)] == []
    given = {name for plan in plans for name in plan.case.steps[0].args}
    assert given == {"kernel_size", "stride"}
    assert {t.name for plan in plans for t in plan.case.transforms} == {"backward"}


@pytest.mark.parametrize(
    "damage",
    [{"function": "pool; print(1)"}, {"parameters": [["x", "positional", "print(1)", ""]]}],
)
def test_a_stored_kernel_puts_no_code_in_a_script(damage):
    kernel = kernel_of(square)
    assert Kernel.from_json(kernel.to_json()) == kernel
    with pytest.raises(BadInput):
        Kernel.from_json(kernel.to_json() | damage)
