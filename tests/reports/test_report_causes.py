"""Every format leads with causes, and is red only for a new or regressed one."""

import csv
import io
import re
from xml.etree import ElementTree

import pandas as pd
import pytest
from report_records import (
    LATER,
    NIGHT_BEFORE,
    SCRIPT,
    Tags,
    every_state,
    fill,
    finding,
    found,
    ranked_causes,
    report,
    run,
)

from poolfuzz.findings.storage.store import Queued, Store
from poolfuzz.reports import frames
from poolfuzz.reports.wording import percent

NEWS_FIRST = ["c-high", "c-medium", "c-low", "c-old", "c-gone"]
RELEASED_COLUMNS = [
    *("id", "status", "state", "backend", "device", "op", "ops", "check", "title", "essential"),
    *("detail", "others", "note", "link", "versions", "minimized", "failures", "runs", "hits"),
    *("failure_rate", "found_after_seconds", "first_seen", "last_seen", "updated", "case"),
]


def junit(folder, *records, **options):
    return ElementTree.fromstring(report(folder, "junit", *records, **options))


def test_the_frame_of_causes_ranks_by_priority_and_sums_up_each_ones_findings(tmp_path):
    fill(tmp_path, *ranked_causes(), found("pending", minimized=False))
    frame = frames.causes_frame(tmp_path).set_index("id")
    assert list(frame.index) == ["c-high", "c-old", "c-medium", "c-low", "c-gone"]
    assert frame.loc["c-old"].to_dict() == {
        "title": "max_pool2d gives wrong values when dilation > 1",
        "owner": "torch",
        "version": "2.9.1",
        "priority": "high",
        "state": "known",
        "status": "known",
        "reproduced": True,
        "findings": ["on-torch", "on-jax", "on-xla"],
        "backends": ["jax", "torch", "xla"],
        "ops": ["avg_pool2d", "max_pool2d"],
        "check": "values",
        "detail": "at [0, 1, 0]: expected 3.0, got 7.5 (2 of 4 differ)",
        "verdict": "reported",
        "note": "Off by one.",
        "link": "",
        "hits": 7,
        "first_seen": pd.Timestamp(NIGHT_BEFORE),
        "last_seen": pd.Timestamp(LATER),
        "operator": "max_pool2d",
        "repair": "",
        "location": "",
        "dtype": "float32",
        "shape": (1, 4, 4),
        "features": sorted(finding().features),
    }


def test_an_empty_frame_of_causes_is_typed(tmp_path):
    frame = frames.causes_frame(fill(tmp_path))
    assert frame.empty and (frame["hits"].dtype, frame["reproduced"].dtype) == (int, bool)
    assert str(frame["first_seen"].dt.tz) == "UTC"


def test_a_findings_status_is_its_state_unless_it_is_pending(tmp_path):
    frame = frames.findings_frame(fill(tmp_path, *every_state()))
    assert dict(zip(frame["id"], frame["status"])) == {
        **{name: name for name in ("new", "regressed", "known", "fixed", "pending")},
        "marked": "known",
    }


def test_the_csv_keeps_its_columns_in_place_and_goes_cause_by_cause(tmp_path):
    text = report(tmp_path, "csv", found("pending", minimized=False), *ranked_causes())
    head, *body = csv.reader(io.StringIO(text))
    added = ["cause", "priority", "owner", "reproduced", "verdict", "operator", "repair"]
    assert head == [*RELEASED_COLUMNS, *added, "dtype", "shape", "features", "location"]
    assert [[row[0], *row[-11:-6]] for row in body] == [
        ["high", "c-high", "high", "torch-xla", "True", ""],
        ["medium", "c-medium", "medium", "torch-xla", "True", ""],
        ["low", "c-low", "low", "torch-xla", "True", ""],
        ["on-torch", "c-old", "high", "torch", "True", "reported"],
        ["on-jax", "c-old", "high", "torch", "True", "reported"],
        ["on-xla", "c-old", "high", "torch", "True", "reported"],
        ["gone", "c-gone", "high", "torch-xla", "True", ""],
        ["pending", "", "high", "torch-xla", "True", ""],
    ]


@pytest.mark.parametrize("format", ["html", "md", "junit"])
def test_news_comes_first_and_then_the_most_important(tmp_path, format):
    named = re.findall(r"\bc-[a-z]+", report(tmp_path, format, run(), *ranked_causes()))
    assert list(dict.fromkeys(named)) == NEWS_FIRST


@pytest.mark.parametrize(
    ("findings", "headline"),
    [
        (ranked_causes(), "❌ poolfuzz: 2 new and 1 regressed causes, 1 of them high"),
        ([found("a"), found("b", cause="c-a")], "❌ poolfuzz: 1 new cause, of high priority"),
        (
            [found(key, check="layout") for key in "ab"],
            "❌ poolfuzz: 2 new causes, none of them high",
        ),
        ([found(minimized=False)], "⚠️ poolfuzz: No new cause so far; 1 finding pending"),
        ([found(minimized=False, state="fixed")], "✅ poolfuzz: Nothing new"),
    ],
)
def test_the_headline_counts_causes(tmp_path, findings, headline):
    assert report(tmp_path, "md", run(), *findings).startswith(f"# {headline}\n")


