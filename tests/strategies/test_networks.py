"""The chains that models have are drawn, from any subset of the operators, and torch agrees."""

from contextlib import suppress
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.search.search import space_for
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families.succession import FIRST_PARTS, PARTS
from poolfuzz.strategies.networks import network
from poolfuzz.strategies.programs import long_program
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.stream import stream
from poolfuzz.strategies.values import values


def drawn(draw, count):
    dice, plans = Dice(Random(0).randrange), []
    for _ in range(count):
        with suppress(Invalid, Undefined, BadInput):
            plans.append(Plan(draw(dice)))
    return plans


@pytest.fixture(scope="module")
def networks():
    space = Space()
    return drawn(lambda dice: network(dice, space, "float32"), 600)


def families(plan):
    return [operator.family for operator in plan.operators]


def merges_a_result(plan, family):
    stages = (stage for stage in plan.stages if stage.operator.family == family)
    return any(flow.home not in plan.slots for s in stages for flow in s.operands.values())


def test_the_table_names_only_families_and_parts_that_exist():
    known = {operator.family for operator in OPERATORS.values()}
    assert all(part.families.keys() <= known for part in PARTS.values())
    assert set(FIRST_PARTS).union(*(part.followers for part in PARTS.values())) == set(PARTS)


def test_nearly_every_draw_is_a_valid_chain(networks):
    assert len(networks) > 590
    assert not any(plan.trace.invalid for plan in networks)


@pytest.mark.parametrize(
    "chain",
    [
        "pad conv batch_norm",
        "conv batch_norm relu max_pool",
        "pad avg_pool",
        "interpolate cat",
        "batch_norm flatten",
        "flatten pad",
    ],
)
def test_usual_chains_are_reached(networks, chain):
    assert any(chain in " ".join(families(plan)) for plan in networks)


def test_earlier_results_are_merged_and_channels_lie_around_vector_widths(networks):
    assert sum(merges_a_result(plan, "add") for plan in networks) > 10
    assert sum(merges_a_result(plan, "cat") for plan in networks) > 10
    assert {plan.case.input.shape[1] for plan in networks} >= {15, 16, 17, 33}


@pytest.mark.parametrize(
    "ops", [("conv2d", "relu"), ("interpolate", "add"), ("max_pool1d", "index"), ("copy_", "relu")]
)
def test_a_subset_of_the_operators_gives_long_programs_of_only_those(ops):
    space = Space(ops)
    plans = drawn(lambda dice: long_program(dice, space), 40)
    assert any(len(plan.stages) > 1 for plan in plans)
    assert {step.op for plan in plans for step in plan.case.steps} <= {*ops, "square"}


def test_a_chain_is_also_drawn_under_a_derivative():
    space = Space(transforms=("backward",), transformed=1)
    plans = drawn(lambda dice: long_program(dice, space), 150)
    assert any(("conv", "batch_norm") in pairwise(families(plan)) for plan in plans)


def test_an_exporter_gets_a_quarter_each_of_dynamic_sizes_and_channels_last():
    made = list(map(stream(space_for(BUILT_IN["executorch"], Space()), 0), range(500)))
    assert 0.18 < np.mean([bool(each.dynamic and each.earlier) for each in made]) < 0.32
    assert 0.18 < np.mean([each.input.strides is not None for each in made]) < 0.35
    assert all(each.dynamic for each in made if each.earlier)


def test_torch_agrees_with_the_reference(networks, runner):
    rng, verdicts = np.random.default_rng(0), []
    for plan in networks[:150]:
        with np.errstate(all="ignore"):
            inputs = [values(plan, pattern, rng) for pattern in ("distinct", "random")]
            verdicts += runner("torch").run(plan, inputs, searching=True)
    assert [verdict.case.dumps() for verdict in verdicts if verdict.case] == []
    assert sum(verdict.status == "pass" for verdict in verdicts) > 250
