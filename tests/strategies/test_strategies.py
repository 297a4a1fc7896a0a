"""What the strategies can reach, and what the public ones shrink to."""

from collections import Counter
from random import Random

import numpy as np
import pytest
import torch.nn.functional as F
from hypothesis import find, given, settings
from torch import tensor

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases import parse
from poolfuzz.cases.features.extract import CATALOGUE, features
from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.oracles import assert_matches, compare
from poolfuzz.strategies import cases
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.layouts import laid_out
from poolfuzz.strategies.mutations import mutations
from poolfuzz.strategies.space import Space, is_pooling
from poolfuzz.strategies.stream import stream
from poolfuzz.strategies.transforms import is_small
from poolfuzz.strategies.values import patterns, values

EVERYTHING = Space(dynamic=True, abilities=BUILT_IN["torch"].abilities)


@pytest.fixture(scope="module")
def drawn():
    return list(map(stream(EVERYTHING, seed=0), range(4000)))


@pytest.fixture(scope="module")
def reached(drawn):
    rng, found = np.random.default_rng(0), []
    for position, made in enumerate(drawn):
        names = patterns(DTYPES[made.input.dtype])
        with np.errstate(all="ignore"):
            given = values(Plan(made), names[position % len(names)], rng)
        found.append(features(Plan(made.with_values(given))))
    return found


def test_every_feature_and_operator_is_reached(reached):
    wanted = {*CATALOGUE, *(f"with {op}" for op in OPERATORS)}
    assert wanted - set().union(*reached) == set()


@pytest.mark.parametrize(
    "wanted",
    [
        {"with index", "whole slice", "ellipsis", "module buffer"},
        {"with index", "with max_pool2d"},
        {"with avg_pool2d", "channels-last", "many channels"},
        {"vmap", "forward mode", "second derivative", "unbatched operand", "inner batch dimension"},
        {"with square", "second derivative"},
        {"write", "with unfold"},
        {"16-bit float", "large window"},
        {"invalid: padding over half the kernel"},
        {"invalid: wrong rank"},
        {"invalid: operand's shape mismatched"},
    ],
    ids=lambda wanted: ", ".join(sorted(wanted)),
)
def test_features_are_reached_in_one_program(reached, wanted):
    assert any(wanted <= has for has in reached)


def test_every_pair_of_transforms_is_composed():
    space = Space(("avg_pool1d",), ("float32",), transformed=1, invalid=0, layouts=False)
    found = {tuple(t.name for t in made.transforms) for made in map(stream(space, 0), range(5000))}
    names = ("vmap", "jvp", "vjp", "grad", "jacrev", "jacfwd")
    assert {(a, b) for a in names for b in names} | {("backward", "backward")} <= found
    assert len([chain for chain in found if len(chain) == 3 and "backward" not in chain]) > 58


def test_most_programs_are_small_valid_and_distinct(drawn):
    assert len(set(map(type(drawn[0]).dumps, drawn))) > 0.98 * len(drawn)
    assert Counter(bool(Plan(made).trace.invalid) for made in drawn)[False] > 0.9 * len(drawn)
    assert min(size for made in drawn for size in made.input.shape) == 0
    assert np.median([made.input.layout.size for made in drawn]) < 150


def test_over_half_of_the_programs_pool(drawn):
    pooling = [any(is_pooling(OPERATORS[step.op]) for step in made.steps) for made in drawn]
    assert 0.53 < np.mean(pooling) < 0.7


def test_a_program_depends_only_on_the_seed_and_its_position(drawn):
    assert stream(EVERYTHING, seed=0)(1234) == drawn[1234]
    assert stream(EVERYTHING, seed=1)(1234) != drawn[1234]


def test_every_program_survives_the_round_trip_through_json(drawn):
    assert all(parse(made.to_json()) == made for made in drawn)


@settings(max_examples=200)
@given(cases(ops="max_pool*"))
def test_one_assertion_checks_a_function_of_the_users(made):
    (step,) = made.steps
    x = tensor(made.input.array().astype("float32", order="C"))
    assert_matches(made, getattr(F, step.op)(x, **step.args))


def test_a_fault_in_a_users_function_shrinks():
    def ignores_ceil_mode(made):
        x = tensor(made.input.array().astype("float32", order="C"))
        try:
            return compare(made, F.avg_pool1d(x, **{**made.steps[0].args, "ceil_mode": False}))
        except RuntimeError:
            return True

    strategy = cases(ops="avg_pool1d")
    found = (find(strategy, ignores_ceil_mode, random=Random(seed)) for seed in range(2))
    assert all(made.input.layout.size <= 4 and made.input.strides is None for made in found)


def mutated(space, count):
    dice = Dice(Random(0).randrange)
    plans = [plan for plan in map(Plan, map(stream(space, 0), range(count))) if plan.stages]
    return [other for plan in plans for other in mutations(dice, space, plan)]


def test_mutations_reach_every_pool_whose_windows_can_be_shared_and_can_be_stored():
    found = mutated(Space(), 600)
    pools = {name for name, op in OPERATORS.items() if op.rank and "fractional" not in op.family}
    assert pools <= {other.steps[0].op for other in found}
    assert all(parse(other.to_json()) == other for other in found)


def test_pools_have_half_of_the_mutations_and_each_layer_and_its_gradient_a_fair_part():
    found = mutated(Space(), 600)
    operators = [OPERATORS[main_op(other)] for other in found]
    assert sum(map(is_pooling, operators)) > 0.5 * len(found)
    for family in ("conv", "conv_transpose", "interpolate"):
        of_family = [other for other, op in zip(found, operators) if op.family == family]
        assert len(of_family) > 0.03 * len(found)
        assert sum(bool(other.transforms) for other in of_family) > 0.25 * len(of_family)


def test_many_channels_are_last_more_often_than_few():
    def share_last(channels):
        dice, plain = Dice(Random(0).randrange), Case(Tensor((2, channels, 3, 3)), ())
        inputs = [laid_out(dice, plain, 0.45).input for _ in range(400)]
        return sum(x.layout.strides[1] == 1 for x in inputs) / len(inputs)

    assert share_last(17) > 1.5 * share_last(3) > 0


def test_mutations_stay_within_the_chosen_space():
    space = Space(("avg_pool1d", "max_pool2d"), ("float64",), ("vjp",), 1, 1, 0, layouts=False)
    found = mutated(space, 100)
    assert {step.op for other in found for step in other.steps} == set(space.ops)
    assert {(o.input.dtype, o.input.strides, o.transforms[0].name) for o in found} == {
        ("float64", None, "vjp")
    }


def test_a_mutation_that_turns_out_invalid_has_no_result_to_size_a_jacobian_by():
    no_window_fits = {
        "input": {"shape": [1, 1]},
        "steps": [{"op": "max_pool1d", "args": {"kernel_size": 2}}],
    }
    assert is_small(parse(no_window_fits))
    assert not is_small(parse({**no_window_fits, "input": {"shape": [25, 1]}}))
