"""A repair computes what the step does, and applies only where it changes something."""

from dataclasses import replace

import numpy as np
import pytest
from support import case, graph, step

from poolfuzz.backends.source.torch_source import torch_steps
from poolfuzz.cases.model.case import Change
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.plans.plan import SHARED_STORAGE, Plan
from poolfuzz.cases.repairs import REPAIRS, repaired_source, repairs_for
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.stream import stream
from poolfuzz.strategies.values import patterns, values

DRAWN, DRAWN_LAYERS = 200, 60
MOST_WORK = 20_000
IMAGE = [1, 2, 5, 5]


def repaired(original, position, name):
    return original.with_step(position, replace(original.steps[position], repair=name))


def names_for(original, position=0):
    return [repair.name for at, repair in repairs_for(Plan(original)) if at == position]


def hostile_inputs(plan, seed):
    rng = np.random.default_rng(seed)
    # A repair may lead to oneDNN's bfloat16 convolution, which lets NaN into the window beside it.
    leaks = any(s.operator.weight and s.result.dtype == "bfloat16" for s in plan.stages)
    excluded = ("NaN", "infinity", "extreme values") if leaks else ()
    names = patterns(DTYPES[plan.case.input.dtype], excluded)
    with np.errstate(all="ignore"):
        return [values(plan, name, rng, excluded) for name in names]


def failures_of_repairs(torch, original, seed=0):
    """For each repair, what goes wrong with it. Empty if the case itself does not pass."""
    plan = Plan(original)
    inputs = hostile_inputs(plan, seed)
    verdicts = torch.run(plan, inputs, searching=True)
    if {verdict.status for verdict in verdicts} != {"pass"}:
        return {}
    failures = {}
    for position, repair in repairs_for(plan):
        verdicts = torch.run(
            Plan(repaired(original, position, repair.name)), inputs, searching=True
        )
        allowed = () if repair.keeps_layout else ("layout",)
        wrong = [v for v in verdicts if v.status != "pass" and v.check not in allowed]
        failures.setdefault(repair.name, []).extend(str(v.mismatch or v.reason) for v in wrong)
    return failures


def repairs_tried(torch, space, count):
    """Asserts that each repair is right on so many drawn cases, and returns those that applied."""
    draw, reached = stream(space, seed=1), set()
    for number in range(count):
        plan = Plan(draw(number))
        if plan.work > MOST_WORK or plan.may_raise:
            continue
        for name, failures in failures_of_repairs(torch, plan.case, number).items():
            assert not failures, (name, plan.case)
            reached.add(name)
    return reached


def test_a_drawn_case_that_passes_still_does_with_any_repair(runner):
    space = Space(invalid=0, tails=0, abilities=frozenset({OUT, VIA, SHARED_STORAGE}))
    assert len(repairs_tried(runner("torch"), space, DRAWN)) > len(REPAIRS) * 2 / 3


def test_a_drawn_layer_that_passes_still_does_with_any_repair(runner):
    layers = tuple(name for name, operator in OPERATORS.items() if operator.is_layer)
    space = Space(layers, invalid=0, tails=0, depth=1, chains=False)
    assert repairs_tried(runner("torch"), space, DRAWN_LAYERS) >= {
        *("spelled out", "sizes given", "batched", "contiguous", "widened", "padded first"),
        *("dilation as a gather", "from slices", "as a gather"),
    }


def pool(op, shape=IMAGE, **args):
    return case(shape, (op, args))


def conv(op, weight, **args):
    return pool(op, weight={"shape": weight}, **args)


