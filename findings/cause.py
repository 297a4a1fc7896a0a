"""A cause is what one fix cures. It is read off the findings that share its id."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from poolfuzz.cases.operators import OPERATORS
from poolfuzz.findings.finding import ALARMING, Finding, State
from poolfuzz.findings.identity import PRIORITIES, Priority, split_id

VERDICTS = ("reported", "won't fix", "by design")
# One finding that was marked makes its cause known, however many new ones join it.
_DECIDING: tuple[State, ...] = ("regressed", "known", "new", "fixed")
_READING_ORDER = ("regressed", "new", "known", "fixed")
_LOUDNESS = {"crash": 1, "hang": 1, "rejects-valid": 2, "accepts-invalid": 3, "layout": 3}


def _weight(finding: Finding) -> tuple[int, ...]:
    """Lower is worse: a sure and silent wrong result that takes little to meet."""
    operator = OPERATORS[finding.op]
    return (
        PRIORITIES.index(finding.priority),
        not finding.reproduced,
        _LOUDNESS.get(finding.check, 0),
        operator.role == "backward" or operator.reads_storage,  # few models call these themselves
        len(finding.essential) + len(finding.case.steps) + len(finding.earlier),
    )


@dataclass(frozen=True)
class Cause:
    id: str
    findings: tuple[Finding, ...]  # the one that shows it best comes first

    @cached_property
    def lead(self) -> Finding:
        """The finding to file: on the backend that is at fault."""
        return self.findings[0].at_root()

    @property
    def title(self) -> str:
        return self.lead.title

    @property
    def owner(self) -> str:
        return self.lead.owner_name

    @property
    def version(self) -> str:
        return self.lead.versions.get(self.owner, "")

    @property
    def heading(self) -> str:
        return f"{self.owner} {self.version}".strip() + f": {self.title}"

    @cached_property
    def priority(self) -> Priority:
        standing = [finding for finding in self.findings if finding.state != "fixed"]
        return min((f.priority for f in standing or self.findings), key=PRIORITIES.index)

    @property
    def state(self) -> State:
        return min((finding.state for finding in self.findings), key=_DECIDING.index)

    @property
    def reproduced(self) -> bool:
        return any(finding.reproduced for finding in self.findings)

    @property
    def backends(self) -> list[str]:
        return sorted({finding.backend for finding in self.findings})

    @property
    def ops(self) -> list[str]:
        return sorted({op for finding in self.findings for op in (finding.op, *finding.ops)})

    @property
    def hits(self) -> int:
        return sum(finding.hits for finding in self.findings)

    @property
    def note(self) -> str:
        return self._said("note")

    @property
    def link(self) -> str:
        return self._said("link")

    @property
    def verdict(self) -> str:
        return self._said("verdict")

    def _said(self, name: str) -> str:
        return next(filter(None, (getattr(finding, name) for finding in self.findings)), "")

    def is_alarming(self, least: Priority = "low") -> bool:
        is_important = PRIORITIES.index(self.priority) <= PRIORITIES.index(least)
        return self.state in ALARMING and is_important

    def is_regrouping_of(self, key: str, aliases: Mapping[str, str]) -> bool:
        """Whether its store has merged the cause with this id into it, or split it from that."""
        is_split = any(self.id == split_id(key, finding.id) for finding in self.findings)
        return is_split or aliases.get(key) == self.id

    def to_file(self) -> Finding:
        """The lead, with all that is known of the cause."""
        said = {name: self._said(name) for name in ("note", "link", "verdict")}
        return replace(self.lead, **said)  # type: ignore[arg-type]

    def to_json(self) -> dict[str, Any]:
        names = ("id", "title", "owner", "priority", "state", "backends", "ops", "reproduced")
        facts = {name: getattr(self, name) for name in (*names, "note", "link", "verdict")}
        return facts | {"findings": [finding.id for finding in self.findings]}


def _best_first(finding: Finding) -> tuple[Any, ...]:
    is_inherited = finding.root not in ("", finding.backend)
    return finding.state == "fixed", is_inherited, _weight(finding), finding.backend, finding.id


def _most_important_first(cause: Cause) -> tuple[Any, ...]:
    urgency = PRIORITIES.index(cause.priority), _READING_ORDER.index(cause.state)
    return cause.state == "fixed", *urgency, _weight(cause.lead), -cause.hits, cause.id


def causes_of(findings: Iterable[Finding]) -> list[Cause]:
    """The most important first. A pending finding has no cause yet."""
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.minimized:
            groups.setdefault(finding.cause_id, []).append(finding)
    found = (Cause(key, tuple(sorted(own, key=_best_first))) for key, own in groups.items())
    return sorted(found, key=_most_important_first)


def news_first(causes: Iterable[Cause]) -> list[Cause]:
    return sorted(causes, key=lambda cause: not cause.is_alarming())
