"""A finding's life, and its cause's: what a campaign's reports mean for the store."""

from collections.abc import Callable
from dataclasses import replace

from poolfuzz.cases.model import Case
from poolfuzz.findings.cause import Cause, causes_of
from poolfuzz.findings.finding import ALARMING, Finding, State
from poolfuzz.findings.identity import digest
from poolfuzz.findings.known import Known
from poolfuzz.findings.run import Run
from poolfuzz.findings.store import Queued, Store, now
from poolfuzz.findings.support import LOST, is_lost_support
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.explain import covering
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.fuzz.triage.witnesses import Witnesses

_WHAT_PEOPLE_SAY = ("note", "link", "verdict")


def _take_words(finding: Finding, *sources: Finding) -> None:
    """Each from the first source that has it."""
    for name in _WHAT_PEOPLE_SAY:
        setattr(finding, name, next(filter(None, (getattr(each, name) for each in sources)), ""))


class Ledger:
    """Everything is stored before it is announced."""

    def __init__(
        self, store: Store, known: Known, run: Run, announce: Callable[[Finding], None]
    ) -> None:
        self.store, self.known, self.run, self.announce = store, known, run, announce
        self.findings: dict[str, Finding] = {}  # of this campaign's backends, on its device
        self.changed: set[str] = set()  # the ids whose state this campaign has changed
        self.spread: dict[str, set[str]] = {}  # by known cause: its further backends and operators
        self.unsupported: set[str] = set()  # the open findings whose cases could not be run
        self.witnesses: dict[str, Witnesses] = {}  # by backend
        self._opened: set[str] = set()
        self._others = {finding.id: finding for finding in store.findings()}  # not replayed
        self._pending: dict[str, set[str]] = {}  # by lane
        self._became: dict[str, str] = {}
        self._absorbed: dict[str, Finding] = {}  # by a former cause: a finding of its successor
        self._regrouped: set[str] = set()

    def causes(self) -> list[Cause]:
        return causes_of(self.findings.values())

    def open(self, target: Target, versions: dict[str, str]) -> list[Finding]:
        """The backend's stored and known findings, which the campaign replays first."""
        for each in (target, *target.ancestors):
            self._read_known(each, versions, is_run=each is target)
        place = (target.name, target.device)
        own = [f for f in self._others.values() if (f.backend, f.device) == place]
        self.findings |= {finding.id: self._others.pop(finding.id) for finding in own}
        self._opened.add(target.name)
        self.witnesses[target.name] = Witnesses(self.store, self.run, target.name)
        return own

    def _read_known(self, target: Target, versions: dict[str, str], is_run: bool) -> None:
        if not is_run and target.name in self.run.backends:
            return
        if is_run:
            self.run.notices += self.known.notices(target.name, target.device, versions)
        for fault in self.known.faults:
            if not fault.scope.covers(target.name, target.device, versions):
                continue
            entry = replace(fault.finding, device=target.device, first_seen=now(), hits=0)
            entry.is_imported = True
            finding = self._others.get(entry.id)
            finding = finding if finding and finding.device == entry.device else entry
            finding = finding.in_cause_of(entry) if entry.cause else finding
            _take_words(finding, entry, finding)
            finding.ops, finding.is_listed = sorted({*finding.ops, *entry.ops}), True
            self._others[entry.id] = finding

    def queued(self, backend: str) -> dict[str, Case]:
        place = (backend, self.run.device)
        return {e.id: e.case for e in self.store.queue() if (e.backend, e.device) == place}

    def standing(self, *backends: str) -> list[Finding]:
        """What may explain a failure on these backends."""
        unopened = (f for f in self._others.values() if f.backend not in self._opened)
        return [
            f
            for f in (*self.findings.values(), *unopened)
            if f.backend in backends and f.minimized and f.state != "fixed"
            if not f.is_changed and not is_lost_support(f)
        ]

    def orphans(self, lane: str) -> list[Finding]:
        """The pending findings of a lane that was lost, for its successor to take up."""
        return [self.findings[key] for key in self._pending.pop(lane, ()) if key in self.findings]

    def record(self, lane: str, backend: str, report: Report) -> None:
        news: list[Finding] = []
        with self.store.transaction():
            for key, verdict in report.stored.items():
                self.findings[key].is_changed = key in report.changed
                news += self._replayed(self.findings[key], verdict, report)
            for finding in report.conclusions.findings:
                if finding.backend in self._opened and finding.device == self.run.device:
                    news += self._minimized(finding)
            for finding in report.conclusions.regrouped:
                self._regroup(finding)
            for key, lost in report.losses.items():
                news += self._lost(lost, self.witnesses[backend].last_passed(key)) if lost else []
            if report.witnesses:
                self.witnesses[backend].add(report.witnesses)
            self._became |= report.conclusions.became
            self._count(backend, report)
            if not report.problem or report.pending:
                self._update_pending(lane, report)
            for key, case in report.queued.items():
                self.store.enqueue(Queued(key, self.run.id, backend, self.run.device, case))
            for key in report.settled:
                self.store.dequeue(key)
        for finding in news:
            self.announce(finding)

    def _count(self, backend: str, report: Report) -> None:
        touched = {}
        for key, op in report.conclusions.hits:
            if hit := self._current(key):
                if hit.state == "known" and op not in (hit.op, *hit.ops):
                    self.spread.setdefault(hit.cause_id, set()).add(op)
                hit.hits, hit.last_seen, hit.ops = hit.hits + 1, now(), sorted({*hit.ops, op})
                touched[hit.id] = hit
        for key, verdict_text in report.foreign.items():
            if compared := self.findings.get(key):
                compared.others[backend] = verdict_text
                touched[key] = compared
        for finding in touched.values():
            self._save(finding)

    def _current(self, key: str) -> Finding | None:
        while key not in self.findings and key in self._became:
            key = self._became[key]
        return self.findings.get(key)

    def _save(self, finding: Finding) -> None:
        if other := self.store.get(finding.id):  # a person or a campaign may have added to it
            finding.ops = sorted({*finding.ops, *other.ops})
            finding.others = {**other.others, **finding.others}
            finding.is_listed |= other.is_listed
            finding.is_imported |= other.is_imported
            _take_words(finding, finding, other)
        self.findings[finding.id] = finding
        self.store.put(finding)

    def _retire(self, key: str, successor: Finding | None) -> None:
        del self.findings[key]
        self.store.retire(key, successor.id if successor else None)
        if successor:
            self._became[key] = successor.id

    def _replayed(self, finding: Finding, verdict: Verdict, report: Report) -> list[Finding]:
        before = finding.state
        if found := verdict.mismatch:
            if finding.id not in self.changed:
                finding.state = "regressed" if before == "fixed" else "known"
            finding.last_seen, finding.versions = now(), report.tally.versions
            finding.platform, finding.python = report.platform, report.python
            finding.preload = finding.preload if report.preload is None else report.preload
            if found.check == finding.check and not finding.is_changed:
                finding.detail, finding.excerpt = found.detail, found.excerpt
                finding.diagnostics, finding.error = found.diagnostics, verdict.error
        elif not finding.minimized:
            self._retire(finding.id, None)
            return []
        elif verdict.status == "pass" and finding.reproduced:
            finding.state = "fixed"
        elif verdict.status == "unsupported" and is_lost_support(finding):
            finding.state, finding.last_seen = "regressed" if before == "fixed" else "known", now()
        elif before != "fixed":  # a backend that has dropped the operator has not mended it
            finding.state = "known"
            self.unsupported |= {finding.id} if verdict.status == "unsupported" else set()
        finding.updated = now()
        self._save(finding)
        if finding.state == before or finding.state == "known":
            return []
        self.changed.add(finding.id)
        return [finding]

    def _lost(self, finding: Finding, last_passed: str) -> list[Finding]:
        """Losses that are put in the same words, and may have come together, have one cause."""
        if finding.id in self.findings:  # its replay has settled its state
            return []
        alike = [
            each
            for each in self.findings.values()
            if (each.backend, each.error) == (finding.backend, finding.error)
            and each.state != "fixed"
            and each.first_seen > last_passed
        ]
        finding.cause = alike[0].cause_id if alike else digest(LOST, finding.id)
        finding.state = alike[0].state if alike else "regressed"
        finding.first_seen = finding.last_seen = finding.updated = now()
        self._save(finding)
        self.changed.add(finding.id)
        return [finding]

    def _minimized(self, finding: Finding) -> list[Finding]:
        finding = self._renamed(finding)
        if same := covering(finding, self.standing(finding.backend)):  # another lane was first
            if same.id != finding.id:
                self._became[finding.id] = same.id
            if not self._siblings(finding):
                self._absorbed[finding.cause_id] = same
            same.ops = sorted({*same.ops, *finding.ops})
            return []
        finding.first_seen = finding.last_seen = finding.updated = now()
        if old := self.findings.get(finding.id):  # it was fixed, or failed in another way
            finding = replace(finding, state="regressed", first_seen=old.first_seen, hits=old.hits)
            finding = finding.in_cause_of(old) if old.root == finding.root else finding
        else:
            finding.state = _joining(siblings := self._siblings(finding))
            _take_words(finding, finding, *siblings)
            # Its cause may be listed for another backend, which this store has not run.
            finding.is_listed = any(each.is_listed for each in siblings)
            finding.is_imported = bool(siblings) and all(each.is_imported for each in siblings)
        if finding.state == "known":
            self.spread.setdefault(finding.cause_id, set()).add(finding.backend)
        self._became.pop(finding.id, None)
        self._save(finding)
        self.changed.add(finding.id)
        fresh = [f for f in self.standing(finding.backend) if f.state == "new"]
        for narrower in self._absorb_narrower(finding, fresh):
            finding.ops = sorted({*finding.ops, *narrower.ops})
            finding.hits += narrower.hits
            first = min(finding.found_after_seconds, narrower.found_after_seconds)
            finding.found_after_seconds = first
            self._retire(narrower.id, finding)
            self._save(finding)
        return [finding]

    def _regroup(self, attributed: Finding) -> None:
        if (finding := self.findings.get(attributed.id)) is None:
            return
        former = finding.cause_id
        finding = replace(finding, error=attributed.error, observed=attributed.observed)
        finding = finding.in_cause_of(self._renamed(attributed))
        peers = [
            each
            for each in self.standing(finding.backend)
            if each.root == finding.root and each.state not in ALARMING and each.id != finding.id
        ]
        if finding.root == finding.backend and (by := covering(finding, peers)):
            finding = finding.in_cause_of(by)
        self._save(finding)
        self._absorb(former, finding)
        self._absorb_narrower(finding, [each for each in peers if each.id in self._regrouped])
        self._regrouped.add(finding.id)

    def _siblings(self, finding: Finding) -> list[Finding]:
        everything = (*self.findings.values(), *self._others.values())
        return [each for each in everything if each.cause_id == finding.cause_id]

    def _renamed(self, finding: Finding) -> Finding:
        """A lane learns a little later that a cause has become part of another."""
        seen = set()
        while finding.cause_id in self._absorbed and finding.cause_id not in seen:
            seen.add(finding.cause_id)
            finding = finding.in_cause_of(self._absorbed[finding.cause_id])
        return finding

    def _absorb_narrower(self, wider: Finding, candidates: list[Finding]) -> list[Finding]:
        """Those that turn out to be special cases of `wider` join its cause."""
        rivals = (f for f in candidates if f.id != wider.id and f.root == wider.root)
        narrower = [finding for finding in rivals if covering(finding, [wider])]
        for finding in narrower:
            if finding.root == finding.backend:
                self._absorb(finding.cause_id, wider)
        return narrower

    def _absorb(self, key: str, into: Finding) -> None:
        if key != into.cause_id:
            self._absorbed[key] = into
            self.store.absorb(key, into)
            for finding in [each for each in self.findings.values() if each.cause_id == key]:
                self.findings[finding.id] = finding.in_cause_of(into)

    def _update_pending(self, lane: str, report: Report) -> None:
        replayed = (self.findings.get(key) for key in report.stored)
        before = self._pending.get(lane, set()) | {f.id for f in replayed if f and not f.minimized}
        self._pending[lane] = set(report.pending)
        for finding in filter(None, report.pending.values()):
            old = self.findings.get(finding.id)
            finding.first_seen = old.first_seen if old else now()
            finding.last_seen = finding.updated = now()
            finding.state = old.state if old else "new"
            self._save(finding)
        for key in before - set().union(*self._pending.values()):
            if key in self.findings:
                self._retire(key, self._current(self._became.get(key, "")))


def _joining(siblings: list[Finding]) -> State:
    """The state of a finding whose cause already has these."""
    states = {finding.state for finding in siblings}
    return "known" if "known" in states else "regressed" if states == {"fixed"} else "new"
