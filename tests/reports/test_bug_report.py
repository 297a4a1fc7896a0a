import subprocess
import sys

from report_records import SCRIPT, finding, found, ranked_causes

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
