import csv
import io
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report_records import (
    HOSTILE,
    MARKDOWN,
    NIGHT,
    NIGHT_BEFORE,
    Tags,
    every_state,
    fill,
    finding,
    found,
    hostile_records,
    report,
    run,
)

from poolfuzz.cases import BadInput
from poolfuzz.cases.features.extract import CATALOGUE
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.run import Run
from poolfuzz.findings.text import inert
from poolfuzz.reports import escaping, frames
from poolfuzz.reports.bug import bug_report
from poolfuzz.reports.excerpt import laid_out
from poolfuzz.reports.render import FORMATS
from poolfuzz.reports.wording import blame


def test_the_last_night_is_the_latest_run_of_each_backend_on_each_device(tmp_path):
    runs = run("xla", NIGHT_BEFORE), run("jax", NIGHT_BEFORE), run("xla")
    frame = frames.runs_frame(fill(tmp_path, *runs, run("xla", NIGHT_BEFORE, device="cuda")))
    latest = frame[frame["latest"]]
    assert len(frame) == 4
    assert sorted(zip(latest["backend"], latest["device"], latest["started"].dt.day)) == [
        ("jax", "cpu", 1),
        ("xla", "cpu", 2),
        ("xla", "cuda", 1),
    ]


def test_operators_and_features_that_were_never_tried_have_rows_of_zeros(tmp_path):
    operators = frames.operators_frame(fill(tmp_path, run())).set_index("op")
    features = frames.features_frame(tmp_path).set_index("feature")["programs"]
    assert set(operators.index) == set(OPERATORS) and set(features.index) == set(CATALOGUE)
    assert operators.groupby("family")["fail"].sum()["max_pool"] == 3
    assert (features["ceil_mode"], features["NaN"]) == (5, 0)


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_store_renders_and_is_not_green(tmp_path, format):
    text = report(tmp_path, format).lower()
    assert text.startswith('"id","status"') if format == "csv" else "no campaign has run" in text


def test_an_unknown_format_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match='did you mean "html"'):
        report(tmp_path, "htm")


def test_a_night_with_only_known_findings_is_green(tmp_path):
    earlier = run(started=NIGHT_BEFORE, finished=False)
    assert "✅ poolfuzz: Nothing new" in report(tmp_path, "md", earlier, run(), every_state()[0])
    assert '<header class="good">' in report(tmp_path, "html")
    root = ElementTree.fromstring(report(tmp_path, "junit"))
    assert (root.get("failures"), root.get("errors")) == ("0", "0")


@pytest.mark.parametrize(
    ("untested", "reason"),
    [
        (run(tally={"status": "unavailable", "reason": "no module"}), "unavailable: no module"),
        (run(tally={"comparisons": 0, "unsupported": 15}), "nothing was compared"),
        (run(problems=["the worker never recovered"]), "the worker never recovered"),
        (run(finished=False), "did not finish"),
        (Run("early", NIGHT, 1, problems=["the disk is full"]), "the disk is full"),
    ],
)
def test_a_backend_that_was_not_fully_tested_is_never_green(tmp_path, untested, reason):
    markdown, html = report(tmp_path, "md", untested), report(tmp_path, "html")
    assert reason in markdown and "✅" not in markdown
    assert reason in html and not {"good", "pass"} & set(Tags(html).values("class"))
    [error] = ElementTree.fromstring(report(tmp_path, "junit")).iter("error")
    assert reason in error.get("message")


def test_one_backends_breakdown_is_told_once_and_still_taints_its_run(tmp_path):
    reason = "it broke:\n  a frame\nAssertionError"
    broken = run(tally={"reason": reason}, problems=[f"xla: {reason}"])
    broken.backends |= run("jax").backends | run("torch").backends
    markdown = report(tmp_path, "md", broken)
    assert "**xla** not fully tested: `it broke: ... AssertionError`" in markdown
    assert "**jax, torch** not fully tested: `the run had a problem with xla`" in markdown


@pytest.mark.parametrize("format", ["html", "md", "junit"])
def test_what_was_not_compared_is_shown(tmp_path, format):
    counts = {"unsupported": 811, "fallback": 822, "excluded": 833, "unexplained": 844}
    counts |= {"waiting": 855, "unchecked": 866}
    lines = {"exclusions": ["xla: float64 (too slow)"], "notices": ["3 entries are turned off"]}
    text = report(tmp_path, format, run(tally=counts, **lines))
    assert "3 entries are turned off" in text
    assert all(str(count) in text for count in counts.values()) and "float64 (too slow)" in text


def test_the_page_marks_exactly_the_elements_that_differ(tmp_path):
    html = report(tmp_path, "html", run(), found())
    assert re.findall("<mark>(.*?)</mark>", html) == ["3", "nan", "7.5", "4"]


def test_a_finding_says_at_a_glance_who_shares_the_fault():
    assert blame(finding()) == "also fails on jax; right on torch"
    assert blame(finding(others=dict.fromkeys("abcd", "pass"))) == "only here; right on 4 others"
    assert blame(finding(others={"jax": "unsupported"})) == ""


