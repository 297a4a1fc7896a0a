"""The page's list: each cause with its findings, and what filters and links know them by."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.text import inert
from poolfuzz.reports.frames import family
from poolfuzz.reports.night import Night
from poolfuzz.reports.status import (
    cause_status,
    causeless_status,
    is_triaged,
    joined,
    places,
    status,
)
from poolfuzz.reports.wording import clipped


class Entry(NamedTuple):
    id: str
    status: str
    finding: Finding  # whose evidence it opens to
    keys: dict[str, list[str]]  # each filter's values, and "ids" and "text"
    cause: Cause | None = None
    members: Sequence["Entry"] = ()  # the cause's other findings


FormerIds = dict[str, list[str]]


def entries(night: Night) -> Iterator[Entry]:
    former: FormerIds = {}
    for key, successor in night.aliases.items():
        former.setdefault(successor, []).append(key)
    for cause in night.causes:
        yield _cause(cause, former)
    for finding in night.causeless:
        said = causeless_status(finding)
        keys = _names([finding.id], finding, former) | _filters(said, [finding])
        yield Entry(finding.id, said, finding, keys)


def _cause(cause: Cause, former: FormerIds) -> Entry:
    recent, triaged = {finding.id for finding in joined(cause)}, is_triaged(cause)
    # A lead that was moved to the backend at fault leaves its own sighting to be listed.
    members = [
        Entry(
            finding.id,
            "joined" if finding.id in recent else status(finding.state, triaged),
            finding,
            _names([finding.id], finding, former),
        )
        for finding in cause.findings
        if finding is not cause.lead
    ]
    ids = [cause.id, cause.lead.id] if cause.lead is cause.findings[0] else [cause.id]
    said, lead = cause_status(cause), cause.to_file()
    keys = _names(ids, lead, former) | _filters(said, cause.findings)
    keys |= _keys(priority=[cause.priority], owner=[cause.owner])
    return Entry(cause.id, said, lead, keys, cause, members)


def _names(ids: list[str], finding: Finding, former: FormerIds) -> dict[str, list[str]]:
    said = (finding.note, finding.link, finding.verdict)
    return _keys(
        ids=[name for key in ids for name in (key, *former.get(key, ()))],
        text=filter(None, (finding.title, clipped(finding.detail, 400), *said)),
    )


def _filters(said: str, findings: Sequence[Finding]) -> dict[str, list[str]]:
    ops = [op for finding in findings for op in (finding.op, *finding.ops)]
    return _keys(
        status=[said],
        backend=places(findings),
        check=(finding.check for finding in findings),
        operator=[*ops, *map(family, ops)],
    )


def _keys(**values: Iterable[str]) -> dict[str, list[str]]:
    return {name: list(dict.fromkeys(map(inert, texts))) for name, texts in values.items()}
