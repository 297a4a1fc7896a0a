"""A failure that has not been examined yet, and whether that makes a run incomplete."""

from collections.abc import Iterable
from typing import NamedTuple

from poolfuzz.cases.features.extract import features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding


class Waiting(NamedTuple):
    """What is kept of a failure in the store's queue: enough to replay it."""

    case: Case
    check: str  # that it failed; empty in an older store

    def looks_marked(self, causes: Iterable[Cause]) -> bool:
        """Returns whether it has the essential features of a marked finding that still fails.

        Give the causes with only their findings on its backend and device.

        A marked fault may fail many times a second, so some of its failures always wait. Those
        do not make a run incomplete. Any other failure does, until it is settled.
        """
        marked = (each for cause in causes if cause.state == "known" for each in cause.findings)
        return self.looks_like(finding for finding in marked if not finding.history.is_refuted)

    def looks_like(self, findings: Iterable[Finding]) -> bool:
        """Returns whether it has all the essential features of one of these findings."""
        try:
            present = features(Plan(self.case))
        except Undefined:  # an older release queued it; its replay will drop it
            return False
        return any(finding.fits(self.check or finding.check, present) for finding in findings)
