"""Formats 1 and 2 of the store and of the known-fault file. No other module knows them.

Format 1 had no causes. In a store of format 2 each finding named its cause, and had a state, a
root, an owner and words of its own, from which those of the cause were read.
"""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.parsing import parse
from poolfuzz.findings import identity
from poolfuzz.findings.cause import Cause, state_of_whole
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding, History
from poolfuzz.findings.life import STATES, State
from poolfuzz.findings.words import Words, joined


class OlderFinding(NamedTuple):
    """A finding of an older store, with what it said of its cause."""

    finding: Finding
    cause: str  # empty if it is pending
    root: str
    owner: str
    state: State
    words: Words
    judged: str


def implied_cause_id(finding: Finding) -> str:
    """Returns the id of the cause of a finding, or of a file's entry, that names none."""
    rule = identity.unchecked_rule(finding.case, finding.check, finding.signature)
    if not (rule or finding.error):
        return identity.fallback_cause_id(finding.id)
    where = ("cause", finding.backend, finding.device.partition(":")[0])
    return identity.digest(*where, rule or finding.error, str(finding.priority == "high"))


def entry_words(entry: dict[str, str]) -> Words:
    """Returns the note and link that a [[fault]] of format 1 has, which belong to its cause."""
    return Words(entry.get("note", ""), entry.get("link", ""))


def older_finding(data: dict[str, Any]) -> OlderFinding:
    """Reads a row of an older store's findings."""
    state = _state(data)
    history = {each.name: data[each.name] for each in fields(History) if each.name in data}
    history |= {"ops": data.get("ops", []), "is_fixed": state == "fixed"}
    evidence = vars(Evidence(operator=main_op(parse(data["case"]))))
    finding = Finding.from_record({"earlier": [], **data, "history": history, "evidence": evidence})
    return OlderFinding(
        finding,
        cause=(data.get("cause") or implied_cause_id(finding)) if finding.minimized else "",
        root=data.get("root") or finding.backend,
        # In format 1, only the first of the versions named the owner.
        owner=data.get("owner") or next(iter(finding.versions), finding.backend),
        state=state,
        words=Words(*(data.get(name, "") for name in Words._fields)),
        judged=data.get("judged", ""),
    )


def _state(data: dict[str, Any]) -> State:
    """Returns the state of an older row. Raises ValueError if it is not a state."""
    state: State = data.get("state", "new")
    if state not in STATES:
        raise ValueError("its state is none that a finding can have")
    # Releases that wrote no `judged` called a finding known once a second run had seen it.
    was_marked = any(data.get(name) for name in ("is_listed", *Words._fields))
    is_known_by_time_alone = state == "known" and "judged" not in data and not was_marked
    return "new" if is_known_by_time_alone else state


def rewrite_store(db: sqlite3.Connection, older: Sequence[OlderFinding]) -> None:
    """Rewrites all of a store's findings, and adds their causes. The other tables are as they were.

    Call it in a transaction, once the tables that the store lacked have been made.
    """
    db.execute("ALTER TABLE findings ADD COLUMN cause TEXT NOT NULL DEFAULT ''")
    by_cause: dict[str, list[OlderFinding]] = {}
    for each in older:
        row = json.dumps(each.finding.to_record()), each.cause, each.finding.id
        db.execute("UPDATE findings SET data = ?, cause = ? WHERE id = ?", row)
        if each.cause:
            by_cause.setdefault(each.cause, []).append(each)
    for key, members in by_cause.items():
        db.execute(
            "INSERT INTO causes VALUES (?, ?)", (key, json.dumps(_cause(members).to_record()))
        )


def _cause(members: Sequence[OlderFinding]) -> Cause:
    """Returns the cause of these findings. The best one gives its root, owner and first words."""
    by_id = {each.finding.id: each for each in members}
    findings = tuple(each.finding for each in members)
    ordered = Cause(members[0].cause, findings, members[0].root, members[0].owner)
    best_first = [by_id[finding.id] for finding in ordered.findings]
    return replace(
        ordered,
        root=best_first[0].root,
        owner=best_first[0].owner,
        state=state_of_whole(findings, (each.state for each in members)),
        words=joined(each.words for each in best_first),
        updated=max(finding.history.updated for finding in findings),
        judged=max(each.judged for each in members),
    )
