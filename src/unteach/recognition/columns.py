"""Recognises a table that is stored as parallel lists in one record, as Chroma and pandas give them."""

import re
from typing import Any

from unteach.values import fields, split_names
from unteach.values.packed import MsgpackObject

Record = dict[Any, Any]
Table = dict[Any, Record]
"""Each column, as cells by their place."""

_IDENTIFYING = re.compile(r"(?:full|display)?names?|e?mails?(?:address(?:es)?)?|phones?(?:numbers?)?|telecom")
_HEADERS = ("columns", "headers", "header", "fields", "included", "keys")
_KEY = re.compile(r"(?:user|customer|patient|employee)?(?:id|name)|fullname|email")
_SINGULAR = {plural: plural[:-1] for plural in ("ids", "names", "documents", "metadatas", "texts", "user_ids")}


def is_identifying(name: object) -> bool:
    return bool(_IDENTIFYING.fullmatch(fields.plain(name)))


def tables_in(record: Record) -> list[Table]:
    texts = (name for name, value in record.items() if isinstance(value, str))
    if any(
        is_identifying(n) or fields.role_of(n) == "name" or split_names.name_part_of(n) == ("", "last") for n in texts
    ):
        return []  # these are one person's lists
    tables: dict[tuple[Any, ...], Table] = {}
    for name, value in record.items():
        if (cells := _cells(value)) and fields.plain(name) not in _HEADERS:
            tables.setdefault(tuple(cells), {})[name] = cells
    plain = ((table, [is_flat(list(cells.values())) for cells in table.values()]) for table in tables.values())
    return [table for table, are_flat in plain if sum(are_flat) > 1]


def is_surely_one(table: Table, record: Record) -> bool:
    """Whether lists of one length are really a table: they have names or ids, and the record holds nothing else."""
    if {"ids", "documents"} <= table.keys():  # Chroma's
        return True
    rest = {name: value for name, value in record.items() if name not in table and fields.plain(name) not in _HEADERS}
    has_an_id = any(fields.plain(name) == "id" or fields.owner_rank(name) for name in rest)
    is_someones = has_an_id or any(fields.says_something(name, value) for name, value in rest.items())
    keys = [field_of(name) for name in table]
    has_a_key = any(_KEY.fullmatch(fields.plain(key)) for key in keys)
    is_indexed = all(isinstance(record[name], dict) for name in table)
    has_rows = len(next(iter(table.values()))) > 1
    return (has_a_key or is_indexed or any(split_names.pairs(keys))) and has_rows and not is_someones


def field_of(column: Any) -> Any:
    return _SINGULAR.get(column, column)


def as_column(cells: Record, like: Any) -> Any:
    return cells if isinstance(like, dict) else [list(cells.values())] if _is_nested(like) else list(cells.values())


def is_flat(items: list[Any]) -> bool:
    return not any(isinstance(item, dict | list | MsgpackObject) for item in items)


def _cells(column: Any) -> Record:
    if isinstance(column, dict):
        return column if all(str(key).isdigit() for key in column) else {}
    return dict(enumerate(column[0] if _is_nested(column) else column)) if isinstance(column, list) else {}


def _is_nested(column: list[Any]) -> bool:
    return len(column) == 1 and isinstance(column[0], list)
