"""Any SQLite file, which is also what LangGraph, mem0, local Qdrant and the OpenAI Agents SDK write."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain, islice
from pathlib import Path

from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.stores import sqlite_files
from unteach.channels.memory.stores.backend import StoreBackend, Visit, name_of
from unteach.channels.memory.stores.raw import chunks_of, search_bytes
from unteach.channels.memory.stores.sqlite_schema import TextIndex, quoted, read_schema
from unteach.channels.memory.tables.erasure import changes_for, erase_tables
from unteach.channels.memory.tables.libraries import collections_of
from unteach.channels.memory.tables.relations import classified
from unteach.channels.memory.tables.schema import Changes, Key, Relation, Row, Table
from unteach.core.errors import UnreadableError
from unteach.match.words import ORDINARY
from unteach.values.search import SubjectSearch

_KEYS_AT_ONCE = 900
_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".db3")
_TEXT_SUFFIXES = (".md", ".txt", ".json", ".jsonl", ".csv")


class SqliteDatabase:
    """The tables of one connection. `change` deletes and updates their rows."""

    def __init__(self, connection: sqlite3.Connection, skip: Sequence[str], links: Mapping[str, Relation]) -> None:
        self.connection, self.schema = connection, read_schema(connection, skip)
        self.tables: Sequence[Table] = classified(self.schema.tables, links)
        # Any other trigger may copy a deleted row into a log, or reach rows that the plan did not show.
        feeds = {index.name.lower() for index in self.schema.indexes if index.content is not None}
        firing = [trigger for trigger in self.schema.triggers if trigger.event != "INSERT"]
        self.suspended = [trigger for trigger in firing if not trigger.writes <= feeds]
        self._kept = [trigger for trigger in firing if trigger not in self.suspended]

    def rows(self, table: Table) -> Iterable[Row]:
        order = f" ORDER BY {', '.join(map(quoted, table.key))}"
        return self.select(f"SELECT {', '.join(map(quoted, table.places))} FROM {quoted(table.name)}{order}")

    def select(self, query: str, *parameters: object) -> Iterator[Row]:
        return chain.from_iterable(self._batches(query, parameters))

    def _batches(self, query: str, parameters: Sequence[object]) -> Iterator[Iterable[Row]]:
        cursor, done = self.connection.execute(query, parameters), 0
        try:
            while batch := cursor.fetchmany(64):
                done += len(batch)
                yield batch
        except sqlite3.OperationalError as error:
            if "UTF-8" not in str(error):
                raise
            self.connection.text_factory = _text_or_bytes  # slower, so only once it is needed
            yield islice(self.connection.execute(query, parameters), done, None)

    def change(self, changes: Changes) -> Mapping[Table, set[Key]]:
        execute, edited = self.connection.execute, dict[Table, set[Key]]()
        for trigger in self.schema.triggers if self.suspended else ():
            execute(f"DROP TRIGGER {quoted(trigger.name)}")
        for trigger in self._kept if self.suspended else ():
            execute(trigger.sql)
        for table, rows in changes.items():
            where = " AND ".join(f"{quoted(name)} = ?" for name in table.key)
            self._delete(table, [key for key, change in rows.items() if change.values is None], where)
            edited[table] = set()
            for key, change in rows.items():
                if change.values:
                    cells = ", ".join(f"{quoted(name)} = ?" for name in change.values)
                    query = f"UPDATE OR ABORT {quoted(table.name)} SET {cells} WHERE {where}"
                    execute(query, (*change.values.values(), *key))
                if change.values is not None:
                    new_key = (change.values.get(name, old) for name, old in zip(table.key, key, strict=True))
                    edited[table].add(tuple(new_key))
        for trigger in self._kept if self.suspended else ():
            execute(f"DROP TRIGGER {quoted(trigger.name)}")
        for trigger in self.schema.triggers if self.suspended else ():  # in their old order, which they fire by
            execute(trigger.sql)
        return edited

    def _delete(self, table: Table, keys: Sequence[Key], where: str) -> None:
        if len(table.key) > 1:
            self.connection.executemany(f"DELETE FROM {quoted(table.name)} WHERE {where}", keys)
            return
        for start in range(0, len(keys), _KEYS_AT_ONCE):  # a full-text index writes a segment for each statement
            some = [key for (key,) in keys[start : start + _KEYS_AT_ONCE]]
            listed = f"{quoted(table.key[0])} IN ({', '.join('?' * len(some))})"
            self.connection.execute(f"DELETE FROM {quoted(table.name)} WHERE {listed}", some)

    def refresh_indexes(self, search: SubjectSearch, changes: Changes) -> None:
        """An index over another table's text is rebuilt, unless triggers are seen to have kept it in step."""
        events = {"DELETE" if each.values is None else "UPDATE" for rows in changes.values() for each in rows.values()}
        for index in filter(lambda index: index.content, self.schema.indexes):
            synced = {t.event for t in self._kept if t.table == index.content and index.name.lower() in t.writes}
            if not events <= synced or self._is_out_of_step(index) or self.indexed_subjects(index, search):
                self.connection.execute(f"INSERT INTO {quoted(index.name)}({quoted(index.name)}) VALUES ('rebuild')")

    def _is_out_of_step(self, index: TextIndex) -> bool:
        if f"table {index.name}_docsize" not in self.schema.definitions:
            return True
        counts = [
            self.connection.execute(f"SELECT count(*) FROM {quoted(name)}").fetchone()
            for name in (f"{index.name}_docsize", index.content or "")
        ]
        return bool(counts[0] != counts[1])

    def indexed_subjects(self, index: TextIndex, search: SubjectSearch) -> set[int]:
        query, found = f"SELECT 1 FROM {quoted(index.name)} WHERE {quoted(index.name)} MATCH ? LIMIT 1", set()
        for number, term in search.matcher.terms:
            subject = search.subjects[number]
            if subject.only_owned or (term.kind == "word" and (subject.user_ids or term.text.lower() in ORDINARY)):
                continue
            for phrase in (quoted(term.text), " ".join(map(quoted, term.text.split()))):
                with suppress(sqlite3.OperationalError):  # an index without positions cannot search for a phrase
                    if self.connection.execute(query, [phrase]).fetchone():
                        found.add(number)
                    break
        return found


