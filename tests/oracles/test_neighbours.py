"""What the pointwise steps, `cat` and index tensors accept, and what they do not."""

import re
from contextlib import suppress
from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import case, graph, step

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases import BadInput, Invalid, Undefined
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.source import call
from poolfuzz.fuzz.reduce.reducer import reduce
from poolfuzz.fuzz.runtime.verdict import Trial
from poolfuzz.oracles import compare, reference
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.inputs import Expectations
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.programs import program
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.values import patterns, values

INDEXING = (
    "advanced_index",
    "advanced_assign",
    "index_put",
    "index_put_",
    "index_select",
    "gather",
)


def given(numbers):
    array = np.asarray(numbers)
    return {"shape": list(array.shape), "values": array.ravel().tolist()}


def accepts(example, *numbers):
    shape = reference(example)[0].shape
    return compare(example, np.array(numbers, np.float32).reshape(shape)) is None


def test_relu_keeps_nan_and_may_give_either_zero():
    example = case([3], ("relu", {}), values=["nan", -0.0, -1])
    assert accepts(example, np.nan, -0.0, 0.0) and accepts(example, np.nan, 0.0, -0.0)
    assert not accepts(example, 0, 0, 0)


def test_the_slope_of_relu_is_zero_at_zero_and_open_at_nan():
    example = case([3], ("relu", {}), values=[0, 2, "nan"], transforms=["backward"])
    assert accepts(example, 0, 1, 1) and accepts(example, 0, 1, 0)
    assert not accepts(example, 0.5, 1, 1) and not accepts(example, 0, 0, 1)


def test_within_rounding_of_zero_the_slope_of_relu_is_from_zero_to_one():
    steps = ("add", {"other": -0.1}), ("relu", {})
    example = case([2], *steps, values=[0.1, 0.09], transforms=["backward"])
    assert all(accepts(example, slope, 0) for slope in (0, 0.5, 1))
    assert not accepts(example, 2, 0) and not accepts(example, 1, 1)


def test_a_product_and_a_sum_may_be_fused():
    x = np.float32(1 + 2**-12)
    example = case([1], ("mul", {"other": "x"}), ("add", {"other": -1}), values=float(x))
    assert x * x - 1 != float(x) ** 2 - 1
    assert accepts(example, x * x - 1) and accepts(example, float(x) ** 2 - 1)
    assert not accepts(example, float(x) ** 2 - 1 + 2e-6)


def _norm(generator, channels):
    """Returns statistics whose mean is so large that it cancels most of each input."""
    mean, var, weight, bias = torch.rand(4, channels, generator=generator)
    return {"running_mean": mean + 100, "running_var": var / 50, "weight": weight, "bias": bias}


def test_batch_norm_accepts_each_order_of_computing_it_and_no_other_eps():
    generator = torch.Generator().manual_seed(0)
    x, norm = 100 + torch.rand(50, 40, generator=generator), _norm(generator, 40)
    mean, var, weight, bias = norm.values()
    example = graph(step("batch_norm", **{k: given(v) for k, v in norm.items()}), **given(x))
    scale = weight * torch.rsqrt(var + 1e-5)
    assert compare(example, F.batch_norm(x, **norm)) is None
    assert compare(example, (x - mean) / torch.sqrt(var + 1e-5) * weight + bias) is None
    assert compare(example, x * scale + (bias - mean * scale)) is None
    assert compare(example, F.batch_norm(x, **norm, eps=2e-5)).check == "values"


def test_a_float64_batch_norm_may_round_its_eps_to_float32_and_nothing_else():
    norm = {"running_mean": {"shape": [1], "values": 3}, "running_var": {"shape": [1], "values": 2}}
    example = case([1, 1], ("batch_norm", norm), values=7, dtype="float64")
    right, with_rounded_eps = (4 / np.sqrt(2 + eps) for eps in (1e-5, float(np.float32(1e-5))))
    assert abs(with_rounded_eps - right) > 1e-13
    assert compare(example, np.full((1, 1), right)) is None
    assert compare(example, np.full((1, 1), with_rounded_eps)) is None
    assert compare(example, np.full((1, 1), float(np.float32(right)))).check == "values"


