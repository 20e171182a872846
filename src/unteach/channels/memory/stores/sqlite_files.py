"""Opening an SQLite file without changing it, opening it to write, and purging what deletes leave behind."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from unteach.channels.memory.stores.raw import chunks_of
from unteach.channels.memory.stores.sqlite_schema import TextIndex, quoted
from unteach.core import limits
from unteach.core.errors import UnreadableError

SIDE_FILES = ("-wal", "-shm", "-journal")
_KEEPER = "unteach_keeps_rowids_"
_CAUSES = {
    "SQLITE_BUSY": "is locked by another program. Rerun when that program has finished",
    "SQLITE_READONLY_ROLLBACK": "has an interrupted write, which `forget` or its own program will roll back",
    "SQLITE_READONLY": "is read-only",
    "SQLITE_FULL": "needs more room on the disk or in the temporary folder: up to twice its own size",
    "SQLITE_CONSTRAINT_CHECK": "has a CHECK constraint that forbids an empty cell. If other rows refer to the "
    "subject's row, point them to a placeholder row first. Otherwise put a placeholder value in that cell",
    "SQLITE_CORRUPT": "is corrupt",
    "SQLITE_NOTADB": "is corrupt or encrypted",
    "SQLITE_IOERR": "met a disk error; the disk may be full",
    "SQLITE_CANTOPEN": "cannot be opened; its folder may be read-only",
}


def is_sqlite(path: Path) -> bool:
    if not os.access(path, os.R_OK):
        return False
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
        try:
            return bool(connection.execute("PRAGMA page_count").fetchone()[0])
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorname != "SQLITE_NOTADB"


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        cause = next((said for code, said in _CAUSES.items() if name.startswith(code)), f"refused the change ({error})")
        raise UnreadableError(cause) from None


def read(path: Path, look: Callable[[sqlite3.Connection], None]) -> None:
    """Calls `look` without touching any file. A plain read-only connection in WAL mode would write side files."""
    if os.name == "posix" and b"".join(chunks_of(path, 20))[18:19] == b"\x02":
        changed = path.stat().st_mtime_ns
        has_log, has_index = (Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-shm"))
        # If a program opens or closes the file meanwhile, its side files change anyway, and locks are needed.
        with suppress(sqlite3.Error):
            if has_log and has_index and not _has_other_threads():
                _read(path, "mode=ro&readonly_shm=1", look)
                return
            if not has_log:
                _read(path, "mode=ro&immutable=1", look)
                if path.stat().st_mtime_ns == changed:
                    return
    with explained():
        _read(path, "mode=ro", look)


def _has_other_threads() -> bool:
    """Connections in one process share a file's index, so one that another thread opened would be read-only too."""
    return sum(not type(thread).__module__.startswith("rich.") for thread in threading.enumerate()) > 1


def _read(path: Path, options: str, look: Callable[[sqlite3.Connection], None]) -> None:
    with closing(_connect(path, options)) as connection:
        connection.execute("BEGIN")
        look(connection)


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    if not path.stat().st_mode & 0o222:
        raise UnreadableError("is read-only")
    with explained(), closing(_connect(path, "mode=rw")) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        yield connection


def begin_checked(connection: sqlite3.Connection) -> None:
    """Begins a write unless the file is damaged: writing to it, above all vacuuming, can lose more rows."""
    if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise UnreadableError("is corrupt")
    connection.execute("BEGIN IMMEDIATE")


def purge(connection: sqlite3.Connection, indexes: Sequence[TextIndex]) -> None:
    """Wipes deleted data. It runs even if nothing was found: an earlier delete may have left unsearchable text."""
    connection.execute("BEGIN IMMEDIATE")
    for index in indexes:
        connection.execute(f"INSERT INTO {quoted(index.name)}({quoted(index.name)}) VALUES ('optimize')")
    objects = connection.execute("SELECT type, name, tbl_name, rootpage FROM sqlite_master").fetchall()
    if any(name == "sqlite_stat4" for _, name, _, _ in objects):
        connection.execute("DELETE FROM sqlite_stat4")  # samples of index keys
    # VACUUM renumbers the rows of a table that has no index, which breaks whatever refers to them by rowid.
    indexed = {table for kind, _, table, _ in objects if kind == "index"}
    for number, (kind, name, _, page) in enumerate(objects):
        if kind == "table" and page and name not in indexed and not name.startswith("sqlite_"):
            columns = connection.execute("SELECT name, pk FROM pragma_table_info(?)", [name]).fetchall()
            if not any(rank for _, rank in columns):
                indexing = f"{quoted(name)}({quoted(columns[0][0])})"
                connection.execute(f"CREATE INDEX IF NOT EXISTS {_KEEPER}{page}_{number} ON {indexing} WHERE 0")
    connection.execute("COMMIT")
    try:
        connection.execute("VACUUM")
    finally:
        keepers = connection.execute("SELECT name FROM sqlite_master WHERE name GLOB ?", [f"{_KEEPER}*"]).fetchall()
        for (name,) in keepers:
            connection.execute(f"DROP INDEX {name}")
    # With a reader open this says "busy" without raising, and the old pages stay. Nor does it wait for another
    # program's checkpoint.
    for _ in range(100):
        if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            return
        connection.execute(f"PRAGMA busy_timeout = {round(limits.LOCK_WAIT_SECONDS * 10)}")
        time.sleep(limits.LOCK_WAIT_SECONDS / 200)
    raise UnreadableError("has a reader open, which keeps the erased text on disk. Close that reader, then rerun")


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=limits.LOCK_WAIT_SECONDS)
