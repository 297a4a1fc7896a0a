"""One finding as a Markdown bug report, ready to paste in an upstream tracker."""

from collections.abc import Iterator
from dataclasses import replace

from poolfuzz import __version__
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.privacy import public_finding
from poolfuzz.findings.words import Words
from poolfuzz.findings.workaround import workaround
from poolfuzz.reports.escaping import code, fenced, folded, linked, prose, table
from poolfuzz.reports.excerpt import elements
from poolfuzz.reports.status import presumed_owner
from poolfuzz.reports.wording import NOT_REPRODUCED, clipped, reliability, why_unreduced

MOST_ELEMENTS = 8
MOST_DIAGNOSTICS = 30_000  # GitHub refuses an issue of more than 65,536 characters
LONGEST_CASE = 10_000

_EXPECTED = {
    "rejects-valid": "The input is valid, so a result was expected. It raises",
    "accepts-invalid": "The input is invalid",
    "crash": "A result or an exception was expected. The process dies",
    "hang": "A result or an exception was expected. Neither comes",
}


def bug_report(finding: Finding, script: str, cause: Cause | None) -> str:
    """`cause` is None for a finding that has none yet."""
    return f"# {prose(_heading(finding, cause))}\n\n{bug_body(finding, script, cause)}"


def _heading(finding: Finding, cause: Cause | None) -> str:
    if cause:
        return replace(cause, findings=(finding,)).heading
    return Cause("", (finding,), finding.backend, presumed_owner(finding)).heading


def bug_body(
    finding: Finding, script: str, cause: Cause | None, *, with_appendices: bool = True
) -> str:
    finding = public_finding(finding)
    lead = _EXPECTED.get(finding.check, "The result differs from an independent NumPy reference")
    names = {"cause": cause.id if cause else "", "finding": finding.id}
    found_as = ", ".join(f"{kind} {code(key)}" for kind, key in names.items() if key)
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
        _others(finding),
        *(_appendices(finding) if with_appendices else ()),
        f"Found by poolfuzz {__version__} as {found_as}.",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _workaround(cause: Cause) -> Iterator[str]:
    if found := workaround(cause):
        yield from ("## Workaround", prose(found.summary))
        if found.source:
            yield fenced(found.source, "python")


def _appendices(finding: Finding) -> Iterator[str]:
    if finding.diagnostics.strip():
        yield folded("Diagnostics", fenced(clipped(finding.diagnostics, MOST_DIAGNOSTICS)))
    if len(case := finding.case.dumps()) <= LONGEST_CASE:
        yield folded("The case, for <code>poolfuzz replay</code>", fenced(case, "json"))


def _differences(finding: Finding) -> str:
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


def _others(finding: Finding) -> str:
    body = [list(pair) for pair in finding.history.others.items()]
    return table(["Other backend", "On the same case"], body) if body else ""
