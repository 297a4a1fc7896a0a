"""Every legal answer is accepted, and nothing else."""

import numpy as np
import pytest
from support import case

from poolfuzz.cases import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.oracles import compare, reference
from poolfuzz.oracles.checks import Observation, Output, judge
from poolfuzz.oracles.expectation import Oracle

MAX = ("max_pool1d", {"kernel_size": 2})
INDEXED = ("max_pool1d", {"kernel_size": 3, "return_indices": True})
AVERAGE = ("avg_pool1d", {"kernel_size": 2})
NAN, INF = float("nan"), float("inf")


def check(example, *results, dtype="float32"):
    arrays = [np.array([r], dtype if not i else "int64") for i, r in enumerate(results)]
    mismatch = compare(example, arrays)
    return mismatch and mismatch.check


def observe(example, *outputs, **others):
    oracle = Oracle(Plan(example))
    mismatch = judge(oracle, oracle.expect(), Observation(outputs, **others), "xla:0")
    return mismatch and mismatch.check


@pytest.mark.parametrize(
    ("index", "failed_check"), [(0, None), (2, None), (1, "indices"), (3, "indices")]
)
def test_any_tied_maximum_may_win(index, failed_check):
    assert check(case([1, 3], INDEXED, values=[5, 1, 5]), [5], [index]) == failed_check


def test_nan_wins_and_the_index_must_point_at_one():
    example = case([1, 3], INDEXED, values=["nan", 9, "nan"])
    assert [check(example, [NAN], [i]) for i in range(3)] == [None, "indices", None]
    assert check(example, [9], [1]) == "values"


@pytest.mark.parametrize(
    ("gradient", "is_legal"),
    [
        ([1, 0, 0, 1], True),
        ([0, 1, 0, 1], True),
        ([0.5, 0.5, 0, 1], True),
        ([1, 1, 0, 1], False),  # given to both
        ([0, 0, 0, 1], False),  # lost
        ([2, -1, 0, 1], False),  # the right total, but no share is negative
        ([1, 0, 1, 0], False),  # the window without a tie has no choice
    ],
)
def test_tied_maxima_may_share_a_gradient_but_not_change_its_total(gradient, is_legal):
    example = case([1, 4], MAX, values=[3, 3, 1, 2], transforms=["vjp"])
    assert check(example, gradient) == (None if is_legal else "gradient")


def test_a_tie_is_still_checked_behind_a_square():
    example = case([1, 2], MAX, ("square", {}), values=[3, 3], transforms=["grad"])
    assert [check(example, g) for g in ([0, 6], [3, 3], [6, 6])] == [None, None, "gradient"]


def test_the_gradient_at_nan_is_open_only_in_its_own_window():
    example = case([1, 4], MAX, values=["nan", 3, 1, 2], transforms=["vjp"])
    assert check(example, [0, 0, 0, 1]) is None
    assert check(example, [1, 0, 1, 0]) == "gradient"


def test_averages_that_only_rounding_tells_apart_are_tied():
    steps = (AVERAGE, ("max_pool1d", {"kernel_size": 2, "return_indices": True}))
    near = case([1, 4], *steps, values=[1, 2, 1, 2 + 2**-22])
    assert check(near, [1.5], [0]) is None
    assert check(case([1, 4], *steps, values=[1, 2, 1, 2.001]), [1.5005], [0]) == "indices"


def test_any_one_writer_of_a_duplicate_unpool_index_may_win_but_not_their_sum():
    indices = {"shape": [1, 2], "values": [1, 1]}
    example = case(
        [1, 2], ("max_unpool1d", {"indices": indices, "kernel_size": 2, "stride": 1}), values=[2, 5]
    )
    assert [check(example, [0, v, 0]) for v in (2, 5, 7, 3)] == [None, None, "values", "values"]


def test_argmax_must_give_the_first_of_equal_maxima():
    example = case([1, 2], ("argmax", {"dim": 1, "keepdim": True}), values=4)
    assert [check(example, [i], dtype="int64") for i in (0, 1)] == [None, "values"]


def test_a_maximum_has_no_tolerance_and_keeps_the_sign_of_zero():
    assert check(case([1, 2], MAX, values=[1, 0]), [1 + 2**-23]) == "values"
    assert check(case([1, 2], MAX, values=[-0.0, -1]), [0.0]) == "values"
    assert check(case([1, 2], MAX, values=[-0.0, 0.0]), [-0.0]) is None


