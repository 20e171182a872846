"""A PostgreSQL database: every table of every schema, pgvector's and LangGraph's among them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import psycopg
from psycopg import sql

from unteach.channels.memory.embedding import Embedding
from unteach.channels.memory.stores.holders import wait_until
from unteach.channels.memory.stores.postgres_schema import Relation, read_relations, read_tables
from unteach.channels.memory.stores.raw import search_bytes
from unteach.channels.memory.survey import Errand, Survey
from unteach.channels.memory.tables.erasure import embed_ahead, erase_tables, survey_tables
from unteach.channels.memory.tables.schema import Change, Changes, Key, Row, Table
from unteach.core import limits
from unteach.core.errors import UnfinishedError
from unteach.values.errors import UnreadableError
from unteach.values.fields import says_something

_CHUNK = 4 * 1024**2
_LOCK_ID = int.from_bytes(b"unteach")
_IDENTITY = "SELECT concat_ws(' ', 'postgres', extract(epoch FROM pg_postmaster_start_time()), current_database())"
_OLDER_READERS = """
    SELECT 1 FROM (
        SELECT unnest(ARRAY[backend_xmin, backend_xid]) FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND (datname = current_database() OR datname IS NULL)
            AND backend_type IS DISTINCT FROM 'autovacuum worker'
        UNION ALL SELECT backend_xid FROM pg_stat_activity WHERE pid <> pg_backend_pid()
        UNION ALL SELECT xmin FROM pg_replication_slots UNION ALL SELECT transaction FROM pg_prepared_xacts
    ) AS held (id) WHERE age(id) >= age(%s::xid)"""
_DEFINITIONS = """
    SELECT 'view ' || viewname, definition FROM pg_views WHERE schemaname !~ '^pg_|^information_schema$'
    UNION ALL SELECT 'view ' || matviewname, definition FROM pg_matviews
    UNION ALL SELECT 'table ' || tablename, tablename FROM pg_tables WHERE schemaname !~ '^pg_|^information_schema$'"""


class PostgresDatabase:
    def __init__(self, connection: psycopg.Connection[Any], skip: Sequence[str]) -> None:
        self.connection = connection
        self.relations = {each.label: each for each in read_relations(connection) if each.label not in skip}
        self.tables = read_tables(connection, [each for each in self.relations.values() if each.kind == "r"], skip)
        self._cursors = count()

    def rows(self, table: Table, *, in_order: bool = False) -> Iterator[Row]:
        relation = self.relations[table.name]
        query = sql.SQL("SELECT {} FROM ONLY {} AS t").format(
            sql.SQL(", ").join(map(relation.read, table.places)), relation.sql
        )
        if in_order:
            is_ordered = table.primary[1:] or any("int" in relation.types[name][0] for name in table.primary)
            order = (sql.Identifier("t", name) for name in (table.primary if is_ordered else table.key))
            query += sql.SQL(" ORDER BY ") + sql.SQL(", ").join(order)
        with self.connection.cursor(f"unteach_{next(self._cursors)}") as cursor:
            cursor.itersize = 500
            yield from cursor.execute(query)

    def change(self, changes: Changes) -> Mapping[Table, set[Key]]:
        execute, touched = self.connection.execute, [self.relations[table.name] for table in changes]
        # A trigger may copy a deleted row into a log, or reach rows that the plan did not show.
        switches = [
            (relation.sql, sql.Identifier(name), mode) for relation in touched for name, mode in relation.triggers
        ]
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
            execute(
                sql.SQL("ALTER TABLE ONLY {} ENABLE {} TRIGGER {}").format(
                    table, sql.SQL("ALWAYS" if mode == "A" else ""), trigger
                )
            )
        return edited

    def _update(self, table: Table, key: Key, change: Change) -> Key:
        relation, values = self.relations[table.name], change.values or {}
        cells = [
            sql.SQL("{} = {}").format(sql.Identifier(name), relation.write(name, value))
            for name, value in values.items()
        ]
        record = table.record(change.row) | values
        text = " ".join(
            value for name, value in record.items() if isinstance(value, str) and says_something(name, value)
        )
        terms = [column.name for column in table.columns if column.kind == "terms" and change.kind == "edited"]
        cells += [sql.SQL("{} = to_tsvector({})").format(sql.Identifier(name), text) for name in terms]
        query = sql.SQL("UPDATE ONLY {} SET {} WHERE ctid = {}::tid RETURNING ctid::text")
        return (
            tuple(
                self.connection.execute(query.format(relation.sql, sql.SQL(", ").join(cells), key[0])).fetchone() or ()
            )
            if cells
            else key
        )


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


@dataclass(frozen=True)
class PostgresStore:
    url: str
    label: str
    embedding: Embedding
    skip: Sequence[str] = ()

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

    def survey(self, errand: Errand) -> Survey:
        with self._connected() as connection:
            with connection.transaction():
                connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                database = PostgresDatabase(connection, self.skip)
                survey = survey_tables(database, errand, self._blank(database, errand))
            statistics = connection.execute(
                "SELECT most_common_vals::text, histogram_bounds::text FROM pg_stats WHERE schemaname !~ "
                "'^pg_|^information_schema$'"
            )
            files = [("pg_statistic", ["\0".join(filter(None, (cell for row in statistics for cell in row))).encode()])]
            if not self.skip:
                search_bytes(errand.search, [*files, *self._files(database, survey)], survey)
        return survey

    def recover(self) -> None:
        """The server does."""

    def erase(self, errand: Errand, planned: Survey) -> Survey:
        embed_ahead(planned, self.embedding)
        with self._connected() as connection:
            with connection.transaction():
                database = PostgresDatabase(connection, self.skip)
                if names := [database.relations[table.name].sql for table in database.tables]:
                    connection.execute(sql.SQL("LOCK TABLE {} IN EXCLUSIVE MODE").format(sql.SQL(", ").join(names)))
                done = erase_tables(database, errand, planned, self._blank(database, errand), self.embedding)
            try:
                with _explained():
                    self._purge(database)
            except UnreadableError as error:
                done.left.append(f"The records are deleted, but not purged: the database {error}.")
        return done

    def _purge(self, database: PostgresDatabase) -> None:
        execute, relations = database.connection.execute, database.relations.values()
        for relation in relations:
            if relation.kind == "m":
                execute(sql.SQL("REFRESH MATERIALIZED VIEW {}").format(relation.sql))
        execute("ANALYZE")  # statistics hold sample values, also those of partitioned tables
        if _may(database, "has_table_privilege('pg_statistic', 'DELETE')"):  # ANALYZE leaves an emptied table's
            execute("DELETE FROM pg_statistic WHERE starelid IN (SELECT oid FROM pg_class WHERE reltuples = 0)")
        # VACUUM FULL copies every deleted row that an older transaction could still see, and says nothing.
        now = execute("SELECT (txid_current() % 4294967296)::text").fetchall()[0]
        if not wait_until(lambda: not execute(_OLDER_READERS, now).fetchone()):
            raise UnreadableError("has an older transaction or a replication slot open, which keeps the deleted rows")
        for relation in filter(lambda relation: relation.kind == "r", relations):
            file = "SELECT pg_relation_filenode(%s)", [relation.oid]
            before = execute(*file).fetchone()
            execute(sql.SQL("VACUUM FULL {}").format(relation.sql))
            if execute(*file).fetchone() == before:
                raise UnreadableError(f"lets only the owner of {relation.label} rewrite it")
        execute("VACUUM FULL pg_catalog.pg_statistic, pg_catalog.pg_statistic_ext_data")
        if _may(database, "current_setting('is_superuser')::bool"):
            execute("CHECKPOINT")  # writes the new files out, so that their bytes can be searched

    def _blank(self, database: PostgresDatabase, errand: Errand) -> Survey:
        survey, execute = Survey("PostgreSQL"), database.connection.execute
        survey.limits.append("PostgreSQL's write-ahead log, its archives, replicas and server logs.")
        survey.notes.append("Every table is locked while it is read and rewritten (VACUUM FULL).")
        survey.unchecked += [
            f"{each.label} is a foreign table." for each in database.relations.values() if each.kind == "f"
        ]
        if execute("SELECT 1 FROM pg_largeobject_metadata LIMIT 1").fetchone():
            survey.unchecked.append("The database has large objects, which are not read.")
        survey.saw_definitions(errand.search, dict(execute(_DEFINITIONS).fetchall()))
        survey.saw_triggers([name for each in database.relations.values() for name, _ in each.triggers])
        return survey

    def _files(self, database: PostgresDatabase, survey: Survey) -> Iterator[tuple[str, Iterator[bytes]]]:
        if not _may(database, "has_function_privilege('pg_read_binary_file(text,bigint,bigint,boolean)', 'EXECUTE')"):
            survey.limits.append("The bytes of PostgreSQL's files, which this role may not read.")
            return
        for relation in filter(lambda relation: relation.kind in "rm", database.relations.values()):
            yield relation.label, _bytes_of(database, relation)

    def _connect(self) -> psycopg.Connection[Any]:
        url = re.sub(r"^postgres(?:ql)?\+\w+:", "postgresql:", self.url)
        return psycopg.connect(url, autocommit=True, connect_timeout=10, prepare_threshold=None)

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Any]]:
        wait = round(limits.LOCK_WAIT_SECONDS * 1000)
        with _explained(), self._connect() as connection:
            # With row security off, a policy that would hide rows is an error, and not a shorter table.
            connection.execute(f"SET row_security = off; SET lock_timeout = {wait}; SET client_encoding = 'UTF8'")
            yield connection


def _may(database: PostgresDatabase, test: Any) -> bool:
    return bool(database.connection.execute(sql.SQL("SELECT " + test)).fetchall()[0][0])


def _bytes_of(database: PostgresDatabase, relation: Relation) -> Iterator[bytes]:
    query = """
        WITH heap AS (SELECT unnest(ARRAY[oid, reltoastrelid]) AS id FROM pg_class WHERE oid = %s)
        SELECT pg_relation_filepath(id)
        FROM (SELECT id FROM heap UNION SELECT indexrelid FROM pg_index, heap WHERE indrelid = id) AS every"""
    for (path,) in database.connection.execute(query, [relation.oid]).fetchall():
        for offset in count(0, _CHUNK) if path else ():
            part, start = divmod(offset, 1024**3)  # a relation is kept in files of a gigabyte
            read = "SELECT pg_read_binary_file(%s, %s, %s, true)", [f"{path}.{part}" if part else path, start, _CHUNK]
            if not (chunk := database.connection.execute(*read, binary=True).fetchall()[0][0]):
                break
            yield chunk


@contextmanager
def _explained() -> Iterator[None]:
    """Only an error's main message is shown. Its detail may quote a row, and a parser's may quote the password."""
    try:
        yield
    except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
        raise UnreadableError("is locked by another program") from None
    except psycopg.Error as error:
        if error.sqlstate:
            raise UnreadableError(f"refused: {error.diag.message_primary}") from None
        causes = re.findall(r"FATAL: +(.*)|(Connection refused|timeout expired|closed the connection)", str(error))
        raise UnreadableError(f"cannot be reached ({''.join(causes[-1]) if causes else 'check its URL'})") from None
