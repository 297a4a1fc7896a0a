"""Keeps failures that have no cause yet in the store, so that an interrupted run loses none."""

from dataclasses import replace

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.fuzz.triage.report import Report


class PendingFindings:
    """The store's pending findings. Each stands for a group of similar unexplained failures.

    One is stored for as long as some lane reports that it has such a failure.
    """

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run = store, run
        self._by_lane: dict[str, set[str]] = {}
        self._became: dict[str, str] = {}  # provisional id: finding's id

    def all(self) -> list[Finding]:
        """Returns those of this run's backends and device, whichever run has left them."""
        return list(filter(self._run.covers, self._store.pending()))

    def may_be(self, finding: Finding) -> bool:
        """Returns whether a pending or queued failure has all the finding's essential features."""
        place = (finding.backend, finding.device)
        pending = (each for each in self.all() if each.backend == finding.backend)
        queued = (e.failure for e in self._store.queue() if (e.backend, e.device) == place)
        is_pending = any(finding.fits(each.check, each.features) for each in pending)
        return is_pending or any(waiting.looks_like([finding]) for waiting in queued)

    def orphans(self, lane: str) -> list[Finding]:
        """Returns those of a lane whose process was lost, for its successor to take up."""
        keys = self._by_lane.pop(lane, set())
        return [finding for finding in self.all() if finding.id in keys]

    def update(self, lane: str, report: Report) -> None:
        """Stores those that the lane reports, and retires those that no lane has any more.

        The id of a retired one leads to the finding that it became, if there is one.
        """
        self._became |= report.conclusions.became
        if report.problem and not report.pending:  # a broken lane has not settled them
            return
        before = self._by_lane.get(lane, set()) | report.conclusions.rechecked.keys()
        self._by_lane[lane] = set(report.pending)
        stored = {finding.id: finding for finding in self._store.pending()}
        for finding in filter(None, report.pending.values()):
            first_seen = stored[finding.id].first_seen if finding.id in stored else now()
            dated = replace(finding, first_seen=first_seen)
            self._store.put_pending(dated.with_history(last_seen=now(), updated=now()))
        for key in (before & stored.keys()) - set().union(*self._by_lane.values()):
            successor = self._store.get(self._became[key]) if key in self._became else None
            self._store.retire(key, successor.id if successor else None)
