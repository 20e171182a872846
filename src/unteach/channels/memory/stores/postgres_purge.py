"""Rewrites the PostgreSQL tables that held a subject, and leaves the others alone."""

from collections.abc import Collection, Sequence
from graphlib import TopologicalSorter
from typing import Any

import psycopg
from psycopg import sql

from unteach.channels.memory.stores import postgres_traces as traces
from unteach.channels.memory.stores.holders import wait_until
from unteach.channels.memory.stores.postgres_schema import Relation
from unteach.values.errors import UnreadableError
from unteach.values.search import Search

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


def mark_pending(connection: psycopg.Connection[Any], table: Relation) -> None:
    """In the transaction that deletes. Nothing else would tell a later run, since a row need not name its owner."""
    owns_table, owns_database = connection.execute(_RIGHTS, [table.oid]).fetchall()[0]
    if not (owns_table or owns_database):
        raise UnreadableError(f"lets only the owner of {table.label} rewrite it, so nothing was changed")
    if owns_table:
        _set_comment(connection, table, _comment(connection, table).removesuffix(_PENDING) + _PENDING)


def purge(
    connection: psycopg.Connection[Any], relations: Sequence[Relation], changed: Collection[int], search: Search
) -> None:
    execute, stored = connection.execute, [each for each in relations if each.kind in "rm"]
    pending = [each for each in stored if each.kind == "r" and _comment(connection, each).endswith(_PENDING)]
    sampled = {oid for oid, raw in traces.statistics(connection).items() if traces.holds_a_subject(search, [raw])}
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
    connection: psycopg.Connection[Any], stored: Sequence[Relation], known: set[int], search: Search
) -> set[int]:
    held = set(known)
    for view in (each for each in stored if each.kind == "m" and each.oid not in held):
        if traces.holds_a_subject(search, traces.rows_of(connection, view)):
            held.add(view.oid)
    if traces.may_read_files(connection):
        _write_out(connection)
        others = {_PG_STATISTIC, *(each.oid for each in stored)} - held
        held |= {oid for oid in others if traces.holds_a_subject(search, traces.bytes_of(connection, oid))}
    return held


def _with_dependents(oids: Collection[int], edges: Sequence[tuple[int, int]]) -> list[int]:
    """Each comes after those that it reads. An edge is a reader, and what it reads."""
    reached = set(oids)
    while more := {reader for reader, source in edges if source in reached} - reached:
        reached |= more
    sources: dict[int, list[int]] = {oid: [] for oid in sorted(reached)}
    for reader, source in edges:
        if source in reached:
            sources[reader].append(source)
    return list(TopologicalSorter(sources).static_order())


def _analyse(connection: psycopg.Connection[Any], oids: list[int]) -> None:
    """Statistics hold sample values, also those of partitioned tables."""
    names = "SELECT oid::regclass::text FROM pg_class WHERE oid = ANY(%s::oid[])"
    for (name,) in connection.execute(names, [oids]).fetchall():
        connection.execute(sql.SQL("ANALYZE {}").format(sql.SQL(name)))  # the server has quoted it
    if traces.may(connection, "has_table_privilege('pg_statistic', 'DELETE')"):  # ANALYZE leaves an emptied table's
        connection.execute(
            """WITH emptied AS (SELECT oid FROM pg_class WHERE reltuples = 0 AND oid = ANY(%s::oid[]))
            DELETE FROM pg_statistic WHERE starelid IN (
                TABLE emptied UNION SELECT indexrelid FROM pg_index WHERE indrelid IN (TABLE emptied))""",
            [oids],
        )


def _write_out(connection: psycopg.Connection[Any]) -> None:
    """The files lag behind the server's memory."""
    if traces.may(connection, "current_setting('is_superuser')::bool"):
        connection.execute("CHECKPOINT")


def _comment(connection: psycopg.Connection[Any], table: Relation) -> str:
    return connection.execute("SELECT obj_description(%s::oid, 'pg_class')", [table.oid]).fetchall()[0][0] or ""


def _set_comment(connection: psycopg.Connection[Any], table: Relation, text: str) -> None:
    connection.execute(sql.SQL("COMMENT ON TABLE {} IS {}").format(table.sql, text or None))
