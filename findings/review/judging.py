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
    """Returns whether `stored` has absorbed the cause `listed_id`, or was split from it.

    Then the store's grouping stands against a file that still has the findings under that id.
    """
    is_split = any(stored.id == split_id(listed_id, finding.id) for finding in stored.findings)
    return is_split or aliases.get(listed_id) == stored.id


class Judging:
    """Applies a person's decisions to a store, and to a known-fault file if there is one.

    Make and use it within one transaction of the store, and with the file `locked`.
    """

    def __init__(self, store: Store, file: Path | None) -> None:
        self.store, self._file = store, file
        self._known = load_known(file) if file and file.exists() else Known()
        self._entries = {fault.finding.id: fault for fault in self._known.faults}

    def mark(
        self,
        causes: Sequence[Cause],
        words: Words,
        devices: Sequence[str],
        versions: Mapping[str, SpecifierSet],
    ) -> list[Cause]:
        """Marks the causes as known, and returns them, grouped as the file groups their findings.

        Only the fields of `words` that are not empty replace what was said before. `devices` and
        `versions` limit where the entries hold.
        """
        regrouped = self._as_the_file_groups(causes)
        marked = [self._judged(cause, words.over(self._words(cause))) for cause in regrouped]
        self._write(marked, devices, versions)
        return marked

    def merge(self, kept: Cause, others: Sequence[Cause]) -> Cause:
        """Merges the others into `kept`, and returns it with the notes and links of all."""
        words = joined(self._words(cause) for cause in (kept, *others))
        merged = self._judged(reduce(Cause.absorbing, others, kept), words)
        self._write([merged])
        return merged

    def split(self, old: Cause, leaving: Sequence[Finding], owner: str) -> Cause:
        """Moves some, but not all, findings of `old` to a new cause, and returns that.

        The new cause takes none of the old one's words. It is marked only if there is a file.
        """
        first = leaving[0]
        gone = {finding.id for finding in leaving}
        rest = old.only(lambda finding: finding.id not in gone)
        assert rest, "a split leaves a finding behind"
        state = state_of_whole(leaving, [after(old.state, Event.SPLIT)])
        new = Cause(split_id(old.id, first.id), tuple(leaving), first.backend, owner, state)
        rest = self._judged(rest, self._words(old))
        new = self._judged(replace(new, updated=now()), Words())
        self._write([rest, new])
        return new

    def _as_the_file_groups(self, causes: Iterable[Cause]) -> list[Cause]:
        """Regroups the findings by the merges and splits that other stores wrote to the file."""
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
        """Returns the id of the cause in which a stored finding belongs, given the file."""
        entry = self._entries.get(finding.id)
        if entry and entry.names_cause:
            listed = entry.cause
        else:
            listed = self._known.formerly.get(cause.id, cause.id)
        return cause.id if is_regrouping_of(cause, listed, aliases) else listed

    def _words(self, cause: Cause) -> Words:
        """Returns the file's words on the cause and on those merged into it, over the store's."""
        listed, aliases = self._known.listings, self.store.aliases()
        entries = filter(None, (self._entries.get(finding.id) for finding in cause.findings))
        keys = [
            cause.id,
            *(key for key in listed if aliases.get(key) == cause.id),
            *(entry.cause for entry in entries if not entry.names_cause),
        ]
        return joined(listed[key].words for key in keys if key in listed).over(cause.words)

    def _judged(self, cause: Cause, words: Words) -> Cause:
        """Stores the cause with these words and returns it. With a file, it also becomes marked."""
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
        """Writes the causes to the file, if there is one.

        Call it last. A read-only store has then already failed, and if this fails the store's
        transaction is rolled back, so the two never disagree.
        """
        if self._file:
            written = {cause.id for cause in causes}
            absorbed = {old: new for old, new in self.store.aliases().items() if new in written}
            mark_known(self._file, causes, devices, versions, absorbed)
