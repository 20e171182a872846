"""Follows a deletion to the records that hang from it, and stops at those that are somebody else's."""

from collections import deque
from collections.abc import Collection as Many
from collections.abc import Iterator
from typing import Any

from unteach.channels.memory.entries import Edit, EditKind, Entry, Subjects
from unteach.channels.memory.planning.file_links import FileLinks
from unteach.channels.memory.planning.items import Decisions, ItemCollector
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.planning.sharing import SharingRules, has_text
from unteach.channels.memory.tables.schema import Reference
from unteach.match.words import words_of
from unteach.recognition.ownership import attribute_in, ends_of_an_edge, own_names, party_of
from unteach.values import fields
from unteach.values.fields import plain, words_in
from unteach.values.links import Link, as_an_id
from unteach.values.owners import is_count, is_opaque, is_unique
from unteach.values.search import Search

_PARENTS = words_of("parentid parentrunid parentspanid parentobservationid parentuuid parentmessageid")
_SOURCES = words_of("linkedmemoryids nodeids chunkids sourceids")
_SHORTEST_COPY, _SHORTEST_TELLING_ID = 24, 5


class Cascade:
    def __init__(
        self, gathered: RecordIndex, search: Search, items: ItemCollector, decisions: Decisions, frozen: Many[Entry]
    ) -> None:
        """Nothing that is `frozen` changes."""
        self._gathered, self._search, self._items, self._decisions = gathered, search, items, decisions
        self._frozen, self._waiting, self._later = frozen, deque[Edit](), deque[Edit]()
        self.edits: dict[Entry, Edit] = {}
        self.shared: dict[Entry, Subjects] = {}
        """Things that a subject made and others use, such as a team. They lose only their maker."""
        self.quoting: list[tuple[Entry, str, Subjects]] = []
        """Texts that give the id of a record of a subject's."""
        self._sharing = SharingRules(gathered, search, decisions, self.goes)
        self._files = FileLinks(gathered, search, items, self._sharing, self.goes)
        self._has_several_stores = len({each.store for each in gathered.collections}) > 1

    def goes(self, entry: Entry) -> bool:
        return entry in self.edits and self.edits[entry].deletes

    def delete(self, edit: Edit) -> None:
        if not (self.goes(edit.entry) or edit.entry in self._frozen or edit.entry in self.shared):
            self.edits[edit.entry] = edit
            self._waiting.append(edit)

    def run(self) -> None:
        postponed = set[Entry]()
        while self._waiting:
            edit = self._waiting.popleft()
            if self._sharing.is_referred_to(edit) and edit.entry not in postponed:  # by rows that may yet go
                postponed.add(edit.entry)
                self._later.append(edit)
            else:
                self._follow(edit)
            if not self._waiting:
                self._waiting, self._later = self._later, deque()

    def _follow(self, edit: Edit) -> None:
        is_shared = self._sharing.is_used_by_others(edit)
        if not is_shared and (is_shared := self._sharing.may_be_anothers_too(edit)):
            why = "It is linked to the subject, and may be somebody else's too."
            self._items.add("record", edit.entry, edit.subjects, why=why)
        if is_shared:
            self.shared[edit.entry] = self.edits.pop(edit.entry).subjects
            return
        ways = (self._by_foreign_keys, self._by_id, self._copies_in_indexes, self._by_other_keys, self._files.following)
        for entry in [entry for way in ways for entry in way(edit)]:
            self._derive(entry, edit)

    def _derive(self, entry: Entry, parent: Edit, kind: EditKind = "derived") -> None:
        self.delete(Edit(kind, entry, parent.subjects, is_theirs=parent.is_theirs, because=parent.entry))

    def _by_other_keys(self, edit: Edit) -> Iterator[Entry]:
        """What shares a key other than its id: a file's customer number, or the attributes of one thing."""
        source = edit.entry
        if edit.because or not (edit.is_theirs or attribute_in(source.fields)):
            return
        for name, value in _grouping_keys(source):
            for entry in self._gathered.holding(value):
                is_in_place = (entry.collection == source.collection) == bool(attribute_in(source.fields))
                if (
                    is_in_place
                    and (name, value) in _keys_in(entry, name)
                    and not self._sharing.is_anothers(entry, source)
                ):
                    yield entry

    def _by_foreign_keys(self, edit: Edit) -> Iterator[Entry]:
        parent = edit.entry
        children = [(reference, child) for reference, child in self._gathered.children(parent) if not self.goes(child)]
        is_a_person = bool(parent.collection.table and parent.collection.table.is_of_people)
        others = [
            c for r, c in children if r.relation == "owns" and not is_a_person and self._sharing.is_anothers(c, parent)
        ]
        with_others = {child.collection for child in others}
        for reference, child in children:
            if reference.relation == "unclear" and edit.is_theirs:
                yield from self._unclear(edit, reference, child)
            elif reference.relation != "owns" or child in others:
                continue
            elif fields.is_message(child.value):  # among other people's turns, it may be a reply to them
                yield from [child] if edit.is_theirs and child.collection not in with_others else []
            elif edit.is_theirs or edit.kind == "derived" or reference.on_delete == "cascade" or not _says_much(child):
                yield child
        for child in others if edit.is_theirs else ():
            if not child.links.threads and has_text(child):
                why = "Somebody else wrote it under a record of the subject's, and it may repeat what that said."
                self._items.add("record", child, edit.subjects, why=why)

    def _unclear(self, edit: Edit, reference: Reference, child: Entry) -> Iterator[Entry]:
        column = f"{child.collection.name}.{reference.columns[0]}"
        link = Link("rows", f"{column}={edit.entry.links.id}")
        if self._decisions.erases(child, "record", link):
            yield child
        else:
            why = f"Rows point to the subject by {column}, which does not say whether they are theirs. `links` can."
            self._items.add("record", child, edit.subjects, link=link, why=why)

    def _by_id(self, edit: Edit) -> Iterator[Entry]:
        """Across tables, files and stores, where no foreign key is declared."""
        source, own_id = edit.entry, edit.entry.links.id
        is_followed = not is_count(own_id) or (
            edit.is_theirs and (self._has_several_stores or not source.collection.table)
        )
        if not (own_id and is_followed and source.collection.is_copied_by_id(source)):
            return
        for entry in self._gathered.holding(own_id):
            if self.goes(entry) or entry.collection.is_a_chain or entry.collection.holds_files:
                continue
            keyed = entry.collection.table.foreign if entry.collection.table else ()
            holding = {name for name, value in entry.fields.items() if as_an_id(value) == own_id and name not in keyed}
            is_of_them = is_opaque(own_id) and Link(source.kind, own_id) in entry.links.owners
            if self._has_lost_its_sources(entry) or (
                edit.is_theirs and (is_of_them or self._is_an_edge_to(entry, source, holding))
            ):
                yield entry
            elif self._sharing.is_anothers(entry, source):
                continue
            elif (edit.is_theirs and any(_hangs_by(name, entry, source) for name in holding)) or (
                not is_count(own_id) and entry.collection.is_an_index(entry) and entry.value == own_id != entry.links.id
            ):
                yield entry
            elif entry.links.id == own_id:
                yield from [entry] if _is_a_copy(entry, source) else []
            elif edit.is_theirs and isinstance(entry.value, str) and not entry.collection.is_an_index(entry):
                self._note_lines_with(own_id, entry, edit)
            elif (
                edit.is_theirs
                and is_unique(own_id)
                and any(party_of(name) != "referred" for name in holding)
                and not entry.links.participant
                and _says_much(entry)
            ):
                why = "It gives the id of a record of the subject's, in a field that does not say why."
                self._items.add("record", entry, edit.subjects, why=why)

    def _note_lines_with(self, record_id: str, entry: Entry, edit: Edit) -> None:
        """A log may quote a ticket beside its number."""
        if is_opaque(record_id) and len(record_id) >= _SHORTEST_TELLING_ID:
            self.quoting.append((entry, record_id, edit.subjects))

    def _has_lost_its_sources(self, entry: Entry) -> bool:
        """mem0 indexes what a memory speaks of ("diabetes"). An entity goes with the last memory that it came from."""
        listed = (value for name, value in entry.fields.items() if plain(name) in _SOURCES and isinstance(value, list))
        return any(ids and all(self.is_gone(str(each)) for each in ids) for ids in listed)

    def is_gone(self, record_id: str) -> bool:
        return any(each.links.id == record_id and self.goes(each) for each in self._gathered.holding(record_id))

    def _is_an_edge_to(self, entry: Entry, node: Entry, holding: Many[object]) -> bool:
        is_a_node = entry.collection.store == node.collection.store and not ends_of_an_edge(node.fields)
        is_near = is_a_node and (not is_count(node.links.id) or node.kind in ("node", "entity", "vertex"))
        return is_near and any(end in holding for end in ends_of_an_edge(entry.fields))

    def _copies_in_indexes(self, edit: Edit) -> Iterator[Entry]:
        """A full-text table often repeats another's text, without the column that says whose it is."""
        source, table = edit.entry, edit.entry.collection.table
        indexes = [
            c
            for c in self._gathered.collections
            if c.table and c.table.is_text_index and c.store == source.collection.store
        ]
        if not (indexes and table and not table.is_text_index and (text := fields.body_of(source.value))):
            return
        keys = {str(each) for each in (*table.cells(source.raw, table.key), *table.cells(source.raw, table.primary))}
        for index in indexes:
            assert index.table is not None
            for entry in (
                e for column in index.table.places for key in keys for e in self._gathered.with_cell(index, column, key)
            ):
                if text in entry.raw or (len(text) >= _SHORTEST_COPY and any(text in str(cell) for cell in entry.raw)):
                    yield entry