def test_an_average_has_the_tolerance_of_its_dtype():
    example = case([1, 2], AVERAGE, values=[1, 2])
    assert [check(example, [1.5 * (1 + e)]) for e in (2e-7, 2e-6)] == [None, "values"]
    double = case([1, 2], AVERAGE, values=[0.1, 0.2], dtype="float64")
    assert check(double, [float(np.float32(0.15))], dtype="float64") == "values"


def test_a_sum_may_overflow_only_where_a_float32_accumulator_would():
    assert check(case([1, 2], AVERAGE, values=3e38), [INF]) is None
    assert (
        check(case([1, 2], AVERAGE, values=60000, dtype="float16"), [INF], dtype="float16")
        == "values"
    )


def test_dtype_shape_device_and_layout_are_told_apart():
    example = case([2, 2], ("transpose", {"dim0": 0, "dim1": 1}))
    right = Output((2, 2), "float32", reference(example)[0], "xla:0", (1, 2))
    assert observe(example, right) is None
    for wrong, failed_check in [
        ({"dtype": "float64"}, "dtype"),
        ({"shape": (4,)}, "shape"),
        ({"device": "lazy:0"}, "device"),
        ({"strides": (2, 1)}, "layout"),
        ({"offset": 1}, "layout"),
    ]:
        assert observe(example, right._replace(**wrong)) == failed_check
    assert observe(example, right, overwritten=0) == "aliasing"
    assert observe(example) == "shape"


def test_a_write_must_reach_the_base():
    example = case([2], ("index", {"key": "1:"}), ("mul_", {"other": 2}), values=[1, 2])
    view = Output((1,), "float32", np.array([4.0]))
    bases = [Output((2,), "float32", np.array(base)) for base in ([1.0, 4.0], [1.0, 2.0])]
    assert [observe(example, view, base) for base in bases] == [None, "aliasing"]


def test_an_error_is_right_for_an_invalid_case_and_wrong_for_a_valid_one():
    invalid = case([1, 4], ("max_pool1d", {"kernel_size": 2, "padding": 2}))
    assert observe(invalid, error="anything") is None
    assert observe(invalid, Output((1, 4), "float32")) == "accepts-invalid"
    assert observe(case([1, 4], MAX), error="anything") == "rejects-valid"


@pytest.mark.parametrize(
    "example",
    [
        # Elements that share memory cannot be perturbed one by one.
        case([1, 2], MAX, strides=[0, 0], transforms=["jvp"]),
        # Autograd knows only the elements of as_strided's own input.
        case(
            [4],
            ("index", {"key": ":1"}),
            ("as_strided", {"size": [3], "stride": [1]}),
            transforms=["vjp"],
        ),
        # PyTorch computes a global pool as a mean, which is NaN for an empty plane.
        case([1, 1, 1, 0], ("adaptive_avg_pool2d", {"output_size": 1})),
        # reshape is free to copy or not, and a backend without strides need not.
        case([2, 2], ("reshape", {"shape": [4]}), ("mul_", {"other": 2}), strides=[1, 2]),
        case([3], ("unfold", {"dimension": 0, "size": 2, "step": 1}), ("mul_", {"other": 2})),
    ],
)
def test_no_answer_is_demanded_where_pytorch_promises_none(example):
    with pytest.raises(Undefined):
        reference(example)


@pytest.mark.parametrize(
    "example",
    [
        # 2 * cotangent overflows, though its product with the tangent of x would not.
        case(
            [1],
            ("square", {}),
            values=1,
            transforms=[
                {"name": "jvp", "tangents": [{"shape": [1], "values": 0}] * 2},
                {"name": "vjp", "cotangent": {"shape": [1], "values": 3e38}},
            ],
        ),
        case(
            [1, 2],
            ("lp_pool1d", {"norm_type": 0.5, "kernel_size": 2}),
            values=2.0**-126,
            transforms=["vjp"],
        ),
        # The constant second derivative of a square may be computed as 2 * x ** 0.
        case([1], ("square", {}), values="inf", transforms=["jvp", "grad"]),
        case(
            [1, 1],
            ("lp_pool1d", {"norm_type": 2, "kernel_size": 1}),
            values=36,
            dtype="float16",
            transforms=["vjp", "vjp"],
        ),
    ],
)
def test_a_derivative_is_open_where_a_factor_of_it_is_not_finite(example):
    assert compare(example, np.full(example.input.shape, NAN, example.input.dtype)) is None


