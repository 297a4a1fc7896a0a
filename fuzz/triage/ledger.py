"""Writes a run's conclusions to the store. findings/life.py has the table of states."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from poolfuzz.findings.cause import Cause, ranked
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import digest, fallback_cause_id
from poolfuzz.findings.life import Event
from poolfuzz.findings.review.known import Known
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Queued, Store, now
from poolfuzz.findings.support import LOST, is_lost_support
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.triage.knowledge import Briefing
from poolfuzz.fuzz.triage.listing import KnownFileImport
from poolfuzz.fuzz.triage.match import adds_nothing, is_worse, match
from poolfuzz.fuzz.triage.pending import PendingFindings
from poolfuzz.fuzz.triage.recheck import Rechecked
from poolfuzz.fuzz.triage.report import Report
from poolfuzz.fuzz.triage.support import SupportRecord

Announce = Callable[[Cause, Finding], None]


def _with_location_if_current(stored: Finding, replayed: Finding) -> Finding:
    """Returns the replayed finding, without its location if it has now run on other code.

    A user's own code changes with no new version, so there the location is kept and sought again.
    """
    names = ("versions", "python", "preload", "source", "error")
    if any(getattr(stored, name) != getattr(replayed, name) for name in names):
        return replace(replayed, location=None)
    if replayed.location and (replayed.function or replayed.source or replayed.preload):
        return replace(replayed, location=replace(replayed.location, is_partial=True))
    return replayed


class Ledger:
    """Applies the lanes' reports to the store, and tells the lanes what is known.

    People and other runs may write to the store between two reports, so each report is one
    transaction on the store as it then is. `announce` is called for each finding that is new or has
    changed its state, after the transaction has been committed.
    """

    def __init__(self, store: Store, known: Known, run: Run, announce: Announce) -> None:
        self.store, self.known, self.run, self._announce = store, known, run, announce
        self.pending = PendingFindings(store, run)
        self.support: dict[str, SupportRecord] = {}  # by backend
        self.replayed: dict[str, Rechecked] = {}  # by a stored finding's id
        self.news: set[str] = set()  # the findings that this run has found, or seen change
        self.spread: dict[str, set[str]] = {}  # by known cause: its further backends and operators
        self._opened: dict[str, Target] = {}
        self._listed: dict[str, dict[str, Cause]] = {}  # by backend and id: the file's causes
        self._cured: set[str] = set()  # findings to call fixed at the end, unless they fail again
        self._discovered: set[str] = set()  # the causes that were new to the store and catalogue
        self._unannounced: list[str] = []
        self._read_store()

    def _read_store(self) -> None:
        self._revision = self.store.revision()
        causes = self.store.causes()
        self._causes = {cause.id: cause for cause in causes}
        self._cause_ids = {f.id: cause.id for cause in causes for f in cause.findings}

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Locks the store and catches up with other writers. Announces news after the commit."""
        with self.store.transaction():
            if self.store.revision() != self._revision:
                self._read_store()
            yield
        keys, self._unannounced = self._unannounced, []
        for cause, finding in filter(None, map(self.find, keys)):
            self._announce(cause, finding)

    def _put(self, cause: Cause, *changed: Finding, is_news: bool = False) -> None:
        """Stores a cause and its `changed` findings, none of which may belong to another cause."""
        self.store.put(replace(cause, findings=changed))
        self._causes[cause.id] = cause.with_findings(*changed)
        self._cause_ids |= {finding.id: cause.id for finding in changed}
        if is_news:
            self.news.update(finding.id for finding in changed)
            self._unannounced += [finding.id for finding in changed]

    def find(self, key: str) -> tuple[Cause, Finding] | None:
        """Returns the cause and the finding to which a finding's present or former id leads."""
        if key not in self._cause_ids:
            key = self.store.aliases().get(key, key)
        cause = self._causes.get(self._cause_ids.get(key, ""))
        finding = cause.finding(key) if cause else None
        return (cause, finding) if cause and finding else None

    def causes(self) -> list[Cause]:
        """Returns the ranked causes, with only the findings of this run's backends and device."""
        return ranked(filter(None, (each.only(self.run.covers) for each in self._causes.values())))

    def findings(self, backend: str) -> list[Finding]:
        """Returns the backend's findings on this run's device, without the pending ones."""
        place = (backend, self.run.device)
        everything = (finding for cause in self._causes.values() for finding in cause.findings)
        return [finding for finding in everything if (finding.backend, finding.device) == place]

    def open(self, target: Target, versions: dict[str, str]) -> None:
        """Imports the known-fault file for a backend and its bases. Call it before `record`."""
        self.run.notices += self.known.notices(target.name, target.device, versions)
        importing = KnownFileImport(self.store, self.known, self.run.started)
        with self._transaction():
            for each in (target, *target.ancestors):
                if each is target or each.name not in self._listed:
                    listed = self.known.on(each.name, each.device, versions)
                    self._listed[each.name] = {cause.id: cause for cause in listed}
                    for cause in listed:
                        importing.take_in(cause, with_findings=each is target)
            self._read_store()
        self._opened[target.name] = target
        self.support[target.name] = SupportRecord(self.store, self.run, target.name)

    def unreplayed(self, backend: str) -> list[Finding]:
        """Returns the backend's stored findings that this run has neither replayed nor found."""
        done = self.replayed.keys() | self.news
        return [finding for finding in self.findings(backend) if finding.id not in done]

    def unlocated(self, backend: str) -> list[Cause]:
        """Returns the causes that are yet to be located or bisected, the most important first.

        Each has only one finding: the best of those that have failed on the backend in this run.
        """

        def has_failed(finding: Finding) -> bool:
            is_here = finding.backend == backend and finding.is_sure
            replayed = self.replayed.get(finding.id)
            is_seen = finding.id in self.news or bool(replayed and replayed.verdict.mismatch)
            return is_here and is_seen and not self._is_refuted(finding.id)

        waiting = []
        for cause in self.causes():
            best = next(filter(has_failed, cause.findings), None)
            if best is None or is_lost_support(best):
                continue
            is_bisected = any(each.location and each.location.stage for each in cause.findings)
            if best.location is None or (best.location.is_partial and not is_bisected):
                waiting.append(replace(cause, findings=(best,)))
        return waiting

    def briefing(self, target: Target) -> Briefing:
        """Returns the findings that may explain a failure on the target, for its lane.

        For a base that this run does not test, the known-fault file's findings are included.
        """
        places = {(each.name, each.device) for each in (target, *target.ancestors)}
        refuted = frozenset(key for key in self.replayed if self._is_refuted(key))

        def may_explain(finding: Finding) -> bool:
            is_near = (finding.backend, finding.device) in places
            return is_near and finding.id not in refuted and not is_lost_support(finding)

        of_bases = [
            cause
            for base in target.ancestors
            if base.name not in self._opened
            for cause in self._listed.get(base.name, {}).values()
        ]
        everything = (*of_bases, *self._causes.values())
        causes = list(filter(None, (cause.only(may_explain) for cause in everything)))
        ids = frozenset(finding.id for cause in causes for finding in cause.findings)
        return Briefing(causes, ids - self.replayed.keys() - self.news, refuted)

    def _is_refuted(self, key: str) -> bool:
        """Returns whether the finding with this id now passes, or fails in another way."""
        entry = self.find(key)
        return key in self._cured or (entry is not None and entry[1].history.is_refuted)

    def record(self, lane: str, backend: str, report: Report) -> None:
        """Writes a lane's report to the store in one transaction. `backend` must be open."""
        conclusions = report.conclusions
        with self._transaction():
            for key, result in conclusions.rechecked.items():
                self._replayed(key, result)
            for cause in conclusions.found:
                (finding,) = cause.findings
                if finding.backend in self._opened and finding.device == self.run.device:
                    self._found(cause, finding, is_coined=cause.id in conclusions.coined)
            for key, location in conclusions.located.items():
                # A finding that has given way to another lane's has another case, and traceback.
                if (found := self.find(key)) and found[1].id == key:
                    self._put(found[0], replace(found[1], location=location))
            for key, lost in report.losses.items():
                if lost:
                    self._lost(lost, self.support[backend].last_passed[key])
            for case in report.passed_calls:
                self.support[backend].add(case)
            self._count(conclusions.hits)
            for key, verdict in report.cross_checks.items():
                if found := self.find(key):
                    cause, finding = found
                    others = finding.history.others | {backend: verdict}
                    self._put(cause, finding.with_history(others=others))
            self.pending.update(lane, report)
            for key, waiting in report.queued.items():
                self.store.enqueue(Queued(key, self.run.id, backend, self.run.device, *waiting))
            for key in report.settled:
                self.store.dequeue(key)

    def conclude(self) -> None:
        """Ends the run by calling its cured findings fixed.

        One is left as it is if any run has seen it fail since this one began, or if it may be the
        cause of a failure that still waits.
        """
        with self._transaction():
            for key in sorted(self._cured):
                if not (found := self.find(key)):
                    continue
                cause, finding = found
                is_seen = finding.history.last_seen > self.run.started
                if not is_seen and not self.pending.may_be(finding):
                    fixed = finding.with_history(is_fixed=True, updated=now())
                    if all(f.history.is_fixed for f in cause.with_findings(fixed).findings):
                        cause = cause.after(Event.CURED, now())
                    self._put(cause, fixed, is_news=True)

    def _replayed(self, key: str, result: Rechecked) -> None:
        """Records what came of replaying the stored finding with this id."""
        found = self.find(key)
        if found is None or found[1].id != key:  # it is pending, or has just been merged
            return
        self.replayed[key] = result
        cause, finding = found
        finding = finding.with_history(is_changed=result.is_changed, updated=now())
        is_still_lost = result.verdict.status == "unsupported" and is_lost_support(finding)
        if result.verdict.mismatch or is_still_lost:
            has_returned = finding.history.is_fixed
            cause = cause.after(Event.RETURNED if has_returned else Event.SEEN, now())
            finding = _with_location_if_current(finding, result.applied_to(finding))
            finding = finding.with_history(last_seen=now())
            return self._put(cause, finding, is_news=has_returned)
        if result.is_cured:
            self._cured.add(key)
        elif not finding.history.code:  # so that the next change can be told
            finding = finding.with_history(code=result.code)
        self._put(cause, finding)

    def _found(self, reported: Cause, finding: Finding, *, is_coined: bool) -> None:
        """Stores a finding that a lane has made, in the cause where it belongs.

        `reported` is the cause that the lane chose, and `is_coined` says that the lane made it up.
        The lane's briefing may be out of date, so the store has the last word.
        """
        finding = replace(finding, first_seen=now()).with_history(last_seen=now(), updated=now())
        if (old := self.find(finding.id)) and old[1].id == finding.id:
            return self._found_again(*old, finding)
        # Another lane may have been first, with what this one had not heard of yet.
        recent = [f for f in self.findings(finding.backend) if f.id in self.news]
        earlier = match(finding, [f for f in recent if not self._is_refuted(f.id)])
        if earlier and adds_nothing(finding, earlier):
            return self.store.retire(finding.id, earlier.id)
        # The lane has avoided the ids of the causes that it ruled out. Only the store knows the
        # former ids of merged causes, through which this one would inherit an unrelated mark.
        if is_coined and reported.id in self.store.aliases():
            reported = replace(reported, id=fallback_cause_id(finding.id))
        if cause := self.store.cause(reported.id) or self._listed_as(reported, finding):
            return self._join(cause, finding)
        if earlier and is_coined:
            return self._join(self._causes[self._cause_ids[earlier.id]], finding)
        cause = replace(reported, findings=(finding,), state="new", updated=now())
        self._put(cause, finding, is_news=True)
        if is_coined:
            self._absorb_narrower(cause, finding)
            self._discovered.add(cause.id)

    def _listed_as(self, reported: Cause, finding: Finding) -> Cause | None:
        """Returns the known-fault file's cause with the reported id, if it is listed for a base."""
        bases = (base.name for base in self._opened[finding.backend].ancestors)
        options = (self._listed.get(name, {}).get(reported.id) for name in bases)
        return next(filter(None, options), None)

    def _join(self, cause: Cause, finding: Finding) -> None:
        """Adds a finding to a cause. A marked cause regresses if this is worse than its others."""
        standing = [each for each in cause.findings if not self._is_refuted(each.id)]
        is_worse_now = is_worse(finding, standing)
        cause = cause.after(Event.WORSENED if is_worse_now else Event.SEEN, now())
        if cause.state == "known":
            self.spread.setdefault(cause.id, set()).add(finding.backend)
        if cause.id not in self._causes:  # a base's findings stay in the file
            cause, finding = replace(cause, findings=(finding,)), replace(finding, is_imported=True)
        self._put(cause, finding, is_news=True)
        if cause.id in self._discovered:
            self._absorb_narrower(self._causes[cause.id], finding)

    def _found_again(self, cause: Cause, old: Finding, finding: Finding) -> None:
        """Replaces the stored finding `old` with a new one of the same id, and keeps its history.

        This happens if it was fixed, seemed cured, failed in another way, or two lanes found it.
        """
        has_returned = old.history.is_refuted
        if old.id in self.news and not has_returned:
            return
        if old.id in self._cured and finding.case == old.case and not finding.is_unsteady:
            finding = replace(finding, runs=2 * finding.runs)  # as many fresh workers passed it
        self._cured.discard(old.id)
        finding = replace(finding, first_seen=old.first_seen, is_imported=old.is_imported)
        kept = {"hits": old.history.hits, "ops": old.history.ops, "others": old.history.others}
        cause = cause.after(Event.RETURNED if has_returned else Event.SEEN, now())
        self._put(cause, finding.with_history(**kept), is_news=True)

    def _absorb_narrower(self, cause: Cause, wider: Finding) -> None:
        """Merges into `cause` each new cause of this run that is a special case of `wider`.

        So the causes do not depend on which form of a fault was drawn first. A cause that a person
        has judged is left alone.
        """
        for key in sorted((self._discovered & self._causes.keys()) - {cause.id}):
            other = self._causes[key]
            narrower = [each for each in other.findings if each.backend == wider.backend]
            is_untouched = other.state == "new" and not other.judged and other.root == cause.root
            if not (is_untouched and narrower and all(match(each, [wider]) for each in narrower)):
                continue
            self.store.put(cause.with_findings(wider, *other.findings))
            for finding in (each for each in narrower if adds_nothing(each, wider)):
                first = min(wider.found_after_seconds, finding.found_after_seconds)
                wider = replace(wider, found_after_seconds=first).with_history(
                    hits=wider.history.hits + finding.history.hits, ops=(*wider.ops, *finding.ops)
                )
                self.store.retire(finding.id, wider.id)
            self.store.put(cause.with_findings(wider))
            self._read_store()

    def _lost(self, finding: Finding, last_passed: str) -> None:
        """Stores a finding that says that a call which passed at `last_passed` is now unsupported.

        It joins the cause of a loss with the same error that was first seen since then, as one
        change may have brought both. Otherwise it gets a new cause, which starts as regressed.
        """
        if finding.id in self._cause_ids:  # its replay settles its state
            return
        finding = replace(finding, first_seen=now()).with_history(last_seen=now(), updated=now())
        for each in self.findings(finding.backend):
            is_recent = each.first_seen > last_passed and not each.history.is_fixed
            if each.error == finding.error and is_recent:
                return self._put(self._causes[self._cause_ids[each.id]], finding, is_news=True)
        owner = self._opened[finding.backend].backend.owner
        cause = Cause(digest(LOST, finding.id), (finding,), finding.backend, owner, "regressed")
        self._put(replace(cause, updated=now()), finding, is_news=True)

    def _count(self, hits: list[tuple[str, str]]) -> None:
        """Adds hits, each a finding's id and an operator, to those findings' histories."""
        ops_by_finding: dict[str, list[str]] = {}
        for key, op in hits:
            ops_by_finding.setdefault(key, []).append(op)
        for key, hit_ops in ops_by_finding.items():
            found = self.find(key)
            if found is None or found[1].backend not in self._opened:
                continue
            cause, finding = found
            if cause.state == "known" and (further := set(hit_ops) - set(finding.ops)):
                self.spread.setdefault(cause.id, set()).update(further)
            self._cured.discard(finding.id)
            counted = finding.with_history(
                hits=finding.history.hits + len(hit_ops),
                ops=tuple(sorted({*finding.ops, *hit_ops})),
                last_seen=now(),
            )
            self._put(cause, counted)
