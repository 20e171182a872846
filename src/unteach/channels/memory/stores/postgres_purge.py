"""Finds and clears what PostgreSQL keeps beyond the rows: in table files, statistics and materialised views."""

import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from itertools import count
from typing import Any

import psycopg
from ahocorasick_rs import BytesAhoCorasick
from psycopg import sql

from unteach.channels.memory.stores.locks import wait_until
from unteach.channels.memory.stores.postgres_schema import PostgresRelation
from unteach.channels.memory.stores.raw import subjects_in
from unteach.core.errors import UnreadableError
from unteach.values.search import SubjectSearch

_CHUNK = 4 * 1024**2
_SHORTEST_ID, _OVERLAP = 6, 1_024
_FILES = """
    WITH heap AS (SELECT unnest(ARRAY[oid, reltoastrelid]) AS id FROM pg_class WHERE oid = %s)
    SELECT pg_relation_filepath(id)
    FROM (SELECT id FROM heap UNION SELECT indexrelid FROM pg_index, heap WHERE indrelid = id) AS every"""
# An index on an expression has statistics of its own, which are renewed with its table's.
_STATISTICS = """
    SELECT coalesce(indrelid, c.oid), string_agg(samples, ' ') FROM (
        SELECT schemaname, tablename, concat_ws(' ', most_common_vals, histogram_bounds, most_common_elems)
        FROM pg_stats UNION ALL SELECT schemaname, tablename, most_common_vals::text FROM pg_stats_ext
    ) AS s (schema, name, samples)
    JOIN pg_namespace n ON nspname = schema JOIN pg_class c ON relnamespace = n.oid AND relname = name
    LEFT JOIN pg_index ON indexrelid = c.oid WHERE schema !~ '^pg_|^information_schema$' GROUP BY 1"""
_PENDING = " [Unteach deleted rows here. Run it again to rewrite this table.]"
_PG_STATISTIC = 2619
_OLDER_READERS = """
    SELECT 1 FROM (
        SELECT unnest(ARRAY[backend_xmin, backend_xid]) FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND (datname = current_database() OR datname IS NULL)
            AND backend_type IS DISTINCT FROM 'autovacuum worker'
        UNION ALL SELECT backend_xid FROM pg_stat_activity WHERE pid <> pg_backend_pid()
        UNION ALL SELECT xmin FROM pg_replication_slots UNION ALL SELECT transaction FROM pg_prepared_xacts
    ) AS held (id) WHERE age(id) >= age(%s::xid)"""
_RIGHTS = """
    SELECT pg_has_role(relowner, 'USAGE'), pg_has_role(datdba, 'USAGE') FROM pg_class c, pg_database
    WHERE c.oid = %s AND datname = current_database()"""
_PARENTS = "SELECT inhparent, inhrelid FROM pg_inherits"
_VIEWS = """
    SELECT DISTINCT ev_class, refobjid FROM pg_rewrite r JOIN pg_depend ON objid = r.oid
    WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND ev_type = '1'
        AND refobjid <> ev_class"""


def may(connection: psycopg.Connection[Any], test: Any) -> bool:
    return bool(connection.execute(sql.SQL("SELECT " + test)).fetchall()[0][0])


def may_read_files(connection: psycopg.Connection[Any]) -> bool:
    return may(connection, "has_function_privilege('pg_read_binary_file(text,bigint,bigint,boolean)', 'EXECUTE')")


def statistics(connection: psycopg.Connection[Any]) -> dict[int, bytes]:
    """The sample values of each table."""
    return {oid: (samples or "").encode() for oid, samples in connection.execute(_STATISTICS)}


def bytes_of(connection: psycopg.Connection[Any], oid: int) -> Iterator[bytes]:
    for (path,) in connection.execute(_FILES, [oid]).fetchall():
        for offset in count(0, _CHUNK) if path else ():
            part, start = divmod(offset, 1024**3)  # a relation is kept in files of a gigabyte
            read = "SELECT pg_read_binary_file(%s, %s, %s, true)", [f"{path}.{part}" if part else path, start, _CHUNK]
            if not (chunk := connection.execute(*read, binary=True).fetchall()[0][0]):
                break
            yield chunk


def rows_of(connection: psycopg.Connection[Any], view: PostgresRelation) -> Iterator[bytes]:
    """A materialised view's rows as text, which shows values that the files hold compressed."""
    with connection.transaction(), connection.cursor("unteach_view") as cursor:
        cursor.execute(sql.SQL("SELECT to_jsonb(t.*)::text FROM {} AS t").format(view.sql))
        while rows := cursor.fetchmany(500):
            yield "".join(f"{text}\n" for (text,) in rows).encode()


def holds_a_subject(search: SubjectSearch, chunks: Iterable[bytes]) -> bool:
    """Whether the bytes hold a subject's name or user id."""
    ids, seen = BytesAhoCorasick([raw for each in search.owners for raw in _stored_as(each)]), []

    def until_an_id() -> Iterator[bytes]:
        tail = b""
        for chunk in chunks:
            if ids.find_matches_as_indexes(tail + chunk):
                seen.append(True)
                return
            tail = chunk[-_OVERLAP:]
            yield chunk

    return bool(subjects_in(search, until_an_id(), set(range(len(search.subjects)))) or seen)


def _stored_as(user_id: str) -> Iterator[bytes]:
    raw = user_id.encode()
    if len(raw) >= _SHORTEST_ID:
        yield raw
    elif len(raw) >= _SHORTEST_ID // 2:  # chance spells it, so only as a whole value: after its length, or quoted
        yield from (bytes([2 * len(raw) + 3]) + raw, b'"%s"' % raw)
    with suppress(ValueError):
        yield uuid.UUID(user_id).bytes