def _says_much(entry: Entry) -> bool:
    keys = entry.collection.table.linking if entry.collection.table else ()
    return any(fields.says_something(name, value) for name, value in entry.fields.items() if name not in keys)


def _grouping_keys(entry: Entry) -> list[tuple[Any, str]]:
    record = entry.collection.fields_of(entry)
    if (attribute := attribute_in(record)) is not None:
        is_who_they_are = party_of(attribute) in ("self", "contact") or words_in(attribute)[-2:] == ("billing", "email")
        things = [name for name in record if fields.is_key_name(name) and str(record[name]) != entry.links.id]
        return _keys_in(entry, things[0] if things else "key") if is_who_they_are else []
    first = next(iter(record), "")
    is_a_persons = not entry.collection.table and own_names(record) and fields.is_key_name(first)
    return (
        _keys_in(entry, first) if is_a_persons and not (fields.owner_rank(first) or fields.thread_kind(first)) else []
    )


def _keys_in(entry: Entry, name: Any) -> list[tuple[Any, str]]:
    value = str(entry.fields.get(name) or "")
    value = value[: value.rfind(":") + 1] if name == "key" else value
    return [(name, value)] if value and (name != "key" or is_opaque(value)) else []


def _is_a_copy(entry: Entry, source: Entry) -> bool:
    """Two records have one id. Unless it is long and random, that may be chance."""
    own_id, mine, other = source.links.id, entry.collection, source.collection
    if is_unique(own_id):
        return True
    if mine.is_an_index(entry):
        return mine.store == other.store and (mine == other or is_opaque(own_id))
    return is_opaque(own_id) and entry.kind == source.kind and (mine.store != other.store or mine.name != other.name)


def _hangs_by(field: object, entry: Entry, source: Entry) -> bool:
    """`ticket_id` in a log line, or a span's `parent_id`. A user's turn after theirs is not theirs for that."""
    if plain(field) in _PARENTS:
        return not is_count(source.links.id) and entry.links.role != "user"
    is_a_persons = fields.owner_rank(field) is not None or (
        entry.kind == source.kind and entry.links.id == source.links.id
    )
    return not is_a_persons and plain(field) == f"{source.kind}id" and not entry.collection.table_is_of_people
