"""The reference where a window is far larger than its input, or past what int64 holds."""

import tracemalloc
from itertools import product

import pytest
from support import case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases import BadInput
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.oracles import reference

MOST = 2**63 - 1


def test_the_taps_inside_the_input_are_those_of_the_whole_kernel():
    ranges = (range(1, 6), range(1, 8), range(1, 4), range(6), range(1, 5), (False, True))
    for axis in (Sliding(*numbers) for numbers in product(*ranges)):
        for window, taps in enumerate(axis.taps().tolist() if axis.windows > 0 else ()):
            start = window * axis.stride - axis.padding
            whole = range(start, start + axis.extent, axis.dilation)
            inside = range(axis.size)
            assert [t for t in taps if t in inside] == [t for t in whole if t in inside], axis


@pytest.mark.parametrize("transforms", [[], ["grad"]])
@pytest.mark.parametrize("op", ["max_pool2d", "avg_pool2d"])
def test_memory_follows_the_elements_that_a_window_touches(runner, op, transforms):
    window = {"kernel_size": 16383, "stride": 1, "padding": 8191}
    example = case([1, 1, 4, 4], (op, window), transforms=transforms)
    tracemalloc.start()
    try:
        reference(example)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert runner("torch").replay(example).status == "pass"


def test_a_divisor_past_64_bits_does_not_wrap():
    # In int64 this window's area is 1.
    window = ("avg_pool2d", {"kernel_size": MOST, "padding": MOST // 2})
    assert reference(case([1, 1, 1, 2], window, values=[1, 2]))[0].item() == 3 / MOST**2
    assert reference(case([1, 1, 1, 2], window, values=[1, 2], dtype="int64"))[0].item() == 0


def test_an_integer_over_the_lowest_divisor_is_zero():
    pool = ("avg_pool2d", {"kernel_size": 1, "divisor_override": -(2**63)})
    assert reference(case([1, 1, 2], pool, values=[5, -5], dtype="int64"))[0].tolist() == [[[0, 0]]]


def test_positions_past_64_bits_do_not_wrap():
    columns = ("im2col", {"kernel_size": 1, "padding": [0, MOST], "stride": [1, MOST]})
    assert reference(case([1, 1, 1, 2], columns, values=[7, 8]))[0].tolist() == [[[0, 7, 0]]]


@pytest.mark.parametrize(
    ("step", "may_raise"),
    [
        (("max_pool2d", {"kernel_size": 2, "stride": 2**31 - 1}), False),
        (("max_pool2d", {"kernel_size": 2, "stride": 2**31}), True),
        (("max_pool2d", {"kernel_size": 1, "dilation": MOST}), True),
        (("avg_pool2d", {"kernel_size": 2, "divisor_override": MOST}), False),
        (("index", {"key": f"..., :{MOST}"}), False),
        (("index", {"key": f":, :, ::{MOST}"}), True),
        (("unfold", {"dimension": 2, "size": 1, "step": MOST}), True),
        (("as_strided", {"size": [1, 2], "stride": [MOST, 1]}), True),
        (("diagonal", {"offset": -MOST}), False),
    ],
    ids=str,
)
def test_an_error_is_legal_only_for_a_window_or_a_step_past_32_bits(runner, step, may_raise):
    example = case([1, 1, 2, 3], step)
    assert Plan(example).trace.may_raise == may_raise
    assert runner("torch").replay(example).status == "pass"


def test_a_wrong_result_is_never_legal(runner, former_python):
    wrapping = case([1, 1, 2, 3], ("avg_pool2d", {"kernel_size": MOST, "padding": MOST // 2}))
    assert runner("torch", former_python).replay(wrapping).check == "values"


def test_a_call_that_is_legal_and_takes_hours_is_not_run():
    wide = {"kernel_size": 2**31 - 1, "padding": 2**30 - 1}
    maximum, average = (Plan(case([1, 1, 3], (op, wide))) for op in ("max_pool1d", "avg_pool1d"))
    assert "too long" in BUILT_IN["torch"].cannot_run(maximum)
    assert "too long" in BUILT_IN["xla"].cannot_run(average)
    assert BUILT_IN["torch"].cannot_run(average) is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: case([1, 1, 3], ("max_pool1d", {"kernel_size": 2**63})),
        lambda: case([1], ("expand", {"size": [0, 2**62, 2**62]})),
        lambda: case([1], ("pad", {"pad": [0, 2**40]})),
        lambda: case([1], ("square", {}), strides=[2**31]),
    ],
)
def test_past_64_bits_or_the_memory_a_case_is_refused(make):
    with pytest.raises(BadInput, match="limit"):
        make()
