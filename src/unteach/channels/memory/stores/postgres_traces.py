"""Where PostgreSQL keeps what no table's row shows: its files, its statistics and its materialised views."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import psycopg
from ahocorasick_rs import BytesAhoCorasick
from psycopg import sql

from unteach.channels.memory.stores.postgres_schema import Relation
from unteach.channels.memory.stores.raw import subjects_in
from unteach.values.search import Search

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


def rows_of(connection: psycopg.Connection[Any], view: Relation) -> Iterator[bytes]:
    """As text, which shows values that the files hold compressed."""
    with connection.transaction(), connection.cursor("unteach_view") as cursor:
        cursor.execute(sql.SQL("SELECT to_jsonb(t.*)::text FROM {} AS t").format(view.sql))
        while rows := cursor.fetchmany(500):
            yield "".join(f"{text}\n" for (text,) in rows).encode()


def holds_a_subject(search: Search, chunks: Iterable[bytes]) -> bool:
    """By a name or by a user id."""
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
