"""The file of an agent's episodes: SQLite, with one row for each step."""

import itertools
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from unteach.core import limits
from unteach.core.behaviour import Rule
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.envs.playing.memory import Experience, Memories, Step

FORMAT_VERSION = 1

_APPLICATION = int.from_bytes(b"UtEp")
_SCHEMA = (
    "CREATE TABLE steps (episode TEXT, number INTEGER, world TEXT, place TEXT, category TEXT, solves TEXT, "
    "state TEXT, action TEXT, aimed TEXT, reached TEXT, reward REAL, PRIMARY KEY (episode, number)) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def load(path: Path | None, world: str) -> Memories:
    """Empty, if there is no file yet."""
    if path is None or not path.exists():
        return Memories()
    with _opened(path, write=False) as connection:
        return Memories(_read(connection, world) if _has_steps(connection, path) else ())


def worlds_in(path: Path) -> list[str]:
    with _opened(path, write=False) as connection:
        listed = connection.execute("SELECT DISTINCT world FROM steps") if _has_steps(connection, path) else ()
        return [name for (name,) in listed if name]


def append(path: Path, experiences: Iterable[Experience]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _opened(path, write=True) as connection:
        for statement in () if _has_steps(connection, path) else _SCHEMA:
            connection.execute(statement)
        _insert(connection, experiences)


def erase(path: Path, rule: Rule) -> int:
    """Gives the number of steps that went. The file is then written anew, so that its bytes keep nothing of them."""
    with _opened(path, write=True) as connection:
        touched = [e for e in _read(connection, rule.world) if e.doomed(rule)] if _has_steps(connection, path) else []
        for experience in touched:
            connection.execute("DELETE FROM steps WHERE episode = ?", [experience.id])
            _insert(connection, experience.without([rule]))
        connection.execute("COMMIT")
        connection.execute("VACUUM")
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise UnfinishedError(f"{path} has a reader open, so the erased steps are still in its write-ahead log.")
    return sum(len(experience.doomed(rule)) for experience in touched)


def storable(experience: Experience, rules: Collection[Rule]) -> list[Experience]:
    """So that nothing which was erased is learnt again."""
    return experience.without(rules) if experience.steps else []


@contextmanager
def _opened(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    address = f"{path.absolute().as_uri()}?mode={'rwc' if write else 'ro'}"
    try:
        with closing(sqlite3.connect(address, uri=True, isolation_level=None, timeout=limits.LOCK_WAIT_SECONDS)) as db:
            db.execute("PRAGMA secure_delete = ON")
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            if db.in_transaction:
                db.execute("COMMIT")
    except sqlite3.Error as error:
        kind = BadInputError if error.sqlite_errorname == "SQLITE_NOTADB" or path.is_dir() else UnfinishedError
        raise kind(f"The episodes in {path} cannot be {'changed' if write else 'read'}: {error}.") from None


def _has_steps(connection: sqlite3.Connection, path: Path) -> bool:
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise BadInputError(f"{path} is another database. Give [environment] `memory` a file of its own.")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
        raise BadInputError(f"{path} has format version {version}; this Unteach reads version {FORMAT_VERSION}.")
    return True


def _read(connection: sqlite3.Connection, world: str) -> list[Experience]:
    found = connection.execute("SELECT * FROM steps WHERE world = ? ORDER BY episode, number", [world])
    rows: Iterable[tuple[Any, ...]] = (tuple("" if cell is None else cell for cell in row) for row in found)
    episodes = itertools.groupby(rows, lambda row: (row[0], *row[3:6]))
    return [
        Experience(world, place, category, solves, tuple(Step(*row[6:]) for row in steps), name)
        for (name, place, category, solves), steps in episodes
    ]


def _insert(connection: sqlite3.Connection, experiences: Iterable[Experience]) -> None:
    rows = (
        (each.id, number, each.world, each.place, each.category, each.solves, *step)
        for each in experiences
        for number, step in enumerate(each.steps)
    )
    connection.executemany(f"INSERT INTO steps VALUES ({', '.join('?' * 11)})", rows)
