"""Which runs make a night, what it reached, and how nights compare."""

from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest
from report_records import HOSTILE, LATER, NIGHT, NIGHT_BEFORE, causes_of, fill, found, report, run

from poolfuzz.backends import registry
from poolfuzz.backends.traits import Tracker
from poolfuzz.findings.run import Tally
from poolfuzz.reports import frames
from poolfuzz.reports.bug import LONGEST_ADDRESS, issue_form
from poolfuzz.reports.html.trend import trend
from poolfuzz.reports.nights import nights
from poolfuzz.reports.reach import barely_tested
from poolfuzz.reports.wording import number

NEXT_NIGHT = "2030-01-03T03:00:00.000+00:00"


@pytest.mark.parametrize("told", ["a1 b1", "a1 b1|a2", "a1 b1|c2 a2", "a1 b2|a3 b4", "a1 b1|a1"])
def test_a_night_ends_when_a_backend_runs_again(told):
    runs = [run(name[0], seed=int(name[1])) for name in told.replace("|", " ").split()]
    found = (" ".join(f"{min(r.backends)}{r.seed}" for r in night) for night in nights(runs))
    assert "|".join(found) == told


@pytest.mark.parametrize("before", [NIGHT_BEFORE, NIGHT])
def test_a_backend_that_ran_the_night_before_and_not_last_night_is_named(tmp_path, before):
    markdown = report(tmp_path, "md", run("jax", before), run("xla", before), run("xla", LATER))
    assert markdown.startswith("# ⚠️ poolfuzz: 1 of 2 backends not fully tested")
    assert "**jax** not fully tested: `it ran the night before" in markdown


def test_a_backend_that_is_gone_for_longer_is_named_and_lets_the_night_be_green(tmp_path):
    runs = run("jax", NIGHT_BEFORE), run("xla", NIGHT), run("xla", NEXT_NIGHT)
    markdown = report(tmp_path, "md", *runs)
    assert markdown.startswith("# ✅") and "No longer run: jax." in markdown
    assert "240 comparisons of 45 programs on 1 backend" in markdown


def test_barely_tested_is_too_few_programs_or_too_few_families():
    ops = {"max_pool1d": {"pass": 9}, "pad": {"refused": 9, "unsupported": 9}}
    enough = {"programs": 40, "unsupported": 10, "ops": ops, "families": ["max_pool", "pad"]}
    assert barely_tested(Tally(**enough)) == ""
    assert barely_tested(Tally(**enough | {"unsupported": 11})).startswith("29 programs")
    wider = {"families": ["max_pool", "pad", "narrow"]}
    assert barely_tested(Tally(**enough | wider)).startswith("1 of 3 operator families")


def test_the_trend_counts_a_cause_only_on_the_nights_when_it_was_open():
    runs = run(started=NIGHT_BEFORE, fixed=[]), run(fixed=["back"]), run(started=NEXT_NIGHT)
    causes = [
        found("back", state="regressed", first_seen=NIGHT_BEFORE),
        found("late", first_seen=NEXT_NIGHT),
        found("gone", state="fixed", owner="jax", first_seen=NIGHT_BEFORE),
    ]
    assert trend(causes_of(causes), runs).counts == {"torch-xla": [1, 0, 2], "jax": [1, 1, 0]}


def test_the_trend_of_a_store_without_that_record_goes_by_the_last_failure():
    runs = run(started=NIGHT_BEFORE), run(), run(started=NEXT_NIGHT)
    gone = found(state="fixed", first_seen=NIGHT_BEFORE, last_seen=NIGHT_BEFORE)
    assert trend(causes_of([gone]), runs).counts == {"torch-xla": [1, 0, 0]}


def test_ranges_past_64_bits_stay_exact_in_the_frame_and_the_reports(tmp_path):
    ranges = {"argument stride": [1, 2**63 - 1], "width": [2, 2**64 + 12345]}
    invalid = {"argument stride": [-(2**63) - 1, 2**63]}
    fill(tmp_path, run(tally={"ranges": ranges, "invalid_ranges": invalid}))
    fill(tmp_path, run("jax", tally={"ranges": {"width": [0, 3]}}))
    most = frames.ranges_frame(tmp_path).query("backend == 'xla'")["most"]
    assert list(most) == [2**63 - 1, 2**64 + 12345, 2**63]
    for text in (report(tmp_path, "md"), report(tmp_path, "html")):
        assert "1 to 2^63-1" in text and "-2^63-1 to 2^63" in text
        assert "0 to 18,446,744,073,709,563,961" in text


def test_a_number_is_written_exactly():
    for value in (sign * (2**p + n) for sign in (1, -1) for p in (8, 31, 64) for n in range(-4, 5)):
        assert eval(number(value).replace(",", "").replace("^", "**")) == value


def test_a_feature_that_the_catalogue_lacks_is_shown_too(tmp_path):
    features = {"a second call": 7, "with pad": 2}
    names = set(frames.features_frame(fill(tmp_path, run(tally={"features": features})))["feature"])
    assert names & set(features) == {"a second call"}


def test_junit_has_only_the_attributes_that_jenkinss_schema_allows(tmp_path):
    totals = {"name", "time", "tests", "failures", "errors"}
    allowed = {  # a part of what junit-10.xsd does
        "testsuites": totals,
        "testsuite": {*totals, "skipped"},
        "testcase": {"name", "classname", "time"},
        "properties": set(),
        "property": {"name", "value"},
        **{tag: {"type", "message"} for tag in ("failure", "error", "skipped")},
    }
    records = run(), run("jax", finished=False), found(), found("b", state="known")
    elements = list(ElementTree.fromstring(report(tmp_path, "junit", *records)).iter())
    assert {element.tag for element in elements} == set(allowed)
    assert all(set(element.attrib) <= allowed[element.tag] for element in elements)


def test_every_built_in_backends_owner_has_a_tracker():
    assert {registry.backend(name).owner for name in registry.BUILT_IN} <= set(registry.trackers())


@pytest.mark.parametrize(
    ("diagnostics", "script", "kept"),
    [
        ("short", "pass", "short"),
        ("long " * 4000, "f(x)", "f(x)"),
        ("", "x" * 9000, "repro c-aaaa"),
    ],
    ids=["whole", "without diagnostics", "too long"],
)
def test_an_issue_form_keeps_as_much_as_an_address_can_hold(diagnostics, script, kept):
    cause = found(diagnostics=diagnostics, note=HOSTILE)
    address = issue_form(Tracker("a/b", "bug.yml", "what"), cause, script)
    filled = parse_qs(urlsplit(address).query)
    assert len(address) <= LONGEST_ADDRESS and set(filled) == {"template", "title", "what"}
    assert kept in filled["what"][0]
