"""The frames sort by urgency, and describe each finding's case."""

import csv
import io
import json

import pandas as pd
import pytest
from report_records import every_state, fill, found, ranked_causes, report, run
from support import case

from poolfuzz.reports import frames

PRIORITIES = ["high", "medium", "low"]
STATES = ["regressed", "new", "known", "fixed"]


@pytest.mark.parametrize("records", [(), (found(), run())], ids=["empty", "one row"])
@pytest.mark.parametrize(
    ("read", "column", "order"),
    [
        (frames.causes_frame, "priority", PRIORITIES),
        (frames.causes_frame, "state", STATES),
        (frames.causes_frame, "status", STATES),
        (frames.findings_frame, "priority", PRIORITIES),
        (frames.findings_frame, "state", STATES),
        (frames.findings_frame, "status", [*STATES, "pending"]),
        (frames.runs_frame, "status", ["missing", "unavailable", "ran"]),
    ],
)
def test_a_column_has_its_whole_order_whatever_the_rows(tmp_path, records, read, column, order):
    assert read(fill(tmp_path, *records))[column].dtype == pd.CategoricalDtype(order, ordered=True)


def test_priorities_sort_compare_and_group_by_urgency(tmp_path):
    frame = frames.causes_frame(fill(tmp_path, *ranked_causes()))
    assert list(frame.sort_values("priority")["priority"].unique()) == PRIORITIES
    assert set(frame.query("priority <= 'medium'")["priority"]) == {"high", "medium"}
    assert len(frame.query("priority == 'high'")[["owner", "title", "backends"]]) == 3
    sizes = frame.groupby("priority", observed=True).size()
    assert list(sizes.items()) == [("high", 3), ("medium", 1), ("low", 1)]


def test_the_frames_of_two_stores_keep_their_order_when_concatenated(tmp_path):
    stores = fill(tmp_path / "a", found()), fill(tmp_path / "b", *every_state())
    both = pd.concat(map(frames.findings_frame, stores))
    assert list(both["status"].sort_values().unique()) == [*STATES, "pending"]


def test_a_status_that_this_release_does_not_know_is_kept_and_sorts_last(tmp_path):
    frame = frames.runs_frame(fill(tmp_path, run("jax", tally={"status": "paused"}), run()))
    assert list(frame["status"].sort_values()) == ["ran", "paused"]


def test_a_cause_and_its_finding_give_the_dtype_shape_and_features_of_the_case(tmp_path):
    pool = ("max_pool2d", {"kernel_size": 2, "ceil_mode": True})
    fill(tmp_path, found(case=case([2, 5, 5], pool, dtype="float16")))
    for frame in (frames.causes_frame(tmp_path), frames.findings_frame(tmp_path)):
        assert frame.groupby(["dtype", "shape"]).size().to_dict() == {("float16", (2, 5, 5)): 1}
        (features,) = frame["features"]
        assert isinstance(features, list) and "ceil_mode" in features


def test_the_csv_has_plain_words_for_categories_and_json_for_lists(tmp_path):
    [row] = csv.DictReader(io.StringIO(report(tmp_path, "csv", found())))
    assert (row["priority"], row["state"], row["shape"]) == ("high", "new", "[1, 4, 4]")
    assert json.loads(row["features"]) == frames.findings_frame(tmp_path)["features"][0]
