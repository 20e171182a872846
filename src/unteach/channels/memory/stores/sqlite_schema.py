"""Reads an SQLite schema: tables, foreign keys, full-text indexes and triggers."""

import re
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from unteach.channels.memory.tables.schema import Column, ForeignKey, Table, with_implied_references
from unteach.values.fields import is_vector_name

_SHADOWS = "data idx content docsize config segments segdir stat node parent rowid"
_FULL_TEXT = ("fts3", "fts4", "fts5")
_WITHOUT_TEXT = ("rtree", "rtree_i32", "fts5vocab", "fts4aux", "fts3tokenize", "dbstat")
_NAME = r"""(?:"[^"]+"|`[^`]+`|\[[^\]]+\]|'[^']+'|\w+)"""
_WRITES = re.compile(rf"\b(?:INTO|UPDATE(?:\s+OR\s+\w+)?|DELETE\s+FROM)\s+({_NAME})", re.I)
_CASCADE = re.compile(rf"DELETE\s+FROM\s+({_NAME})\s+WHERE\s+(?:{_NAME}\.)?({_NAME})\s*=\s*old\.({_NAME})\s*;", re.I)
_ON_DELETE: dict[str, Any] = {"CASCADE": "cascade", "SET NULL": "set null", "SET DEFAULT": "set null"}


class TextIndex(NamedTuple):
    """A full-text index."""

    name: str
    content: str | None
    """The table that holds its text; "" if none does; None if it holds the text itself."""


class Trigger(NamedTuple):
    name: str
    table: str
    sql: str

    @property
    def event(self) -> str:
        found = re.search(r"\s(DELETE|INSERT|UPDATE)\s", self.sql, re.I)
        return found[1].upper() if found else ""

    @property
    def writes(self) -> set[str]:
        body = re.split(r"\bBEGIN\b", self.sql, maxsplit=1, flags=re.I)[-1]
        return set(map(_unquoted, _WRITES.findall(body)))


@dataclass(frozen=True)
class SqliteSchema:
    tables: list[Table]
    indexes: list[TextIndex]
    triggers: list[Trigger]
    unknown: list[str]
    """Virtual tables of a module that is not built in."""
    definitions: dict[str, str]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def read_schema(connection: sqlite3.Connection, skip: Collection[str]) -> SqliteSchema:
    objects = connection.execute("SELECT type, name, tbl_name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
    created = {name: sql for kind, name, _, sql in objects if kind == "table" and not name.startswith("sqlite_")}
    modules = {
        name: found[1].lower()
        for name, sql in created.items()
        if (found := re.match(r"CREATE VIRTUAL .*?\bUSING\s+(\w+)", sql, re.I | re.S))
    }
    indexes = [TextIndex(name, _content(created[name])) for name, module in modules.items() if module in _FULL_TEXT]
    unknown = [name for name, module in modules.items() if module not in (*_WITHOUT_TEXT, *_FULL_TEXT)]
    copies = {index.name for index in indexes if index.content is None}
    shadows = {f"{name}_{suffix}" for name in modules for suffix in _SHADOWS.split()}
    shadows |= {name for name in created if name.startswith(tuple(f"{other}_" for other in unknown))}
    triggers = [Trigger(name, table.lower(), sql) for kind, name, table, sql in objects if kind == "trigger"]
    tables = [
        _table(connection, name, created[name], skip, is_text_index=name in copies)
        for name in created
        if name not in shadows and name not in skip and (name not in modules or name in copies)
    ]
    tables = with_implied_references([_with_references(connection, table, tables, triggers) for table in tables])
    definitions = {f"{kind} {name}": sql for kind, name, _, sql in objects}
    return SqliteSchema(tables, indexes, triggers, [name for name in unknown if name not in skip], definitions)


def _content(sql: str) -> str | None:
    found = re.search(rf"""[(,]\s*content\s*=\s*(''|""|{_NAME})""", sql, re.I)
    return _unquoted(found[1]) if found else None


def _unquoted(name: str) -> str:
    return name.strip("\"'`[]").lower()


def _table(connection: sqlite3.Connection, name: str, sql: str, skip: Collection[str], *, is_text_index: bool) -> Table:
    # Generated columns are not listed, and need not be: they follow the others.
    listed = connection.execute('SELECT name, "notnull", pk FROM pragma_table_info(?)', [name]).fetchall()
    primary = tuple(column for column, _, rank in sorted(listed, key=lambda each: each[2]) if rank)
    query = 'SELECT c.name FROM pragma_index_list(?) AS i, pragma_index_info(i.name) AS c WHERE i."unique"'
    unique = connection.execute(query, [name]).fetchall()
    columns = [
        Column(column, kind="locator")
        if f"{name}.{column}" in skip
        else Column(
            column, not (required or rank), "vector" if is_vector_name(column) else "value", (column,) in unique
        )
        for column, required, rank in listed
    ]
    if re.search(r"\)[\s\w,]*\bWITHOUT\s+ROWID[\s\w,]*$", sql, re.I):
        return Table(name, tuple(columns), primary, primary)
    rowid = next(alias for alias in ("rowid", "_rowid_", "oid") if alias not in {each[0].lower() for each in listed})
    return Table(name, (Column(rowid, kind="locator"), *columns), (rowid,), primary, is_text_index=is_text_index)


def _with_references(
    connection: sqlite3.Connection, table: Table, tables: list[Table], triggers: list[Trigger]
) -> Table:
    by_name = {each.name.lower(): each for each in tables}
    keys: dict[int, list[Any]] = {}
    query = 'SELECT id, "table", "from", "to", on_delete FROM pragma_foreign_key_list(?) ORDER BY seq'
    for number, *rest in connection.execute(query, [table.name]):
        keys.setdefault(number, []).append(rest)
    found = [(rows[0][0], [row[1] for row in rows], [row[2] for row in rows], rows[0][3]) for rows in keys.values()]
    for trigger in triggers:  # a cascade written by hand
        for child, column, parent_column in _CASCADE.findall(trigger.sql) if trigger.event == "DELETE" else ():
            primary = by_name[trigger.table].primary if trigger.table in by_name else ()
            is_by_its_key = [_unquoted(parent_column)] == [name.lower() for name in primary]
            if _unquoted(child) == table.name.lower() and is_by_its_key:
                found.append((trigger.table, [_unquoted(column)], [None], "CASCADE"))
    references = []
    for parent_name, columns, parent_columns, on_delete in found:
        if parent := by_name.get(parent_name.lower()):
            own = _spelled(table, columns)
            theirs = parent.primary if None in parent_columns else _spelled(parent, parent_columns)
            if own and len(own) == len(theirs):
                references.append(ForeignKey(own, parent.name, theirs, _ON_DELETE.get(on_delete, "unstated")))
    return replace(table, references=tuple(references))


def _spelled(table: Table, names: list[str]) -> tuple[str, ...]:
    known = {name.lower(): name for name in table.places}
    return tuple(known[name.lower()] for name in names if name.lower() in known)
