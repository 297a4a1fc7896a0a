import pytest
from report_records import finding
from support import case

from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.cases.table import OPERATORS
from poolfuzz.reports.html.picture import MOST_CELLS, picture


def drawn(made, shape=(), wrong=(), check="values"):
    """Rows of values, p for padding and o past it; * if a wrong window reads it, ! if wrong."""
    marks = [at in wrong for at in range(max(wrong, default=-1) + 1)]
    excerpt = {"shape": shape, "expected": marks, "observed": marks, "wrong": marks}
    found, rows = picture(finding(case=made, excerpt=excerpt, check=check)), {}
    signs = {"padding": "p", "overhang": "o", "read": "*", "wrong": "!"}
    for cell in found.cells:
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
    assert (rows, found.caption) == (["3! 4 5!"], "max_pool1d over [1, :]")


def test_a_result_that_a_later_step_has_moved_marks_nothing():
    steps = ("max_pool2d", {"kernel_size": 1}), ("transpose", {"dim0": 1, "dim1": 2})
    assert drawn(case([1, 2, 2], *steps, values=[1, 2, 3, 4]), [1, 2, 2], [1])[0] == ["1 2", "3 4"]


def test_a_long_input_is_cut_to_the_wrong_window():
    made = case([1, 90], ("max_pool1d", {"kernel_size": 2}), values=list(range(90)))
    rows, found = drawn(made, [1, 45], [20])
    assert rows == ["37 38 39 40* 41* 42 43 44 45 46"]
    assert found.caption == "max_pool1d over [0, 37:47]"


def test_a_huge_argument_costs_nothing():
    args = {"kernel_size": 2**20, "padding": 2**19, "stride": 2**31 - 1}
    assert len(drawn(case([1, 2], ("max_pool1d", args)), [1, 1], [0])[1].cells) == MOST_CELLS


@pytest.mark.parametrize("op", [name for name, operator in OPERATORS.items() if operator.rank])
def test_every_operator_with_fixed_windows_has_a_picture(op):
    found = picture(finding(case=plainest(op), excerpt={}))
    assert bool(found and found.windows) == ("fractional" not in op.lower())
