"""The report as JUnit XML: a suite for each backend, with a test for its run and each finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from poolfuzz.findings.finding import ALARMING
from poolfuzz.findings.text import inert
from poolfuzz.reports.escaping import one_line
from poolfuzz.reports.night import Night, Row, rows
from poolfuzz.reports.wording import clipped, reliability

_PROPERTIES = (
    *("seed", "versions", "programs", "comparisons"),
    *("unsupported", "fallback", "excluded", "unexplained"),
)
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(night: Night) -> str:
    root = Element("testsuites", name="poolfuzz")
    suites = {row["place"]: _suite(root, row) for row in night.backends}
    if not suites:
        test = _test(SubElement(root, "testsuite", name="poolfuzz"), "campaign")
        SubElement(test, "error", message="no campaign has run")
    for row in rows(night.findings):
        if row["place"] not in suites:
            suites[row["place"]] = SubElement(root, "testsuite", name=row["place"])
        _finding(night, suites[row["place"]], row)
    for element in (root, *root):
        for total, tag in _TOTALS.items():
            element.set(total, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=f"poolfuzz.{suite.get('name')}", name=name)


def _suite(root: Element, row: Row) -> Element:
    suite = SubElement(root, "testsuite", name=row["place"], time=f"{row['seconds']:.3f}")
    properties = SubElement(suite, "properties")
    for name in _PROPERTIES:
        SubElement(properties, "property", name=name, value=inert(str(row[name])))
    for line in row["exclusions"]:
        SubElement(properties, "property", name="exclusion", value=line)
    test = _test(suite, "campaign")
    test.set("time", suite.attrib["time"])
    if row["trouble"]:
        SubElement(test, "error", message=_message(row["trouble"])).text = row["trouble"]
    return suite


def _message(text: str) -> str:
    return clipped(one_line(text), 400)


def _finding(night: Night, suite: Element, row: Row) -> None:
    test = _test(suite, f"{row['title']} [{row['id']}]")
    if row["state"] in ALARMING:
        message = _message(f"{row['status']}: {row['detail']}")
        facts = (row["detail"], row["versions"], f"fails {reliability(night.finding(row))}")
        said = "\n".join(filter(None, (*facts, row["others"], row["note"], row["link"])))
        failure = SubElement(test, "failure", type=row["check"], message=message)
        failure.text = f"{said}\n\n{night.script(row)}"
    elif row["state"] != "fixed":
        message = _message(f"{row['status']}: {row['note'] or row['detail']} {row['link']}")
        SubElement(test, "skipped", message=message)