def test_a_sum_that_rounding_can_carry_past_the_largest_float_may_overflow():
    largest = float(np.finfo("float64").max)
    gradient = {"shape": [1, 1, 1, 3], "dtype": "float64", "values": [largest] * 3}
    args = {"kernel_size": [1, 3], "stride": 1, "divisor_override": 3, "grad_output": gradient}
    example = case([1, 1, 1, 5], ("avg_pool2d_backward", args), dtype="float64")
    (right,) = reference(example)
    assert compare(example, np.where([0, 0, 1, 0, 0], INF, right)) is None
    assert compare(example, np.where([0, 1, 0, 0, 0], INF, right)).check == "values"


def lp_pool(p, kernel=2, **args):
    return ("lp_pool1d", {"norm_type": p, "kernel_size": kernel, **args})


def test_an_infinite_norm_is_the_maximum_or_the_largest_magnitude_throughout():
    example = case([1, 4], lp_pool("inf"), values=[-5, 1, -7, 2])
    assert [check(example, y) for y in ([1, 2], [5, 7], [1, 7])] == [None, None, "values"]


@pytest.mark.parametrize(
    ("values", "legal", "illegal"),
    [
        ([-3, 3], [[0, 1], [-1, 0], [-0.5, 0.5]], [[1, 0], [0, 0], [-1, 1], [NAN, NAN]]),
        ([-5, 1], [[0, 1], [-1, 0]], [[1, 0], [-0.5, 0.5], [0, -1]]),
        ([-5, -1], [[0, 1], [-1, 0]], [[0, -1], [0, 0]]),
        ([0, 0], [[0, 0], [1, 0]], [[1, 1], [NAN, 0]]),
        ([-5, 1, -7, 2], [[0, 1, 0, 1], [-1, 0, -1, 0]], [[0, 1, -1, 0]]),
    ],
)
def test_the_gradient_of_an_infinite_norm_belongs_to_one_legal_answer(values, legal, illegal):
    example = case([1, len(values)], lp_pool("inf"), values=values, transforms=["backward"])
    assert {check(example, gradient) for gradient in legal} == {None}
    assert {check(example, gradient) for gradient in illegal} == {"gradient"}


def test_later_steps_follow_the_same_reading_of_an_infinite_norm():
    example = case([1, 2], lp_pool("inf"), ("square", {}), values=[-5, 1], transforms=["grad"])
    assert [check(example, g) for g in ([0, 2], [-10, 0], [-2, 0])] == [None, None, "gradient"]


@pytest.mark.parametrize(
    ("p", "window"), [(2, [0, 0]), (1.5, [0, 0]), (0.5, [0, 0]), (1, [-3, 3]), (3, [-1, 1])]
)
def test_a_window_that_sums_to_zero_has_a_zero_gradient(p, window):
    example = case([1, 2], lp_pool(p), values=window, transforms=["backward"])
    assert reference(example)[0].tolist() == [[0, 0]]
    assert [check(example, [g, g]) for g in (0, NAN, INF, 1)] == [None, *["gradient"] * 3]


def test_a_zero_window_adds_nothing_to_the_gradient_of_one_that_overlaps_it():
    example = case([1, 3], lp_pool(2, stride=1), values=[0, 0, 2], transforms=["grad"])
    assert [check(example, [0, g, 1]) for g in (0, NAN)] == [None, "gradient"]


@pytest.mark.parametrize(
    ("values", "transforms"),
    [([0, 0, 0], ["jacfwd"]), ([0, 0, 0], ["grad", "grad"]), ([-3, -4, 91 ** (1 / 3)], ["grad"])],
)
def test_a_zero_is_not_demanded_beyond_the_gradient_of_an_exact_zero(values, transforms):
    example = case([1, 3], lp_pool(3, 3), values=values, transforms=transforms)
    assert compare(example, np.full(reference(example)[0].shape, NAN, "float32")) is None


def test_the_backward_pass_may_refuse_an_output_size_of_zero_but_not_an_empty_batch():
    def refused(shape, size, *transforms):
        step = ("adaptive_avg_pool2d", {"output_size": size})
        return observe(case(shape, step, transforms=transforms), error="anything")

    call = ("_adaptive_avg_pool2d_backward", {"grad_output": {"shape": [1, 1, 0, 0]}})
    assert observe(case([1, 1, 3, 3], call), error="anything") is None
    assert refused([1, 1, 3, 3], 0, "grad") is None
    assert refused([1, 1, 3, 3], 0) == "rejects-valid"
    assert refused([0, 1, 3, 3], 2, "grad") == "rejects-valid"
