"""A finding's life, and its cause's: what a campaign's reports mean for the store."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from poolfuzz.findings.cause import Cause, causes_of
from poolfuzz.findings.combining import as_judged
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import digest
from poolfuzz.findings.known import Known
from poolfuzz.findings.life import Event, after, first_state
from poolfuzz.findings.run import Run
from poolfuzz.findings.store import Queued, Store, now
from poolfuzz.findings.support import LOST, is_lost_support
from poolfuzz.findings.words import Words
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.triage.explain import covering
from poolfuzz.fuzz.triage.report import Rechecked, Report
from poolfuzz.fuzz.triage.witnesses import Witnesses


def _take_words(finding: Finding, *sources: Finding) -> None:
    """Each from the first source that has it."""
    words = reduce(Words.over, map(Words.of, sources))
    finding.note, finding.link, finding.verdict = words


class Ledger:
    """Everything is stored before it is announced.

    It holds the findings in memory while people may mark and merge them in the store. So each of
    its transactions first takes in what they have said.
    """

    def __init__(
        self, store: Store, known: Known, run: Run, announce: Callable[[Finding], None]
    ) -> None:
        self.store, self.known, self.run, self.announce = store, known, run, announce
        self.findings: dict[str, Finding] = {}  # of this campaign's backends, on its device
        self.changed: set[str] = set()  # the ids whose state this campaign has changed
        self.spread: dict[str, set[str]] = {}  # by known cause: its further backends and operators
        self.unsupported: set[str] = set()  # the open findings whose cases could not be run
        self.lucky: set[str] = set()  # those that passed, as an unsteady fault may without a fix
        self.witnesses: dict[str, Witnesses] = {}  # by backend
        self._opened: set[str] = set()
        self._revision, self._judgements = store.revision(), store.judgements()
        self._others = {finding.id: finding for finding in store.findings()}  # not replayed
        self._moved = self._moved_from_the_file()
        self._cured: dict[str, str] = {}  # to be fixed unless seen; with the digest of the code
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
        own = self._take_up(target.name)
        self._opened.add(target.name)
        self.witnesses[target.name] = Witnesses(self.store, self.run, target.name)
        return own

    def _take_up(self, backend: str) -> list[Finding]:
        place = (backend, self.run.device)
        own = [f for f in self._others.values() if (f.backend, f.device) == place]
        self.findings |= {finding.id: self._others.pop(finding.id) for finding in own}
        return own

    def _moved_from_the_file(self) -> dict[str, Finding]:
        """Where a merge or a split in the store alone has put the known-fault file's entries.

        By the id of a merged cause, or of a finding that was split off: a finding of its cause.
        """
        if not self.known.faults:
            return {}
        aliases, moved = self.store.aliases(), {}
        causes = {f.id: cause for cause in causes_of(self._others.values()) for f in cause.findings}
        for entry in (fault.finding for fault in self.known.faults):
            stored, cause = self._others.get(entry.id), causes.get(entry.id)
            if stored and stored.judged and cause and cause.is_regrouping_of(entry.cause, aliases):
                is_merged = aliases.get(entry.cause) == cause.id
                moved[entry.cause if is_merged else entry.id] = stored
        return moved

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
            if moved := self._moved.get(entry.id) or self._moved.get(entry.cause):
                entry = Words.of(moved).put_on(entry.in_cause_of(moved))
            finding = self._others.get(entry.id)
            finding = finding if finding and finding.device == entry.device else entry
            finding = finding.in_cause_of(entry) if entry.cause else finding
            _take_words(finding, entry, finding)
            finding.ops, finding.is_listed = sorted({*finding.ops, *entry.ops}), True
            # The entry does not vouch for another wrong result, to which its case has regressed.
            if finding.state != "regressed" or finding.is_same_result(entry):
                finding.state = after(finding.state, Event.MARKED)
            self._others[entry.id] = finding

    def standing(self, *backends: str) -> list[Finding]:
        """What may explain a failure on these backends."""
        unopened = (f for f in self._others.values() if f.backend not in self._opened)
        return [
            f
            for f in (*self.findings.values(), *unopened)
            if f.backend in backends and f.minimized and f.state != "fixed"
            if not (f.is_changed or f.id in self._cured or is_lost_support(f))
        ]

    def orphans(self, lane: str) -> list[Finding]:
        """The pending findings of a lane that was lost, for its successor to take up."""
        return [self.findings[key] for key in self._pending.pop(lane, ()) if key in self.findings]

    def record(self, lane: str, backend: str, report: Report) -> None:
        news: list[Finding] = []
        with self.store.transaction():
            self._hear_people()
            for key, found in report.stored.items():
                news += self._replayed(self.findings[key], found, report)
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
            for key, waiting in report.queued.items():
                self.store.enqueue(Queued(key, self.run.id, backend, self.run.device, *waiting))
            for key in report.settled:
                self.store.dequeue(key)
        for finding in news:
            self.announce(finding)

    def conclude(self) -> None:
        """Settles what had to wait for the end of the run: what is fixed, and what is known."""
        with self.store.transaction():
            self._hear_people()
            # A backend that did not start is no less wrong than it was.
            for backend, tally in self.run.backends.items():
                if backend not in self._opened and not tally.is_excused:
                    self._take_up(backend)
            self._share_marks()
            cured = (self.findings[key] for key in self._cured if key in self.findings)
            fixed = [finding for finding in cured if not self._may_have_been_seen(finding)]
            for finding in fixed:
                finding.state, finding.updated = after(finding.state, Event.CURED), now()
                self._save(finding)
                self.changed.add(finding.id)
        for finding in fixed:
            self.announce(finding)

    def _share_marks(self) -> None:
        """A mark is on the cause, so it holds for its findings on the other backends too."""
        everything = (*self.findings.values(), *self._others.values())
        marked = {finding.cause_id for finding in everything if finding.state == "known"}
        for finding in list(self.findings.values()):
            if finding.state == "new" and finding.minimized and finding.cause_id in marked:
                finding.state, finding.updated = after(finding.state, Event.MARKED), now()
                self._save(finding)

    def _may_have_been_seen(self, cured: Finding) -> bool:
        """By another campaign on this store, or in a failure that is not minimized yet."""
        stored = self.store.get(cured.id)
        pending = (f for f in self.findings.values() if not f.minimized)
        return bool(stored and stored.last_seen > self.run.started) or any(
            each.backend == cured.backend and cured.fits(each.check, each.features)
            for each in pending
        )

    def _hear_people(self) -> None:
        """Takes in each mark, merge and split since the last time. Call it in a transaction."""
        if (revision := self.store.revision()) == self._revision:
            return
        heard, self._revision, self._judgements = (
            self._judgements,
            revision,
            self.store.judgements(),
        )
        for key, time in self._judgements.items():
            if time != heard.get(key) and (judged := self.store.get(key)):
                held = self.findings if key in self.findings else self._others
                held[key] = as_judged(held.get(key, judged), judged)

    def _count(self, backend: str, report: Report) -> None:
        touched = {}
        for key, op in report.conclusions.hits:
            if hit := self._current(key):
                if hit.state == "known" and op not in (hit.op, *hit.ops):
                    self.spread.setdefault(hit.cause_id, set()).add(op)
                hit.hits, hit.last_seen, hit.ops = hit.hits + 1, now(), sorted({*hit.ops, op})
                hit.code = self._cured.pop(hit.id, "") or hit.code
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
            finding.last_seen = max(finding.last_seen, other.last_seen)
            _take_words(finding, finding, other)
        self.findings[finding.id] = finding
        self.store.put(finding)

    def _retire(self, key: str, successor: Finding | None) -> None:
        del self.findings[key]
        self.store.retire(key, successor.id if successor else None)
        if successor:
            self._became[key] = successor.id

    def _replayed(self, finding: Finding, found: Rechecked, report: Report) -> list[Finding]:
        before, verdict = finding.state, found.verdict
        finding.is_changed = found.is_changed
        if verdict.mismatch:
            self._failed_again(finding, found, report)
        elif not finding.minimized:
            self._retire(finding.id, None)
            return []
        elif found.is_cured:
            self._cured[finding.id] = found.code
        elif verdict.status == "unsupported" and is_lost_support(finding):
            finding.state, finding.last_seen = after(before, Event.SEEN), now()
        elif verdict.status == "unsupported" and before != "fixed":
            self.unsupported.add(finding.id)  # to drop the operator is not to mend it
        elif verdict.status == "pass" and before != "fixed" and finding.reproduced:
            self.lucky.add(finding.id)
            finding.code = finding.code or found.code  # so that the next change can be told
        finding.updated = now()
        self._save(finding)
        if finding.state == before:
            return []
        self.changed.add(finding.id)
        return [finding]

    def _failed_again(self, finding: Finding, found: Rechecked, report: Report) -> None:
        finding.state, finding.last_seen = after(finding.state, Event.SEEN), now()
        finding.versions, finding.code = report.tally.versions, found.code
        finding.platform, finding.python = report.platform, report.python
        finding.preload = finding.preload if report.preload is None else report.preload
        if found.lucky_passes and finding.failures == finding.runs:
            finding.failures, finding.runs = 1, 1 + found.lucky_passes
        mismatch = found.verdict.mismatch
        if mismatch and mismatch.check == finding.check and not finding.is_changed:
            finding.detail, finding.excerpt = mismatch.detail, mismatch.excerpt
            finding.diagnostics, finding.error = mismatch.diagnostics, found.verdict.error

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
        if old := self.findings.get(finding.id):
            finding = self._found_again(finding, old)
        else:
            siblings = self._siblings(finding)
            finding.state = first_state({each.state for each in siblings})
            _take_words(finding, finding, *siblings)
            # Its cause may be listed for another backend, which this store has not run.
            finding.is_listed = any(each.is_listed for each in siblings)
            finding.is_imported = bool(siblings) and all(each.is_imported for each in siblings)
        if finding.state == "known" and not old:
            self.spread.setdefault(finding.cause_id, set()).add(finding.backend)
        self._became.pop(finding.id, None)
        self._save(finding)
        self.changed.add(finding.id)
        fresh = [
            each
            for each in self.standing(finding.backend)
            if each.state == "new" and each.id in self.changed and not each.judged
        ]
        for narrower in self._absorb_narrower(finding, fresh):
            finding.ops = sorted({*finding.ops, *narrower.ops})
            finding.hits += narrower.hits
            first = min(finding.found_after_seconds, narrower.found_after_seconds)
            finding.found_after_seconds = first
            self._retire(narrower.id, finding)
            self._save(finding)
        return [finding]

    def _found_again(self, finding: Finding, old: Finding) -> Finding:
        """The record of a finding that was fixed, seemed cured, or has failed in another way."""
        event = Event.CHANGED if old.is_changed else Event.SEEN
        finding = replace(finding, state=after(old.state, event), hits=old.hits)
        finding.first_seen, finding.judged = old.first_seen, old.judged
        if old.id in self._cured:
            finding.code = self._cured.pop(old.id) or finding.code
            if finding.case == old.case and not finding.is_unsteady:
                finding.runs += finding.runs  # as many fresh workers have just passed it
        return finding.in_cause_of(old) if old.judged or old.root == finding.root else finding

    def _regroup(self, attributed: Finding) -> None:
        finding = self.findings.get(attributed.id)
        if finding is None or finding.root:  # a person may have merged it meanwhile
            return
        former = finding.cause_id
        finding = replace(finding, error=attributed.error, observed=attributed.observed)
        finding = finding.in_cause_of(self._renamed(attributed))
        peers = [
            each
            for each in self.standing(finding.backend)
            if each.root == finding.root and each.id not in (finding.id, *self.changed)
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
        # Nor does it know of a person's merge, and would bring the absorbed cause back.
        merged_into = self.store.aliases().get(finding.cause_id)
        for each in (*self.findings.values(), *self._others.values()) if merged_into else ():
            if each.cause_id == merged_into and each.judged and not each.is_changed:
                return finding.in_cause_of(each)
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
