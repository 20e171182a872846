"""Makes the planned edits to a database, and checks that nothing else changed."""

import secrets
from collections.abc import Mapping
from typing import Any

from unteach.channels.memory.embedding import CachingEmbedder
from unteach.channels.memory.entries import PlannedEdit, StoreChangedError
from unteach.channels.memory.store_scan import StoreScan
from unteach.channels.memory.tables.rows import TableRows
from unteach.channels.memory.tables.schema import Changes, Column, Database, Key, RowChange, Table, link_of
from unteach.core.errors import UnreadableError


def changes_for(scan: StoreScan, embedding: CachingEmbedder) -> dict[str, dict[Key, RowChange]]:
    """The row changes, by table. New vectors are made now, so that no lock is held while waiting for a model."""
    edited = {edit.entry: edit for edit in scan.edits if not edit.deletes}
    planned = [(edit, _text_to_embed(edit, edited)) for edit in scan.edits]
    embedding.prepare([text for _, text in planned if text])
    changes: dict[str, dict[Key, RowChange]] = {}
    scan.unsearchable = 0
    for edit, text in planned:
        table = _rows_of(edit).table
        change = RowChange(edit.entry.raw, None if edit.deletes else _new_cells(table, edit), edit.kind == "edited")
        if text is not None:
            _renew_vectors(table, change, text, embedding, scan)
        changes.setdefault(table.name, {})[table.cells(change.row, table.key)] = change
    return changes


def erase_tables(database: Database, by_name: Mapping[str, dict[Key, RowChange]]) -> Changes:
    """Applies the changes by `database.change`. The caller holds the write lock, and rolls back if this raises."""
    changes: Changes = {table: by_name[table.name] for table in database.tables if table.name in by_name}
    if len(changes) < len(by_name):
        raise StoreChangedError
    if not changes:
        return changes
    untouched = {table: _checksum_of_the_rest(database, table, changes) for table in database.tables}
    edited = database.change(changes)
    for table in database.tables:
        rows, skipped = database.rows(table), edited.get(table)
        others = (row for row in rows if not skipped or table.cells(row, table.key) not in skipped)
        if sum(map(hash, others)) != untouched[table]:  # the sum changes with any row, whatever their order
            raise UnreadableError(f"did not change as planned in {table.name}. Check its triggers, then rerun")
    return changes


def _checksum_of_the_rest(database: Database, table: Table, changes: Changes) -> int:
    """A checksum of the rows that stay. Raises `StoreChangedError` if a planned row changed or is still pointed to."""
    own = changes.get(table, {})
    waiting = {change.row for change in own.values()}
    deleted_parents = [
        (each, {link_of(parent, change.row, each.parent_columns) for change in rows.values() if change.values is None})
        for each in table.references
        for parent, rows in changes.items()
        if parent.name == each.parent and each.is_declared
    ]
    total = 0
    for row in database.rows(table):
        if row in waiting:
            waiting.remove(row)
            continue
        total += hash(row)
        for reference, parents in deleted_parents:
            if (link := link_of(table, row, reference.columns)) and link in parents:
                raise StoreChangedError
    if waiting:
        raise StoreChangedError
    return total


def _rows_of(edit: PlannedEdit) -> TableRows:
    assert isinstance(edit.entry.collection, TableRows)
    return edit.entry.collection


def _new_cells(table: Table, edit: PlannedEdit) -> dict[str, Any]:
    old = edit.entry.value
    changed = {name: cell for name, cell in edit.value.items() if cell != old[name]}
    return {name: _fitted(table.values[name], cell, old[name]) for name, cell in changed.items()}


def _fitted(column: Column, value: Any, old: Any) -> Any:
    if value not in ("", b"", None) or column.nullable:
        return None if value in ("", b"") else value
    if column.is_unique and isinstance(old, str) and column.blank is None:
        return f"[removed {secrets.token_hex(4)}]"
    if column.kind == "json":
        return "null"
    return column.blank if column.blank is not None else type(old)()


def _text_to_embed(edit: PlannedEdit, edited: Mapping[Any, PlannedEdit]) -> str | None:
    """The text for a new vector in this row or its parent; "" to clear the vector, and None to leave it."""
    rows, own = _rows_of(edit), edit.entry.value
    if not rows.table.vectors:
        return None
    if edit.deletes:
        parent = edited.get(edit.because)
        is_a_row = parent is not None and isinstance(parent.entry.collection, TableRows)
        return _rows_of(parent).text_to_embed(parent.value, own) or "" if parent and is_a_row else None
    text = rows.text_to_embed(edit.value, own)
    return None if text == rows.text_to_embed(own, own) else text or ""


def _renew_vectors(table: Table, change: RowChange, text: str, embedding: CachingEmbedder, scan: StoreScan) -> None:
    old = {column: change.row[table.places[column.name]] for column in table.vectors}
    if text and embedding.is_given:
        new = {column.name: embedding.like(cell, text) for column, cell in old.items() if cell is not None}
        change.values = (change.values or {}) | new
        return
    scan.unsearchable += 1
    if change.values is not None:
        for column, cell in old.items():
            change.values[column.name] = None if column.nullable else embedding.zeros_like(cell)
