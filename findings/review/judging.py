"""What a mark, a merge and a split do to a store and to its known-fault file.

People edit the file by hand, and other stores write to it, so where the two differ it is the store
that is taken to be stale. Each cause that is touched gets a new `judged`, by which merges of stores
know to keep what was done here.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from packaging.specifiers import SpecifierSet

from poolfuzz.findings.cause import Cause, ranked, state_of_whole
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import split_id
from poolfuzz.findings.life import Event, after
from poolfuzz.findings.review.known import Known, load_known
from poolfuzz.findings.review.marking import mark_known
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.findings.words import Words, joined


def is_regrouping_of(stored: Cause, listed_id: str, aliases: Mapping[str, str]) -> bool:
    """Whether the store has merged the cause `listed_id` into `stored`, or split this from it.

    Then the store's grouping stands against a file that still has the findings under that id.
    """
    is_split = any(stored.id == split_id(listed_id, finding.id) for finding in stored.findings)
    return is_split or aliases.get(listed_id) == stored.id


class Judging:
    """Use it in a transaction, and with the file `locked`. With no file, only the store changes."""

    def __init__(self, store: Store, file: Path | None) -> None:
        self.store, self._file = store, file
        self._known = load_known(file) if file and file.exists() else Known()
        self._entries = {fault.finding.id: fault for fault in self._known.faults}

    def mark(
        self,
        causes: Sequence[Cause],
        said: Words,
        devices: Sequence[str],
        versions: Mapping[str, SpecifierSet],
    ) -> list[Cause]:
        """Only what is `said` now replaces the file's words."""
        regrouped = self._as_the_file_groups(causes)
        marked = [self._judged(cause, said.over(self._words(cause))) for cause in regrouped]
        self._write(marked, devices, versions)
        return marked

    def merge(self, kept: Cause, others: Sequence[Cause]) -> Cause:
        """The merged cause has the notes and links of all."""
        words = joined(self._words(cause) for cause in (kept, *others))
        merged = self._judged(reduce(Cause.absorbing, others, kept), words)
        self._write([merged])
        return merged

    def split(self, old: Cause, leaving: Sequence[Finding], owner: str) -> Cause:
        """Neither the old cause's words nor its mark are about the new one."""
        first, gone = leaving[0], {finding.id for finding in leaving}
        rest = old.only(lambda finding: finding.id not in gone)
        assert rest, "a split leaves a finding behind"
        state = state_of_whole(leaving, [after(old.state, Event.SPLIT)])
        new = Cause(split_id(old.id, first.id), tuple(leaving), first.backend, owner, state)
        rest = self._judged(rest, self._words(old))
        new = self._judged(replace(new, updated=now()), Words())
        self._write([rest, new])
        return new

    def _as_the_file_groups(self, causes: Iterable[Cause]) -> list[Cause]:
        """Another store may have merged or split these causes in the file, and that must stand."""
        aliases = self.store.aliases()
        groups: dict[str, list[Finding]] = {}
        states = {}
        for cause in causes:
            for finding in cause.findings:
                groups.setdefault(self._listed_id(finding, cause, aliases), []).append(finding)
                states[finding.id] = cause.state_of(finding)

        stored = {cause.id: cause for cause in self.store.causes()}
        regrouped = []
        for key, findings in groups.items():
            record = stored.get(key) or self._known.causes[key]
            # Its stored findings that are not marked now stay in it, and count for its state.
            staying = [each for each in record.findings if key in stored and each.id not in states]
            votes = [*(states[each.id] for each in findings), *map(record.state_of, staying)]
            state = state_of_whole([*findings, *staying], votes)
            regrouped.append(replace(record, findings=tuple(findings), state=state))
        return ranked(regrouped)

    def _listed_id(self, finding: Finding, cause: Cause, aliases: Mapping[str, str]) -> str:
        """The id of the cause in which a stored finding belongs, given the file."""
        entry = self._entries.get(finding.id)
        if entry and entry.names_cause:
            listed = entry.cause
        else:
            listed = self._known.formerly.get(cause.id, cause.id)
        return cause.id if is_regrouping_of(cause, listed, aliases) else listed

    def _words(self, cause: Cause) -> Words:
        """The file's words on the cause and on those merged into it, or else the store's."""
        listed, aliases = self._known.listings, self.store.aliases()
        entries = filter(None, (self._entries.get(finding.id) for finding in cause.findings))
        keys = [
            cause.id,
            *(key for key in listed if aliases.get(key) == cause.id),
            *(entry.cause for entry in entries if not entry.names_cause),
        ]
        return joined(listed[key].words for key in keys if key in listed).over(cause.words)

    def _judged(self, cause: Cause, words: Words) -> Cause:
        """Stores the cause with these words. To be in the file is to be marked."""
        time = now()
        cause = replace(cause, words=words, judged=time)
        if self._file:
            cause = cause.after(Event.MARKED, time)
        self.store.put(cause)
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
