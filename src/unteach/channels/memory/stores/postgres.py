"""A PostgreSQL database: every table of every schema, pgvector's and LangGraph's among them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import psycopg
from psycopg import sql

from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.stores import postgres_purge
from unteach.channels.memory.stores.backend import StoreBackend, Visit
from unteach.channels.memory.stores.postgres_schema import read_relations, read_tables
from unteach.channels.memory.stores.raw import search_bytes
from unteach.channels.memory.tables.erasure import changes_for, erase_tables
from unteach.channels.memory.tables.libraries import collections_of
from unteach.channels.memory.tables.relations import classified
from unteach.channels.memory.tables.schema import Changes, Key, Relation, Row, RowChange, Table
from unteach.core import limits
from unteach.core.errors import UnfinishedError, UnreadableError
from unteach.values.fields import says_something

_LOCK_ID = int.from_bytes(b"unteach")
_IDENTITY = "SELECT concat_ws(' ', 'postgres', extract(epoch FROM pg_postmaster_start_time()), current_database())"
_COMPRESSED = (
    "Rows deleted before this run from other PostgreSQL tables may remain on disk, if they were compressed or held "
    "no name or user id. VACUUM FULL removes them."
)
_UNREAD = (
    "PostgreSQL's data files, which this database role may not read. Rows deleted before this run may remain on disk "
    "in tables that the run did not change. VACUUM FULL removes them."
)
_UNREAD_KINDS = {
    "x": "belongs to an extension, and this role may not read it. Use another role, or skip it.",
    "f": "is a foreign table.",
}
_DEFINITIONS = """
    SELECT 'view ' || viewname, definition FROM pg_views WHERE schemaname !~ '^pg_|^information_schema$'
    UNION ALL SELECT 'view ' || matviewname, definition FROM pg_matviews
    UNION ALL SELECT 'table ' || tablename, tablename FROM pg_tables WHERE schemaname !~ '^pg_|^information_schema$'"""


class PostgresDatabase:
    """The tables of one connection. `change` deletes and updates their rows."""

    def __init__(self, connection: psycopg.Connection[Any], skip: Sequence[str], links: Mapping[str, Relation]) -> None:
        self.connection = connection
        self.relations = {each.label: each for each in read_relations(connection) if each.label not in skip}
        tables = read_tables(connection, [each for each in self.relations.values() if each.kind == "r"], skip)
        self.tables = classified(tables, links)
        self.changed: set[int] = set()
        self._cursors = count()

    def lock(self, labels: Iterable[str]) -> None:
        """Locks the tables against writes. Reads go on."""
        if names := [self.relations[label].sql for label in sorted(labels) if label in self.relations]:
            tables = sql.SQL(", ").join(sql.SQL("ONLY {}").format(name) for name in names)
            self.connection.execute(sql.SQL("LOCK TABLE {} IN EXCLUSIVE MODE").format(tables))

    def rows(self, table: Table) -> Iterator[Row]:
        relation = self.relations[table.name]
        columns = sql.SQL(", ").join(map(relation.read, table.places))
        query = sql.SQL("SELECT {} FROM ONLY {} AS t").format(columns, relation.sql)
        with self.connection.cursor(f"unteach_{next(self._cursors)}") as cursor:
            cursor.itersize = 500
            yield from cursor.execute(query)

    def change(self, changes: Changes) -> Mapping[Table, set[Key]]:
        execute, touched = self.connection.execute, [self.relations[table.name] for table in changes]
        self.lock(table.name for table in changes)
        for relation in touched:
            postgres_purge.mark_pending(self.connection, relation)
            self.changed.add(relation.oid)
        # A trigger may copy a deleted row into a log, or reach rows that the plan did not show.
        switches = [(each.sql, sql.Identifier(name), mode) for each in touched for name, mode in each.triggers]
        for table, trigger, _ in switches:
            execute(sql.SQL("ALTER TABLE ONLY {} DISABLE TRIGGER {}").format(table, trigger))
        edited = {
            table: {self._update(table, key, change) for key, change in rows.items() if change.values is not None}
            for table, rows in changes.items()
        }
        # One statement, so that foreign keys are checked only once all the rows are gone.
        deletes = [
            sql.SQL("{} AS (DELETE FROM ONLY {} WHERE ctid = ANY({}::tid[]))").format(
                sql.Identifier(f"deleted_{number}"),
                self.relations[table.name].sql,
                [key for (key,), change in rows.items() if change.values is None],
            )
            for number, (table, rows) in enumerate(changes.items())
        ]
        execute(sql.SQL("WITH {} SELECT").format(sql.SQL(", ").join(deletes)))
        execute("SET CONSTRAINTS ALL IMMEDIATE")
        for table, trigger, mode in switches:
            always = sql.SQL("ALWAYS" if mode == "A" else "")
            execute(sql.SQL("ALTER TABLE ONLY {} ENABLE {} TRIGGER {}").format(table, always, trigger))
        return edited

    def _update(self, table: Table, key: Key, change: RowChange) -> Key:
        relation, values = self.relations[table.name], change.values or {}
        cells = [
            sql.SQL("{} = {}").format(sql.Identifier(name), relation.write(name, value))
            for name, value in values.items()
        ]
        record = table.record(change.row) | values
        text = " ".join(cell for name, cell in record.items() if isinstance(cell, str) and says_something(name, cell))
        terms = [column.name for column in table.columns if column.kind == "terms" and change.has_new_text]
        cells += [sql.SQL("{} = to_tsvector({})").format(sql.Identifier(name), text) for name in terms]
        if not cells:
            return key
        query = sql.SQL("UPDATE ONLY {} SET {} WHERE ctid = {}::tid RETURNING ctid::text")
        updated = self.connection.execute(query.format(relation.sql, sql.SQL(", ").join(cells), key[0]))
        return tuple(updated.fetchone() or ())


@dataclass(frozen=True)
class _AdvisoryLock:
    key: str
    connection: psycopg.Connection[Any]

    def take(self, exclusive: bool) -> bool:
        # A query that waited would hold a snapshot, which keeps the rows that the other run deletes.
        try:
            return bool(self.connection.execute("SELECT pg_try_advisory_lock(%s)", [_LOCK_ID]).fetchall()[0][0])
        except psycopg.Error:
            raise UnfinishedError("The PostgreSQL database cannot be locked. Check the server and run again.") from None

    def release(self) -> None:
        with suppress(psycopg.Error):  # a lost connection has freed it
            self.connection.execute("SELECT pg_advisory_unlock(%s)", [_LOCK_ID])


class PostgresStore(StoreBackend):
    """A database on a PostgreSQL server. One run at a time holds its advisory lock."""

    @property
    def place(self) -> "PostgresStore":
        return self

    @contextmanager
    def lock(self) -> Iterator["_AdvisoryLock | None"]:
        with ExitStack() as stack:
            lock = None
            with suppress(UnreadableError), _explained():
                connection = stack.enter_context(closing(self._connect()))
                lock = _AdvisoryLock(connection.execute(_IDENTITY).fetchall()[0][0], connection)
            yield lock

    def read(self, context: ScanContext, scan: StoreScan, visit: Visit) -> None:
        with self._connected() as connection, connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            database = PostgresDatabase(connection, self.skip, self.links)
            visit(collections_of(self.label, "PostgreSQL", database, context, scan))

    def check(self, context: ScanContext, scan: StoreScan) -> None:
        with self._connected() as connection:
            self._check_schema(database := PostgresDatabase(connection, self.skip, self.links), context, scan)
            if not self.skip:
                search_bytes(context.search, self._raw_contents(database), scan)

    def erase(self, context: ScanContext, scan: StoreScan) -> None:
        changes = changes_for(scan, self.embedding)
        with self._connected() as connection:
            database = PostgresDatabase(connection, self.skip, self.links)
            with connection.transaction():
                # Other tables are only read, in one snapshot, which is taken once these locks are held.
                connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                database.lock(changes)
                erase_tables(database, changes)
            try:
                with _explained():
                    postgres_purge.purge(
                        connection, list(database.relations.values()), database.changed, context.search
                    )
            except UnreadableError as error:
                scan.failures.append(
                    f"The subject's records were deleted, but may still be recoverable from disk: the database {error}."
                )

    def _check_schema(self, database: PostgresDatabase, context: ScanContext, scan: StoreScan) -> None:
        execute = database.connection.execute
        scan.limits.append("Copies in PostgreSQL's write-ahead log, its archives, replicas and server logs.")
        scan.limits.append(_COMPRESSED if postgres_purge.may_read_files(database.connection) else _UNREAD)
        scan.notes.append("Each table that held the subject's data is locked while it is rewritten (VACUUM FULL).")
        for kind, reason in _UNREAD_KINDS.items():
            scan.unchecked += [f"{each.label} {reason}" for each in database.relations.values() if each.kind == kind]
        if execute("SELECT 1 FROM pg_largeobject_metadata LIMIT 1").fetchone():
            scan.unchecked.append("The database has large objects, which are not read.")
        scan.check_definitions(context.search, dict(execute(_DEFINITIONS).fetchall()))
        scan.note_triggers([name for each in database.relations.values() for name, _ in each.triggers])

    def _raw_contents(self, database: PostgresDatabase) -> Iterator[tuple[str, Iterable[bytes]]]:
        connection = database.connection
        yield "pg_statistic", [b"\0".join(postgres_purge.statistics(connection).values())]
        may_read_files = postgres_purge.may_read_files(connection)
        for relation in filter(lambda relation: relation.kind in "rm", database.relations.values()):
            rows = postgres_purge.rows_of(connection, relation) if relation.kind == "m" else ()
            files = postgres_purge.bytes_of(connection, relation.oid) if may_read_files else ()
            yield relation.label, chain(rows, files)

    def _connect(self) -> psycopg.Connection[Any]:
        url = re.sub(r"^postgres(?:ql)?\+\w+:", "postgresql:", self.location)
        return psycopg.connect(url, autocommit=True, connect_timeout=10, prepare_threshold=None)

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Any]]:
        wait = round(limits.LOCK_WAIT_SECONDS * 1000)
        with _explained(), self._connect() as connection:
            # With row security off, a policy that would hide rows is an error, and not a shorter table.
            connection.execute(f"SET row_security = off; SET lock_timeout = {wait}; SET client_encoding = 'UTF8'")
            yield connection


@contextmanager
def _explained() -> Iterator[None]:
    """Only an error's main message is shown. Its detail may quote a row, and a parser's may quote the password."""
    try:
        yield
    except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
        raise UnreadableError("is locked by another program. Rerun when that program has finished") from None
    except psycopg.Error as error:
        if error.sqlstate:
            raise UnreadableError(f"refused: {error.diag.message_primary}") from None
        causes = re.findall(r"FATAL: +(.*)|(Connection refused|timeout expired|closed the connection)", str(error))
        raise UnreadableError(f"cannot be reached ({''.join(causes[-1]) if causes else 'check its URL'})") from None
