"""The operator table, its rules, and the types of its parameters."""

import pytest
from support import case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases import BadInput, Undefined
from poolfuzz.cases.operators.feature import features_of
from poolfuzz.cases.operators.parameters import Choice, Given
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS


@pytest.mark.parametrize("op", OPERATORS)
def test_every_operators_plainest_case_is_valid(op):
    assert Plan(plainest(op)).trace.invalid is None


def unpool(*padding):
    args = {"indices": {"shape": [1, 1, 1]}, "kernel_size": 2, "padding": list(padding)}
    return case([1, 1, 1], ("max_unpool2d", args))


def fractional(*sizes):
    args = {"kernel_size": 2, "output_size": list(sizes), "_random_samples": {"shape": [1, 1, 2]}}
    return case([1, 1, 4, 4], ("fractional_max_pool2d", args))


def adaptive(size):
    return case([1, 0, 2, 2], ("adaptive_avg_pool2d", {"output_size": [2, size]}))


def lp(stride):
    return case([1, 2, 2], ("lp_pool2d", {"norm_type": 2, "kernel_size": [1], "stride": stride}))


@pytest.mark.parametrize(
    ("only_open", "also_broken", "rule"),
    [
        (unpool(1, 0), unpool(1, 2), "negative size"),  # of sizes 0 and 2; then 0 and -2
        (fractional(0, 2), fractional(0, -2), "negative size"),
        (fractional(0, 3), fractional(0, 4), "no window fits"),
        (adaptive(2), adaptive(-2), "negative size"),
        (lp([1, 1]), lp([1, 0]), "stride not positive"),
    ],
    ids=range(5),
)
def test_what_is_open_along_one_axis_excuses_no_broken_rule(only_open, also_broken, rule):
    with pytest.raises(Undefined):
        Plan(only_open)
    assert Plan(also_broken).trace.invalid == rule


@pytest.mark.parametrize("op", ["as_strided", "add_", "fractional_max_pool2d", "MaxPool2d"])
def test_an_operator_that_jax_has_no_spelling_for_is_unsupported(op):
    assert BUILT_IN["jax"].cannot_run(Plan(plainest(op))) == f"jax has no {op}"


MODE = Choice(options=("constant", "reflect", "circular"), default="constant")


def test_a_choice_takes_only_its_options():
    assert MODE.source(MODE.read("reflect", "float32")) == '"reflect"'
    with pytest.raises(BadInput, match='did you mean "reflect"'):
        MODE.read("reflection", "float32")


@pytest.mark.parametrize(
    ("value", "words", "plainer"),
    [("constant", [], []), ("circular", ["mode=circular"], ["constant", "reflect"])],
)
def test_a_choice_other_than_the_default_is_a_feature_and_can_be_plainer(value, words, plainer):
    assert features_of(MODE.features_as("mode"), Given(value, {}, 0, None)) == words
    assert list(MODE.plainer(value, 0)) == plainer
