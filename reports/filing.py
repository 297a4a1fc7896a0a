"""The address of an owner's issue form, with a cause's bug report filled in."""

from collections.abc import Iterator
from urllib.parse import quote, urlencode

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.text import inert
from poolfuzz.reports.bug import bug_body
from poolfuzz.reports.escaping import code, one_line

Tracker = tuple[
    str, str, str
]  # a repository on GitHub, an issue form if any, and the field to fill
LONGEST_ADDRESS = 7000  # GitHub refuses one of about 8 kB
LONGEST_TITLE = 256


def issue_form(tracker: Tracker, cause: Cause, script: str) -> str:
    repository, template, field = tracker
    start = {"template": template} if template else {}
    start["title"] = one_line(cause.heading)[:LONGEST_TITLE]
    for body in _bodies(cause, script):
        query = urlencode({**start, field: inert(body)}, quote_via=quote)
        address = f"https://github.com/{repository}/issues/new?{query}"
        if len(address) <= LONGEST_ADDRESS:
            break
    return address


def _bodies(cause: Cause, script: str) -> Iterator[str]:
    """Each is shorter than the one before. A script is never cut."""
    yield bug_body(cause.lead, script, cause)
    yield bug_body(cause.lead, script, cause, with_appendices=False)
    command = code(f"poolfuzz repro {cause.id[:60]} --markdown")
    yield f"The report is too long for a link. Replace this text with the output of {command}."