EXAMPLES = {
    "1-tuples repeated": pool("avg_pool2d", kernel_size=[2]),
    "stride given": pool("MaxPool2d", kernel_size=[2, 3]),
    "spelled out": pool("adaptive_avg_pool2d", output_size=[None, 2]),
    "sizes given": case([2, 3], ("reshape", {"shape": [-1, 2]})),
    "dimensions wrapped": case([2, 3], ("unsqueeze", {"dim": -1})),
    "bounds clamped": case([4, 5], ("index", {"key": "-3:9, -1"})),
    "ellipsis as slices": case([2, 3, 4], ("assign", {"key": "..., 1", "value": 2})),
    "batched": pool("max_pool2d", [2, 4, 4], kernel_size=2, return_indices=True),
    "contiguous": case([2, 3], ("sum", {"dim": 0}), strides=[1, 2]),
    "copied": case([2, 3], ("square", {}), offset=2),
    "widened": case(IMAGE, ("avg_pool2d", {"kernel_size": 3}), dtype="bfloat16"),
    "out copied": graph(
        step("avg_pool2d", kernel_size=2, out="y"), inputs={"y": {"shape": [1, 2, 2, 2]}}
    ),
    "divided afterwards": pool("avg_pool2d", kernel_size=2, ceil_mode=True, divisor_override=3),
    "ceil_mode as padding": pool("lp_pool2d", norm_type=2, kernel_size=2, ceil_mode=True),
    "padding counted": pool("avg_pool2d", kernel_size=3, padding=1, count_include_pad=False),
    "padded first": pool("max_pool2d", kernel_size=2, padding=1, dilation=2, return_indices=True),
    "dilation as a gather": pool("max_pool2d", kernel_size=2, dilation=2),
    "without indices": case(
        IMAGE, ("max_pool2d", {"kernel_size": 2, "return_indices": True}), ("square", {})
    ),
    "as an average": pool("LPPool2d", norm_type=1, kernel_size=2),
    "dimensions moved last": case([3, 2, 3], ("diagonal_scatter", {"src": {"shape": [3, 2]}})),
    "expand as view": case([2], ("expand", {"size": [1, 2]}), ("fill_", {"value": 2})),
    "cropped first": pool("pad", pad=[-1, 2, 1, -2], mode="reflect"),
    "pad as cat": pool("pad", pad=[1, 2, 3, 0], mode="circular"),
    "broadcast first": case([2, 3], ("copy_", {"src": {"shape": [3]}})),
    "written back": case([3, 3], ("diagonal", {}), ("mul_", {"other": 2})),
    "padding as numbers": conv("conv2d", [2, 2, 3, 3], padding="same"),
    "indices wrapped": pool("advanced_index", key=":, :, i", i={"shape": [2], "values": [-1, 2]}),
    "bias added afterwards": conv("conv2d", [3, 2, 2, 2], bias={"shape": [3]}),
    "output_padding as padding": conv(
        "conv_transpose2d", [2, 1, 2, 2], stride=[3, 1], dilation=3, output_padding=2
    ),
    "cropped afterwards": conv("conv_transpose2d", [2, 1, 2, 2], stride=2, padding=[2, 1]),
    "groups split": conv("conv2d", [4, 1, 2, 2], bias={"shape": [4]}, groups=2, dilation=2),
    "area as a pool": pool("interpolate", size=[2, 7], mode="area"),
    "one axis at a time": pool("Upsample", scale_factor=[1.7, 0.5], mode="bilinear"),
    "with indices": pool("adaptive_max_pool2d", output_size=2),
    "on a dense tensor": pool("avg_pool2d", kernel_size=2, via="quint8"),
    "from slices": pool("max_pool2d", kernel_size=3, padding=1, return_indices=True),
    "as a gather": pool("adaptive_max_pool2d", output_size=[3, 7], return_indices=True),
    "as a scatter": pool("col2im", [1, 4, 9], output_size=4, kernel_size=2),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_each_repair_is_right_on_a_case_that_it_is_made_for(runner, name):
    failures = failures_of_repairs(runner("torch"), EXAMPLES[name])
    assert name in failures
    assert not any(failures.values())


def test_a_wrong_repair_would_be_noticed(runner, monkeypatch):
    def without_ceil_mode(site):
        return site.statement("x", "ceil_mode")

    name = "ceil_mode as padding"
    monkeypatch.setitem(REPAIRS, name, replace(REPAIRS[name], rewrite=without_ceil_mode))
    assert failures_of_repairs(runner("torch"), EXAMPLES[name])[name]


def test_each_repair_has_a_whole_sentence_for_users():
    assert [name for name, repair in REPAIRS.items() if not repair.summary.endswith(".")] == []


def test_broad_repairs_come_last():
    narrowness = [repair.is_narrow for repair in REPAIRS.values()]
    assert narrowness == sorted(narrowness, reverse=True)


@pytest.mark.parametrize(
    ("option", "narrow"),
    [
        ({}, []),
        ({"divisor_override": 3}, ["divided afterwards"]),
        ({"ceil_mode": True}, ["ceil_mode as padding"]),
        ({"padding": [1, 1]}, ["padded first"]),
    ],
)
def test_each_option_of_an_average_has_a_repair_of_its_own(option, narrow):
    average = pool("avg_pool2d", kernel_size=[2, 2], stride=[2, 2], **option)
    assert names_for(average) == [*narrow, "from slices", "as a gather"]


def test_a_narrow_repair_leaves_the_other_arguments_as_they_were_spelled():
    plan = Plan(pool("MaxPool2d", kernel_size=2, stride=[2], ceil_mode=True))
    assert repaired_source(plan, 0, "ceil_mode as padding") == (
        'x = torch.nn.MaxPool2d(2, stride=[2])(F.pad(x, [0, 1, 0, 1], value=float("-inf")))'
    )


@pytest.mark.parametrize(("factors", "is_offered"), [([1.1, 2], True), ([1.3, 2], False)])
def test_a_size_replaces_a_factor_only_if_the_samples_stay_in_place(factors, is_offered):
    assert ("sizes given" in names_for(pool("interpolate", scale_factor=factors))) == is_offered


def test_a_view_is_not_copied_if_a_later_step_writes_through_it():
    view = ("diagonal", {})
    assert "as a gather" in names_for(case([3, 3], view))
    assert "as a gather" not in names_for(case([3, 3], view, ("zero_", {})))


def test_invalid_cases_and_those_with_earlier_calls_have_no_repairs():
    assert names_for(pool("max_pool2d", kernel_size=[9])) == []
    valid = pool("max_pool2d", kernel_size=[2])
    assert names_for(replace(valid, earlier=(Change("values"),))) == []


def test_a_repair_that_does_not_apply_leaves_the_usual_call():
    original = pool("max_pool2d", kernel_size=2)
    assert torch_steps(Plan(repaired(original, 0, "batched"))) == ["x = F.max_pool2d(x, 2)"]


def test_a_repair_is_no_part_of_a_case_file():
    original = pool("max_pool2d", kernel_size=2)
    assert repaired(original, 0, "stride given").to_json() == original.to_json()


def test_a_backward_call_without_windows_is_not_rebuilt():
    empty = pool("_adaptive_avg_pool2d_backward", grad_output={"shape": [1, 2, 0, 2]})
    assert names_for(empty) == []
