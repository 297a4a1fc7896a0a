"""What a card shows of a wrong result, in a real browser. The excerpts are the judge's own."""

import numpy as np
import pytest
from playwright.sync_api import expect
from report_records import found, report
from support import case, graph, step

from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.oracles.checks import Observation, Output, judge
from poolfuzz.oracles.expectation import Oracle

FILLER = "28672 is the filler"


def spoiled(made, wrong=slice(None), *, output=0, to=999):
    """The cause of a backend that is right, but for these flat positions of one output."""
    oracle = Oracle(Plan(made))
    expected = oracle.expect()
    arrays = [np.array(value.data) for value in (*expected.results, *expected.bases.values())]
    arrays[output].flat[wrong] = to
    mismatch = judge(oracle, expected, Observation([Output(a.shape, None, a) for a in arrays]))
    evidence = {name: getattr(mismatch, name) for name in ("check", "detail", "excerpt")}
    return found(case=made, signature=(), **evidence)


@pytest.fixture
def card(visit):
    return lambda cause, **options: visit(cause, fragment=f"#{cause.id}", **options)


def large_gradient():
    pool = ("avg_pool2d", {"kernel_size": [16, 17]})
    return variants(case([1, 1, 16, 17], pool, transforms=["backward"]))[0]


@pytest.mark.parametrize(
    ("wrong", "marked", "unknown"),
    [
        (slice(None), 100, 0),  # the count says that all are wrong
        ([0, 1], 2, 0),  # the excerpt has all that were counted
        ([0, 1, 120], 2, 40),  # one more is wrong, somewhere past the excerpt
    ],
)
def test_no_element_past_the_excerpt_is_drawn_as_right_unless_it_is(card, wrong, marked, unknown):
    page = card(spoiled(large_gradient(), wrong))
    counts = [page.locator(f".windows rect{kind}").count() for kind in ("", ".wrong", ".unknown")]
    assert counts == [100, marked, unknown]
    legend = page.locator(".legend").inner_text()
    assert ("may be wrong too" in legend) == bool(unknown)
    assert "The numbers are the input, not its gradient." in legend
    assert "part of a channel of 16 by 17 elements" in legend


def test_a_3d_window_is_drawn_in_each_of_its_planes(card):
    made = case([1, 1, 6, 6, 4], ("avg_pool3d", {"kernel_size": 4, "stride": 5, "ceil_mode": True}))
    page = card(spoiled(made))
    expect(page.locator(".planes small")).to_have_text([f"[0, 0, {n}, :, :]" for n in range(4)])
    read = [int(text) for text in page.locator("rect.read + text").all_text_contents()]
    assert read == made.input.array()[0, 0, :4, :4].ravel().tolist()
    expect(page.locator(".legend")).to_contain_text("[0, 0, 0], the first of 4 with a wrong result")


def test_the_planes_of_a_window_that_are_not_drawn_are_counted(card):
    pool = ("max_pool3d", {"kernel_size": [7, 1, 1], "padding": [1, 0, 0]})
    page = card(spoiled(case([1, 6, 1, 1], pool)))
    expect(page.locator(".planes svg")).to_have_count(4)
    expect(page.locator(".legend")).to_contain_text(
        "7 planes deep: 4 drawn, 2 not drawn, 1 outside the input."
    )


def test_a_long_number_is_written_out_and_fits_its_cell_even_on_a_phone(card):
    values = [-18704, -0.000123456, *range(8)]
    made = case([1, 10], ("avg_pool1d", {"kernel_size": 10}), values=values)
    page = card(spoiled(made), viewport={"width": 390, "height": 800})
    expect(page.locator(".windows text")).to_have_text(list(map(str, values)))
    for n in range(2):
        cell, text = (page.locator(f".windows {t}").nth(n).bounding_box() for t in ("rect", "text"))
        assert cell["x"] < text["x"] < text["x"] + text["width"] < cell["x"] + cell["width"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_write_between_the_elements_of_an_out_is_explained(card, tmp_path):
    out = {"shape": [1, 1, 1, 2], "strides": [4, 4, 4, 2]}
    pool = step("avg_pool2d", kernel_size=1, out="out")
    page = card(spoiled(graph(pool, shape=[1, 1, 1, 2], inputs={"out": out}), [1], output=1))
    expect(page.locator(".title")).to_contain_text("leaves its out tensor in the wrong state")
    expect(page.locator(".expected mark")).to_have_text("28672")
    for words in ("the storage of the tensor given as out=", FILLER):
        expect(page.locator(".explanation")).to_contain_text(words)
    assert FILLER in report(tmp_path, "md")


def test_a_lost_write_is_said_of_the_input(card):
    page = card(spoiled(case([2], ("fill_", {"value": 2})), output=1))
    expect(page.locator(".title")).to_contain_text("leaves its input in the wrong state")
    expect(page.locator(".explanation")).to_contain_text("the storage of the input x,")


@pytest.mark.parametrize(("strides", "is_explained"), [([4, 2], True), ([2, 1], False)])
def test_an_observed_28672_is_the_filler_only_if_a_tensor_has_gaps(card, strides, is_explained):
    made = case([1, 2], ("max_pool1d", {"kernel_size": 2}), strides=strides)
    page = card(spoiled(made, to=28672))
    expect(page.get_by_text(FILLER)).to_have_count(int(is_explained))
