"""The store: causes, findings and campaigns as JSON in SQLite. Every change is one transaction."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.parsing import parse
from poolfuzz.findings.cause import Cause, ranked
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.database import FILE_NAME, FORMAT, Database, StoreError
from poolfuzz.findings.support import PassedCall
from poolfuzz.findings.waiting import Waiting

__all__ = ["FILE_NAME", "FORMAT", "Queued", "Store", "StoreError", "now"]

T = TypeVar("T")
_Row = tuple[str, str]  # an id, and its record as JSON


class Queued(NamedTuple):
    """A failure that waits to be told apart from a known or pending one."""

    id: str
    run: str
    backend: str
    device: str
    case: Case
    check: str = ""

    @property
    def failure(self) -> Waiting:
        return Waiting(self.case, self.check)


def now() -> str:
    """Returns the time as the store writes it. Such strings compare as the times do."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _with_case(record_type: Callable[..., T]) -> Callable[[Any], T]:
    """Returns a reader of records whose fields are plain JSON, but for `case`."""
    return lambda data: record_type(**{**data, "case": parse(data["case"])})


class Store(Database):
    """The causes, findings, runs, queued failures and passed calls in one folder.

    Other processes may write at any time, so every read goes to the file. Only rows whose text has
    changed are parsed again.
    """

    def __init__(
        self, folder: str | Path, *, create: bool = False, read_only: bool = False
    ) -> None:
        super().__init__(folder, create=create, read_only=read_only)
        self._parsed_findings: dict[str, tuple[str, Finding]] = {}
        self._parsed_causes: dict[str, tuple[tuple[str, list[_Row]], Cause]] = {}

    def causes(self) -> list[Cause]:
        """Returns all causes, the most important first."""
        return ranked(self._causes())

    def cause(self, key: str) -> Cause | None:
        """Returns the cause with this present or former id, or that of the finding with it."""
        for each in (key, self._target(key)):
            if causes := self._causes("WHERE causes.id IN (?, ?)", each, self._cause_id(each)):
                return causes[0]
        return None

    def findings(self) -> list[Finding]:
        """Returns all findings, the pending ones too, in the order in which they were stored."""
        return self._findings()

    def pending(self) -> list[Finding]:
        """The findings that have no cause yet."""
        return self._findings("WHERE cause = ''")

    def get(self, key: str) -> Finding | None:
        """The finding with this id, or the one into which that id was merged."""
        return next(iter(self._findings("WHERE id = ?", self._target(key))), None)

    def aliases(self) -> dict[str, str]:
        """Maps each former id of a cause or finding to its successor, or to "" if it is gone."""
        return dict(self._select("SELECT id, target FROM aliases"))

    def _target(self, key: str) -> str:
        """Returns the id to which a former id leads. Any other id is returned as it is."""
        rows = self._select("SELECT target FROM aliases WHERE id = ?", key)
        return str(rows[0][0]) if rows else key

    def _cause_id(self, finding_id: str) -> str:
        """Returns the id of the finding's cause, or "" if the finding is pending or absent."""
        rows = self._select("SELECT cause FROM findings WHERE id = ?", finding_id)
        return str(rows[0][0]) if rows else ""

    def _findings(self, where: str = "", *values: str) -> list[Finding]:
        rows = self._select(f"SELECT id, data FROM findings {where} ORDER BY rowid", *values)
        return [self._finding(*row) for row in rows]

    def _finding(self, key: str, text: str) -> Finding:
        cached = self._parsed_findings.get(key)
        if cached is None or cached[0] != text:
            cached = self._parsed_findings[key] = text, self._parsed(Finding.from_record, key, text)
        return cached[1]

    def _causes(self, where: str = "", *values: str) -> list[Cause]:
        # One query, so that another process cannot write between a cause and its findings.
        query = (
            "SELECT causes.id, causes.data, findings.id, findings.data"
            f" FROM findings JOIN causes ON causes.id = findings.cause {where}"
        )
        groups: dict[_Row, list[_Row]] = {}
        for key, text, finding_id, finding_text in self._select(query, *values):
            groups.setdefault((key, text), []).append((finding_id, finding_text))
        return [self._cause(key, text, rows) for (key, text), rows in groups.items()]

    def _cause(self, key: str, text: str, rows: list[_Row]) -> Cause:
        cached = self._parsed_causes.get(key)
        if cached is None or cached[0] != (text, rows):
            findings = tuple(self._finding(*row) for row in rows)
            cause = self._parsed(lambda data: Cause.from_record(data, findings), key, text)
            cached = self._parsed_causes[key] = (text, rows), cause
        return cached[1]

    def put(self, cause: Cause) -> None:
        """Writes the cause and the findings that it holds. Its other stored findings stay.

        A finding moves out of its former cause. If that has none left it is removed, and its id
        leads to this one.
        """
        with self.transaction():
            self._db.execute("DELETE FROM aliases WHERE id = ?", (cause.id,))
            self._put("causes", cause.id, cause.to_record())
            for finding in cause.findings:
                self._put_finding(finding, cause.id)

    def put_pending(self, finding: Finding) -> None:
        with self.transaction():
            self._put_finding(finding, "")

    def _put_finding(self, finding: Finding, cause_id: str) -> None:
        former, text = self._cause_id(finding.id), json.dumps(finding.to_record())
        self._db.execute("DELETE FROM aliases WHERE id = ?", (finding.id,))
        self._db.execute(
            "INSERT INTO findings (id, data, cause) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET data = excluded.data, cause = excluded.cause"
            " WHERE data != excluded.data OR cause != excluded.cause",
            (finding.id, text, cause_id),
        )
        if former != cause_id:
            self._remove_if_empty(former, cause_id)

    def retire(self, key: str, successor: str | None) -> None:
        """Removes a finding. Its id, and any that led to it, now lead to `successor`.

        If it was the last of its cause, so does the id of that cause.
        """
        if key == successor:
            return
        with self.transaction():
            former = self._cause_id(key)
            self._db.execute("DELETE FROM findings WHERE id = ?", (key,))
            self._parsed_findings.pop(key, None)
            # With no successor the empty target tells a later merge that the finding is gone.
            self._redirect(key, successor or "")
            next_cause = self.cause(successor) if former and successor else None
            self._remove_if_empty(former, next_cause.id if next_cause else "")

    def _remove_if_empty(self, cause_id: str, successor: str) -> None:
        if not cause_id or self._select("SELECT 1 FROM findings WHERE cause = ?", cause_id):
            return
        self._db.execute("DELETE FROM causes WHERE id = ?", (cause_id,))
        if successor:
            self._redirect(cause_id, successor)

    def _redirect(self, key: str, target: str) -> None:
        """Makes `key`, and every id that led to it, lead to `target`."""
        self._db.execute("UPDATE aliases SET target = ? WHERE target = ?", (target, key))
        self._db.execute("INSERT OR REPLACE INTO aliases VALUES (?, ?)", (key, target))

    def runs(self) -> list[Run]:
        """Returns all runs, the oldest first."""
        runs = self._records(Run.from_json, "SELECT id, data FROM runs")
        return sorted(runs, key=lambda run: run.started)

    def put_run(self, run: Run) -> None:
        self._put("runs", run.id, run.to_json())

    def queue(self) -> list[Queued]:
        """Returns the failures that wait to be examined, the oldest first."""
        return self._records(_with_case(Queued), "SELECT id, data FROM queue ORDER BY rowid")

    def enqueue(self, entry: Queued) -> None:
        self._put("queue", entry.id, entry._asdict() | {"case": entry.case.to_json()})

    def dequeue(self, key: str) -> None:
        with self.transaction():
            self._db.execute("DELETE FROM queue WHERE id = ?", (key,))

    def passed_calls(self, place: tuple[str, ...] = ()) -> list[PassedCall]:
        """Returns the passed calls of `place`, a backend and a device, or else all of them."""
        query = "SELECT id, data FROM witnesses WHERE instr(id, ?) = 1"
        return self._records(_with_case(PassedCall), query, "".join(f"{name} " for name in place))

    def put_passed_call(self, call: PassedCall) -> None:
        self._put("witnesses", call.id, call._asdict() | {"case": call.case.to_json()})

    def take_passed_calls(self, other: "Store") -> None:
        """Copies the other store's passed calls, and keeps the later of two with one id.

        No case is parsed, since every shard holds thousands.
        """
        with self.transaction():
            self._db.executemany(
                "INSERT INTO witnesses VALUES (?, ?) ON CONFLICT (id) DO UPDATE"
                " SET data = excluded.data"
                " WHERE json_extract(excluded.data, '$.passed') > json_extract(data, '$.passed')",
                other._select("SELECT id, data FROM witnesses"),
            )

    def _records(self, read: Callable[[Any], T], query: str, *values: str) -> list[T]:
        return [self._parsed(read, *row) for row in self._select(query, *values)]

    def _put(self, table: str, key: str, data: dict[str, Any]) -> None:
        update = "ON CONFLICT (id) DO UPDATE SET data = excluded.data WHERE data != excluded.data"
        with self.transaction():
            self._db.execute(f"INSERT INTO {table} VALUES (?, ?) {update}", (key, json.dumps(data)))
