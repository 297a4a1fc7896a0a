"""The reference for all of a program's inputs at once must say what it says of each alone."""

from contextlib import suppress
from itertools import islice
from random import Random

import numpy as np
import pytest
from support import case

from poolfuzz.cases.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.plan import Plan
from poolfuzz.fuzz.search.inputs import varied
from poolfuzz.oracles.checks import Observation, Output
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.several import Expectations, Stacked, can_stack, expect_all
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.programs import Space, program
from poolfuzz.strategies.values import from_stock


def stackable():
    dice, space = Dice(Random(0).randrange), Space(transforms=())
    while True:
        with suppress(Invalid, Undefined, BadInput):
            if can_stack(plan := Plan(program(dice, space, has_tail=False))) and plan.work < 9999:
                yield plan


@np.errstate(all="ignore")
def test_each_row_has_the_values_and_bounds_of_its_own_input():
    rng, families = np.random.default_rng(0), set()
    for plan in islice(stackable(), 400):
        inputs = varied(plan, 6, 10**6, rng, (), from_stock(0)).inputs
        oracle = Oracle(plan)
        stack = Stacked(oracle, inputs)
        families |= {operator.family for operator in plan.operators}
        for row, values in enumerate(inputs):
            alone = oracle.expect(values)
            assert alone.searchable
            np.testing.assert_array_equal(stack.storages[row][0], alone.storages[0])
            for together, own in zip(stack.results, alone.results, strict=True):
                slack = np.where(np.isfinite(own.bound()), own.bound(), 0) / 2  # sums change order
                is_near = np.abs(together.data[row] - own.data) <= slack
                is_same = (together.data[row] == own.data) | np.isnan(own.data)
                assert (is_near | is_same | np.isinf(own.bound())).all(), plan.case.dumps()
                np.testing.assert_allclose(together.bound()[row], own.bound(), rtol=1e-3)
    assert families >= {"max_pool", "avg_pool", "lp_pool", "adaptive_avg_pool", "adaptive_max_pool"}


def right(values, **changed):
    maxima = np.array(values, np.float32).reshape(1, 1, 2)
    return Observation([Output((1, 1, 2), "float32", maxima, "cpu", (2, 2, 1))._replace(**changed)])


@pytest.mark.parametrize(
    ("last", "check"),
    [
        (right([-0.0, 7]), None),
        (right([-0.0, 6]), "values"),
        (right([0.0, 7]), "values"),
        (right([-0.0, 7], dtype="float64"), "dtype"),
        (right([-0.0, 7], device="meta"), "device"),
        (right([-0.0, 7], strides=(4, 4, 2)), "layout"),
        (right([-0.0, 7])._replace(overwritten=0), "aliasing"),
        (Observation(error="no"), "rejects-valid"),
    ],
)
def test_a_fault_on_the_last_input_alone_gets_the_verdict_that_it_would_get_alone(last, check):
    oracle = Oracle(Plan(case([1, 1, 4], ("max_pool1d", {"kernel_size": 2}))))
    inputs = [[np.array([0.0, -2, 3, 4])], [np.array([-0.0, -1, 7, 5])]]
    stack, seen = expect_all(oracle, inputs, searching=True), [right([0, 4]), last]
    assert isinstance(stack, Stacked)
    found = stack.judge(seen, "cpu")
    assert [each and each.check for each in found] == [None, check]
    assert found == Expectations(oracle, inputs, searching=True).judge(seen, "cpu")
