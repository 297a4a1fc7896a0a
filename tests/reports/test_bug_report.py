import subprocess
import sys

from report_records import SCRIPT, Tags, finding, found, ranked_causes, report

from poolfuzz.findings.location import Location
from poolfuzz.reports.bug import bug_report


def report_of(cause):
    return bug_report(cause.lead, SCRIPT, cause)


def test_a_bug_report_has_what_a_maintainer_would_ask_for():
    dump = "Segmentation fault\n" + "%0 = op\n" * 50_000 + "end"
    text = report_of(found(failures=3, diagnostics=dump, platform="Python 3.11.2, Linux 6.1"))
    assert text.startswith("# torch-xla 2.9.0: max_pool2d gives wrong values when dilation > 1\n")
    facts = ("expected 3.0, got 7.5", "| 0, 1, 1 | nan | 4 |", f"```python\n{SCRIPT}```")
    facts += ("torch 2.9.1", "Device: cpu", "3 of 10 runs (flaky)", "Essential: `dilation > 1`")
    facts += ("| jax | fail: values |", "Diagnostics</summary>\n\n```text\nSegm", "end\n```")
    facts += ("Python 3.11.2, Linux 6.1", "Backend: xla", "as cause `c-aaaa`, finding `aaaa`.")
    assert [fact for fact in facts if fact not in text] == []
    assert len(text) < 65_536 and "not reproduced" not in text


def test_a_fault_that_a_backend_inherits_is_filed_against_its_owner():
    [cause] = [each for each in ranked_causes() if each.finding("on-xla")]
    text = report_of(cause)
    assert text.startswith("# torch 2.9.1: max_pool2d")
    facts = ("Backend: torch", "| xla | fail: values |", "Verdict: reported", "cause `c-old`")
    assert [fact for fact in facts if fact not in text] == []


def test_a_failure_that_was_not_reproduced_says_so_first_and_promises_nothing_of_its_script():
    text = report_of(found(reproduced=False))
    assert text.split("\n\n")[1].startswith("**This failure was not reproduced.**")
    assert "expected 3.0, got 7.5" in text and "Essential: not known" in text
    assert "This script fails while" not in text


def test_a_fault_that_needs_earlier_calls_says_how_many():
    text = report_of(found(earlier=(finding().case,) * 2))
    assert "it fails only after 2 earlier calls in one process" in text


def test_a_pending_finding_names_no_cause():
    text = bug_report(finding(minimized=False), SCRIPT, None)
    assert text.startswith("# torch-xla 2.9.0: ") and text.endswith(" as finding `aaaa`.\n")


def test_a_bug_report_does_not_wait_for_pandas():
    check = "import sys, poolfuzz.reports.bug; sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def on_inductor(**changed):
    return found(backend="torch-inductor", owner="torch", **changed)


def test_a_report_has_the_script_run_first_and_offers_a_known_link_before_a_new_issue():
    link = "https://github.com/pytorch/xla/issues/1"
    text = report_of(found(link=link))
    places = [text.index(each) for each in ("1. Run the script", link, "issues/new", "```python")]
    assert places == sorted(places) and "is%3Aissue" not in text
    assert "pytorch/xla/issues?q=is%3Aissue%20max_pool2d" in report_of(found())


def test_only_a_fault_of_the_compiler_goes_to_the_compilers_form():
    location = Location("torch/a.py:3 in pool", traceback="Traceback: here")
    text = report_of(on_inductor(location=location))
    facts = ("template=pt2-bug-report.yml", "## 🐛 Describe the bug", "`topic: fuzzer`")
    facts += ("Location: `torch/a.py:3 in pool`", "## Error logs\n\n```text\nTraceback: here")
    assert [fact for fact in (*facts, "torch.utils.collect_env") if fact not in text] == []
    inherited = report_of(on_inductor(root="torch"))
    assert "pt2" not in inherited and "torch.utils.collect_env" in inherited
    assert "issues/new?template=none" in report_of(found(backend="jax", owner="jax"))


def test_a_report_that_the_rules_for_fuzzers_exclude_says_so():
    close = {"shape": [1], "start": 0, "expected": [1.0], "observed": [1.000001], "wrong": [True]}
    for cause in (on_inductor(check="indices"), on_inductor(excerpt=close)):
        text = report_of(cause)
        assert "rules for fuzzers exclude" in text and "topic: fuzzer" not in text


def test_the_page_shows_the_location_and_the_known_link_before_the_form(tmp_path):
    location = Location("torch/a.py:3 in <lambda>", traceback="raised in /home/ann/work/a.py")
    cause = on_inductor(location=location, link="https://example.test/1")
    html = report(tmp_path, "html", cause)
    assert "torch/a.py:3 in <lambda>" in Tags(html).text and "raised in .../a.py" in html
    assert html.index("Open the existing report") < html.index("template=pt2-bug-report.yml")
