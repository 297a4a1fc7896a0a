"""A finding's life: what a campaign's reports mean for the store."""

from collections.abc import Callable
from dataclasses import replace

from poolfuzz.cases.features import features
from poolfuzz.cases.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.known import Known
from poolfuzz.findings.store import Store, now
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.report import Report


class Ledger:
    """Everything is stored before it is announced."""

    def __init__(
        self, store: Store, known: Known, device: str, announce: Callable[[Finding], None]
    ) -> None:
        self.store, self.known, self.device, self.announce = store, known, device, announce
        self.findings: dict[str, Finding] = {}  # of this campaign's backends, on its device
        self.changed: set[str] = set()  # the ids whose state this campaign has changed
        self._pending: dict[str, set[str]] = {}  # by lane
        self._became: dict[str, str] = {}
        self._stored = [finding for finding in store.findings() if finding.device == device]

    def open(self, backend: str, versions: dict[str, str]) -> list[Finding]:
        """The backend's stored and known findings, which the campaign replays first."""
        own = {finding.id: finding for finding in self._stored if finding.backend == backend}
        for fault in self.known.faults:
            if fault.scope.covers(backend, self.device, versions):
                entry = fault.finding
                finding = own.setdefault(
                    entry.id, replace(entry, device=self.device, first_seen=now(), hits=0)
                )
                finding.note, finding.link = entry.note or finding.note, entry.link or finding.link
                finding.ops = sorted({*finding.ops, *entry.ops})
        self.findings |= own
        return list(own.values())

    def standing(self, backend: str) -> list[Finding]:
        return [
            f
            for f in self.findings.values()
            if f.backend == backend and f.minimized and f.state != "fixed"
        ]

    def orphans(self, lane: str) -> list[Finding]:
        """The pending findings of a lane that was lost, for its successor to take up."""
        return [self.findings[key] for key in self._pending.pop(lane, ()) if key in self.findings]

    def record(self, lane: str, backend: str, report: Report) -> None:
        news: list[Finding] = []
        with self.store.transaction():
            for key, verdict in report.stored.items():
                news += self._replayed(self.findings[key], verdict, report.tally.versions)
            for finding in report.conclusions.findings:
                news += self._minimized(finding)
            self._became |= report.conclusions.became
            touched = {}
            for key, op in report.conclusions.hits:
                if hit := self._current(key):
                    hit.hits, hit.last_seen, hit.ops = hit.hits + 1, now(), sorted({*hit.ops, op})
                    touched[hit.id] = hit
            for key, verdict_text in report.foreign.items():
                if compared := self.findings.get(key):
                    compared.others[backend] = verdict_text
                    touched[key] = compared
            for finding in touched.values():
                self._save(finding)
            if not report.problem or report.pending:
                self._update_pending(lane, report)
        for finding in news:
            self.announce(finding)

    def _current(self, key: str) -> Finding | None:
        while key not in self.findings and key in self._became:
            key = self._became[key]
        return self.findings.get(key)

    def _save(self, finding: Finding) -> None:
        if other := self.store.get(
            finding.id
        ):  # a second campaign, or a person, may have added to it
            finding.ops, finding.others = (
                sorted({*finding.ops, *other.ops}),
                {**other.others, **finding.others},
            )
            finding.note, finding.link = finding.note or other.note, finding.link or other.link
        self.findings[finding.id] = finding
        self.store.put(finding)

    def _retire(self, key: str, successor: Finding | None) -> None:
        del self.findings[key]
        self.store.retire(key, successor.id if successor else None)
        if successor:
            self._became[key] = successor.id

    def _replayed(
        self, finding: Finding, verdict: Verdict, versions: dict[str, str]
    ) -> list[Finding]:
        before = finding.state
        if verdict.mismatch:
            if finding.id not in self.changed:
                finding.state = "regressed" if before == "fixed" else "known"
            finding.last_seen, finding.versions = now(), versions
            if verdict.check == finding.check:
                found = verdict.mismatch
                finding.detail, finding.excerpt, finding.diagnostics = (
                    found.detail,
                    found.excerpt,
                    found.diagnostics,
                )
        elif not finding.minimized:
            self._retire(finding.id, None)
            return []
        elif verdict.status == "pass":
            finding.state = "fixed"
        elif before != "fixed":  # a backend that has dropped the operator has not mended it
            finding.state = "known"
        finding.updated = now()
        self._save(finding)
        if finding.state == before or finding.state == "known":
            return []
        self.changed.add(finding.id)
        return [finding]

    def _minimized(self, finding: Finding) -> list[Finding]:
        has = features(Plan(finding.case))
        standing = self.standing(finding.backend)
        # Another lane may have got there first.
        if same := next(
            (f for f in standing if f.id == finding.id or f.fits(finding.check, has)), None
        ):
            if same.id != finding.id:
                self._became[finding.id] = same.id
            same.ops = sorted({*same.ops, *finding.ops})
            return []
        old = self.findings.get(finding.id)
        finding.first_seen = finding.last_seen = finding.updated = now()
        if old:
            finding = replace(finding, state="regressed", first_seen=old.first_seen, hits=old.hits)
        for narrower in standing:  # found a moment ago, and now seen to be a special case of this
            if narrower.state == "new" and finding.fits(
                narrower.check, features(Plan(narrower.case))
            ):
                finding.ops = sorted({*finding.ops, *narrower.ops})
                finding.hits += narrower.hits
                finding.found_after_seconds = min(
                    finding.found_after_seconds, narrower.found_after_seconds
                )
                self._retire(narrower.id, finding)
        self._became.pop(finding.id, None)
        self._save(finding)
        self.changed.add(finding.id)
        return [finding]

    def _update_pending(self, lane: str, report: Report) -> None:
        before = self._pending.get(lane, set()) | {
            k for k in report.stored if k in self.findings and not self.findings[k].minimized
        }
        self._pending[lane] = set(report.pending)
        for finding in filter(None, report.pending.values()):
            old = self.findings.get(finding.id)
            finding.first_seen = old.first_seen if old else now()
            finding.last_seen = finding.updated = now()
            finding.state = old.state if old else "new"
            self.changed.add(finding.id)
            self._save(finding)
        for key in before - set().union(*self._pending.values()):
            if key in self.findings:
                self._retire(key, self._current(self._became.get(key, "")))
