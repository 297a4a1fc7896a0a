"""The findings that a lane may match a failure with: the ledger's, and then the catalogue's."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.review.catalogue import catalogue
from poolfuzz.findings.words import Words
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target


@dataclass(frozen=True)
class Briefing:
    """What the ledger tells a lane of the findings on its backend and on that backend's bases."""

    causes: list[Cause] = field(default_factory=list)  # with the findings that may still stand
    unproven: frozenset[str] = frozenset()  # the ids of those findings not yet seen in this run
    refuted: frozenset[str] = frozenset()  # the ids of findings that now pass, or fail otherwise


class Knowledge:
    """A lane's view of the known findings, shared by the examiners of its backend and bases.

    A finding is "recorded" if it came in the last briefing, or the lane has made it since. The
    others come from the catalogue, and are in no store until a failure here confirms them.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        # An experiment may outlast a briefing, and then still asks for its finding's cause.
        self._ever_recorded: dict[str, tuple[Finding, Cause]] = {}
        self.learn(Briefing())

    def learn(self, briefing: Briefing) -> None:
        """Replaces the recorded findings with those of the briefing."""
        self.unproven, self._refuted = set(briefing.unproven), briefing.refuted
        self._recorded = {f.id: (f, cause) for cause in briefing.causes for f in cause.findings}
        self._ever_recorded |= self._recorded

    def add(self, finding: Finding, cause: Cause) -> None:
        """Records a finding at once, since the ledger hears of it only with the next report."""
        entry = (finding, cause.with_findings(finding))
        self._recorded[finding.id] = self._ever_recorded[finding.id] = entry
        self.unproven.discard(finding.id)

    def is_recorded(self, finding: Finding) -> bool:
        return finding.id in self._recorded

    def recorded(self, backend: str) -> list[Finding]:
        return [finding for finding, _ in self._recorded.values() if finding.backend == backend]

    def candidates(self, target: Target) -> list[Finding]:
        """Returns the findings of the target and its bases, in the order to try them.

        All recorded ones come before any that only the catalogue has. Within each part, the
        target's own come first.
        """
        names = [each.name for each in (target, *target.ancestors)]
        findings = [finding for name in names for finding in self.recorded(name)]
        heard_of = self._recorded.keys() | self._refuted
        listed = [finding for finding, _ in self._catalogued.values() if finding.id not in heard_of]
        return findings + [each for name in names for each in listed if each.backend == name]

    def cause_of(self, finding: Finding) -> Cause:
        """Returns the cause of a finding. Raises KeyError if it was never recorded or listed."""
        return (self._ever_recorded.get(finding.id) or self._catalogued[finding.id])[1]

    def has_unsteady_cause(self, finding: Finding) -> bool:
        """Returns whether the finding, or another of its cause, may pass by luck.

        The others count because a fault that crashes in one form may be wrong only now and then in
        another.
        """
        siblings = self.cause_of(finding).findings if self.is_recorded(finding) else ()
        sure = [each for each in (finding, *siblings) if each.is_sure]
        return finding.is_sure and any(each.is_unsteady for each in sure)

    @cached_property
    def _catalogued(self) -> dict[str, tuple[Finding, Cause]]:
        """The catalogue's findings for this backend and its bases, each with its cause, by id.

        They are loaded at the first failure. A cause keeps its id, note and link, but is `new` and
        has no resolution, because the user has not marked it.
        """
        target, versions = self._runner.target, self._runner.worker.versions
        by_id: dict[str, tuple[Finding, Cause]] = {}
        if target.kernel:  # it lists no user's function, and is slow to load
            return by_id
        for each in (target, *target.ancestors):
            for listed in catalogue().on(each.name, each.device, versions):
                words = Words(listed.words.note, listed.words.link)
                cause = replace(listed, state="new", words=words)
                by_id |= {finding.id: (finding, cause) for finding in cause.findings}
        return by_id
