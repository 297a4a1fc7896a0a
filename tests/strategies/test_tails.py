"""How far the long tails reach, and that they stay affordable."""

from contextlib import suppress
from math import prod
from random import Random

import numpy as np
import pytest

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases import BadInput, Invalid, Undefined, parse
from poolfuzz.cases.model.case import Case, Step, Tensor
from poolfuzz.cases.model.windows import Adaptive, Sliding
from poolfuzz.cases.plans.cost import effort, is_costly_if_accepted
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.programs import program
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.tails import MOST_EFFORT, MOST_WORK, is_affordable


def with_tails(space, count):
    dice, plans = Dice(Random(0).randrange), []
    for _ in range(count):
        with suppress(Invalid, Undefined, BadInput):
            plans.append(Plan(program(dice, space, has_tail=True)))
    return plans


@pytest.fixture(scope="module")
def plans():
    return with_tails(Space(clips_windows=True), 6000)


def sliding(test):
    return lambda stage: any(isinstance(a, Sliding) and test(a) for a in stage.axes)


def is_thin(stage, at):
    widths = [axis.width for axis in stage.axes]
    return len(widths) == 3 and widths.pop(at) > 1000 and max(widths) <= 2


REACHED = {
    "batch in the hundreds": lambda s: s.axes and len(s.planes) == 2 and 200 < s.planes[0] < 1000,
    "batch past 2^16": lambda s: s.axes and len(s.planes) == 2 and s.planes[0] >= 2**16,
    "thousands of channels": lambda s: s.axes and s.planes[-1] > 4000,
    "square plane past 2^16": lambda s: len(s.axes) == 2 and min(s.image[-2:]) > 256,
    "axis past 2^16": sliding(lambda axis: axis.windows > 2**16),
    **{f"thin window along {at}": lambda s, at=at: is_thin(s, at) for at in range(3)},
    "long dilation": sliding(lambda axis: axis.dilation > 1000 and axis.reach > 1),
    "long stride": sliding(lambda axis: axis.stride > 1000 * axis.kernel and axis.windows > 1),
    "window of padding": sliding(lambda axis: axis.kernel > 2**31 and axis.padding > 2**30),
    "adaptive output": lambda s: any(isinstance(a, Adaptive) and a.windows > 5000 for a in s.axes),
    "wide reflection": lambda s: s.args.get("mode") == "reflect" and max(s.args["pad"]) > 256,
    "long view": lambda s: s.operator.role == "view" and prod(s.result.shape) > 2**16,
}


@pytest.mark.parametrize("tail", REACHED)
def test_each_size_has_a_tail(plans, tail):
    assert any(REACHED[tail](stage) for plan in plans for stage in plan.stages)


def numbers(plans, names):
    return [
        number
        for plan in plans
        for step, operator in zip(plan.case.steps, plan.operators)
        for name in step.args.keys() & names
        for number in operator.parameters[name].numbers(step.args[name])
    ]


@pytest.mark.parametrize("bits", [8, 16, 32, 63])
@pytest.mark.parametrize(
    "names", ["kernel_size", "stride", "dilation", "divisor_override", "key step offset split_size"]
)
def test_each_argument_meets_each_edge_in_a_valid_case(plans, names, bits):
    valid = [plan for plan in plans if not plan.trace.invalid]
    edges = (2 ** (bits - 1), 2**bits)
    assert any(abs(abs(n) - edge) <= 3 for n in numbers(valid, names.split()) for edge in edges)


@pytest.mark.parametrize("name", ["kernel_size", "stride", "padding", "dilation", "output_size"])
def test_each_argument_is_also_invalid_past_32_bits(plans, name):
    invalid = [plan for plan in plans if plan.trace.invalid]
    assert max(map(abs, numbers(invalid, [name]))) > 2**32


def test_a_case_is_rarer_the_more_it_costs(plans):
    work = np.array([plan.work for plan in plans])
    assert np.median(work) < 2**14
    assert (work > 2**18).mean() < 0.1
    assert (work > 2**20).mean() < 0.01
    assert work.max() <= MOST_WORK
    assert not any(map(is_costly_if_accepted, plans))


def test_a_backend_that_pads_is_not_sent_windows_that_only_clipping_makes_cheap(plans):
    assert max(effort(plan, clips_windows=False) for plan in plans) > 2**40
    for_padding = with_tails(Space(), 1000)
    assert max(effort(plan, clips_windows=False) for plan in for_padding) <= MOST_EFFORT


@pytest.mark.parametrize(
    ("op", "stride", "dtype", "transforms", "is_slow"),
    [
        ("conv_transpose2d", [1, 2**16], "float32", [], True),
        ("conv_transpose2d", [1, 2**31 - 1], "bfloat16", [], True),
        ("conv2d", [1, 2**16], "float32", ["grad"], True),
        ("conv2d", [1, 2**16], "float32", [], False),
        ("conv_transpose2d", [2**16, 1], "float32", [], False),
        ("conv_transpose2d", [1, 2**16], "float64", [], False),
        ("conv_transpose2d", [1, 2**32], "float32", [], False),
    ],
)
def test_a_stride_is_left_out_only_where_its_square_is_the_cost(
    op, stride, dtype, transforms, is_slow
):
    layer = {"op": op, "args": {"weight": {"shape": [1, 1, 3, 3]}, "stride": stride}}
    shape = [2, 1, 3, 3] if op == "conv2d" else [2, 1, 1, 1]
    tensor = {"shape": shape, "dtype": dtype}
    plan = Plan(parse({"input": tensor, "steps": [layer], "transforms": transforms}))
    assert bool(BUILT_IN["torch"].cannot_run(plan)) == is_slow
    assert is_affordable(Dice(Random(0).randrange), plan, clips_windows=True) != is_slow


@pytest.mark.parametrize("length", [2**30, 2**62])
def test_an_expanded_input_costs_its_elements_and_not_only_its_storage(length):
    pool = Step("avg_pool1d", {"kernel_size": 1, "stride": length})
    plan = Plan(Case(Tensor((1, 2, length + 1), "float32", (2, 1, 0)), (pool,)))
    assert plan.work < 100
    assert not is_affordable(Dice(Random(0).randrange), plan, clips_windows=True)


def test_every_tail_survives_the_round_trip_through_json(plans):
    assert all(parse(plan.case.to_json()) == plan.case for plan in plans)