def test_a_finding_that_joins_a_known_cause_is_shown_and_is_not_red(tmp_path):
    known = [each for each in ranked_causes() if each.id == "c-old"]
    markdown, html = report(tmp_path, "md", run("jax"), *known), report(tmp_path, "html")
    assert "❌" not in markdown and "| jax | ✅ nothing new |" in markdown
    assert "3 findings on jax, torch, xla; 1 joined in the last run, on jax" in markdown
    assert "reported: Off by one." in markdown
    assert '<header class="good">' in html and "chip new" not in html
    assert junit(tmp_path).get("failures") == "0"


def test_a_pending_finding_is_shown_and_is_neither_red_nor_green(tmp_path):
    markdown = report(tmp_path, "md", run(), found("waits", minimized=False))
    assert "| xla | 1 pending |" in markdown and "gives wrong values `waits`" in markdown
    assert not {"❌", "✅"} & set(markdown)
    classes = set(Tags(report(tmp_path, "html")).values("class"))
    assert "chip pending" in classes and not {"bad", "good", "chip new"} & classes


def test_a_backend_counts_the_causes_that_still_fail_on_it(tmp_path):
    cured = found("c", cause="c-a", backend="jax", state="fixed")
    records = run(), run("jax"), found("a"), found("b", cause="c-a"), cured
    markdown = report(tmp_path, "md", *records)
    assert "| xla | ❌ 1 cause to read |" in markdown and "| jax | ✅" in markdown


@pytest.mark.parametrize("format", ["html", "md", "junit"])
def test_a_cause_that_was_not_reproduced_is_news_and_shows_what_was_seen(tmp_path, format):
    text = report(tmp_path, format, run(), found(reproduced=False, failures=1, runs=300))
    assert "once (not reproduced)" in text and "expected 3.0, got 7.5" in text
    assert "flaky)" not in text and ("<failure" if format == "junit" else "1 new cause") in text


@pytest.mark.parametrize("format", ["html", "md", "junit"])
def test_the_script_of_a_cause_is_for_the_backend_at_fault(tmp_path, format):
    inherited = found(root="torch", owner="torch")
    text = report(tmp_path, format, inherited, script=lambda each: f"script for {each.backend}")
    assert re.findall(r"script for (\w+)", text)[0] == "torch" and "torch 2.9.1" in text


def test_junit_fails_new_causes_skips_known_and_pending_ones_and_passes_fixed_ones(tmp_path):
    root = junit(tmp_path, run(), *ranked_causes(), found("pending", minimized=False))
    tests = root.iter("testcase")
    assert [(t.get("name").split()[-1].strip("[]"), *(c.tag for c in t)) for t in tests] == [
        *((key, "failure") for key in NEWS_FIRST[:3]),
        *(("c-old", "skipped"), ("c-gone",), ("pending", "skipped"), ("campaign", "error")),
    ]
    assert root.attrib == {"name": "poolfuzz", "tests": "7", "failures": "3", "errors": "1"}
    assert [suite.get("skipped") for suite in root] == ["1", "1", "0", "0"]
    failure = next(root.iter("failure"))
    assert failure.get("message").startswith("high, new; at [0, 1, 0]")
    assert failure.text.endswith(SCRIPT)


def test_the_summary_folds_all_but_ten_known_causes(tmp_path):
    known = [found(f"k{n:02}", state="known") for n in range(13)]
    shown, folded = report(tmp_path, "md", *known).split("<summary>3 more known causes</summary>")
    assert (shown.count("`c-k"), folded.count("`c-k")) == (10, 3)


def test_the_shadow_is_a_share_of_the_last_nights_whole_search(tmp_path):
    earlier = run(started=NIGHT_BEFORE, tally={"shadowed": 15})
    shaded = run(tally={"programs": 60, "shadowed": 40, "avoided": 20})
    markdown = report(tmp_path, "md", earlier, shaded, run("jax", tally={"programs": 120}))
    assert "| 50% |" in markdown and "| 0% |" in markdown
    for text in (markdown, report(tmp_path, "html").partition("<body>")[2]):
        assert "In 20% of the programs, a known cause could have hidden another." in text
        assert "“Could hide more” is the share" in text and "shadow" not in text.lower()
    assert sorted(frames.runs_frame(tmp_path).query("latest")["shadow"]) == [0, 0.5]


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [percent(share) for share in (0, 0.001, 0.126, 0.999, 1)]
    assert shares == ["0%", "under 1%", "13%", "over 99%", "100%"]


def test_what_a_killed_run_left_in_the_queue_is_counted(tmp_path):
    with Store(fill(tmp_path, killed := run(finished=False))) as store:
        for key in "ab":
            store.enqueue(Queued(key, killed.id, "xla", "cpu", finding().case))
    assert "2 failures left in the queue" in report(tmp_path, "md")
