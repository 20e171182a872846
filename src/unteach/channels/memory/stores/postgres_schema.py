"""Reads a PostgreSQL schema, and says how each column is read and written as text."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql

from unteach.channels.memory.tables.schema import Column, ForeignKey, Table, with_implied_references
from unteach.values.fields import is_vector_name

_RELATIONS = """
    SELECT c.oid, nspname, relname, CASE
        WHEN c.oid IN (SELECT objid FROM pg_depend WHERE deptype = 'e' AND classid = 'pg_class'::regclass) AND NOT (
            has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
            AND NOT row_security_active(c.oid)
        ) THEN 'x' ELSE relkind::text END
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'm', 'f') AND nspname !~ '^pg_|^information_schema$' AND (relispopulated OR relkind = 'f')
    ORDER BY c.oid"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum"""
# Those that fire on a delete or an update.
_TRIGGERS = (
    "SELECT tgname, tgenabled::text FROM pg_trigger WHERE tgrelid = %s AND NOT tgisinternal AND tgenabled IN "
    "('O', 'A') AND tgtype & 24 <> 0"
)
_NAMES = (
    "ARRAY(SELECT attname::text FROM unnest({}) WITH ORDINALITY k (n, at) JOIN pg_attribute ON attrelid = {} "
    "AND attnum = n ORDER BY at)"
)
_CONSTRAINTS = f"""
    SELECT contype::text, {_NAMES.format("conkey", "conrelid")}, {_NAMES.format("confkey", "confrelid")},
        confdeltype::text, ARRAY(SELECT confrelid UNION SELECT relid::oid FROM pg_partition_tree(confrelid))
    FROM pg_constraint WHERE conrelid = %s AND contype IN ('p', 'f', 'u')"""
_ON_DELETE: dict[str, Any] = {"c": "cascade", "n": "set null", "d": "set null"}
_BLANKS = {
    **dict.fromkeys(("numeric", "real", "double", "money"), "0"),
    "date": "1970-01-01",
    "timestamp": "1970-01-01 00:00:00",
    "time": "00:00:00",
    "interval": "00:00:00",
    "uuid": "00000000-0000-0000-0000-000000000000",
    "inet": "0.0.0.0",
}
_NATIVE = ("bytea", "smallint", "integer", "bigint", "boolean")


@dataclass(frozen=True)
class PostgresRelation:
    """A table, materialised view or foreign table, as PostgreSQL's catalogue describes it."""

    oid: int
    label: str
    sql: sql.Identifier
    kind: str
    """PostgreSQL's letter for it, or "x" for an extension's table that this role may not read."""
    types: dict[str, tuple[str, bool]]
    """Each column's type, and whether it must have a value."""
    triggers: list[tuple[str, str]]

    def read(self, name: str) -> Any:
        kind = self.types.get(name, ("tid", True))[0]
        if _base(kind) == "hstore":
            return sql.SQL("t.{}::json::text").format(sql.Identifier(name))
        form = "t.{}" if kind in _NATIVE else "to_jsonb(t.{})::text" if kind.endswith("[]") else "t.{}::text"
        return sql.SQL(form).format(sql.Identifier(name))

    def write(self, name: str, value: Any) -> Any:
        kind: Any = self.types[name][0]  # the server's own spelling, quoted as it needs
        if kind.endswith("[]") and value is not None:
            return sql.SQL("ARRAY(SELECT jsonb_array_elements_text({}::jsonb))::{}").format(value, sql.SQL(kind))
        if _base(kind) == "hstore" and value is not None:
            value = ", ".join(f"{_quoted(key)}=>{_quoted(item)}" for key, item in json.loads(value).items())
        return sql.SQL("{}::{}").format(value, sql.SQL(kind))


def read_relations(connection: psycopg.Connection[Any]) -> list[PostgresRelation]:
    return [
        PostgresRelation(
            oid,
            name if schema == "public" else f"{schema}.{name}",
            sql.Identifier(schema, name),
            kind,
            {column: (written, required) for column, written, required in connection.execute(_COLUMNS, [oid])},
            connection.execute(_TRIGGERS, [oid]).fetchall(),
        )
        for oid, schema, name, kind in connection.execute(_RELATIONS).fetchall()
    ]


def read_tables(
    connection: psycopg.Connection[Any], relations: Sequence[PostgresRelation], skip: Collection[str]
) -> list[Table]:
    labels, tables = {relation.oid: relation.label for relation in relations}, []
    for relation in relations:
        constraints = connection.execute(_CONSTRAINTS, [relation.oid]).fetchall()
        primary = next((tuple(own) for kind, own, *_ in constraints if kind == "p"), ())
        unique = {name for kind, own, *_ in constraints if kind == "u" for name in own}
        references = dict.fromkeys(
            ForeignKey(tuple(own), labels[parent], tuple(theirs), _ON_DELETE.get(on_delete, "unstated"))
            for kind, own, theirs, on_delete, parents in constraints
            for parent in parents
            if kind == "f" and parent in labels
        )
        columns = [
            Column(
                name,
                not required,
                "locator" if f"{relation.label}.{name}" in skip else _kind(name, written),
                name in unique,
                _BLANKS.get(_base(written).split()[0]),
            )
            for name, (written, required) in relation.types.items()
        ]
        row_id = Column("ctid", kind="locator")
        tables.append(Table(relation.label, (row_id, *columns), ("ctid",), primary, tuple(references)))
    return with_implied_references(tables)


def _base(written: str) -> str:
    return written.partition("(")[0].rpartition(".")[2]


def _quoted(text: str | None) -> str:
    """The text quoted for hstore."""
    return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _kind(name: str, written: str) -> Any:
    base = _base(written)
    if base == "tsvector":
        return "terms"
    if base in ("vector", "halfvec", "sparsevec") or (is_vector_name(name) and base not in _NATIVE[1:]):
        return "vector"
    return "json" if base in ("json", "jsonb", "hstore") or written.endswith("[]") else "value"
