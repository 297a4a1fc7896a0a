"""Writes causes to a known-fault file. The rest of the file, comments too, stays as it is."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from tomlkit.items import Array, String

from poolfuzz.cases.files import read_text, write_atomically
from poolfuzz.cases.model.case import Case
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.review.known import FORMAT, load_known


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds an exclusive lock for reading and then changing the file. May raise OSError.

    The lock is on its folder, because the file may not exist yet and each write replaces it.
    """
    folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def mark_known(
    path: Path,
    causes: Sequence[Cause],
    devices: Sequence[str] = (),
    versions: Mapping[str, SpecifierSet] | None = None,
    absorbed: Mapping[str, str] | None = None,
) -> None:
    """Adds or updates the entries for the causes and their findings. Makes the file if need be.

    `devices` and `versions` limit where the findings hold. `absorbed` maps the id of each merged
    cause to that of the cause which took it in. Raises BadInput if the existing file is invalid.

    The causes' words replace the file's, so first merge the file's into them, and hold `locked`
    from that read until this returns.
    """
    absorbed = absorbed or {}
    if path.exists():
        load_known(path)  # so that an invalid file is refused, and not rewritten
    document = tomlkit.parse(read_text(path) if path.exists() else f"format = {FORMAT}\n\n")
    document["format"] = FORMAT
    listed, faults = (document.setdefault(key, tomlkit.aot()) for key in ("cause", "fault"))
    limits = tomlkit.inline_table()
    limits.update({name: str(wanted) for name, wanted in (versions or {}).items()})
    for entry in faults:
        if entry.get("cause") in absorbed:
            entry["cause"] = absorbed[entry["cause"]]
    for cause in causes:
        _write(listed, _cause_entry(cause, _former_ids(cause, listed, absorbed)))
        for finding in cause.findings:
            scope = {"devices": list(devices), "versions": limits}
            _write(faults, _fault_entry(finding, cause) | scope)
    for position in reversed(range(len(listed))):
        if listed[position]["id"] in absorbed:
            del listed[position]
    write_atomically(path, tomlkit.dumps(document))


def _former_ids(cause: Cause, listed: Any, absorbed: Mapping[str, str]) -> list[str]:
    """Returns the ids of the causes that this one has absorbed, and their own former ids."""
    merged = {old for old, new in absorbed.items() if new == cause.id}
    former = set(merged)
    for entry in listed:
        if entry["id"] == cause.id or entry["id"] in merged:
            given = entry.get("formerly", [])
            former.update([given] if isinstance(given, str) else given)
    return sorted(map(str, former - {cause.id}))


def _cause_entry(cause: Cause, formerly: list[str]) -> dict[str, Any]:
    return {
        **{name: getattr(cause, name) for name in ("id", "title", "owner", "priority")},
        **{name: getattr(cause.words, name) for name in ("verdict", "note", "link")},
        "root": cause.root,
        "formerly": formerly,
    }


def _evidence_entry(finding: Finding) -> dict[str, Any]:
    """Returns no keys if no experiment was run, so that what another store has written stays."""
    is_only_assumed = finding.evidence == Evidence(operator=finding.op)
    return {} if is_only_assumed else asdict(finding.evidence)


def _fault_entry(finding: Finding, cause: Cause) -> dict[str, Any]:
    names = ("backend", "title", "check", "error", "observed", "ops")
    return {
        "id": finding.id,
        "cause": cause.id,
        **{name: getattr(finding, name) for name in names},
        **_evidence_entry(finding),
        "when": list(finding.signature),
        **({} if finding.reproduced else {"reproduced": False}),
        "earlier": list(map(_as_text, finding.earlier)),
        "case": _as_text(finding.case),
    }


def _as_text(case: Case) -> String:
    return tomlkit.string(json.dumps(case.to_json()), literal=True)


def _write(entries: Any, values: dict[str, Any]) -> None:
    """Updates the entry with the id `values["id"]`, or appends one. Empty values are left out."""
    entry = next((each for each in entries if each["id"] == values["id"]), None)
    fresh = tomlkit.inline_table() if isinstance(entries, Array) else tomlkit.table()
    table = fresh if entry is None else entry
    if entry is not None and "cause" in entry and "observed" not in entry:
        values = values | {"observed": ""}  # someone has deleted it, as it differs by machine
    if entry is not None and isinstance(entry.get("ops"), list):  # another store saw those
        values = values | {"ops": sorted({*entry["ops"], *values["ops"]})}
    always = ("when", "reproduced")
    table.update({key: value for key, value in values.items() if value or key in always})
    if entry is None:
        entries.append(table)
