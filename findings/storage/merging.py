"""Adds one store to another, as `poolfuzz merge` does with the shards of a night."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from poolfuzz.findings.cause import Cause, state_of_whole
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import split_id
from poolfuzz.findings.life import Event, State, after
from poolfuzz.findings.storage.store import Store
from poolfuzz.findings.words import Words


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
        existing, incoming = store.causes(), other.causes()
        for cause in _combined_causes(existing, incoming):
            store.put(cause)
        aliases |= _hand_on_emptied(store, [*existing, *incoming])
        _adopt(store, aliases)


def _merge_queue(store: Store, other: Store) -> None:
    """Merges the queues. A store that has a failure's run, but not the failure, has settled it."""
    existing_runs, incoming_runs = ({run.id for run in each.runs()} for each in (store, other))
    incoming = {entry.id: entry for entry in other.queue()}
    for entry in store.queue():
        if entry.run in incoming_runs and entry.id not in incoming:
            store.dequeue(entry.id)
    for entry in incoming.values():
        if entry.run not in existing_runs:
            store.enqueue(entry)


def _merge_pending(store: Store, other: Store) -> None:
    """Adds the other's pending findings, unless the store has given them a cause."""
    existing = {finding.id: finding for finding in store.findings()}
    for finding in other.pending():
        stored = existing.get(finding.id, finding)
        if not stored.minimized:
            store.put_pending(_combined_finding(stored, finding))


def _hand_on_emptied(store: Store, former: Sequence[Cause]) -> dict[str, str]:
    """Returns the successor of each cause that has no finding left, and passes its words on.

    Two stores that did not start from one another may have two ids for one cause.
    """
    live = {cause.id for cause in store.causes()}
    successors = {}
    for cause in former:
        if cause.id not in live and (successor := store.cause(cause.findings[0].id)):
            store.put(replace(successor, words=successor.words.over(cause.words)))
            successors[cause.id] = successor.id
    return successors


def _adopt(store: Store, aliases: Mapping[str, str]) -> None:
    """Merges the causes that these aliases say were merged, and stores the other aliases."""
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
    """Returns the first live id to which a chain of aliases leads, or else the chain's end."""
    seen, target = {key}, aliases[key]
    while target not in live and target in aliases and target not in seen:
        seen.add(target)
        target = aliases[target]
    return target


class _Account(NamedTuple):
    """What one store says of a finding: the finding, its cause, and its state in that cause."""

    finding: Finding
    cause: Cause
    state: State


def _combined_finding(a: Finding, b: Finding) -> Finding:
    """Returns the later of two versions of a finding, with what both have seen. `b` wins a tie."""
    earlier, later = sorted((a, b), key=lambda finding: finding.history.updated)
    # To read a finding from a known-fault file is no discovery, and does not undo one.
    first = min(a, b, key=lambda finding: (finding.is_imported, finding.first_seen))
    # A store of an older release has made no experiment, however lately it ran.
    has_only_older_evidence = later.evidence.kernel is None and earlier.evidence.kernel is not None
    return replace(
        later,
        evidence=earlier.evidence if has_only_older_evidence else later.evidence,
        location=later.location or (earlier.location if a.versions == b.versions else None),
        first_seen=first.first_seen,
        found_after_seconds=first.found_after_seconds,
        is_imported=first.is_imported,
    ).with_history(
        hits=max(a.history.hits, b.history.hits),  # shards start from one store: no sum
        ops=tuple(sorted({*a.history.ops, *b.history.ops})),
        others=earlier.history.others | later.history.others,
    )


def _combined_causes(existing: Sequence[Cause], incoming: Sequence[Cause]) -> list[Cause]:
    """Returns the causes of two stores, with every finding in exactly one of them.

    The state is worked out finding by finding, each from the store that ran it last. So what
    regressed in the shard of one backend is not undone by a shard that ran another one later.
    """
    old_accounts, new_accounts = _accounts(existing), _accounts(incoming)
    records: dict[str, list[Cause]] = {}
    for cause in (*existing, *incoming):
        records.setdefault(cause.id, []).append(cause)

    groups: dict[str, list[_Account]] = {}
    for key, account in (old_accounts | new_accounts).items():
        if key in old_accounts and key in new_accounts:
            account = _of_both(old_accounts[key], new_accounts[key])
        else:
            account = _of_one(account, records[account.cause.id])
        groups.setdefault(account.cause.id, []).append(account)
    return [_cause(records[key], accounts) for key, accounts in groups.items()]


def _accounts(causes: Iterable[Cause]) -> dict[str, _Account]:
    return {
        finding.id: _Account(finding, cause, cause.state_of(finding))
        for cause in causes
        for finding in cause.findings
    }


def _of_both(a: _Account, b: _Account) -> _Account:
    """Combines two accounts of one finding. The later run gives the state.

    The later judgement by a person gives the cause, and its mark or split is applied on top.
    """
    earlier, later = sorted((a, b), key=lambda it: (it.finding.history.updated, it.cause.updated))
    finding, state = _combined_finding(earlier.finding, later.finding), later.state
    if state == "new":  # its store may not have known the finding's past
        state = after(earlier.state, Event.SEEN)
    if a.cause.judged == b.cause.judged:
        return _Account(finding, later.cause, state)

    unjudged, judged = sorted((a, b), key=lambda account: account.cause.judged)
    is_split_off = judged.cause.id != unjudged.cause.id and (
        judged.state == "new" or judged.cause.id == split_id(unjudged.cause.id, finding.id)
    )
    if is_split_off:
        state = after(state, Event.SPLIT)
    if judged.state == "known" and finding.is_same_result(judged.finding):
        state = after(state, Event.MARKED)
    return _Account(finding, judged.cause, state)


def _of_one(account: _Account, records: Iterable[Cause]) -> _Account:
    """Returns the account of a finding that only one store has, with any later mark applied."""
    since = max(account.cause.updated, account.cause.judged)
    if any(record.state == "known" and record.judged > since for record in records):
        return account._replace(state=after(account.state, Event.MARKED))
    return account


def _last_heard_of(cause: Cause) -> tuple[str, str]:
    return cause.judged, max(cause.updated, *(each.history.updated for each in cause.findings))


def _cause(records: Sequence[Cause], accounts: Sequence[_Account]) -> Cause:
    """Returns one cause from the one or two records with its id, and its present findings."""
    latest_first = sorted(records, key=_last_heard_of)[::-1]
    findings = tuple(account.finding for account in accounts)
    return replace(
        latest_first[0],
        findings=findings,
        state=state_of_whole(findings, (account.state for account in accounts)),
        words=reduce(Words.over, (record.words for record in latest_first)),
        updated=max(record.updated for record in records),
    )
