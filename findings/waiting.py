"""A failure that waits for its experiment, and whether the wait leaves anything in doubt."""

from collections.abc import Iterable
from typing import NamedTuple

from poolfuzz.cases.features.extract import features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding


class Waiting(NamedTuple):
    case: Case
    check: str  # that it failed; empty in an older store

    def looks_marked(self, causes: Iterable[Cause]) -> bool:
        """Whether it has all the essential features of a standing finding of a marked cause.

        Give the causes with only their findings on its backend and device.

        A marked fault may fail many times a second, so some of its failures always wait. Those
        do not make a run incomplete. Any other failure does, until it is settled.
        """
        marked = (each for cause in causes if cause.state == "known" for each in cause.findings)
        return self.looks_like(
            f for f in marked if not (f.history.is_fixed or f.history.is_changed)
        )

    def looks_like(self, findings: Iterable[Finding]) -> bool:
        """Whether it has all the essential features of one of these."""
        try:
            has = features(Plan(self.case))
        except Undefined:  # an older release queued it; its replay will drop it
            return False
        return any(finding.fits(self.check or finding.check, has) for finding in findings)
