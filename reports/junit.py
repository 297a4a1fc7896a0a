"""The report as JUnit XML: a test for each cause, pending finding and backend's run.

It has a failure exactly when something is wrong, and an error exactly when something is incomplete.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.text import inert
from poolfuzz.reports.assessment import Assessment
from poolfuzz.reports.escaping import one_line
from poolfuzz.reports.frames import Row
from poolfuzz.reports.night import Night
from poolfuzz.reports.status import place
from poolfuzz.reports.wording import clipped, reliability

_PROPERTIES = (
    *("seed", "versions", "programs", "comparisons"),
    *("unsupported", "fallback", "excluded", "unexplained", "shadowed", "waiting", "unchecked"),
)
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(night: Night) -> str:
    root = Element("testsuites", name="poolfuzz")
    if night.causes:
        suite = SubElement(root, "testsuite", name="causes")
        for cause in night.causes:
            _cause(night, suite, cause)
    if night.pending:
        suite = SubElement(root, "testsuite", name="pending")
        for finding in night.pending:
            name = f"{place(finding.backend, finding.device)}: {finding.title} [{finding.id}]"
            SubElement(_test(suite, name), "skipped", message=_message("pending", finding.detail))
    reasons: dict[str, list[str]] = {}
    for gap in night.assessment.gaps:
        reasons.setdefault(gap.subject, []).append(gap.reason)
    for row in night.backends:
        _backend(root, row, reasons.pop(row["place"], []))
    _status(root, night.assessment, [reason for rest in reasons.values() for reason in rest])
    for element in (root, *root):
        for total, tag in _TOTALS.items():
            element.set(total, str(sum(1 for _ in element.iter(tag))))
    del root.attrib["skipped"]  # Jenkins's schema allows it on a suite only
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test(suite: Element, name: str) -> Element:
    group = f"poolfuzz.{suite.get('name')}"
    return SubElement(suite, "testcase", classname=group, name=one_line(name))


def _message(*parts: str) -> str:
    return clipped(one_line("; ".join(filter(None, parts))), 400)


def _cause(night: Night, suite: Element, cause: Cause) -> None:
    """Adds the cause's test. It fails if the cause makes the night wrong, and passes if fixed.

    Any other cause is skipped.
    """
    # No version and no state in the name, by which a CI system follows a test from night to night.
    test = _test(suite, f"{cause.owner}: {cause.title} [{cause.id}]")
    lead = cause.lead
    rank, spread = f"{cause.priority}, {cause.state}", night.spread(cause)
    note, link, resolution = cause.words
    if any(cause.id == each.id for each in night.assessment.wrong):
        facts = (cause.heading, lead.detail, f"fails {reliability(lead)}", spread)
        setting = (text.others(lead, cause.root), text.versions(lead.versions), lead.platform)
        account = "\n".join(filter(None, (*facts, *setting, resolution, note, link)))
        message = _message(rank, lead.detail)
        failure = SubElement(test, "failure", type=inert(lead.check), message=message)
        failure.text = f"{inert(account)}\n\n{night.script(lead)}"
    elif cause.state != "fixed":
        message = _message(rank, resolution, note or lead.detail, spread, link)
        SubElement(test, "skipped", message=message)


def _error(test: Element, reasons: list[str]) -> None:
    SubElement(test, "error", message=_message(*reasons)).text = "\n".join(reasons)


def _status(root: Element, assessment: Assessment, reasons: list[str]) -> None:
    """Adds the suite that states the status. `reasons` are the gaps of no backend's run."""
    suite = SubElement(root, "testsuite", name="poolfuzz")
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="status", value=str(assessment.status.value))
    for line in assessment.incomplete:
        SubElement(properties, "property", name="incomplete", value=line)
    if reasons:
        _error(_test(suite, "campaign"), reasons)


def _backend(root: Element, row: Row, reasons: list[str]) -> None:
    """Adds the suite of a backend's last run. Its test is an error if there are `reasons`."""
    suite = SubElement(root, "testsuite", name=row["place"], time=f"{row['seconds']:.3f}")
    properties = SubElement(suite, "properties")
    for name in _PROPERTIES:
        SubElement(properties, "property", name=name, value=inert(str(row[name])))
    SubElement(properties, "property", name="shadow", value=f"{row['shadow']:.3f}")
    for name, lines in {"exclusion": row["exclusions"], "notice": row["notices"]}.items():
        for line in lines:
            SubElement(properties, "property", name=name, value=line)
    test = _test(suite, "campaign")
    test.set("time", suite.attrib["time"])
    if reasons:
        _error(test, reasons)
    elif row["excuse"]:
        SubElement(test, "skipped", message=_message("not run", row["excuse"]))
    elif row["barely_tested"]:
        SubElement(test, "skipped", message=f"barely tested: {row['barely_tested']}")
    elif row["is_older"]:
        SubElement(test, "skipped", message="no longer run")
