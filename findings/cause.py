"""A cause is what one fix cures. It is what people read, mark and file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import PRIORITIES, Priority, loudness
from poolfuzz.findings.life import ALARMING, STATES, Event, State, after
from poolfuzz.findings.location import Location
from poolfuzz.findings.words import Words

RESOLUTIONS = ("reported", "won't fix", "by design")  # the resolutions that a person can give
# A cause made of several parts takes the first of these states that any part has.
_DECIDING: tuple[State, ...] = ("regressed", "known", "new")
_READING_ORDER = ("regressed", "new", "known", "fixed")


def _weight(finding: Finding) -> tuple[int, ...]:
    """Returns a sort key that is lowest for a sure, silent wrong result that is easy to meet."""
    operator = OPERATORS[finding.op]
    return (
        PRIORITIES.index(finding.priority),
        not finding.reproduced,
        loudness(finding.check, finding.signature),
        operator.is_backward or operator.reads_storage,  # few models call these themselves
        len(finding.essential) + len(finding.case.steps) + len(finding.earlier),
    )


def state_of_whole(findings: Iterable[Finding], parts: Iterable[State]) -> State:
    """Returns the state of a cause with these findings, made of parts in the states `parts`.

    It is fixed exactly when all the findings are. Otherwise regressed outranks known, and known
    outranks new. If every part was fixed and a finding is not, the cause has regressed.
    """
    if all(finding.history.is_fixed for finding in findings):
        return "fixed"
    standing = [state for state in parts if state != "fixed"]
    return min(standing, key=_DECIDING.index, default="regressed")


@dataclass(frozen=True)
class Cause:
    """A fault, with the findings that show it. It is immutable, so methods return copies."""

    id: str
    findings: tuple[Finding, ...]  # at least one; they are put in order, the best to show first
    root: str  # the backend at fault, which those of the findings may build on
    owner: str  # the distribution whose tracker should get the report
    state: State = "new"
    words: Words = field(default_factory=Words)
    updated: str = ""  # when its state last changed: ISO time in UTC
    judged: str = ""  # when a person last marked, merged or split it

    def __post_init__(self) -> None:
        if len(self.findings) > 1:
            object.__setattr__(self, "findings", tuple(sorted(self.findings, key=self._best_first)))

    def _best_first(self, finding: Finding) -> tuple[Any, ...]:
        is_inherited = finding.backend != self.root
        hides_operator = finding.op != finding.evidence.operator
        ranks = (finding.history.is_fixed, is_inherited, hides_operator, _weight(finding))
        return *ranks, finding.backend, finding.id

    def after(self, event: Event, time: str) -> Self:
        """Returns the cause after an event. `time` becomes `updated` only if the state changes."""
        state = after(self.state, event)
        return self if state == self.state else replace(self, state=state, updated=time)

    def finding(self, key: str) -> Finding | None:
        return next((each for each in self.findings if each.id == key), None)

    def with_findings(self, *findings: Finding) -> Self:
        """Returns the cause with these findings added, each replacing any with its id."""
        by_id = {each.id: each for each in (*self.findings, *findings)}
        return replace(self, findings=tuple(by_id.values()))

    def absorbing(self, other: "Cause") -> Self:
        """Returns the cause with the other's findings too, and its words where this has none."""
        both = self.with_findings(*other.findings)
        return replace(
            both,
            state=state_of_whole(both.findings, (self.state, other.state)),
            words=self.words.over(other.words),
            updated=max(self.updated, other.updated),
            judged=max(self.judged, other.judged),
        )

    def only(self, keep: Callable[[Finding], bool]) -> Self | None:
        """Returns the cause with only the findings that `keep` accepts, or None if it accepts none.

        The result is fixed if all of those are, whatever the state of the whole cause.
        """
        kept = tuple(filter(keep, self.findings))
        if len(kept) == len(self.findings):
            return self
        if not kept:
            return None
        is_fixed = all(each.history.is_fixed for each in kept)
        return replace(self, findings=kept, state="fixed" if is_fixed else self.state)

    def state_of(self, finding: Finding) -> State:
        """Returns the state for one finding, since one backend may be mended before the others."""
        return "fixed" if finding.history.is_fixed else self.state

    @cached_property
    def lead(self) -> Finding:
        """The finding to file: on the backend that is at fault."""
        return self.at_root(self.findings[0])

    def at_root(self, finding: Finding) -> Finding:
        """Returns the finding as if it were of the backend at fault, where it was seen too."""
        if finding.backend == self.root:
            return finding
        others = {**finding.history.others, finding.backend: f"fail: {finding.check}"}
        others.pop(self.root, None)
        return replace(finding, backend=self.root).with_history(others=others)

    @property
    def operator(self) -> str:
        """The operator at fault."""
        return self.lead.evidence.operator

    @property
    def repaired(self) -> Finding | None:
        """The best of its findings that passes with a repair, which is then the workaround."""
        return next((each for each in self.findings if each.evidence.repair), None)

    @property
    def repair(self) -> str | None:
        return self.repaired.evidence.repair if self.repaired else None

    @property
    def located(self) -> Location | None:
        """The location of the best of its findings that has one. A bisected one is preferred."""
        locations = [f.location for f in self.findings if f.location and f.location.summary]
        return min(locations, key=lambda each: (each.is_partial, not each.stage), default=None)

    @property
    def location(self) -> str | None:
        """Where the fault lies in its owner's code, on one line, or None if that is not known."""
        return self.located.summary if self.located else None

    @property
    def title(self) -> str:
        return self.lead.title

    @property
    def version(self) -> str:
        return self.lead.versions.get(self.owner, "")

    @property
    def heading(self) -> str:
        return f"{self.owner} {self.version}".strip() + f": {self.title}"

    @cached_property
    def priority(self) -> Priority:
        standing = [finding for finding in self.findings if not finding.history.is_fixed]
        return min((f.priority for f in standing or self.findings), key=PRIORITIES.index)

    @property
    def reproduced(self) -> bool:
        return any(finding.reproduced for finding in self.findings)

    @property
    def backends(self) -> list[str]:
        return sorted({finding.backend for finding in self.findings})

    @property
    def ops(self) -> list[str]:
        return sorted({op for finding in self.findings for op in finding.ops})

    @property
    def hits(self) -> int:
        return sum(finding.history.hits for finding in self.findings)

    def is_alarming(self, least: Priority = "low") -> bool:
        """Returns whether it is new or regressed, and has at least the priority `least`."""
        is_important = PRIORITIES.index(self.priority) <= PRIORITIES.index(least)
        return self.state in ALARMING and is_important

    @cached_property
    def rank(self) -> tuple[Any, ...]:
        """A sort key that puts the most important cause first."""
        urgency = PRIORITIES.index(self.priority), _READING_ORDER.index(self.state)
        return self.state == "fixed", *urgency, _weight(self.lead), -self.hits, self.id

    def to_record(self) -> dict[str, Any]:
        """Returns the cause as the store keeps it. Its findings are records of their own."""
        names = ("id", "root", "owner", "state", "updated", "judged")
        return {name: getattr(self, name) for name in names} | {"words": self.words._asdict()}

    @classmethod
    def from_record(cls, data: dict[str, Any], findings: tuple[Finding, ...]) -> Self:
        if data["state"] not in STATES:
            raise ValueError("its state is none that a cause can have")
        return cls(**{**data, "findings": findings, "words": Words(**data["words"])})

    def to_json(self) -> dict[str, Any]:
        """Returns the cause as `--json` prints it, with only the ids of its findings."""
        names = ("id", "title", "owner", "priority", "state", "backends", "ops", "reproduced")
        facts = {name: getattr(self, name) for name in (*names, "operator", "repair", "location")}
        return facts | self.words._asdict() | {"findings": [each.id for each in self.findings]}

    def findings_json(self) -> list[dict[str, Any]]:
        """Returns each finding as `--json` prints it, with what it takes from its cause."""
        shared = {"cause": self.id, "root": self.root, "owner": self.owner} | self.words._asdict()
        return [each.to_json() | shared | {"state": self.state_of(each)} for each in self.findings]


def ranked(causes: Iterable[Cause]) -> list[Cause]:
    """Returns the causes with the most important first."""
    return sorted(causes, key=lambda cause: cause.rank)


def news_first(causes: Iterable[Cause]) -> list[Cause]:
    """Returns the new and regressed causes first, and otherwise keeps their order."""
    return sorted(causes, key=lambda cause: not cause.is_alarming())
