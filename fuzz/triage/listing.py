"""Brings a known-fault file's causes into the store, as a run starts a backend."""

from dataclasses import replace

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.judging import is_regrouping_of
from poolfuzz.findings.known import Known
from poolfuzz.findings.life import Event
from poolfuzz.findings.store import Store, now


def take_in(store: Store, known: Known, listed: Cause, *, with_findings: bool) -> None:
    """Marks the store's cause, and gives it the file's words and the file's grouping.

    `listed` has the file's findings for one backend. Those of a base that is not run are not
    wanted in the store: without `with_findings`, a cause is only marked if it is there.
    """
    aliases = store.aliases()
    causeless = {fault.finding.id for fault in known.faults if not fault.names_cause}
    for former in (key for key, current in known.formerly.items() if current == listed.id):
        if (stored := store.cause(former)) and stored.id == former:
            _put(store, known, listed, stored, stored.findings)
    for entry in listed.findings if with_findings else ():
        stored = store.cause(entry.id)
        finding = stored.finding(entry.id) if stored else None
        finding = _completed(finding, entry)
        if stored and is_regrouping_of(stored, listed.id, aliases):  # a person's, in the store
            store.put(_marked(stored.with_findings(finding), known))
        elif stored and entry.id in causeless:
            with_words = replace(stored, words=listed.words.over(stored.words))
            store.put(_marked(with_words.with_findings(finding), known))
        else:
            _put(store, known, listed, stored, (finding,))
    if not with_findings and store.cause(listed.id):
        _put(store, known, listed, None, ())


def _completed(stored: Finding | None, entry: Finding) -> Finding:
    """The store's account of a finding, with what only the file knows."""
    if stored is None or stored.device != entry.device:
        return replace(entry, first_seen=now(), is_imported=True).with_history(hits=0)
    evidence = stored.evidence if stored.evidence.kernel else entry.evidence
    return replace(stored, evidence=evidence).with_history(
        ops=tuple(sorted({*stored.ops, *entry.ops}))
    )


def _put(
    store: Store, known: Known, listed: Cause, former: Cause | None, findings: tuple[Finding, ...]
) -> None:
    """Puts findings, which may come from the cause `former`, into the listed one."""
    cause = store.cause(listed.id)
    if cause is None:
        cause = replace(listed, findings=findings, state=former.state if former else "known")
    if cause.id == listed.id:  # or else a person has merged it into another, with its words
        cause = replace(cause, words=listed.words.over(cause.words))
    if former and former.id != cause.id:
        cause = replace(cause, words=cause.words.over(former.words))
    store.put(_marked(cause.with_findings(*findings), known))


def _marked(cause: Cause, known: Known) -> Cause:
    """The file does not vouch for a regression to a finding or a result that it lacks."""
    standing = [each for each in cause.findings if not each.history.is_fixed]
    if not standing:
        return cause.after(Event.CURED, now())
    if cause.state == "fixed":  # the file has a further finding, which no run has replayed yet
        return replace(cause, state="known", updated=now())
    if cause.state == "regressed":
        entries = {fault.finding.id: fault.finding for fault in known.faults}
        if not all(f.id in entries and f.is_same_result(entries[f.id]) for f in standing):
            return cause
    return cause.after(Event.MARKED, now())