def test_batch_norm_may_be_folded_into_a_convolution_whose_terms_cancel():
    x, weight = torch.full((1, 2, 1), 1000.0), torch.tensor([[[3.0], [-3.0]], [[7.0], [-7.0]]])
    x[0, 1] += 1
    var = torch.tensor([0.3, 0.7])
    norm = step("batch_norm", running_mean=given([0, 0]), running_var=given(var))
    example = graph(step("conv1d", weight=given(weight)), norm, **given(x))
    folded = (x * (weight * torch.rsqrt(var + 1e-5)[:, None, None])).sum(1)[None]
    assert compare(example, folded) is None
    assert compare(example, folded * 1.01).check == "values"


def test_a_shift_may_be_folded_into_the_bias_from_which_a_convolution_starts_its_sum():
    total = np.float32(2**24)
    for _ in range(64):
        total += np.float32(1)  # each is lost
    layer = ("conv1d", {"weight": {"shape": [1, 64, 1], "values": 1}})
    norm = {"running_mean": given([0]), "running_var": given([1]), "bias": given([2**24])}
    for shift in (("add", {"other": 2**24}), ("batch_norm", norm)):
        assert accepts(case([1, 64, 1], layer, shift, values=1), total)
        assert not accepts(case([1, 1, 1], shift, values=64), total)


def test_an_earlier_call_has_indices_in_range_and_no_negative_variance():
    norm = step("batch_norm", running_mean={"shape": [4]}, running_var={"shape": [4]})
    picking = step("index_select", dim=0, index={"shape": [5]})
    example = graph(norm, picking, shape=[3, 4], earlier=[{"change": "size", "of": 0, "by": -1}])
    (earlier,) = Oracle(Plan(example)).expect().earlier
    assert np.isfinite(earlier.results[0].bound()).all()


def test_a_cat_of_two_is_written_as_in_earlier_releases():
    example = case([2], ("cat", {"dim": 0, "other": {"shape": [3]}}))
    assert example.dumps() == (
        '{"format": 1, "input": {"shape": [2], "dtype": "float32"}, "steps": [{"op": "cat", '
        '"args": {"other": {"shape": [3], "dtype": "float32"}, "dim": 0}}]}'
    )
    assert call(example.steps[0]) == "torch.cat([x, other], 0)"


def test_the_input_may_stand_anywhere_in_a_cat_and_more_than_once(runner):
    first = {"other": given([5]), "other2": given([6]), "position": [1, 3]}
    example = case([1], ("cat", first), ("cat", {"other": given([7])}), values=1)
    assert reference(example)[0].tolist() == [5, 1, 6, 1, 7]
    assert runner("torch").replay(example).status == "pass"


