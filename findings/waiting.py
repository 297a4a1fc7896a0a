"""A failure that waits for its experiment, and whether the wait leaves anything in doubt."""

from collections.abc import Iterable
from typing import NamedTuple

from poolfuzz.cases.errors import Undefined
from poolfuzz.cases.features import features
from poolfuzz.cases.model import Case
from poolfuzz.cases.plan import Plan
from poolfuzz.findings.finding import Finding


class Waiting(NamedTuple):
    case: Case
    check: str  # that it failed; empty in an older store

    def looks_marked(self, findings: Iterable[Finding]) -> bool:
        """Whether it has all the essential features of a marked one of its backend's findings.

        A marked fault may fail many times a second, so some of its failures always wait. Those
        do not make a run incomplete. Any other failure does, until it is settled.
        """
        try:
            has = features(Plan(self.case))
        except Undefined:  # an older release queued it; its replay will drop it
            return False
        marked = (each for each in findings if each.state == "known" and not each.is_changed)
        return any(finding.fits(self.check or finding.check, has) for finding in marked)
