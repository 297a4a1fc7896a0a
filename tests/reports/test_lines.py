"""The lines that no case reached, as the reports add them up and show them."""

import pytest
from report_records import HOSTILE, LATER, NIGHT_BEFORE, Tags, fill, report, run

from poolfuzz.findings.lines import Lines
from poolfuzz.findings.storage.merging import merge_stores
from poolfuzz.findings.storage.store import Store, StoreError
from poolfuzz.reports.frames import lines_frame, runs_frame


def watched(*missed, digest="one", version="1.0", **changed):
    unreached = {"ops/nn.py": {"pool": {str(number): f"return {number}" for number in missed}}}
    tally = {"lines": Lines(digest, 10, unreached), "versions": {"torchax": version}}
    return run("torchax", tally=tally, **changed)


def test_merged_shards_add_up(tmp_path):
    fill(tmp_path / "a", watched(8, 9, 100), run("torch"))
    fill(tmp_path / "b", watched(100, 9, 7, started=LATER))
    with Store(tmp_path / "a") as store, Store(tmp_path / "b") as other:
        merge_stores(store, other)
    assert lines_frame(tmp_path / "a").values.tolist() == [
        ["torchax", "cpu", "torchax 1.0", "ops/nn.py", "pool", number, f"return {number}"]
        for number in (9, 100)
    ]
    counts = runs_frame(tmp_path / "a")[["backend", "lines", "lines_reached"]].values.tolist()
    assert sorted(counts) == [["torch", 0, 0], ["torchax", 10, 7], ["torchax", 10, 7]]
    assert "8 of 10 (80%) reached in 2 runs" in Tags(report(tmp_path / "a", "html")).text


@pytest.mark.parametrize("other", [{"digest": "two"}, {"version": "0.9"}, {"device": "cuda"}])
def test_what_other_code_has_reached_does_not_count(tmp_path, other):
    fill(tmp_path, watched(started=NIGHT_BEFORE, **other), watched(8, 9))
    assert lines_frame(tmp_path)["line"].tolist() == [8, 9]


def test_lanes_on_different_code_are_not_mixed():
    tally, *others = (
        each.backends["torchax"] for each in (watched(1), watched(2, digest="two"), run("torchax"))
    )
    for other in others:
        tally.add(other)
    assert tally.lines == others[0].lines


def test_a_store_without_lines_has_no_such_section(tmp_path):
    assert "lines" not in Tags(report(tmp_path, "html", run())).values("id")
    assert lines_frame(tmp_path).empty


def test_damaged_lines_are_an_unreadable_record(tmp_path):
    fill(tmp_path, watched("seven"))
    with pytest.raises(StoreError, match="cannot be read"):
        lines_frame(tmp_path)


def test_the_page_lists_them_as_text(tmp_path, browse):
    lines = Lines(
        "one", 3, {HOSTILE: {HOSTILE: {"7": HOSTILE}}, "a.py": {"f": {"12": "x = a < b"}}}
    )
    file = tmp_path / "report.html"
    file.write_text(report(tmp_path, "html", run("torchax", tally={"lines": lines})))
    page = browse(file, "#lines")
    page.click("#lines summary")
    assert "12 x = a < b" in page.inner_text("#lines")
    assert page.inner_text("#lines").count("<img src=x") == 3
    assert page.locator("#lines img").count() == 0