def _text_or_bytes(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


class SqliteStore(StoreBackend):
    """One SQLite file. Chroma and Qdrant, which keep their data in SQLite, are subclasses."""

    kind = "SQLite"

    @staticmethod
    def recognises(path: Path) -> bool:
        """By suffix too, so that a corrupt database is reported as corrupt."""
        suffix = path.suffix.lower()
        return suffix in _SUFFIXES or (suffix not in _TEXT_SUFFIXES and sqlite_files.is_sqlite(path))

    def stamp(self) -> object:
        with suppress(FileNotFoundError):  # a log comes and goes with other programs' connections
            return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in map(Path.stat, self.files())]
        return None

    def read(self, context: ScanContext, scan: StoreScan, visit: Visit) -> None:
        def look(connection: sqlite3.Connection) -> None:
            visit(collections_of(name_of(self), self.kind, self.opened(connection), context, scan))

        sqlite_files.read(self.path.resolve(), look)

    def check(self, context: ScanContext, scan: StoreScan) -> None:
        def look(connection: sqlite3.Connection) -> None:
            self.check_schema(database := self.opened(connection), context, scan)
            self._search_indexes(database, context, scan)

        sqlite_files.read(self.path.resolve(), look)
        if not self.skip:
            search_bytes(context.search, ((file.name, chunks_of(file)) for file in self.files()), scan)

    def recover(self) -> None:
        if Path(f"{self.path.resolve()}-journal").exists():
            with sqlite_files.writing(self.path) as connection:
                connection.execute("PRAGMA schema_version")

    def erase(self, context: ScanContext, scan: StoreScan) -> None:
        changes = changes_for(scan, self.embedding)
        with self.held(), sqlite_files.writing(self.path) as connection:
            sqlite_files.begin_checked(connection)
            database = self.opened(connection)
            self.finish(database, context, erase_tables(database, changes))
            connection.execute("COMMIT")
            try:
                with sqlite_files.explained():
                    self.purge(database)
            except UnreadableError as error:
                scan.failures.append(
                    f"The subject's records were deleted, but may still be recoverable from disk: the file {error}."
                )

    def opened(self, connection: sqlite3.Connection) -> SqliteDatabase:
        return SqliteDatabase(connection, self.skip, self.links)

    def held(self) -> AbstractContextManager[object]:
        """Keeps out a library that holds the store in memory, and so would not notice the change."""
        return nullcontext()

    def files(self) -> list[Path]:
        files = (Path(f"{self.path.resolve()}{suffix}") for suffix in ("", "-wal", "-journal"))
        return list(filter(Path.exists, files))

    def finish(self, database: SqliteDatabase, context: ScanContext, changes: Changes) -> None:
        database.refresh_indexes(context.search, changes)

    def purge(self, database: SqliteDatabase) -> None:
        sqlite_files.purge(database.connection, database.schema.indexes)

    def check_schema(self, database: SqliteDatabase, context: ScanContext, scan: StoreScan) -> None:
        schema = database.schema
        for name in schema.unknown:
            scan.failures.append(
                f"{name} is a virtual table that SQLite cannot read here. Remove the subject's data from it by hand, "
                "then list it under the store's `skip` in the agent file."
            )
        scan.check_definitions(context.search, schema.definitions)
        scan.note_triggers([trigger.name for trigger in database.suspended])

    def _search_indexes(self, database: SqliteDatabase, context: ScanContext, scan: StoreScan) -> None:
        explained = scan.explained
        for index in filter(lambda index: index.content == "", database.schema.indexes):
            scan.limits.append(f"The full-text index {index.name} stores no text, so only names were searched for.")
            if found := database.indexed_subjects(index, context.search) - explained:
                scan.add_hit("residue", index.name, f"the entries of the index {index.name}", found)
                if not context.is_first_scan:
                    scan.failures.append(
                        f"The full-text index {index.name} still names the subject. Rebuild it by hand."
                    )
