"""A table as a collection of records. A library's tables get subclasses that know its conventions."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from unteach.channels.memory.entries import FOLLOWING, STREAM, Collection, Entry, RecordFilter, with_followers
from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.tables.schema import Database, Row, Table, link_of
from unteach.core import progress
from unteach.core.errors import UnreadableError
from unteach.match.matcher import masked
from unteach.recognition.eraser import ENCRYPTED, RecordEraser
from unteach.values import fields
from unteach.values.blobs import MEDIA, decode, searchable, text_of
from unteach.values.links import DOCUMENT, Link, RecordLinks, links_of, thread_link
from unteach.values.owners import ids_in_key, is_count, is_opaque
from unteach.values.removed import Removed

_SAYS_NOTHING = re.compile(r"\d{1,6}|\(\d+,\d+\)|[0-9a-f\-]{32,36}|[a-z]{1,7}[\-_]?\d{1,4}")
_BATCH_CHARACTERS = 2_000_000
_MOST_BATCH_ROWS = 4_000
_MOST_OWNERS_COMPARED = 100_000

Inspect = Callable[["TableRows", Sequence[Row], str], None]
"""Is shown each batch of rows with the text of one column, for a library whose records may be in any table."""


class TableRows(Collection):
    """The rows of one table, as records."""

    library = ""
    table: Table

    def __init__(
        self, store: str, table: Table, database: Database, context: ScanContext, scan: StoreScan, inspect: Inspect
    ) -> None:
        super().__init__(store, table.name, table.kind, table=table)
        self.database, self.context, self.scan, self._inspect = database, context, scan, inspect
        self._seen_owners: set[str] = set()

    def select(self, wanted: RecordFilter) -> Iterator[Entry]:
        rows, size, count, following = iter(self.database.rows(self.table)), 16, 0, 0
        while batch := list(islice(rows, size)):
            columns = list(zip(*batch, strict=True))
            picked, characters = self._pick(batch, columns, wanted)
            if self._is_a_stream:
                reach = with_followers(picked, len(batch) + FOLLOWING) | set(range(following))
                picked, following = {at for at in reach if at < len(batch)}, max(reach, default=0) + 1 - len(batch)
            yield from (self.entry(batch[at], count + at) for at in sorted(picked))
            size = min(max(len(batch) * _BATCH_CHARACTERS // max(characters, 1), 1), 2 * size, _MOST_BATCH_ROWS)
            count += len(batch)
            progress.advance("Records read", count, 0)
        self.count = count

    def _pick(
        self, rows: Sequence[Row], columns: Sequence[Sequence[Any]], wanted: RecordFilter
    ) -> tuple[set[int], int]:
        picked = self._with_cells(columns, wanted)
        if places := wanted.places.get(self):
            picked |= {at for at, row in enumerate(rows) if self.entry(row, 0).place in places}
        is_read = wanted.reads_text(self)
        if wanted.names:
            picked |= self.must_read(rows, wanted)
            self._compare_owners(rows, columns)
        texts = list(self._texts(columns, picked, wanted, is_decoded=is_read)) if is_read or wanted.values else []
        characters = 0
        for column in texts:
            characters += len(whole := "".join(column))
            if wanted.names:
                picked |= self._note_contents(rows, column, whole)
        return picked | wanted.pick(self, texts), characters

    def _with_cells(self, columns: Sequence[Sequence[Any]], wanted: RecordFilter) -> set[int]:
        picked, places = set[int](), self.table.places
        by_columns = dict(wanted.cells.get(self, {}))
        if ids := wanted.values | (wanted.names.ids if wanted.names else set()):
            by_columns |= {
                (name,): by_columns.get((name,), set()) | {(each,) for each in ids} for name in self._id_columns
            }
        for names, values in by_columns.items():
            if len(names) == 1 and {value for (value,) in values}.isdisjoint(map(str, columns[places[names[0]]])):
                continue
            cells = zip(*(map(str, columns[places[name]]) for name in names), strict=True)
            picked |= {at for at, each in enumerate(cells) if each in values}
        return picked

    @cached_property
    def _id_columns(self) -> list[str]:
        """Where a bare number may be an id that is looked for."""
        table = self.table
        own = table.primary if table.is_of_people or self._thread_kind or table.is_text_index else ()
        named = (name for name in table.values if fields.words_in(name)[-1] in ("id", "number", "no"))
        linking = (name for name in table.values if fields.owner_rank(name) or fields.thread_kind(name))
        return list({*own, *(name for name in named if (name,) != table.primary), *linking} & table.places.keys())

    def _texts(
        self, columns: Sequence[Sequence[Any]], picked: set[int], wanted: RecordFilter, *, is_decoded: bool
    ) -> Iterator[Sequence[str]]:
        """Each column as text. Columns of one type, which most are, never meet a Python loop."""
        for name in self.table.values:
            cells = columns[self.table.places[name]]
            kinds = set(map(type, cells))
            if kinds == {str}:
                yield cells
            elif kinds & {str, bytes} or (int in kinds and wanted.names and wanted.names.has_numbers):
                yield list(self._as_text(cells, picked, is_decoded=is_decoded))

    def _as_text(self, cells: Sequence[Any], picked: set[int], *, is_decoded: bool) -> Iterable[str]:
        for at, cell in enumerate(cells):
            try:
                yield searchable(cell) if isinstance(cell, bytes) else "" if cell is None else str(cell)
            except UnreadableError:
                picked |= {at} if is_decoded else set()  # harmless if the row is deleted anyway
                yield ""

    def _note_contents(self, rows: Sequence[Row], texts: Sequence[str], whole: str) -> set[int]:
        if MEDIA in whole:
            self.scan.limits.append(f"Images, sound and video stored in {self.name} were not searched for the subject.")
        self._inspect(self, rows, whole)
        return {at for at, text in enumerate(texts) if ENCRYPTED in text} if ENCRYPTED in whole else set()

    def _compare_owners(self, rows: Sequence[Row], columns: Sequence[Sequence[Any]]) -> None:
        """Notes owner ids that nearly equal a subject's, in case the user mistyped the id."""
        search = self.context.search
        if search.owners and self.context.is_first_scan and len(self._seen_owners) < _MOST_OWNERS_COMPARED:
            named = (columns[self.table.places[name]] for name in self.table.values if fields.owner_rank(name))
            owners = {str(cell) for column in named for cell in set(column)}
            owners |= {each for row in rows for each in self.key_ids(row)} if self.library else set()
            self.scan.nearly_owning |= search.nearly_owning(new := owners - self._seen_owners)
            self._seen_owners |= new

    def must_read(self, rows: Sequence[Row], wanted: RecordFilter) -> set[int]:
        """The positions of the rows that must be read closely, whatever their text."""
        if self._containing(rows[0]):
            return set(range(len(rows)))
        if self.table.is_only_vectors:
            return {at for at, row in enumerate(rows) if self._is_an_orphan(row)}
        owners = wanted.names.owners if wanted.names else {}
        if not owners or not (self.library or self._has_ids_in_keys):
            return set()
        return {at for at, row in enumerate(rows) if not owners.keys().isdisjoint(self.key_ids(row))}

    def is_a_vector(self, entry: Entry) -> bool:
        return bool(self.table.vectors) and not fields.body_of(entry.value) and not self.library

    def _is_an_orphan(self, row: Row) -> bool:
        """Whether a vector's parent is missing. LangGraph's store leaves those: it deletes with foreign keys off."""
        return any(link_of(self.table, row, columns) not in alive for columns, alive in self._existing_parents)

    @cached_property
    def _existing_parents(self) -> list[tuple[tuple[str, ...], set[tuple[str, ...] | None]]]:
        return [
            (each.columns, {None, *(link_of(parent, row, each.parent_columns) for row in self.database.rows(parent))})
            for each in self.table.references
            for parent in self.database.tables
            if parent.name == each.parent and each.on_delete == "cascade"
        ]

    def entry(self, row: Row, number: int) -> Entry:
        return Entry(
            self,
            self.table.cells(row, self.table.key),
            self.table.record(row),
            self.links(row),
            row,
            self.order(row, number),
            self.key_ids(row),
            self._containing(row),
            Link(STREAM, self.name) if self._is_a_stream else None,
            is_an_orphan=self.table.is_only_vectors and self._is_an_orphan(row),
        )

    def order(self, row: Row, number: int) -> Any:
        """The row's integer key, or else its position. PostgreSQL moves a row that it updates."""
        primary = self.table.cells(row, self.table.primary)
        return primary[0] if len(primary) == 1 and isinstance(primary[0], int) else number

    def key_ids(self, row: Row) -> Sequence[str]:
        return ids_in_key(row[self.table.places[self.table.primary[0]]]) if self._has_ids_in_keys else ()

    @cached_property
    def _has_ids_in_keys(self) -> bool:
        """Whether the primary key may hold the owner's id, as in a table of keys and values."""
        return bool(self.table.primary) and not any(map(fields.owner_rank, self.table.values))

    def links(self, row: Row) -> RecordLinks:
        """The row's links. A foreign key overrides what a column's name suggests."""
        table, record = self.table, self.table.record(row)
        keyed = {name for reference in table.references if len(reference.columns) == 1 for name in reference.columns}
        unkeyed = {name: cell for name, cell in record.items() if not (name in keyed and fields.owner_rank(name))}
        links = links_of(unkeyed)
        owner = next((each for each in table.references if each.is_of_the_owner), None)
        if owner and (cell := record.get(owner.columns[-1])) is not None:
            links = replace(links, owners=(Link(fields.person_kind(owner.parent), str(cell)),), served=())
        own_id = str(record.get(table.primary[-1], "")) if table.primary else ""
        if len(table.primary) > 1:
            own_id = links.id or "/".join(map(str, table.cells(row, table.primary)))
        if self._thread_kind and own_id:
            links = replace(links, threads=(*links.threads, thread_link(self._thread_kind, own_id)))
        if self._numbers_threads_by_owner and links.owners:  # two users may each have a session "main"
            threads = (Link(kind, f"{links.owners[0].value}\0{value}") for kind, value in links.threads)
            links = replace(links, threads=tuple(threads))
        if links.document and is_count(links.document.value):
            links = replace(links, document=Link(DOCUMENT, f"{self.name}\0{links.document.value}"))
        return replace(links, id=own_id or links.id)

    @cached_property
    def _thread_kind(self) -> str | None:
        """Set if each row is itself a thread, a session or a trace."""
        key_name = f"{fields.kind_of(fields.words_in(self.name)[-1])}_id"
        return None if self.kind == "request" else fields.thread_kind(key_name)

    @cached_property
    def _numbers_threads_by_owner(self) -> bool:
        primary = self.table.primary
        has_thread = self._thread_kind or any(map(fields.thread_kind, primary))
        is_a_list_of_members = len(primary) == 2 and not self._thread_kind
        has_owner = len(primary) > 1 and any(map(fields.owner_rank, primary))
        return bool(has_thread) and has_owner and not is_a_list_of_members

    @cached_property
    def _is_a_stream(self) -> bool:
        names = self.table.values
        has_a_scope = any(fields.thread_kind(name) or fields.owner_rank(name) or name == "key" for name in names)
        return not (has_a_scope or self.library) and fields.is_message(dict.fromkeys(names, ""))

    def _containing(self, row: Row) -> frozenset[int]:
        place = next((at for at, column in enumerate(self.table.columns) if column.kind == "container"), None)
        return frozenset(
            () if place is None else (self.context.learnt or self.context.search).collection_of(row[place])
        )

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        """Erases from one row. A thread called "bob-and-ilse-muller" is Bob's too, so it is renamed and kept."""
        renamed = {}
        for name in filter(fields.thread_kind, value):
            is_a_text = isinstance(value[name], str) and (name,) != self.table.primary
            if is_a_text and (found := eraser.mentions(value[name])):
                if eraser.is_label(value[name]):
                    return Removed({}, is_theirs=True)
                renamed[name] = masked(value[name], [match[:2] for match in found])
        # A foreign key follows the row that it points to, whatever it spells.
        record = value | renamed
        shown = {name: cell for name, cell in record.items() if name not in self.table.foreign or self.library}
        if (new := self.cut_cells(entry, shown, eraser)) is shown and not renamed:
            return value
        if isinstance(new, Removed):
            return Removed(record | new.rest, new.is_theirs) if new.rest else new
        new, keys = record | new, set(self.table.primary) - renamed.keys()
        is_in_its_key = any(new[name] != value[name] for name in keys & value.keys())
        return Removed(new) if is_in_its_key else new

    def cut_cells(self, entry: Entry, record: dict[str, Any], eraser: RecordEraser) -> Any:
        return eraser.record(record, entry.links, is_row=True)

    def excerpt(self, entry: Entry) -> str:
        record = entry.value
        value = fields.body_of(record) or next((c for c in reversed(record.values()) if isinstance(c, bytes)), "")
        try:
            return text_of(decode(value).value if isinstance(value, bytes) else loaded(value) or value) or str(value)
        except UnreadableError:
            return ""

    def where(self, entry: Entry) -> str:
        keys = (f"{name} {self.shown(entry.raw[self.table.places[name]])}" for name in self.table.key)
        return ", ".join([self.name, *keys])

    def shown(self, key: Any) -> str:
        """The key as a report shows it. A key made of words is masked, since it may be a fact or an address."""
        return str(key) if self.context.reveal or _SAYS_NOTHING.fullmatch(str(key)) else "(masked)"

    def text_to_embed(self, record: dict[str, Any], vector_row: dict[str, Any]) -> str | None:
        """The text that a vector encodes. The vector is in the row itself, or in a row that depends on it."""
        text = fields.body_of(record)
        value = loaded(text)
        return (fields.body_of(value) if isinstance(value, dict) else text) or None


def owners_by_key(ids: Iterable[str]) -> tuple[Link, ...]:
    """Of the parts of a key or a namespace, those that can only be somebody's id."""
    return tuple(Link(fields.USER, each) for each in ids if is_opaque(each))[:1]


def loaded(cell: Any) -> Any:
    """A cell's JSON, or None."""
    try:
        return json.loads(cell)
    except (TypeError, ValueError, RecursionError):
        return None
