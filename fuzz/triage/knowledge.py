"""The findings that a lane may match a failure with: the ledger's, and then the catalogue's."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.review.catalogue import catalogue
from poolfuzz.findings.words import Words
from poolfuzz.fuzz.runtime.runner import Runner


@dataclass(frozen=True)
class Briefing:
    """What the ledger knows of a backend and of those that it builds on."""

    causes: list[Cause] = field(default_factory=list)  # with the findings that may still stand
    unproven: frozenset[str] = frozenset()  # the ids of those that this run has not seen fail
    refuted: frozenset[str] = frozenset()  # of those left out: they pass, or fail in another way


class Knowledge:
    """The examiners of a backend and of its bases share one."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        # An experiment may outlast a briefing, and then still asks for its finding's cause.
        self._ever_recorded: dict[str, tuple[Finding, Cause]] = {}
        self.learn(Briefing())

    def learn(self, briefing: Briefing) -> None:
        self.unproven, self._refuted = set(briefing.unproven), briefing.refuted
        self._recorded = {f.id: (f, cause) for cause in briefing.causes for f in cause.findings}
        self._ever_recorded |= self._recorded

    def add(self, finding: Finding, cause: Cause) -> None:
        """Takes in a conclusion at once, since the ledger hears of it only with the next report."""
        entry = (finding, cause.with_findings(finding))
        self._recorded[finding.id] = self._ever_recorded[finding.id] = entry
        self.unproven.discard(finding.id)

    def is_recorded(self, finding: Finding) -> bool:
        return finding.id in self._recorded

    def recorded(self, backend: str) -> list[Finding]:
        return [finding for finding, _ in self._recorded.values() if finding.backend == backend]

    def candidates(self, backends: Iterable[str]) -> list[Finding]:
        """Backend by backend, all that are recorded before any that only the catalogue has."""
        names = list(backends)
        found = [finding for name in names for finding in self.recorded(name)]
        for name in names:
            for finding, _ in self._catalogued.values():
                is_unheard_of = finding.id not in self._recorded and finding.id not in self._refuted
                if finding.backend == name and is_unheard_of:
                    found.append(finding)
        return found

    def cause_of(self, finding: Finding) -> Cause:
        return (self._ever_recorded.get(finding.id) or self._catalogued[finding.id])[1]

    def has_unsteady_cause(self, finding: Finding) -> bool:
        """What crashes in one form may only now and then be wrong in another."""
        siblings = self.cause_of(finding).findings if self.is_recorded(finding) else ()
        sure = [each for each in (finding, *siblings) if each.is_sure]
        return finding.is_sure and any(each.is_unsteady for each in sure)

    @cached_property
    def _catalogued(self) -> dict[str, tuple[Finding, Cause]]:
        """Loaded at the first failure. It gives a cause its id, note and link, and no state."""
        target, versions = self._runner.target, self._runner.worker.versions
        found: dict[str, tuple[Finding, Cause]] = {}
        for each in (target, *target.ancestors):
            for listed in catalogue().on(each.name, each.device, versions):
                words = Words(listed.words.note, listed.words.link)
                cause = replace(listed, state="new", words=words)
                found |= {finding.id: (finding, cause) for finding in cause.findings}
        return found
