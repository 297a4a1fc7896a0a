"""One finding as a Markdown bug report: to paste in a tracker, or as a link to its issue form."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from poolfuzz import __version__
from poolfuzz.backends import registry
from poolfuzz.backends.traits import Tracker
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.privacy import public_cause, public_finding
from poolfuzz.findings.words import Words
from poolfuzz.findings.workaround import workaround
from poolfuzz.reports import filing
from poolfuzz.reports.escaping import code, fenced, folded, linked, one_line, prose, table
from poolfuzz.reports.excerpt import elements
from poolfuzz.reports.explanations import explanations
from poolfuzz.reports.status import presumed_owner
from poolfuzz.reports.wording import NOT_REPRODUCED, clipped, reliability, why_unreduced

MOST_ELEMENTS = 8
MOST_DIAGNOSTICS = 30_000  # GitHub refuses an issue of more than 65,536 characters
LONGEST_CASE = LONGEST_TRACEBACK = 10_000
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
    cause = cause or Cause("", (finding,), finding.backend, presumed_owner(finding))
    heading = replace(cause, findings=(finding,)).heading
    tracker = registry.tracker_for(cause.root, cause.owner)
    return f"# {prose(heading)}\n\n{bug_body(finding, script, cause, tracker)}"


def bug_body(
    finding: Finding,
    script: str,
    cause: Cause,
    tracker: Tracker | None,
    *,
    with_appendices: bool = True,
) -> str:
    """Returns the report without its title, under the headings of the tracker's form.

    It has none of the user's private paths. The appendices are the traceback, the diagnostics and
    the case's JSON. A link to an issue form may have no room for them.
    """
    finding, cause = public_finding(finding), public_cause(cause)
    description, reproducing, logs, versions = (tracker or Tracker("")).headings
    found_as = f"finding {code(finding.id)}"
    if cause.id:
        found_as = f"cause {code(cause.id)}, {found_as}"
    parts = [
        "" if finding.reproduced else f"**This failure was not reproduced.** {NOT_REPRODUCED}",
        filing.checklist(finding, cause, tracker),
        *_section(description, _description(finding, cause)),
        *_section(reproducing, _reproduction(finding, script)),
        *_workaround(cause),
        *_section("Circumstances", _circumstances(finding, cause.words)),
        *_section(logs, _logs(finding) if with_appendices else ()),
        *(_replayable(finding) if with_appendices else ()),
        *_section(versions, _versions(finding, tracker)),
        f"Found by poolfuzz {__version__} as {found_as}.",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _section(heading: str, paragraphs: Iterable[str]) -> list[str]:
    """Returns the paragraphs, after their heading if there are both."""
    body = list(filter(None, paragraphs))
    return [f"## {heading}", *body] if heading and body else body


def _description(finding: Finding, cause: Cause) -> Iterator[str]:
    lead = _EXPECTED.get(finding.check, "The result differs from an independent NumPy reference")
    yield f"{lead}:\n\n{fenced(clipped(finding.detail, 2000))}" if finding.detail else f"{lead}."
    yield _differences(finding)
    yield prose(" ".join(explanations(finding)))
    if location := cause.location or (finding.location and finding.location.summary):
        yield f"Location: {code(location)}"


def _reproduction(finding: Finding, script: str) -> Iterator[str]:
    if finding.reproduced:
        yield "This script fails while the fault is there, and passes once it is fixed."
    else:
        yield "This script makes the call that failed. It may pass even while the fault is there."
    yield fenced(script, "python")


def _workaround(cause: Cause) -> Iterator[str]:
    if advice := workaround(cause):
        yield from ("## Workaround", prose(advice.summary))
        if advice.source:
            yield fenced(advice.source, "python")


def _logs(finding: Finding) -> Iterator[str]:
    if finding.location and finding.location.traceback:
        yield fenced(clipped(finding.location.traceback, LONGEST_TRACEBACK))
    if finding.diagnostics.strip():
        yield folded("Diagnostics", fenced(clipped(finding.diagnostics, MOST_DIAGNOSTICS)))


def _replayable(finding: Finding) -> Iterator[str]:
    if len(case := finding.case.dumps()) <= LONGEST_CASE:
        yield folded("The case, for <code>poolfuzz replay</code>", fenced(case, "json"))


def _differences(finding: Finding) -> str:
    """Returns a table of the first wrong elements, or an empty text if there are under two."""
    wrong = [each for each in elements(finding.excerpt) if each.wrong][:MOST_ELEMENTS]
    if len(wrong) < 2:  # the detail has named the first
        return ""
    body = [[", ".join(map(str, each.position)), each.expected, each.observed] for each in wrong]
    return table(["Element", "Expected", "Observed"], body)


def _circumstances(finding: Finding, words: Words) -> Iterator[str]:
    essential = ", ".join(map(code, finding.essential)) or "nothing; the plainest call fails"
    unreduced = why_unreduced(finding)
    facts = {
        "Backend": prose(finding.backend),
        "Device": prose(finding.device),
        "Fails": "" if finding.is_only_listed else reliability(finding),
        "Essential": f"not known; {unreduced}" if unreduced else essential,
        "Also seen in": ", ".join(code(op) for op in finding.ops if op != finding.op),
        "Verdict": prose(words.verdict),
        "Note": prose(words.note),
        "See": linked(words.link),
    }
    yield _listed(facts)
    if others := [list(pair) for pair in finding.history.others.items()]:
        yield table(["Other backend", "On the same case"], others)


def _versions(finding: Finding, tracker: Tracker | None) -> Iterator[str]:
    facts = {
        "Packages": prose(text.versions(finding.versions)),
        "Platform": prose(finding.platform),
        "Environment": code(finding.python),
    }
    yield _listed(facts)
    if tracker and tracker.environment:
        yield f"The output of {filing.environment_command(tracker, finding)}:"


def _listed(facts: dict[str, str]) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in facts.items() if value)


def issue_form(tracker: Tracker, cause: Cause, script: str) -> str:
    """Returns the address of a new issue on GitHub, with as much of the report as fits in it.

    If the tracker's form has no `field` that a link can fill in, it gets only the title.
    """
    query = filing.form_query(tracker) | {"title": one_line(cause.heading)[:LONGEST_TITLE]}
    address = filing.address(tracker, "issues/new", query)
    for body in _bodies(cause, script, tracker) if tracker.field else ():
        address = filing.address(tracker, "issues/new", query | {tracker.field: text.inert(body)})
        if len(address) <= LONGEST_ADDRESS:
            break
    return address


def _bodies(cause: Cause, script: str, tracker: Tracker) -> Iterator[str]:
    """Yields ever shorter versions of the report. A script is left out rather than cut."""
    yield bug_body(cause.lead, script, cause, tracker)
    yield bug_body(cause.lead, script, cause, tracker, with_appendices=False)
    command = code(f"poolfuzz repro {cause.id[:60]} --markdown")
    yield f"The report is too long for a link. Replace this text with the output of {command}."