def test_an_excerpt_keeps_its_place_in_the_tensor_and_shows_a_small_difference():
    observed = [1.0] * 90 + [1.0000001] + [1.0] * 5
    wrong = [value != 1 for value in observed]
    excerpt = {"expected": [1.0] * 96, "observed": observed, "wrong": wrong}
    shown = laid_out({"shape": [2, 100, 2], "start": 200, **excerpt})
    marked = [element for row in shown.rows for element in row if element.wrong]
    assert marked == [([1, 45, 0], "1", "1.0000001", True)]
    assert shown.caption == "shape [2, 100, 2], 24 of 400 elements"


def test_the_campaign_chart_counts_only_what_the_last_night_discovered(tmp_path):
    old = found("old", state="known", first_seen=NIGHT_BEFORE, found_after_seconds=50.0)
    no_discoveries = found("joined", cause="c-old"), found("pending", minimized=False)
    html = report(tmp_path, "html", run(started=NIGHT_BEFORE), run(), old, found(), *no_discoveries)
    assert "1 cause, the last after 4 s of search" in html
    assert "2030-01-01: 1 cause" in html and "2030-01-02: 1 cause" in html


@pytest.mark.parametrize("format", FORMATS)
def test_no_report_holds_a_control_character(tmp_path, format):
    text = report(tmp_path, format, *hostile_records(), script=HOSTILE)
    assert text == inert(text) and text.encode()


TRACKER = "https://github.com/pytorch/xla/issues"


def test_nothing_becomes_markup_in_the_page(tmp_path):
    tags = Tags(report(tmp_path, "html", *hostile_records(), script=HOSTILE))
    assert tags.names().count("script") == 1 and not tags.values("src")
    assert {
        link for link in tags.values("href") if not link.startswith(("#", "data:,", TRACKER))
    } == {"https://example.test/%22%3E%3Cb%3E%29%5Ba%5D%28x"}
    assert inert(HOSTILE) in tags.text


def test_nothing_becomes_markup_in_the_summary_or_a_bug_report(tmp_path):
    records = hostile_records()
    texts = [bug_report(each.lead, HOSTILE, each) for each in records[:2]]
    for text in (*texts, report(tmp_path, "md", *records, script=HOSTILE)):
        tags = Tags(html := MARKDOWN.render(text))
        assert not {"img", "b", "script", "em"} & set(tags.names())
        assert tags.names().count("h1") == 1
        assert html.count("<details>") == html.count("</details>")
        assert all(
            link.startswith(("https://example.test/%22", TRACKER)) for link in tags.values("href")
        )
        assert text == inert(text)


_PIECES = [*"\\`*_[]()<>|~&#!$@:.-+=1a \n", "www.", "http://", "&lt;", "```", "é"]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join))
def test_escaped_markdown_shows_the_very_text_wherever_it_stands(text):
    line = escaping.one_line(text)
    for markdown in (escaping.prose(text), escaping.code(text), escaping.table([""], [[text]])):
        tags = Tags(MARKDOWN.render(markdown))
        assert set(tags.names()) <= {"p", "code", "table", "thead", "tbody", "tr", "th", "td"}
        assert tags.text.strip() == line
    [block] = MARKDOWN.parse(escaping.fenced(text))
    assert block.content == text.strip("\n") + "\n"


def test_a_note_mentions_nobody_and_links_nowhere_on_github():
    assert escaping.prose("ask @all on #12 at www.x.test") == "ask `@all` on `#12` at `www.x.test`"
    assert escaping.prose("max_pool2d when dilation > 1") == "max_pool2d when dilation > 1"


@pytest.mark.parametrize("note", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "\x00=1"])
def test_no_cell_of_the_csv_is_a_formula(tmp_path, note):
    [row] = csv.DictReader(io.StringIO(report(tmp_path, "csv", found(note=note))))
    assert row["note"] == "'" + inert(note)
    assert row["case"] == finding().case.dumps()


def test_junit_stays_well_formed_whatever_a_backend_said(tmp_path):
    root = ElementTree.fromstring(report(tmp_path, "junit", *hostile_records(), script=HOSTILE))
    assert inert(HOSTILE) in next(root.iter("failure")).text


def test_a_flood_of_findings_fits_a_job_summary_and_hides_no_section(tmp_path):
    long = {"note": "語" * 400, "detail": "語" * 400}
    states = ("new", "regressed", "fixed", "known")
    flood = [found(f"{state}{n}", state=state, **long) for state in states for n in range(300)]
    flood += [found(f"pending{n}", minimized=False, **long) for n in range(300)]
    markdown = report(
        tmp_path, "md", run(notices=[f"{n}" + "語" * 400 for n in range(300)]), *flood
    )
    assert len(markdown.encode()) < 2**20
    assert markdown.count("more did not fit") == 5 and "## Backends" in markdown
    assert markdown.count("<details>") == markdown.count("</details>")
