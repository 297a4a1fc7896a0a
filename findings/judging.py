"""What a mark, a merge and a split do to a store and to its known-fault file.

People edit the file by hand, and other stores write to it, so where the two differ it is the store
that is taken to be stale. Each finding that is touched gets a new `judged`, by which running
campaigns and merges of stores know to keep what was done here.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from poolfuzz.findings.cause import Cause, causes_of
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import split_id
from poolfuzz.findings.known import Known, load_known
from poolfuzz.findings.life import Event, after
from poolfuzz.findings.marking import mark_known
from poolfuzz.findings.store import Store, now
from poolfuzz.findings.words import Words, joined


class Judging:
    """Use it in a transaction, and with the file `locked`. With no file, only the store changes."""

    def __init__(self, store: Store, file: Path | None) -> None:
        self.store, self._file = store, file
        self._known = load_known(file) if file and file.exists() else Known()
        self._entries = {fault.finding.id: fault.finding for fault in self._known.faults}

    def mark(
        self,
        causes: Sequence[Cause],
        said: Words,
        devices: Sequence[str],
        versions: Mapping[str, SpecifierSet],
    ) -> list[Cause]:
        """Only what is `said` now replaces the file's words."""
        aliases = self.store.aliases()
        regrouped = [
            self._in_the_files_cause(finding, cause, aliases)
            for cause in causes
            for finding in cause.findings
        ]
        marked = [
            self._judged(cause.findings, said.over(self._words(cause, aliases)))
            for cause in causes_of(regrouped)
        ]
        self._write(marked, devices, versions)
        return marked

    def merge(self, kept: Cause, others: Sequence[Cause]) -> Cause:
        """The merged cause has the notes and links of all."""
        causes, aliases = (kept, *others), self.store.aliases()
        words = joined(self._words(cause, aliases) for cause in causes)
        lead = kept.lead.in_cause_of(kept.lead)
        moved = [finding.in_cause_of(lead) for cause in causes for finding in cause.findings]
        merged = self._judged(moved, words)
        for cause in others:
            self.store.retire(cause.id, kept.id)
        self._write([merged])
        return merged

    def split(self, old: Cause, leaving: Sequence[Finding], owner: str) -> Cause:
        """Neither the old cause's words nor its mark are about the new one."""
        first, gone = leaving[0], {finding.id for finding in leaving}
        words = self._words(old, self.store.aliases())
        rest = self._judged([each for each in old.findings if each.id not in gone], words)
        key = split_id(old.id, first.id)
        moved = [
            replace(each, cause=key, root=first.backend, owner=owner, is_listed=False)
            for each in leaving
        ]
        for finding in moved:
            finding.state = after(finding.state, Event.SPLIT)
        new = self._judged(moved, Words())
        self._write([rest, new])
        return new

    def _in_the_files_cause(
        self, finding: Finding, cause: Cause, aliases: Mapping[str, str]
    ) -> Finding:
        """Another store may have merged or split its cause in the file, and that must stand."""
        entry = self._entries.get(finding.id)
        if entry is None or entry.cause in ("", cause.id):
            return finding
        if cause.is_regrouping_of(entry.cause, aliases):
            return finding
        return Words.of(entry).put_on(finding.in_cause_of(entry))

    def _words(self, cause: Cause, aliases: Mapping[str, str]) -> Words:
        """The file's words on the cause and on those merged into it, or else the store's."""
        listed = self._known.words
        keys = [cause.id, *(key for key in listed if aliases.get(key) == cause.id)]
        entries = filter(None, (self._entries.get(finding.id) for finding in cause.findings))
        # In format 1 an entry has no cause, and words of its own.
        causeless = [Words.of(entry) for entry in entries if not entry.cause]
        in_the_file = joined([*(listed[key] for key in keys if key in listed), *causeless])
        return in_the_file.over(Words.of(cause))

    def _judged(self, findings: Iterable[Finding], words: Words) -> Cause:
        """Stores one cause's findings with these words. To be in the file is to be marked."""
        time, judged = now(), []
        for each in findings:
            finding = replace(words.put_on(each), cause=each.cause_id, judged=time, updated=time)
            if self._file:
                finding.state, finding.is_listed = after(finding.state, Event.MARKED), True
            self.store.put(finding)
            judged.append(finding)
        (cause,) = causes_of(judged)
        return cause

    def _write(
        self,
        causes: list[Cause],
        devices: Sequence[str] = (),
        versions: Mapping[str, SpecifierSet] | None = None,
    ) -> None:
        """Comes last: a read-only store fails before it, and the store is undone if this fails."""
        if self._file:
            written = {cause.id for cause in causes}
            absorbed = {old: new for old, new in self.store.aliases().items() if new in written}
            mark_known(self._file, causes, devices, versions, absorbed)
