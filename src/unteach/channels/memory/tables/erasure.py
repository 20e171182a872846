"""Makes the planned edits to a database, and checks that nothing else changed."""

import secrets
from collections.abc import Mapping
from typing import Any

from unteach.channels.memory.embedding import Embedding
from unteach.channels.memory.entries import Edit, StaleError
from unteach.channels.memory.store_scan import StoreScan
from unteach.channels.memory.tables.rows import Rows
from unteach.channels.memory.tables.schema import Change, Changes, Column, Database, Key, Table, link_of
from unteach.core.errors import UnreadableError


def changes_for(survey: StoreScan, embedding: Embedding) -> dict[str, dict[Key, Change]]:
    """By table. It embeds now, so that no lock is held while a model or a server is waited for."""
    edited = {edit.entry: edit for edit in survey.edits if not edit.deletes}
    planned = [(edit, _text_to_embed(edit, edited)) for edit in survey.edits]
    embedding.prepare([text for _, text in planned if text])
    changes: dict[str, dict[Key, Change]] = {}
    survey.unsearchable = 0
    for edit, text in planned:
        table = _rows_of(edit).table
        change = Change(edit.entry.raw, None if edit.deletes else _new_cells(table, edit), edit.kind == "edited")
        if text is not None:
            _renew_vectors(table, change, text, embedding, survey)
        changes.setdefault(table.name, {})[table.cells(change.row, table.key)] = change
    return changes


def erase_tables(database: Database, by_name: Mapping[str, dict[Key, Change]]) -> Changes:
    """The caller holds the write lock, and rolls back if this raises."""
    changes: Changes = {table: by_name[table.name] for table in database.tables if table.name in by_name}
    if len(changes) < len(by_name):
        raise StaleError
    if not changes:
        return changes
    untouched = {table: _sum_of_the_others(database, table, changes) for table in database.tables}
    edited = database.change(changes)
    for table in database.tables:
        rows, skipped = database.rows(table), edited.get(table)
        others = (row for row in rows if not skipped or table.cells(row, table.key) not in skipped)
        if sum(map(hash, others)) != untouched[table]:  # the sum changes with any row, whatever their order
            raise UnreadableError(
                f"changed unplanned rows in {table.name}, perhaps by a trigger, so it was rolled back"
            )
    return changes


def _sum_of_the_others(database: Database, table: Table, changes: Changes) -> int:
    """Checks on the way that each planned row is as it was read, and that no row that stays points to one that goes."""
    own = changes.get(table, {})
    waiting = {change.row for change in own.values()}
    doomed = [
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
        for reference, parents in doomed:
            if (link := link_of(table, row, reference.columns)) and link in parents:
                raise StaleError
    if waiting:
        raise StaleError
    return total


def _rows_of(edit: Edit) -> Rows:
    assert isinstance(edit.entry.collection, Rows)
    return edit.entry.collection


def _new_cells(table: Table, edit: Edit) -> dict[str, Any]:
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


def _text_to_embed(edit: Edit, edited: Mapping[Any, Edit]) -> str | None:
    """A vector still stands for the old text, whether it is in the edited row or in one that hangs from it."""
    rows, own = _rows_of(edit), edit.entry.value
    if not rows.table.vectors:
        return None
    if edit.deletes:
        parent = edited.get(edit.because)
        is_a_row = parent is not None and isinstance(parent.entry.collection, Rows)
        return _rows_of(parent).text_to_embed(parent.value, own) or "" if parent and is_a_row else None
    text = rows.text_to_embed(edit.value, own)
    return None if text == rows.text_to_embed(own, own) else text or ""


def _renew_vectors(table: Table, change: Change, text: str, embedding: Embedding, survey: StoreScan) -> None:
    old = {column: change.row[table.places[column.name]] for column in table.vectors}
    if text and embedding.is_given:
        new = {column.name: embedding.like(cell, text) for column, cell in old.items() if cell is not None}
        change.values = (change.values or {}) | new
        return
    survey.unsearchable += 1
    if change.values is not None:
        for column, cell in old.items():
            change.values[column.name] = None if column.nullable else embedding.zeros_like(cell)
