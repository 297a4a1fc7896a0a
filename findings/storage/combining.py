"""Two stores' accounts of their findings and causes, made into one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from poolfuzz.findings.cause import Cause, state_of_whole
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import split_id
from poolfuzz.findings.life import Event, State, after
from poolfuzz.findings.words import Words


class _Account(NamedTuple):
    """A finding, its cause, and the state that this finding speaks for."""

    finding: Finding
    cause: Cause
    state: State


def combined(a: Finding, b: Finding) -> Finding:
    """The later account stands, or else `b`, but what both have seen adds up."""
    earlier, later = sorted((a, b), key=lambda finding: finding.history.updated)
    # To read a finding from a known-fault file is no discovery, and does not undo one.
    first = min(a, b, key=lambda finding: (finding.is_imported, finding.first_seen))
    # A store of an older release has made no experiment, however lately it ran.
    has_only_older_evidence = later.evidence.kernel is None and earlier.evidence.kernel is not None
    return replace(
        later,
        evidence=earlier.evidence if has_only_older_evidence else later.evidence,
        first_seen=first.first_seen,
        found_after_seconds=first.found_after_seconds,
        is_imported=first.is_imported,
    ).with_history(
        hits=max(a.history.hits, b.history.hits),  # shards start from one store: no sum
        ops=tuple(sorted({*a.history.ops, *b.history.ops})),
        others=earlier.history.others | later.history.others,
    )


def combined_causes(mine: Sequence[Cause], theirs: Sequence[Cause]) -> list[Cause]:
    """The causes of two stores, with every finding in exactly one of them.

    The state is worked out finding by finding, each from the store that ran it last. So what
    regressed in the shard of one backend is not undone by a shard that ran another one later.
    """
    my_accounts, their_accounts = _accounts(mine), _accounts(theirs)
    records: dict[str, list[Cause]] = {}
    for cause in (*mine, *theirs):
        records.setdefault(cause.id, []).append(cause)

    groups: dict[str, list[_Account]] = {}
    for key, account in (my_accounts | their_accounts).items():
        if key in my_accounts and key in their_accounts:
            account = _of_both(my_accounts[key], their_accounts[key])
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
    """The later account stands, except against a person's word."""
    earlier, later = sorted((a, b), key=lambda it: (it.finding.history.updated, it.cause.updated))
    finding, state = combined(earlier.finding, later.finding), later.state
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
    """A mark in the other store also holds for a finding that only this one has."""
    since = max(account.cause.updated, account.cause.judged)
    if any(record.state == "known" and record.judged > since for record in records):
        return account._replace(state=after(account.state, Event.MARKED))
    return account


def _last_heard_of(cause: Cause) -> tuple[str, str]:
    return cause.judged, max(cause.updated, *(each.history.updated for each in cause.findings))


def _cause(records: Sequence[Cause], accounts: Sequence[_Account]) -> Cause:
    """One cause from the one or two records with its id, and the findings that it now has."""
    latest_first = sorted(records, key=_last_heard_of)[::-1]
    findings = tuple(account.finding for account in accounts)
    return replace(
        latest_first[0],
        findings=findings,
        state=state_of_whole(findings, (account.state for account in accounts)),
        words=reduce(Words.over, (record.words for record in latest_first)),
        updated=max(record.updated for record in records),
    )
