"""Derivatives by any input, through a whole graph: the reference against eager PyTorch."""

import re

import pytest
import torch
from support import graph, step

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.backends.source.program import program
from poolfuzz.cases import BadInput, Undefined, parse
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.oracles import compare, reference
from poolfuzz.oracles.expectation import Oracle


def by(name, *inputs):
    return {"name": name, "over" if name == "vmap" else "wrt": list(inputs)}


def under(example, *transforms):
    return parse(example.to_json() | {"transforms": transforms})


def eager(example):
    """Runs the source that a worker would run, in this process."""
    plan = Plan(example)
    code = program(BUILT_IN["torch"], plan)
    names = {"torch": torch, "F": torch.nn.functional}
    exec(code.source, names)
    operands = [
        torch.tensor(storage).to(getattr(torch, each.dtype)).reshape(each.shape)
        for each, storage in code.paired(Oracle(plan).expect().storages)
    ]
    return names["run"](*operands)


# The gradient call of a pool, on a gradient that is computed from the input w.
ADJOINT = graph(
    step("clone"),
    step("square", "w", "g"),
    step("avg_pool2d_backward", "x", grad_output="g", kernel_size=2),
    step("square"),
    shape=(1, 2, 4),
    inputs={"w": {"shape": [1, 1, 2], "strides": [1, 1, 2]}},
)


@pytest.mark.parametrize(
    "transforms",
    [
        *([by(name, "w")] for name in ("backward", "grad", "vjp", "jvp", "jacrev", "jacfwd")),
        [by("backward", "w"), by("backward", "w")],
        [by("vmap", "w"), by("grad", "w")],
        [by("vmap", "x", "w")],
    ],
    ids=str,
)
def test_a_backward_call_has_a_derivative_by_its_gradient(transforms):
    for example in variants(under(ADJOINT, *transforms)):
        assert compare(example, eager(example)) is None
        assert reference(example)[0].any()
        assert compare(example, eager(example) * 1.001).check in ("gradient", "values")


def test_a_result_that_does_not_depend_on_the_input_has_no_derivative():
    with pytest.raises(Undefined, match="does not depend on x"):
        reference(under(ADJOINT, "backward"))


def test_only_a_file_that_names_an_input_needs_format_3():
    assert under(ADJOINT, by("vmap", "x")).to_json()["transforms"] == ["vmap"]
    assert under(ADJOINT, by("vmap", "x")).format == 2
    for example in variants(under(ADJOINT, by("vmap", "x", "w"), by("jvp", "w"))):
        assert example.format == 3
        assert parse(example.to_json()).transforms[0].wrt == ("x", "w")


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (by("grad", "g"), 'transforms[0].wrt[0]: no input is named "g"'),
        (by("grad"), "name one input or more"),
        (by("grad", "w", "w"), "each of them once"),
        ({"name": "vmap", "wrt": "w"}, '"wrt"'),
        ({"name": "grad", "over": "w"}, '"over"'),
        (by("vmap", "x", "w") | {"in_dims": [0]}, "in_dims needs 2 entries"),
    ],
    ids=range(6),
)
def test_a_wrong_name_of_an_input_is_refused(transform, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        under(ADJOINT, transform)
