"""The store: findings and campaigns as JSON in SQLite. Every change is one transaction."""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self, TypeVar

from poolfuzz.cases.errors import BadInput, quoted
from poolfuzz.cases.model import Case
from poolfuzz.cases.parse import parse
from poolfuzz.findings.cause import Cause, causes_of
from poolfuzz.findings.combining import combined
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run
from poolfuzz.findings.support import Witness
from poolfuzz.findings.waiting import Waiting

FORMAT = 2
FILE_NAME = "store.sqlite"
_TABLES = (
    "findings (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    "runs (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    "aliases (id TEXT PRIMARY KEY, target TEXT NOT NULL)",  # ids that became another
    # These are all that format 2 needs added to format 1.
    "queue (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    "witnesses (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
)
# SQLite's own words for these do not say what to do.
_CAUSES = {
    "SQLITE_READONLY": "it is read-only",
    "SQLITE_READONLY_DIRECTORY": "its folder is read-only",
    "SQLITE_CANTOPEN": f"{FILE_NAME} cannot be opened; check its permissions and the folder's",
    "SQLITE_FULL": "the disk is full",
    "SQLITE_IOERR_WRITE": "a write failed; the disk may be full, or a quota reached",
}
T = TypeVar("T")


class StoreError(Exception):
    """The store cannot be read or written."""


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
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _connect(path: Path, mode: str, stack: ExitStack) -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode={mode}"
    db = sqlite3.connect(address, timeout=60, isolation_level=None, uri=True)
    return stack.enter_context(closing(db))


def _to_read(path: Path, stack: ExitStack) -> sqlite3.Connection:
    """A killed run may have left a journal to roll back. That is done in a copy."""
    db = _connect(path, "ro", stack)
    try:
        db.execute("PRAGMA user_version")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname != "SQLITE_READONLY_ROLLBACK":
            raise
        copy = Path(stack.enter_context(TemporaryDirectory(prefix="poolfuzz-store-")))
        for name in (path.name, f"{path.name}-journal"):
            shutil.copyfile(path.with_name(name), copy / name)
        return _connect(copy / path.name, "rw", stack)
    return db


class Store:
    def __init__(
        self, folder: str | Path, *, create: bool = False, read_only: bool = False
    ) -> None:
        self.folder = Path(folder)
        path = self.folder / FILE_NAME
        with self._guarded(), ExitStack() as stack:
            if self.folder.name == FILE_NAME and self.folder.is_file():
                raise BadInput(f"{folder}: a store is named by its folder, {self.folder.parent}")
            if not create and not path.is_file():
                raise BadInput(f"{folder}: there is no store here; `poolfuzz run` makes one")
            if create:
                self.folder.mkdir(parents=True, exist_ok=True)
            self._db = _to_read(path, stack) if read_only else _connect(path, "rwc", stack)
            self._db.execute("PRAGMA trusted_schema = OFF")
            self._prepare(create)
            self._held = stack.pop_all()

    def _prepare(self, create: bool) -> None:
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise BadInput(
                f"{self.folder}: store format {version} is newer than this poolfuzz reads"
                f" ({FORMAT}); upgrade it"
            )
        if not version and not create:
            raise BadInput(f"{self.folder}: the store is empty; no run has written to it")
        if not version:  # pending findings are large, and come and go
            self._db.execute("PRAGMA auto_vacuum = FULL")
        if create:  # writing now shows at once that a store is read-only
            with self.transaction():
                for table in _TABLES:
                    self._db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
        # Reading leaves an older store as it is.
        self._tables = {name for (name,) in self._db.execute("SELECT name FROM sqlite_master")}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if isinstance(error, OSError):
                cause = "not a folder" if isinstance(error, FileExistsError) else error.strerror
            else:
                cause = _CAUSES.get(getattr(error, "sqlite_errorname", ""), str(error))
            raise StoreError(f"{self.folder}: the store cannot be used: {cause}") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Holds the write lock, so that campaigns which share the store take turns."""
        if self._db.in_transaction:
            yield
            return
        with self._guarded(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def _rows(self, read: Callable[[Any], T], query: str, *values: str) -> list[T]:
        with self._guarded():
            rows = self._db.execute(query, values).fetchall()
        found = []
        for key, data in rows:
            try:
                found.append(read(json.loads(data)))
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise StoreError(
                    f"{self.folder}: record {quoted(key)} cannot be read: {error}"
                ) from None
        return found

    def findings(self) -> list[Finding]:
        return self._rows(Finding.from_json, "SELECT id, data FROM findings ORDER BY rowid")

    def runs(self) -> list[Run]:
        """Oldest first."""
        runs = self._rows(Run.from_json, "SELECT id, data FROM runs")
        return sorted(runs, key=lambda run: run.started)

    def aliases(self) -> dict[str, str]:
        with self._guarded():
            return dict(self._db.execute("SELECT id, target FROM aliases"))

    def get(self, key: str) -> Finding | None:
        """The finding with this id, or the one into which that id was merged."""
        current = "coalesce((SELECT target FROM aliases WHERE id = ?), ?)"
        query = f"SELECT id, data FROM findings WHERE id = {current}"
        return next(iter(self._rows(Finding.from_json, query, key, key)), None)

    def causes(self) -> list[Cause]:
        return causes_of(self.findings())

    def cause(self, key: str) -> Cause | None:
        """The cause with this id, or of the finding with it, now or formerly."""
        causes = {cause.id: cause for cause in self.causes()}
        if key in causes:
            return causes[key]
        finding = self.get(key)
        return causes.get(finding.cause_id if finding else self.aliases().get(key, key))

    def judgements(self) -> dict[str, str]:
        """When a person last had a word on each finding that has had one. No case is parsed."""
        query = "SELECT id, json_extract(data, '$.judged') AS at FROM findings WHERE at != ''"
        with self._guarded():
            return dict(self._db.execute(query))

    def revision(self) -> int:
        """A number that changes whenever another process has written to the store."""
        with self._guarded():
            return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def queue(self) -> list[Queued]:
        def read(data: dict[str, Any]) -> Queued:
            return Queued(**{**data, "case": parse(data["case"])})

        query = "SELECT id, data FROM queue ORDER BY rowid"
        return self._rows(read, query) if "queue" in self._tables else []

    def witnesses(self, place: tuple[str, ...] = ()) -> list[Witness]:
        """`place` is a backend and a device."""

        def read(data: dict[str, Any]) -> Witness:
            return Witness(**{**data, "case": parse(data["case"])})

        query = "SELECT id, data FROM witnesses WHERE instr(id, ?) = 1"
        start = "".join(f"{name} " for name in place)
        return self._rows(read, query, start) if "witnesses" in self._tables else []

    def put_witness(self, witness: Witness) -> None:
        self._put("witnesses", witness.id, witness._asdict() | {"case": witness.case.to_json()})

    def enqueue(self, entry: Queued) -> None:
        self._put("queue", entry.id, entry._asdict() | {"case": entry.case.to_json()})

    def dequeue(self, key: str) -> None:
        with self.transaction():
            self._db.execute("DELETE FROM queue WHERE id = ?", (key,))

    def _put(self, table: str, key: str, data: dict[str, Any]) -> None:
        update = "ON CONFLICT (id) DO UPDATE SET data = excluded.data"
        with self.transaction():
            self._db.execute(f"INSERT INTO {table} VALUES (?, ?) {update}", (key, json.dumps(data)))

    def put(self, finding: Finding) -> None:
        """If it was the last finding of another cause, that cause's id now leads to its own."""
        with self.transaction():
            before = self.get(finding.id)
            live = (finding.id, finding.cause_id)
            self._db.execute("DELETE FROM aliases WHERE id IN (?, ?)", live)
            self._put("findings", finding.id, finding.to_json())
            if before and before.id == finding.id:
                self._forward(before.cause_id, finding.cause_id)

    def _forward(self, cause: str, successor: str) -> None:
        """Lets the id of a cause that has no finding left lead to another."""
        if cause and successor and cause != successor:
            query = "SELECT 1 FROM findings WHERE json_extract(data, '$.cause') = ?"
            if not self._db.execute(query, (cause,)).fetchone():
                self._lead(cause, successor)

    def _lead(self, key: str, target: str) -> None:
        self._db.execute("UPDATE aliases SET target = ? WHERE target = ?", (target, key))
        self._db.execute("INSERT OR REPLACE INTO aliases VALUES (?, ?)", (key, target))

    def put_run(self, run: Run) -> None:
        self._put("runs", run.id, run.to_json())

    def retire(self, key: str, successor: str | None) -> None:
        """Removes a finding. Its id, and any that led to it, now lead to `successor`."""
        if key == successor:
            return
        with self.transaction():
            gone, heir = self.get(key), self.get(successor or "")
            self._db.execute("DELETE FROM findings WHERE id = ?", (key,))
            # With no successor the empty target tells a later merge that the finding is gone.
            self._lead(key, successor or "")
            if gone and heir and gone.id == key:
                self._forward(gone.cause_id, heir.cause_id)

    def absorb(self, key: str, into: Finding) -> None:
        """Moves a cause's findings, and its id, to the cause of `into`."""
        with self.transaction():
            for finding in self.findings():
                if finding.cause_id == key:
                    self.put(finding.in_cause_of(into))
            self.retire(key, into.cause_id)

    def merge(self, other: "Store") -> None:
        """Adds another store's records. Every id of either store still leads to its cause."""
        with self.transaction():
            self._merge_queue(other)
            self._merge_witnesses(other)
            for run in other.runs():
                self.put_run(run)
            mine = {finding.id: finding for finding in self.findings()}
            aliases = self.aliases()
            for key, target in other.aliases().items():
                # A finding that one store dropped, and the other settled, is not gone.
                aliases[key] = target or aliases.get(key, "")
            theirs = other.findings()
            for finding in theirs:
                self.put(combined(mine.get(finding.id, finding), finding))
            # Two stores that did not start from one another may have two ids for one cause.
            causes = {finding.id: finding.cause_id for finding in self.findings()}
            live = set(causes.values())
            for finding in (*mine.values(), *theirs):
                if finding.minimized and finding.cause_id not in live:
                    aliases[finding.cause_id] = causes[finding.id]
            self._adopt(aliases)

    def _adopt(self, aliases: dict[str, str]) -> None:
        """Follows the merges of causes that these aliases tell of, and keeps the other ones."""
        standing = [finding for finding in self.findings() if finding.minimized]
        found_again = {finding.id for finding in standing}
        by_cause = {finding.cause_id: finding for finding in standing}
        for key in aliases:
            successor = _followed(aliases, key, live={*found_again, *by_cause})
            if key in by_cause and successor in by_cause and key != successor:
                self.absorb(key, by_cause[successor])
                del by_cause[key]
            elif key not in by_cause and key not in found_again:
                self.retire(key, successor)

    def _merge_witnesses(self, other: "Store") -> None:
        """Without parsing their cases: every shard holds thousands."""
        if "witnesses" not in other._tables:
            return
        with other._guarded():
            theirs = other._db.execute("SELECT id, data FROM witnesses").fetchall()
        self._db.executemany(
            "INSERT INTO witnesses VALUES (?, ?) ON CONFLICT (id) DO UPDATE"
            " SET data = excluded.data"
            " WHERE json_extract(excluded.data, '$.passed') > json_extract(data, '$.passed')",
            theirs,
        )

    def _merge_queue(self, other: "Store") -> None:
        """A store that has the run which queued a failure, but not the failure, has settled it."""
        my_runs, their_runs = ({run.id for run in store.runs()} for store in (self, other))
        theirs = {entry.id: entry for entry in other.queue()}
        for entry in self.queue():
            if entry.run in their_runs and entry.id not in theirs:
                self.dequeue(entry.id)
        for entry in theirs.values():
            if entry.run not in my_runs:
                self.enqueue(entry)


def _followed(aliases: dict[str, str], key: str, live: set[str]) -> str:
    """The first live id to which a chain of aliases leads, or else the chain's end."""
    seen, target = {key}, aliases[key]
    while target not in live and target in aliases and target not in seen:
        seen.add(target)
        target = aliases[target]
    return target
