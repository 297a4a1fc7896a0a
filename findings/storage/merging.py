"""Adds one store to another, as `poolfuzz merge` does with the shards of a night."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.storage.combining import combined, combined_causes
from poolfuzz.findings.storage.store import Store


def merge_stores(store: Store, other: Store) -> None:
    """Adds the other's records to `store`. Every id of either still leads to its cause."""
    with store.transaction():
        _merge_queue(store, other)  # before the runs, by which it tells what is settled
        store.take_passed_calls(other)
        for run in other.runs():
            store.put_run(run)

        aliases = store.aliases()
        for key, target in other.aliases().items():
            # A finding that one store dropped, and the other settled, is not gone.
            aliases[key] = target or aliases.get(key, "")
        _merge_pending(store, other)
        mine, theirs = store.causes(), other.causes()
        for cause in combined_causes(mine, theirs):
            store.put(cause)
        aliases |= _hand_on_emptied(store, [*mine, *theirs])
        _adopt(store, aliases)


def _merge_queue(store: Store, other: Store) -> None:
    """A store that has the run which queued a failure, but not the failure, has settled it."""
    my_runs, their_runs = ({run.id for run in each.runs()} for each in (store, other))
    theirs = {entry.id: entry for entry in other.queue()}
    for entry in store.queue():
        if entry.run in their_runs and entry.id not in theirs:
            store.dequeue(entry.id)
    for entry in theirs.values():
        if entry.run not in my_runs:
            store.enqueue(entry)


def _merge_pending(store: Store, other: Store) -> None:
    mine = {finding.id: finding for finding in store.findings()}
    for finding in other.pending():
        stored = mine.get(finding.id, finding)
        if not stored.minimized:
            store.put_pending(combined(stored, finding))


def _hand_on_emptied(store: Store, former: Sequence[Cause]) -> dict[str, str]:
    """Where each cause that has no finding left now leads. Its words fill the gaps there.

    Two stores that did not start from one another may have two ids for one cause.
    """
    live = {cause.id for cause in store.causes()}
    successors = {}
    for cause in former:
        if cause.id not in live and (heir := store.cause(cause.findings[0].id)):
            store.put(replace(heir, words=heir.words.over(cause.words)))
            successors[cause.id] = heir.id
    return successors


def _adopt(store: Store, aliases: Mapping[str, str]) -> None:
    """Follows the merges of causes that these aliases tell of, and keeps the other ones."""
    causes = {cause.id: cause for cause in store.causes()}
    found_again = {finding.id for cause in causes.values() for finding in cause.findings}
    live = {*found_again, *causes}
    for key in aliases:
        successor = _followed(aliases, key, live)
        if key in causes and successor in causes and key != successor:
            causes[successor] = causes[successor].absorbing(causes.pop(key))
            store.put(causes[successor])
            live.remove(key)
        elif key not in live:
            store.retire(key, successor)


def _followed(aliases: Mapping[str, str], key: str, live: Collection[str]) -> str:
    """The first live id to which a chain of aliases leads, or else the chain's end."""
    seen, target = {key}, aliases[key]
    while target not in live and target in aliases and target not in seen:
        seen.add(target)
        target = aliases[target]
    return target
