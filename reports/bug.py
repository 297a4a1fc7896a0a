"""One finding as a Markdown bug report: to paste in a tracker, or as a link to its issue form."""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote, urlencode

from poolfuzz import __version__
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.privacy import public_finding
from poolfuzz.findings.words import Words
from poolfuzz.findings.workaround import workaround
from poolfuzz.reports.escaping import code, fenced, folded, linked, one_line, prose, table
from poolfuzz.reports.excerpt import elements
from poolfuzz.reports.status import presumed_owner
from poolfuzz.reports.wording import NOT_REPRODUCED, clipped, reliability, why_unreduced

MOST_ELEMENTS = 8
MOST_DIAGNOSTICS = 30_000  # GitHub refuses an issue of more than 65,536 characters
LONGEST_CASE = 10_000

# A repository on GitHub, the name of its issue form if it has one, and the field to fill.
Tracker = tuple[str, str, str]
LONGEST_ADDRESS = 7000  # GitHub refuses one of about 8 kB
LONGEST_TITLE = 256

_EXPECTED = {
    "rejects-valid": "The input is valid, so a result was expected. It raises",
    "accepts-invalid": "The input is invalid",
    "crash": "A result or an exception was expected. The process dies",
    "hang": "A result or an exception was expected. Neither comes",
}


def bug_report(finding: Finding, script: str, cause: Cause | None) -> str:
    """Returns the report with its title. `script` is the reproducer, and `cause` may be None."""
    named = cause or Cause("", (finding,), finding.backend, presumed_owner(finding))
    heading = replace(named, findings=(finding,)).heading
    return f"# {prose(heading)}\n\n{bug_body(finding, script, cause)}"


def bug_body(
    finding: Finding, script: str, cause: Cause | None, *, with_appendices: bool = True
) -> str:
    """Returns the report without its title, and without the user's private paths.

    The appendices are the diagnostics and the case's JSON. A link to an issue form may have no room
    for them.
    """
    finding = public_finding(finding)
    lead = _EXPECTED.get(finding.check, "The result differs from an independent NumPy reference")
    others = [list(pair) for pair in finding.history.others.items()]
    found_as = f"finding {code(finding.id)}"
    if cause:
        found_as = f"cause {code(cause.id)}, {found_as}"
    parts = [
        "" if finding.reproduced else f"**This failure was not reproduced.** {NOT_REPRODUCED}",
        "## Expected and observed",
        f"{lead}:\n\n{fenced(clipped(finding.detail, 2000))}" if finding.detail else f"{lead}.",
        _differences(finding),
        "## To reproduce",
        "This script fails while the fault is there, and passes once it is fixed."
        if finding.reproduced
        else "This script makes the call that failed. It may pass even while the fault is there.",
        fenced(script, "python"),
        *(_workaround(cause) if cause else ()),
        "## Circumstances",
        _circumstances(finding, cause.words if cause else Words()),
        table(["Other backend", "On the same case"], others) if others else "",
        *(_appendices(finding) if with_appendices else ()),
        f"Found by poolfuzz {__version__} as {found_as}.",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _workaround(cause: Cause) -> Iterator[str]:
    if advice := workaround(cause):
        yield from ("## Workaround", prose(advice.summary))
        if advice.source:
            yield fenced(advice.source, "python")


def _appendices(finding: Finding) -> Iterator[str]:
    if finding.diagnostics.strip():
        yield folded("Diagnostics", fenced(clipped(finding.diagnostics, MOST_DIAGNOSTICS)))
    if len(case := finding.case.dumps()) <= LONGEST_CASE:
        yield folded("The case, for <code>poolfuzz replay</code>", fenced(case, "json"))


def _differences(finding: Finding) -> str:
    """Returns a table of the first wrong elements, or an empty text if there are under two."""
    wrong = [each for each in elements(finding.excerpt) if each.wrong][:MOST_ELEMENTS]
    if len(wrong) < 2:  # the detail has named the first
        return ""
    body = [[", ".join(map(str, each.position)), each.expected, each.observed] for each in wrong]
    return table(["Element", "Expected", "Observed"], body)


def _circumstances(finding: Finding, words: Words) -> str:
    essential = ", ".join(map(code, finding.essential)) or "nothing; the plainest call fails"
    unreduced = why_unreduced(finding)
    facts = {
        "Versions": prose(text.versions(finding.versions)),
        "Platform": prose(finding.platform),
        "Environment": code(finding.python) if finding.python else "",
        "Backend": prose(finding.backend),
        "Device": prose(finding.device),
        "Fails": "" if finding.is_only_listed else reliability(finding),
        "Essential": f"not known; {unreduced}" if unreduced else essential,
        "Also seen in": ", ".join(code(op) for op in finding.ops if op != finding.op),
        "Verdict": prose(words.verdict),
        "Note": prose(words.note),
        "See": linked(words.link),
    }
    return "\n".join(f"- {name}: {value}" for name, value in facts.items() if value)


def issue_form(tracker: Tracker, cause: Cause, script: str) -> str:
    """Returns the address of a new issue on GitHub, with as much of the report as fits in it."""
    repository, template, field = tracker
    fields = {"template": template} if template else {}
    fields["title"] = one_line(cause.heading)[:LONGEST_TITLE]
    for body in _bodies(cause, script):
        query = urlencode({**fields, field: text.inert(body)}, quote_via=quote)
        address = f"https://github.com/{repository}/issues/new?{query}"
        if len(address) <= LONGEST_ADDRESS:
            break
    return address


def _bodies(cause: Cause, script: str) -> Iterator[str]:
    """Yields ever shorter versions of the report. A script is left out rather than cut."""
    yield bug_body(cause.lead, script, cause)
    yield bug_body(cause.lead, script, cause, with_appendices=False)
    command = code(f"poolfuzz repro {cause.id[:60]} --markdown")
    yield f"The report is too long for a link. Replace this text with the output of {command}."
