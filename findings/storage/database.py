"""The SQLite file under a store: how it is opened and locked, and what its failures mean."""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.findings import migration

FORMAT = 3
FILE_NAME = "store.sqlite"
_TABLES = (
    "causes (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    # The cause of a pending finding is empty.
    "findings (id TEXT PRIMARY KEY, data TEXT NOT NULL, cause TEXT NOT NULL DEFAULT '')",
    "runs (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    "aliases (id TEXT PRIMARY KEY, target TEXT NOT NULL)",  # ids that became another
    "queue (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
    "witnesses (id TEXT PRIMARY KEY, data TEXT NOT NULL)",
)
# SQLite's own words for these do not say what to do.
_REASONS = {
    "SQLITE_READONLY": "it is read-only",
    "SQLITE_READONLY_DIRECTORY": "its folder is read-only",
    "SQLITE_CANTOPEN": f"{FILE_NAME} cannot be opened; check its permissions and the folder's",
    "SQLITE_FULL": "the disk is full",
    "SQLITE_IOERR_WRITE": "a write failed; the disk may be full, or a quota reached",
}
T = TypeVar("T")


class StoreError(Exception):
    """The store cannot be read or written."""


def _connect(path: Path, mode: str, stack: ExitStack) -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode={mode}"
    db = sqlite3.connect(address, timeout=60, isolation_level=None, uri=True)
    stack.enter_context(closing(db))
    db.execute("PRAGMA trusted_schema = OFF")
    return db


def _format(db: sqlite3.Connection) -> int:
    """Returns the store's format, which is 0 until the file has been written to."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _to_read(path: Path, stack: ExitStack) -> sqlite3.Connection:
    """Opens the file without ever writing to it.

    If a killed run has left a journal to roll back, a temporary copy is opened instead.
    """
    db = _connect(path, "ro", stack)
    try:
        _format(db)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname != "SQLITE_READONLY_ROLLBACK":
            raise
        copy = Path(stack.enter_context(TemporaryDirectory(prefix="poolfuzz-store-")))
        for name in (path.name, f"{path.name}-journal"):
            shutil.copyfile(path.with_name(name), copy / name)
        return _connect(copy / path.name, "rw", stack)
    return db


class Database:
    """An open store file, in `folder`. Use it as a context manager, which closes it.

    With `create`, the file is made or brought to the present format at once. Otherwise a file in
    an older format is read through a migrated copy in memory, and is itself migrated only by the
    first transaction, which `read_only` forbids.

    Raises BadInput if there is no store or its format is too new, and StoreError if it is unusable.
    """

    def __init__(
        self, folder: str | Path, *, create: bool = False, read_only: bool = False
    ) -> None:
        self.folder, self._is_read_only = Path(folder), read_only
        path = self.folder / FILE_NAME
        with self._guarded(), ExitStack() as stack:
            if self.folder.name == FILE_NAME and self.folder.is_file():
                raise BadInput(f"{folder}: a store is named by its folder, {self.folder.parent}")
            if not create and not path.is_file():
                raise BadInput(f"{folder}: there is no store here; `poolfuzz run` makes one")
            if create:
                self.folder.mkdir(parents=True, exist_ok=True)
            self._file = _to_read(path, stack) if read_only else _connect(path, "rwc", stack)
            self._db = self._prepared(create, stack)
            self._held = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def _prepared(self, create: bool, stack: ExitStack) -> sqlite3.Connection:
        """Returns the connection to query: the file, or a migrated copy of an older one."""
        version = _format(self._file)
        if version > FORMAT:
            raise BadInput(
                f"{self.folder}: store format {version} is newer than this poolfuzz reads"
                f" ({FORMAT}); upgrade it"
            )
        if not version and not create:
            raise BadInput(f"{self.folder}: the store is empty; no run has written to it")
        if not version:  # pending findings are large, and come and go
            self._file.execute("PRAGMA auto_vacuum = FULL")
        if create:  # writing now shows at once that a store is read-only
            self._upgrade(self._file)
        elif version < FORMAT:
            return self._upgraded_copy(stack)
        return self._file

    def _upgraded_copy(self, stack: ExitStack) -> sqlite3.Connection:
        copy = stack.enter_context(closing(sqlite3.connect(":memory:", isolation_level=None)))
        copy.execute("PRAGMA trusted_schema = OFF")
        self._file.backup(copy)
        self._upgrade(copy)
        copy.execute("PRAGMA query_only = ON")
        return copy

    def _upgrade(self, db: sqlite3.Connection) -> None:
        """Brings an empty or older database to the present format, wholly or not at all."""
        with db:
            db.execute("BEGIN IMMEDIATE")
            version = _format(db)  # another process may have migrated it while this one waited
            for table in _TABLES:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            if 0 < version < FORMAT:
                rows = db.execute("SELECT id, data FROM findings ORDER BY rowid").fetchall()
                older = [self._parsed(migration.older_finding, *row) for row in rows]
                migration.rewrite_store(db, older)
            db.execute(f"PRAGMA user_version = {FORMAT}")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Turns an error of SQLite or of the system into a StoreError that says what is wrong."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if isinstance(error, OSError):
                reason = "not a folder" if isinstance(error, FileExistsError) else error.strerror
            else:
                reason = _REASONS.get(getattr(error, "sqlite_errorname", ""), str(error))
            raise StoreError(f"{self.folder}: the store cannot be used: {reason}") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Holds the write lock, and commits at the end or rolls back on an exception.

        A nested call is part of the outer transaction.
        """
        if self._db.in_transaction:
            yield
            return
        with self._guarded():
            if self._db is not self._file and not self._is_read_only:
                self._upgrade(self._file)
                self._db = self._file
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield

    def revision(self) -> int:
        """Returns a number that changes whenever another process has written to the store."""
        return int(self._select("PRAGMA data_version")[0][0])

    def _select(self, query: str, *values: str) -> list[Any]:
        with self._guarded():
            return self._db.execute(query, values).fetchall()

    def _parsed(self, read: Callable[[Any], T], key: str, text: str) -> T:
        """Returns what `read` makes of a row's JSON. Raises StoreError for a damaged row."""
        try:
            return read(json.loads(text))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise StoreError(
                f"{self.folder}: record {quoted(key)} cannot be read: {error}"
            ) from None
