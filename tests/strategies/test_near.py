"""What the search near a case reaches, and what it leaves alone."""

from dataclasses import replace

from support import case

from poolfuzz.cases.features.extract import program_features
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.strategies.near import near
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.stream import stream

STEM = case([8, 64, 112, 112], ("max_pool2d", {"kernel_size": (3,), "stride": 2, "padding": 1}))


def drawn(seed_case, count=150, space=Space()):  # noqa: B008
    return list(map(stream(near(space, [seed_case]), 1), range(count)))


def test_the_call_stays_as_it_is_spelled_and_all_else_varies():
    cases = drawn(STEM)
    assert all(each.steps[0].args == STEM.steps[0].args for each in cases)
    assert {each.input.shape[-1] % 4 for each in cases} == {0, 1, 2, 3}
    assert len({each.input.shape[0] for each in cases}) > 3
    assert {each.input.dtype for each in cases} >= {"float16", "bfloat16", "float32"}
    plans = list(map(Plan, cases))
    assert {"channels-last", "derivative"} <= set().union(*map(program_features, plans))
    assert not any(plan.trace.invalid for plan in plans)


def test_a_view_follows_the_batch_size_that_it_spells_out():
    flat = case([5, 2, 3], ("view", {"size": [5, 6]}))
    batches = {(each.input.shape[0], each.steps[0].args["size"][0]) for each in drawn(flat, 40)}
    assert {(1, 1), (2, 2)} <= batches


def test_the_chosen_dtypes_and_transforms_hold_nearby_too():
    space = replace(Space(), dtypes=("float16",), transforms=("vmap",), transformed=1)
    kinds = {(each.input.dtype, each.transforms[0].name) for each in drawn(STEM, 20, space)}
    assert kinds == {("float16", "vmap")}


def test_an_invalid_case_has_no_neighbours():
    assert near(Space(), [case([1, 2], ("max_pool1d", {"kernel_size": 3}))]).near == ()
