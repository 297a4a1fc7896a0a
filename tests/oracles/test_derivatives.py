"""Derivatives by any input, through a whole graph: the reference against eager PyTorch."""

import re
from collections import Counter
from random import Random

import numpy as np
import pytest
import torch
from support import graph, step

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.backends.source.program import program
from poolfuzz.cases import BadInput, Undefined, parse
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.features.operands import by_weights
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.fuzz.reduce.reducer import reduce, runnable_plan
from poolfuzz.fuzz.runtime.verdict import Trial
from poolfuzz.oracles import compare, reference
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.transforms import pin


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


def layers(*after, dtype="float32", x=None, shape=(2, 2, 5), **more):
    """A padded convolution with the inputs w and b, whose result is named y, and further steps."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape).ravel().tolist() if x is None else x
    inputs = {
        "w": {"shape": [2, 2, 3], "values": rng.standard_normal(12).tolist()},
        "b": {"shape": [2], "values": [0.5, -0.25]},
    }
    steps = [step("conv1d", names="y", weight="w", bias="b", padding=1), *after]
    first = {"shape": shape, "dtype": dtype, "values": x}
    return parse({"input": first, "inputs": inputs | more, "steps": steps})


GRAPHS = {
    "block": layers(step("relu"), step("add", other="x"), step("max_pool1d", kernel_size=2)),
    "product with itself": layers(step("mul", other="y")),
    "join of two branches": layers(step("square"), step("cat", other="y", dim=2)),
    "computed weight": layers(step("square", "w", "v"), step("conv1d", "y", weight="v")),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(
    "transforms",
    [
        [by("backward", "x", "w", "b")],
        [by("grad", "b", "w")],
        [by("jvp", "x", "w")],
        [by("jacrev", "w")],
        ["vmap", by("grad", "w")],  # per sample
        [by("vmap", "w", "b"), by("vjp", "w")],  # an ensemble
        [by("backward", "w"), "backward"],  # a gradient penalty
        ["jvp", by("grad", "w")],
    ],
    ids=range(8),
)
def test_a_graph_has_the_derivatives_of_eager_torch_and_no_others(name, transforms):
    example = variants(under(GRAPHS[name], *transforms))[-1]
    result = eager(example)
    assert compare(example, result) is None
    if name != "block" or transforms[0] != "jvp":
        assert compare(example, result * 1.01).check == "gradient"


def test_a_gradient_may_have_the_error_of_a_value_that_cancelled():
    # (x + a) is 1 in the reference, and 0 in float32. It is the gradient of w.
    steps = step("add", other=1), step("add", other=-(2**25)), step("mul", other="w")
    inputs = {"w": {"shape": [1], "values": 1}}
    example = graph(*steps, shape=[1], values=2**25, inputs=inputs, transforms=[by("grad", "w")])
    assert (reference(example)[0], eager(example)) == (1, 0)
    assert compare(example, eager(example)) is None
    assert compare(example, torch.tensor([1000.0])).check == "gradient"


def test_a_tie_upstream_does_not_excuse_the_gradient_of_a_weight():
    pools = [step("max_pool1d", kernel_size=2)] * 2  # too many ties for the linear program
    inputs = {"w": {"shape": [1], "values": 3}}
    example = graph(*pools, step("mul", other="w"), shape=[1, 4], values=2, inputs=inputs)
    (example,) = variants(under(example, by("grad", "x", "w")))
    assert compare(example, torch.tensor([0, 0, 1.5, 1.5, 2])) is None
    assert compare(example, torch.tensor([0, 0, 1.5, 1.5, 4])).check == "gradient"


def test_a_tie_after_a_weight_must_be_shared_among_its_maxima():
    steps = step("mul", other="w"), step("max_pool1d", kernel_size=2)
    inputs = {"w": {"shape": [2], "values": [3, 2]}}
    example = graph(
        *steps, shape=[1, 2], values=[2, 3], inputs=inputs, transforms=[by("grad", "w")]
    )
    legal = [compare(example, torch.tensor(g)) is None for g in ([0, 3.0], [1, 1.5], [2, 3.0])]
    assert legal == [True, True, False]


def test_a_second_derivative_may_multiply_nan_by_a_zero_that_it_passes_on():
    example = layers(step("avg_pool1d", kernel_size=2), x=["nan"] * 20)
    example = variants(under(example, by("backward", "w"), "backward"))[0]
    assert np.isfinite(reference(example)[0]).all() and eager(example).isnan().any()
    assert compare(example, eager(example)) is None


def test_a_norm_may_apply_its_root_after_a_sum_that_overflows():
    norm = step(
        "batch_norm",
        running_mean={"shape": [2], "values": [-3e38, -3e30]},
        running_var={"shape": [2], "values": 2**24},
        weight="w",
    )
    example = graph(norm, shape=[2, 2, 32], inputs={"w": {"shape": [2]}})
    ones = {"shape": [2, 2, 32], "values": 1}
    example = under(example, by("backward", "w") | {"cotangent": ones})
    (right,), result = reference(example), eager(example)
    assert np.isfinite(right).all() and not result[0].isfinite()
    assert compare(example, result) is None
    result[1] *= 1.001  # the other channel is far from overflow
    assert compare(example, result).check == "gradient"


def test_a_running_statistic_has_no_derivative():
    norm = step("batch_norm", running_mean="b", running_var={"shape": [2]})
    with pytest.raises(Undefined, match="running_mean must be a constant"):
        reference(under(layers(norm), by("grad", "b")))


def test_a_constant_in_place_of_an_input_is_refused_with_the_way_out():
    with pytest.raises(BadInput, match='move it to "inputs"'):
        graph(step("mul", other={"shape": [1]}), transforms=[by("grad", "other")])


def gradients(example):
    return {words for words in features(Plan(variants(example)[0])) if "gradient of" in words}


def reduced(example, needed):
    def still_fails(attempt):
        return attempt.trial.case if needed <= features(Plan(attempt.trial.case)) else None

    *_, smallest = reduce(Trial(variants(example)[0]), still_fails, BUILT_IN["torch"])
    return smallest.case


@pytest.mark.parametrize(
    ("needed", "expected"),
    [
        ("gradient of weight", {"gradient of weight", "gradient of an argument"}),
        ("gradient of bias", {"gradient of bias", "gradient of an argument"}),
        ("derivative", {"gradient of input"}),
    ],
)
def test_a_training_step_shrinks_to_the_one_gradient_at_fault(needed, expected):
    example = under(GRAPHS["block"], by("backward", "x", "w", "b"))
    smallest = reduced(example, {needed, "with conv1d"})
    assert gradients(smallest) == expected
    assert (len(smallest.steps), len(smallest.inputs)) == (1, len(expected) - 1)
    assert max(tensor.layout.size for tensor in smallest.tensors()) <= 2


def test_the_opposite_of_an_input_gradient_is_that_of_the_weight():
    example = graph(step("conv2d", weight={"shape": [3, 2, 2, 2]}), transforms=["vjp"])
    plan = Plan(variants(example)[0])
    (opposite,) = (runnable_plan(BUILT_IN["torch"], case, plan) for case in by_weights(plan))
    assert reference(opposite.case)[0].shape == (3, 2, 2, 2)


def test_about_half_of_the_drawn_gradients_of_a_layer_are_of_its_arguments():
    example = graph(step("conv2d", weight={"shape": [3, 2, 2, 2]}, bias={"shape": [3]}))
    dice = Dice(Random(0).randrange)
    drawn = Counter(pin(dice, example, ["backward"]).transforms[0].wrt for _ in range(200))
    assert 70 < drawn["x",] < 130
    assert set(drawn) > {("weight",), ("bias",), ("weight", "bias"), ("x", "weight", "bias")}
