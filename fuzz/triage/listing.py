"""Brings a known-fault file's causes into the store, as a run starts a backend."""

from dataclasses import replace

from poolfuzz.findings.cause import Cause, state_of_whole
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.life import Event
from poolfuzz.findings.review.judging import is_regrouping_of
from poolfuzz.findings.review.known import Known
from poolfuzz.findings.storage.store import Store, now


class KnownFileImport:
    """Marks in a store what a known-fault file lists. Use it within a transaction."""

    def __init__(self, store: Store, known: Known, started: str) -> None:
        """`started` is the time at which the run began."""
        self._store, self._known, self._started = store, known, started
        self._entries = {fault.finding.id: fault.finding for fault in known.faults}
        self._causeless = {fault.finding.id for fault in known.faults if not fault.names_cause}

    def take_in(self, listed: Cause, *, with_findings: bool) -> None:
        """Marks the store's cause, and gives it the file's words and the file's grouping.

        `listed` has the file's findings for one backend. Pass `with_findings=False` for a base,
        whose findings do not belong in the store. The cause is then marked only if it is stored.
        """
        for former, current in self._known.formerly.items():
            stored = self._store.cause(former) if current == listed.id else None
            if stored and stored.id == former:
                self._move(stored.findings, listed, stored)
        if with_findings:
            for entry in listed.findings:
                self._take_entry(entry, listed)
        elif self._store.cause(listed.id):
            self._move((), listed, None)

    def _take_entry(self, entry: Finding, listed: Cause) -> None:
        """Stores one of the file's findings, in the file's cause unless the store knows better."""
        stored = self._store.cause(entry.id)
        finding = _completed(stored.finding(entry.id) if stored else None, entry)
        if stored and is_regrouping_of(stored, listed.id, self._store.aliases()):
            self._put_marked(stored.with_findings(finding))  # keep a person's merge or split
        elif stored and entry.id in self._causeless:
            with_words = replace(stored, words=listed.words.over(stored.words))
            self._put_marked(with_words.with_findings(finding))
        else:
            self._move((finding,), listed, stored)

    def _move(self, findings: tuple[Finding, ...], listed: Cause, former: Cause | None) -> None:
        """Puts findings, which may come from the cause `former`, into the listed one."""
        cause = self._store.cause(listed.id) or replace(listed, findings=findings)
        cause = cause.with_findings(*findings)
        if cause.id == listed.id:  # or else a person has merged it into another, with its words
            cause = replace(cause, words=listed.words.over(cause.words))
        if former and former.id != cause.id:
            cause = replace(
                cause,
                words=cause.words.over(former.words),
                state=state_of_whole(cause.findings, (cause.state, former.state)),
                updated=max(cause.updated, former.updated),
            )
        self._put_marked(cause)

    def _put_marked(self, cause: Cause) -> None:
        """Stores a listed cause as known, unless it is fixed or has a regression that stands."""
        standing = [each for each in cause.findings if not each.history.is_fixed]
        if not standing:
            cause = cause.after(Event.CURED, now())
        elif cause.state == "fixed":  # the file has a further finding, which no run has replayed
            cause = replace(cause, state="known", updated=now())
        elif cause.state != "regressed" or self._vouches_for(cause, standing):
            cause = cause.after(Event.MARKED, now())
        self._store.put(cause)

    def _vouches_for(self, regressed: Cause, standing: list[Finding]) -> bool:
        """Returns whether the file accepts a regression, so that the cause is known again.

        It must list each standing finding with the same result, and the regression must be older
        than this run.
        """
        entries = self._entries
        is_listed = all(f.id in entries and f.is_same_result(entries[f.id]) for f in standing)
        return is_listed and regressed.updated < self._started


def _completed(stored: Finding | None, entry: Finding) -> Finding:
    """Returns the stored finding with what only the file's entry knows, or else the entry."""
    if stored is None or stored.device != entry.device:
        return replace(entry, first_seen=now())
    evidence = stored.evidence if stored.evidence.kernel else entry.evidence
    ops = tuple(sorted({*stored.ops, *entry.ops}))
    return replace(stored, evidence=evidence).with_history(ops=ops)
