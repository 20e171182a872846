"""What becomes of one row. A library's tables get subclasses that know its conventions."""

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from unteach.channels.memory.survey import Errand
from unteach.channels.memory.tables.schema import Change, Database, Row, Table, owner_columns
from unteach.match.matcher import masked
from unteach.values import fields
from unteach.values.blobs import decode
from unteach.values.cutter import Cutter, Gone, text_of
from unteach.values.errors import UnreadableError
from unteach.values.owners import ids_in_key

_SAYS_NOTHING = re.compile(r"\d{1,6}|\(\d+,\d+\)|[0-9a-f\-]{32,36}|[a-z]{1,7}[\-_]?\d{1,4}")


class Rules:
    library = ""
    follows_links = False
    rereads_threads = False
    """Whether a change always calls for a second look at the rest of its thread."""

    def __init__(self, table: Table, database: Database, errand: Errand) -> None:
        self.table, self.errand, self.search = table, errand, errand.search
        threads = [name for known in fields.THREAD_FIELDS for name in table.values if fields.plain(name) == known]
        self.thread = threads[0] if threads and (threads[0],) != table.primary else None
        self._container = next((at for at, column in enumerate(table.columns) if column.kind == "container"), None)
        self.has_entities = False
        """Set by the scan, if the table holds mem0's entities."""
        self.owner_columns = owner_columns(table, database.tables)

    def owners(self, row: Row) -> list[str]:
        if not self.owner_columns:  # as in a table of keys and values
            return [each for key in self.table.cells(row, self.table.primary[:1]) for each in ids_in_key(key)]
        return [str(cell) for cell in self.table.cells(row, self.owner_columns) if cell not in (None, "")]

    def owners_in(self, rows: Sequence[Row]) -> Iterable[str]:
        if self.owner_columns and not self.library:  # whole columns at once are several times faster
            return chain(*(map(str, map(itemgetter(self.table.places[name]), rows)) for name in self.owner_columns))
        return chain.from_iterable(map(self.owners, rows))

    def singled_out(self, rows: Sequence[Row]) -> set[int]:
        """Which of these rows need a close look, whatever their text and their owner."""
        return set(range(len(rows))) if self._containing(rows[0]) else set()

    def decide(self, row: Row, cutter: Cutter) -> Change | None:
        if owned := self.owned(row):
            return owned
        record = self.table.record(row)
        if self.thread and cutter.is_label(record[self.thread]):
            return Change("about", row, frozenset(cutter.named), is_theirs=True, excerpt=self.excerpt(row))
        renamed = self.renamed_thread(row, cutter)
        new = self.cut(record | renamed, cutter)
        cells = new.rest if isinstance(new, Gone) else new
        values = {name: self.fitted(name, cells[name]) for name in cells if cells[name] != record[name]}
        subjects = frozenset(cutter.named | cutter.owners)
        is_theirs = isinstance(new, Gone) and new.is_theirs
        if isinstance(new, Gone) or not self.table.linking.isdisjoint(values.keys() - renamed.keys()):
            kind: Any = "owned" if is_theirs and cutter.owners else "about" if subjects else "derived"
            return Change(
                kind, row, subjects, rest=values, is_theirs=is_theirs, excerpt=cutter.excerpt or self.excerpt(row)
            )
        return Change("edited", row, subjects, values, excerpt=cutter.excerpt) if values else None

    def owned(self, row: Row) -> Change | None:
        owning = frozenset(self.search.owning(self.owners(row)) | self._containing(row))
        return Change("owned", row, owning, is_theirs=True, excerpt=self.excerpt(row)) if owning else None

    def _containing(self, row: Row) -> set[int]:
        return set() if self._container is None else self.search.collection_of(row[self._container])

    def cut(self, record: dict[str, Any], cutter: Cutter) -> Any:
        return cutter.record(record, is_row=True)

    def renamed_thread(self, row: Row, cutter: Cutter) -> dict[str, Any]:
        """A thread called "bob-and-ilse-muller" is Bob's too, so it loses the name and keeps its rows."""
        name = row[self.table.places[self.thread]] if self.thread else None
        if self.thread and isinstance(name, str) and (matches := cutter.mentions(name)):
            return {self.thread: masked(name, [match[:2] for match in matches])}
        return {}

    def fitted(self, name: str, value: Any) -> Any:
        column = self.table.values[name]
        if value in ("", b"", None):
            if column.is_unique and not column.nullable and value is not None:
                return f"[removed {secrets.token_hex(4)}]"
            return None if column.nullable else "null" if column.kind == "json" else 0 if value is None else value
        return value

    def excerpt(self, row: Row) -> str:
        record = self.table.record(row)
        value = fields.body_of(record) or next(
            (cell for cell in reversed(record.values()) if isinstance(cell, bytes)), ""
        )
        try:
            return text_of(decode(value).value if isinstance(value, bytes) else loaded(value) or value) or str(value)
        except UnreadableError:
            return ""

    def where(self, row: Row) -> str:
        keys = (f"{name} {self.shown(row[self.table.places[name]])}" for name in self.table.key)
        return ", ".join([self.table.name, *keys])

    def shown(self, key: Any) -> str:
        """A key of words may itself be a fact or an address."""
        return str(key) if self.errand.reveal or _SAYS_NOTHING.fullmatch(str(key)) else "(masked)"

    def text_to_embed(self, record: dict[str, Any], vector_row: dict[str, Any]) -> str | None:
        """The text behind a vector, which is in the row itself or in a row that hangs from it."""
        text = fields.body_of(record)
        value = loaded(text)
        return (fields.body_of(value) if isinstance(value, dict) else text) or None

    def id_and_payload(self, row: Row) -> tuple[Any, Any]:
        """As a vector store has them."""
        record = self.table.record(row)
        payload = loaded(record.get("payload") or record.get("metadata"))
        return record.get("id"), payload if isinstance(payload, dict) else None

    def goes_with_next(self, row: Row) -> bool:
        return False


def loaded(cell: Any) -> Any:
    """A cell's JSON, or None."""
    try:
        return json.loads(cell)
    except (TypeError, ValueError, RecursionError):
        return None
