"""What an argument on the command line stands for: a file, or an id in the store or catalogue."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from poolfuzz.cases import Case, load
from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.storage.store import FILE_NAME, Store

if TYPE_CHECKING:
    from poolfuzz.fuzz.runtime.verdict import Trial


class Entry(NamedTuple):
    """The finding or cause that an id stands for."""

    finding: Finding | None  # None if the id is a cause's
    cause: Cause | None  # None if the id is a pending finding's
    is_catalogued: bool = False  # only the catalogue has it, so the cause's state means nothing

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The one finding that was named, or else all those of the cause."""
        if self.finding:
            return (self.finding,)
        return self.cause.findings if self.cause else ()


class GivenCase(NamedTuple):
    """A case that the user has named, with the finding and cause that it came from.

    A file has neither a finding nor a cause, and a pending finding has no cause. For a cause's id,
    `finding` is the cause's lead, which names the backend at fault. So a fault of torch that was
    seen on xla has a `finding` on torch, and a `sighting` on xla.
    """

    label: str  # the path or the id
    case: Case
    finding: Finding | None = None
    cause: Cause | None = None

    @property
    def sighting(self) -> Finding | None:
        """The finding, on the backend on which it was seen."""
        return self.cause.finding(self.finding.id) if self.cause and self.finding else self.finding

    @property
    def trial(self) -> "Trial":
        """The case, with any earlier cases and repeats that its finding needs in order to fail."""
        from poolfuzz.fuzz.runtime.verdict import Trial

        if self.finding is None:
            return Trial(self.case)
        return Trial(self.case, self.finding.earlier, repeats=self.finding.repeats)


def is_absent(path: str | Path) -> bool:
    """Whether the path surely does not exist.

    It is False for a path that permissions hide, so that the caller opens it and reports that.
    """
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def case_or_finding(argument: str, store: Path) -> GivenCase:
    """Returns the case in the file of that name, or else that of the id. Raises BadInput."""
    if not is_absent(argument):
        return GivenCase(argument, load(argument))
    finding, cause, _ = _look_up(argument, store) or Entry(None, None)
    if finding is None and cause:
        finding = cause.lead
    if finding is None:
        raise BadInput(
            f"{argument}: there is no such file, and no finding or cause with this id in {store}"
        )
    return GivenCase(argument, finding.case, finding, cause)


def entry_for(key: str, store: Path) -> Entry:
    """Returns what the id stands for, in the store or else in the catalogue. Raises BadInput."""
    if entry := _look_up(key, store):
        return entry
    with Store(store):  # raises the more useful error if there is no store at all
        raise _no_such_id(key, store)


def _look_up(key: str, store: Path) -> Entry | None:
    """Asks the store, if there is one, before the catalogue, which is slow to load."""
    if stored := _stored(key, store):
        return stored
    from poolfuzz.findings.review.catalogue import catalogue

    if (listed := catalogue().cause(key)) is None:
        return None
    finding = listed.finding(key)
    if finding is None and (stored := _stored(listed.id, store)):  # `key` is a former id
        return stored
    # Only a mark or `--known` makes a cause known.
    return Entry(finding, replace(listed, state="new"), is_catalogued=True)


def _stored(key: str, store: Path) -> Entry | None:
    if is_absent(store / FILE_NAME):
        return None
    with Store(store) as opened:
        finding, cause = opened.get(key), opened.cause(key)
    return Entry(finding, cause) if finding or cause else None


def _no_such_id(key: str, store: Path) -> BadInput:
    problem = f"there is no finding {quoted(key)}, and no such cause; `poolfuzz triage` lists them"
    return BadInput(f"{store}: {problem}")


def finding_in(store: Store, key: str) -> Finding:
    """Returns the stored finding with this id. Raises BadInput for any other id, a cause's too."""
    if finding := store.get(key):
        return finding
    finding_ids = ", ".join(finding.id for finding in cause_in(store, key).findings)
    raise BadInput(f"{key} is a cause; its findings are {finding_ids}")


def cause_in(store: Store, key: str) -> Cause:
    """Returns the stored cause that has this id, or a finding with it. Raises BadInput."""
    if cause := store.cause(key):
        return cause
    if store.get(key):
        raise BadInput(f"{key} is not minimized yet; the next `poolfuzz run` finishes it")
    raise _no_such_id(key, store.folder)
