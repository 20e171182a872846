"""The records read so far, by the links that lead to them; and what is still to be fetched."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from unteach.channels.memory.entries import Collection, Entry, RecordFilter
from unteach.channels.memory.tables.schema import ForeignKey, link_of
from unteach.values.fields import PEOPLE
from unteach.values.links import Link
from unteach.values.owners import is_opaque


class RecordIndex:
    """Looks up linked records. A lookup gives those already read, and asks the next pass to fetch the rest."""

    def __init__(self) -> None:
        self.collections: dict[Collection, Collection] = {}
        self.entries: dict[Collection, dict[object, Entry]] = defaultdict(dict)
        self.wanted, self._asked = RecordFilter(), set[object]()
        self._by_value: dict[str, list[Entry]] = defaultdict(list)
        self._by_cells: dict[tuple[Collection, tuple[str, ...]], tuple[int, dict[object, list[Entry]]]] = {}

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries in list(self.entries.values()) for entry in entries.values())

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if self.entries[entry.collection].setdefault(entry.key, entry) is entry:
                for value in entry.ids:
                    self._by_value[value].append(entry)

    def take_wanted(self) -> RecordFilter:
        taken, self.wanted = self.wanted, RecordFilter()
        return taken

    def is_new(self, question: object) -> bool:
        is_new = question not in self._asked
        self._asked.add(question)
        return is_new

    def holding(self, value: str) -> Sequence[Entry]:
        """The records that have this id in a field, as a key or as a link."""
        if self.is_new(value):
            self.wanted.values.add(value)
        return self.already_read(value)

    def already_read(self, value: str) -> Sequence[Entry]:
        return self._by_value.get(value, ())

    def in_scope(self, link: Link) -> list[Entry]:
        """The records of a thread, document or owner. An id may be prefixed by its table's or owner's name."""
        found = self.holding(link.value.rpartition("\0")[2])
        if link.kind in PEOPLE and is_opaque(link.value):  # one store's `customer_id` is another's `user_id`
            return [entry for entry in found if any(link.value == owner.value for owner in entry.links.owners)]
        return [entry for entry in found if link in (*entry.links.threads, entry.links.document, *entry.links.owners)]

    def children(self, parent: Entry) -> Iterator[tuple[ForeignKey, Entry]]:
        """The rows whose foreign keys point to it."""
        if table := parent.collection.table:
            for child, reference in self._references_to(parent.collection):
                if cells := link_of(table, parent.raw, reference.parent_columns):
                    yield from ((reference, each) for each in self._with_cells(child, reference.columns, cells))

    def parent_collection(self, child: Entry, reference: ForeignKey) -> Collection | None:
        return self.collections.get(Collection(child.collection.store, reference.parent, ""))

    def parents(self, child: Entry, reference: ForeignKey) -> Sequence[Entry]:
        assert child.collection.table is not None
        parent = self.parent_collection(child, reference)
        cells = link_of(child.collection.table, child.raw, reference.columns)
        return self._with_cells(parent, reference.parent_columns, cells) if parent and cells else ()

    def with_cell(self, collection: Collection, column: str, value: str) -> Sequence[Entry]:
        return self._with_cells(collection, (column,), (value,))

    def _references_to(self, parent: Collection) -> Iterator[tuple[Collection, ForeignKey]]:
        for child in self.collections:
            if child.table and child.store == parent.store:
                yield from ((child, each) for each in child.table.references if each.parent == parent.name)

    def _with_cells(self, collection: Collection, columns: tuple[str, ...], cells: tuple[str, ...]) -> Sequence[Entry]:
        assert collection.table is not None
        if self.is_new((collection, columns, cells)):
            self.wanted.cells.setdefault(collection, {}).setdefault(columns, set()).add(cells)
        entries = self.entries.get(collection, {})
        size, by_key = self._by_cells.get((collection, columns), (0, {}))
        if size != len(entries):
            by_key = {}
            for entry in entries.values():
                by_key.setdefault(link_of(collection.table, entry.raw, columns), []).append(entry)
            self._by_cells[collection, columns] = len(entries), by_key
        return by_key.get(cells, ())