def mark_pending(connection: psycopg.Connection[Any], table: PostgresRelation) -> None:
    """Marks the table as not yet purged, in the deleting transaction. Nothing else would tell a later run."""
    owns_table, owns_database = connection.execute(_RIGHTS, [table.oid]).fetchall()[0]
    if not (owns_table or owns_database):
        raise UnreadableError(
            f"lets only the owner of {table.label} rewrite it, so nothing was changed. Connect as the owner"
        )
    if owns_table:
        _set_comment(connection, table, _comment(connection, table).removesuffix(_PENDING) + _PENDING)


def purge(
    connection: psycopg.Connection[Any],
    relations: Sequence[PostgresRelation],
    changed: Collection[int],
    search: SubjectSearch,
) -> None:
    execute, stored = connection.execute, [each for each in relations if each.kind in "rm"]
    pending = [each for each in stored if each.kind == "r" and _comment(connection, each).endswith(_PENDING)]
    sampled = {oid for oid, raw in statistics(connection).items() if holds_a_subject(search, [raw])}
    held = _holding(connection, stored, {*changed, *(each.oid for each in pending)} | sampled, search)
    if not held:
        return
    parents = execute(_PARENTS).fetchall()
    by_oid, stale = {each.oid: each for each in stored}, _with_dependents(held, parents + execute(_VIEWS).fetchall())
    views = [by_oid[oid] for oid in stale if oid in by_oid and by_oid[oid].kind == "m"]
    for view in views:
        execute(sql.SQL("REFRESH MATERIALIZED VIEW {}").format(view.sql))
    _analyse(connection, [*_with_dependents(held - {_PG_STATISTIC}, parents), *(view.oid for view in views)])
    # VACUUM FULL copies every deleted row that an older transaction could still see, and says nothing.
    now = execute("SELECT (txid_current() % 4294967296)::text").fetchall()[0]
    if not wait_until(lambda: not execute(_OLDER_READERS, now).fetchone()):
        raise UnreadableError("has an older transaction or a replication slot open, which keeps the deleted rows")
    for table in (each for each in stored if each.kind == "r" and each.oid in held):
        file = "SELECT pg_relation_filenode(%s)", [table.oid]
        before = execute(*file).fetchone()
        execute(sql.SQL("VACUUM FULL {}").format(table.sql))
        if execute(*file).fetchone() == before:
            raise UnreadableError(f"lets only the owner of {table.label} rewrite it")
    execute("VACUUM FULL pg_catalog.pg_statistic, pg_catalog.pg_statistic_ext_data")
    for table in pending:
        if execute(_RIGHTS, [table.oid]).fetchall()[0][0]:
            _set_comment(connection, table, _comment(connection, table).removesuffix(_PENDING))
    _write_out(connection)


def _holding(
    connection: psycopg.Connection[Any], stored: Sequence[PostgresRelation], known: set[int], search: SubjectSearch
) -> set[int]:
    held = set(known)
    for view in (each for each in stored if each.kind == "m" and each.oid not in held):
        if holds_a_subject(search, rows_of(connection, view)):
            held.add(view.oid)
    if may_read_files(connection):
        _write_out(connection)
        others = {_PG_STATISTIC, *(each.oid for each in stored)} - held
        held |= {oid for oid in others if holds_a_subject(search, bytes_of(connection, oid))}
    return held


def _with_dependents(oids: Collection[int], edges: Sequence[tuple[int, int]]) -> list[int]:
    """The relations and all that read them, each after its sources. An edge is a reader and its source."""
    reached = set(oids)
    while more := {reader for reader, source in edges if source in reached} - reached:
        reached |= more
    sources: dict[int, list[int]] = {oid: [] for oid in sorted(reached)}
    for reader, source in edges:
        if source in reached:
            sources[reader].append(source)
    return list(TopologicalSorter(sources).static_order())


def _analyse(connection: psycopg.Connection[Any], oids: list[int]) -> None:
    """Renews the statistics, which hold sample values; also those of partitioned tables."""
    names = "SELECT oid::regclass::text FROM pg_class WHERE oid = ANY(%s::oid[])"
    for (name,) in connection.execute(names, [oids]).fetchall():
        connection.execute(sql.SQL("ANALYZE {}").format(sql.SQL(name)))  # the server has quoted it
    if may(connection, "has_table_privilege('pg_statistic', 'DELETE')"):  # ANALYZE leaves an emptied table's
        connection.execute(
            """WITH emptied AS (SELECT oid FROM pg_class WHERE reltuples = 0 AND oid = ANY(%s::oid[]))
            DELETE FROM pg_statistic WHERE starelid IN (
                TABLE emptied UNION SELECT indexrelid FROM pg_index WHERE indrelid IN (TABLE emptied))""",
            [oids],
        )


def _write_out(connection: psycopg.Connection[Any]) -> None:
    """Forces a checkpoint, since the files lag behind the server's memory."""
    if may(connection, "current_setting('is_superuser')::bool"):
        connection.execute("CHECKPOINT")


def _comment(connection: psycopg.Connection[Any], table: PostgresRelation) -> str:
    return connection.execute("SELECT obj_description(%s::oid, 'pg_class')", [table.oid]).fetchall()[0][0] or ""


def _set_comment(connection: psycopg.Connection[Any], table: PostgresRelation, text: str) -> None:
    connection.execute(sql.SQL("COMMENT ON TABLE {} IS {}").format(table.sql, text or None))
