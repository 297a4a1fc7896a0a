"""The entries of the page's list of causes, with the keys that filters and links use."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.text import inert
from poolfuzz.findings.words import Words
from poolfuzz.reports.frames import family
from poolfuzz.reports.night import Night
from poolfuzz.reports.status import causeless_status, joined, place
from poolfuzz.reports.wording import blame, clipped, reliability, spread


class Sighting(NamedTuple):
    """What the page's filters know of one finding. They must all fit the same finding.

    page.js reads the fields by position.
    """

    backend: str
    check: str
    operators: list[str]  # and their families
    is_open: bool


class Entry(NamedTuple):
    """One card of the list: a cause, another finding of a cause, or a finding with no cause."""

    id: str
    status: str
    finding: Finding  # whose evidence it opens to
    ids: list[str]  # that lead to it
    former_ids: list[str]
    sightings: Sequence[Sighting] = ()
    cause: Cause | None = None
    members: Sequence["Entry"] = ()  # the cause's other findings
    words: Words = Words()  # of its cause
    aside: str = ""  # the phrase at the right of its card, which says where else it fails

    @property
    def keys(self) -> dict[str, Any]:
        """The data by which page.js searches, filters and links to this entry."""
        finding, cause = self.finding, self.cause
        # Whatever a closed card shows can be searched for. page.js adds the ids and the chips.
        searchable = [finding.title, clipped(finding.detail, 400), *self.words, self.aside]
        if cause:
            searchable += [cause.heading, clipped(cause.location or "", 600)]
        if 0 < finding.failures < finding.runs:
            searchable.append(reliability(finding))
        return {
            "status": self.status,
            "priority": cause.priority if cause else "",
            "owner": inert(cause.owner) if cause else "",
            "ids": _inert(self.ids),
            "formerIds": _inert(self.former_ids),
            "text": _inert(filter(None, searchable)),
            "sightings": self.sightings,
        }


FormerIds = dict[str, list[str]]  # by the id that a cause or finding has now


def entries(night: Night) -> Iterator[Entry]:
    """Yields an entry for each cause, and then for each finding that has no cause."""
    former: FormerIds = {}
    for key, successor in night.aliases.items():
        former.setdefault(successor, []).append(key)
    for cause in night.causes:
        yield _cause(cause, former, night.started)
    for finding in night.causeless:
        entry = _finding(finding, causeless_status(finding), former)
        yield entry._replace(sightings=[_sighting(finding)])


def _finding(finding: Finding, status: str, former: FormerIds) -> Entry:
    former_ids = former.get(finding.id, [])
    return Entry(finding.id, status, finding, [finding.id], former_ids, aside=blame(finding))


def _cause(cause: Cause, former: FormerIds, night_started: str) -> Entry:
    recent = {finding.id for finding in joined(cause, night_started)}
    # If the best finding is not on the backend at fault, the lead is a copy of it that is. The
    # original is then listed among the members, and its id leads there.
    members = []
    for finding in cause.findings:
        if finding is not cause.lead:
            status = "joined" if finding.id in recent else cause.state_of(finding)
            members.append(_finding(finding, status, former)._replace(words=cause.words))
    ids = [cause.id, cause.lead.id] if cause.lead is cause.findings[0] else [cause.id]
    former_ids = [name for key in ids for name in former.get(key, ())]
    sightings = list(map(_sighting, cause.findings))
    entry = Entry(cause.id, cause.state, cause.lead, ids, former_ids, sightings)
    aside = spread(cause, night_started)
    return entry._replace(cause=cause, members=members, words=cause.words, aside=aside)


def _sighting(finding: Finding) -> Sighting:
    ops = [finding.op, *finding.ops]
    where = inert(place(finding.backend, finding.device))
    names = _inert([*ops, *map(family, ops)])
    return Sighting(where, inert(finding.check), names, not finding.history.is_fixed)


def _inert(texts: Iterable[str]) -> list[str]:
    """Returns the distinct texts, without control characters."""
    return list(dict.fromkeys(map(inert, texts)))
