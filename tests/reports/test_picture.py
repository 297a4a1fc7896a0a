from dataclasses import replace

import pytest
from report_records import finding
from support import case

from poolfuzz.cases.model.case import Change
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.cases.table import OPERATORS
from poolfuzz.reports.excerpt import told_apart
from poolfuzz.reports.html.axis import MOST_CELLS
from poolfuzz.reports.html.picture import picture


def drawn(made, shape=(), wrong=(), check="values"):
    """Rows of values, p for padding and o past it; * if a wrong window reads it, ! if wrong."""
    marks = [at in wrong for at in range(max(wrong, default=-1) + 1)]
    excerpt = {"shape": shape, "expected": marks, "observed": marks, "wrong": marks}
    found, rows = picture(finding(case=made, excerpt=excerpt, check=check)), {}
    signs = {"padding": "p", "overhang": "o", "read": "*", "wrong": "!"}
    for cell in found.planes[0].cells:
        rows.setdefault(cell.y, []).append(
            cell.value + "".join(map(signs.get, cell.classes.split()))
        )
    return [" ".join(row) for row in rows.values()], found


def test_a_wrong_result_marks_what_its_window_reads_in_the_padding_and_past_it():
    args = {"kernel_size": [1, 3], "stride": [1, 2], "padding": [0, 1], "ceil_mode": True}
    made = case([1, 2, 4], ("avg_pool2d", args), values=list(range(8)))
    rows, found = drawn(made, [1, 2, 3], [5])
    assert rows == ["p 0 1 2 3 p o", "p 4 5 6 7* p* o*"]
    assert [window.is_wrong for window in found.windows].count(True) == 2
    assert len(found.windows) == 2 + 3


def test_a_dilated_window_skips_elements():
    made = case([1, 4], ("max_pool1d", {"kernel_size": 2, "dilation": 3}), values=[1, 2, 3, 4])
    assert drawn(made, [1, 1], [0])[0] == ["1* 2 3 4*"]


def test_adaptive_windows_overlap():
    made = case([1, 5], ("adaptive_avg_pool1d", {"output_size": 3}), values=[1, 2, 3, 4, 5])
    assert drawn(made, [1, 3], [1])[0] == ["1 2* 3* 4* 5"]


def test_a_wrong_gradient_marks_elements_of_its_own_plane():
    step = ("max_pool1d", {"kernel_size": 1})
    made = case([2, 3], step, values=list(range(6)), transforms=["backward"])
    rows, found = drawn(variants(made)[0], [2, 3], [3, 5], "gradient")
    assert (rows, found.planes[0].label) == (["3! 4 5!"], "[1, :]")


def test_a_result_that_a_later_step_has_moved_marks_nothing():
    steps = ("max_pool2d", {"kernel_size": 1}), ("transpose", {"dim0": 1, "dim1": 2})
    assert drawn(case([1, 2, 2], *steps, values=[1, 2, 3, 4]), [1, 2, 2], [1])[0] == ["1 2", "3 4"]


def test_a_long_input_is_cut_to_the_wrong_window():
    made = case([1, 90], ("max_pool1d", {"kernel_size": 2}), values=list(range(90)))
    rows, found = drawn(made, [1, 45], [20])
    assert rows == ["37 38 39 40* 41* 42 43 44 45 46"]
    assert found.planes[0].label == "[0, 37:47]"


def test_a_huge_argument_costs_nothing():
    args = {"kernel_size": 2**20, "padding": 2**19, "stride": 2**31 - 1}
    _, found = drawn(case([1, 2], ("max_pool1d", args)), [1, 1], [0])
    assert len(found.planes[0].cells) == MOST_CELLS
    deep = {"kernel_size": [2**20, 1, 1], "padding": [2**19, 0, 0], "stride": 2**31 - 1}
    _, found = drawn(case([1, 2, 1, 1], ("max_pool3d", deep)), [1, 1, 1, 1], [0])
    assert "1,048,576 planes deep: 2 drawn, 1,048,574 outside the input." in found.notes[1]


def test_a_wrong_gradient_between_the_planes_of_a_dilated_window_is_drawn_too():
    step = ("max_pool3d", {"kernel_size": [2, 1, 1], "dilation": 2})
    made = variants(case([1, 3, 1, 1], step, transforms=["backward"]))[0]
    _, found = drawn(made, [1, 3, 1, 1], [1], "gradient")
    marked = {plane.label: "wrong" in plane.cells[0].classes for plane in found.planes}
    assert marked == {"[0, 0, :, :]": False, "[0, 1, :, :]": True, "[0, 2, :, :]": False}


def test_the_wrong_result_of_an_earlier_call_marks_nothing_in_this_one():
    made = replace(case([1, 2], ("max_pool1d", {"kernel_size": 2})), earlier=(Change("values"),))
    excerpt = {"shape": [1, 1], "expected": [1], "observed": [2], "wrong": [True]}
    own, earlier = (picture(finding(case=made, excerpt=excerpt | {"output": n})) for n in (0, 1))
    assert ([name for name, _ in own.legend], earlier.legend) == (["read"], [])


def test_numbers_get_the_digits_that_tell_them_apart():
    assert told_apart([1 / 3, 16777216.0, 2**62, 1e30]) == [
        *("0.333333", "16777216", "4611686018427387904", "1e+30")
    ]
    assert told_apart([1.0, 1 + 2**-23]) == ["1", "1.00000012"]


@pytest.mark.parametrize("op", [name for name, operator in OPERATORS.items() if operator.rank])
def test_every_operator_with_fixed_windows_has_a_picture(op):
    found = picture(finding(case=plainest(op), excerpt={}))
    assert bool(found and found.windows) == ("fractional" not in op.lower())
