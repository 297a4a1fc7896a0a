"""What an id on the command line stands for, in the store or else in the catalogue."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.storage.store import FILE_NAME, Store


def is_absent(path: str | Path) -> bool:
    """False also if there is no telling, so that opening it gives the cause."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


class Named(NamedTuple):
    """What an id stands for."""

    finding: Finding | None  # None if the id is a cause's
    cause: Cause | None  # None if the id is a pending finding's
    is_catalogued: bool = False  # only the catalogue has it, so the cause's state means nothing

    @property
    def findings(self) -> tuple[Finding, ...]:
        if self.finding:
            return (self.finding,)
        return self.cause.findings if self.cause else ()


def look_up(key: str, store: Path) -> Named | None:
    """Asks the store, if there is one, and only then loads the catalogue. No store is made."""
    if stored := _stored(key, store):
        return stored
    from poolfuzz.findings.review.catalogue import catalogue

    if (listed := catalogue().cause(key)) is None:
        return None
    finding = listed.finding(key)
    if finding is None and (stored := _stored(listed.id, store)):  # `key` is a former id
        return stored
    # Only a mark or `--known` makes a cause known.
    return Named(finding, replace(listed, state="new"), is_catalogued=True)


def _stored(key: str, store: Path) -> Named | None:
    if is_absent(store / FILE_NAME):
        return None
    with Store(store) as opened:
        finding, cause = opened.get(key), opened.cause(key)
    return Named(finding, cause) if finding or cause else None


def require_named(key: str, store: Path) -> Named:
    if found := look_up(key, store):
        return found
    with Store(store):  # if there is none, that is the thing to say
        raise _no_such_id(key, store)


def _no_such_id(key: str, store: Path) -> BadInput:
    said = f"there is no finding {quoted(key)}, and no such cause; `poolfuzz triage` lists them"
    return BadInput(f"{store}: {said}")


def finding_in(store: Store, key: str) -> Finding:
    if finding := store.get(key):
        return finding
    cause = cause_in(store, key)
    own = ", ".join(finding.id for finding in cause.findings)
    raise BadInput(f"{key} is a cause; its findings are {own}")


def cause_in(store: Store, key: str) -> Cause:
    if cause := store.cause(key):
        return cause
    if store.get(key):
        raise BadInput(f"{key} is not minimized yet; the next `poolfuzz run` finishes it")
    raise _no_such_id(key, store.folder)