@pytest.mark.parametrize(
    ("op", "args", "message"),
    [
        ("cat", {"other": "x", "position": 2}, "the last place in the list is 1"),
        ("cat", {"position": [0, 0]}, "different places"),
        ("index", {"key": ":, i"}, "advanced_index reads through one"),
        ("advanced_index", {"key": "0", "i": given([0])}, "names no index tensor"),
        ("advanced_index", {"key": "i, j", "i": given([0])}, "the tensors given are i"),
        ("relu", {"inplace": True}, "only false is supported"),
    ],
)
def test_bad_arguments_are_explained(op, args, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        case([2, 2], (op, args))


def test_one_element_of_each_row_is_picked():
    picking = {"key": "i, j", "i": given([0, 1]), "j": given([2, -3])}
    example = case([2, 3], ("advanced_index", picking), values=list(range(6)))
    assert reference(example)[0].tolist() == [2, 3]
    assert {"several index tensors", "negative index"} <= features(Plan(example))
    assert "repeated index" not in features(Plan(example))


def test_a_key_may_make_an_index_with_arange():
    example = case([1, 2, 3], ("advanced_index", {"key": "..., arange, i", "i": given([2, 0])}))
    source = call(example.steps[0])
    assert source == "x[..., torch.arange(x.shape[-2]), i]"
    names = {"torch": torch, "x": torch.tensor(example.input.array()).float(), "i": [2, 0]}
    assert compare(example, eval(source, names)) is None


def test_an_index_that_is_a_further_input_has_the_features_of_its_values():
    inputs = {"columns": {**given([-1, 1]), "dtype": "int64"}}
    example = graph(step("advanced_index", key="i", i="columns"), shape=[2], inputs=inputs)
    assert {"negative index", "repeated index"} <= features(Plan(example))


def test_an_integer_in_a_key_does_not_move_the_indexed_dimension_as_it_does_in_numpy():
    x, i = torch.arange(24.0).reshape(2, 3, 4), torch.tensor([3, 0])
    example = graph(step("advanced_index", key="0, :, i", i=given(i)), **given(x))
    assert x[0, :, i].shape != x.numpy()[0, :, i.numpy()].shape
    assert compare(example, x[0, :, i]) is None


def test_of_several_values_for_one_element_any_may_win_unless_they_accumulate():
    put = {"i": given([0, -2]), "values": given([3, 5])}
    example = case([2], ("index_put", put), values=1)
    assert accepts(example, 3, 1) and accepts(example, 5, 1)
    assert not any(accepts(example, wrong, 1) for wrong in (1, 4, 8))
    summing = case([2], ("index_put", {**put, "accumulate": True}), values=1)
    assert accepts(summing, 9, 1) and not accepts(summing, 6, 1)


def test_a_write_through_indices_may_not_read_its_own_destination():
    with pytest.raises(Undefined, match="overlap"):
        Plan(case([2], ("advanced_assign", {"key": "i", "i": given([1, 0]), "value": "x"})))


def test_an_index_out_of_range_is_invalid_and_is_never_searched():
    example = case([2], ("index_select", {"dim": 0, "index": given([-1])}))
    with pytest.raises(Invalid, match="index out of range"):
        reference(example)
    computed = case([2], ("gather", {"dim": 0, "index": "x"}), dtype="int64")
    inputs = [[np.array([1, 0])], [np.array([2, 0])]]
    assert Expectations(Oracle(Plan(computed)), inputs, searching=True).given == inputs[:1]


def _drawn_plans(ops, count, **space):
    for seed in range(count):
        with suppress(Invalid, Undefined, BadInput):
            dice = Dice(Random(seed).randrange)
            yield Plan(program(dice, Space(ops, invalid=0, **space), has_tail=False))


def test_under_every_pattern_drawn_indices_are_in_range_and_a_variance_is_not_negative():
    rng, seen = np.random.default_rng(0), set()
    for plan in _drawn_plans((*INDEXING, "batch_norm"), 60, dtypes=("float32", "int64"), depth=1):
        with np.errstate(all="ignore"):
            inputs = [values(plan, name, rng) for name in patterns(DTYPES[plan.case.input.dtype])]
        expected = Expectations(Oracle(plan), inputs, searching=True)
        assert len(expected.given) == len(inputs), plan.case
        for arrays in expected.given:
            seen |= features(Plan(plan.case.with_values(arrays)))
            for (_, name), array in zip(plan.constants, arrays[1:]):
                assert name != "running_var" or not (array < 0).any()
    assert {
        "negative index",
        "repeated index",
        "index tensors apart",
        "arange index",
        "with batch_norm",
    } <= seen


def _shrunk(example, needed):
    def still_fails(attempt):
        return attempt.trial.case if needed <= features(Plan(attempt.trial.case)) else None

    *_, smallest = reduce(Trial(example), still_fails, BUILT_IN["torch"])
    return smallest.case


def test_a_long_cat_shrinks_to_the_members_that_it_needs():
    others = dict.fromkeys(("other", "other3", "other4", "other9"), given([[1, 2], [3, 4]]))
    example = case([2, 2], ("cat", {**others, "dim": -1, "position": [1, 4]}))
    smallest = _shrunk(example, {"more than two tensors", "input not first"})
    assert call(smallest.steps[0]).count(",") == 3 and smallest.input.shape == (1,)


def test_a_key_shrinks_to_the_index_that_it_needs():
    picking = {"key": "1:, i, None, j", "i": given([[0], [3]]), "j": given([-2, 1, 4])}
    smallest = _shrunk(case([3, 4, 5], ("advanced_index", picking)), {"negative index"})
    assert smallest.steps[0].args["key"] == "i"
    assert reference(smallest)[0].size == 1
