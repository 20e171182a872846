"""Follows a deletion to the records and files that depend on it, and stops at those that are somebody else's."""

import os
import re
from collections import deque
from collections.abc import Collection as Many
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from unteach.channels.memory.entries import Entry, PlannedEdit, Subjects
from unteach.channels.memory.planning.items import OpenItemCollector, ReviewDecisions
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.planning.sharing import Children, SharedRecordRules, has_text, is_referred_to
from unteach.channels.memory.tables.schema import ForeignKey
from unteach.match.words import words_of
from unteach.recognition.ownership import attribute_in, ends_of_an_edge, own_names, party_of
from unteach.values import fields
from unteach.values.fields import plain, words_in
from unteach.values.links import Link, as_an_id
from unteach.values.owners import is_count, is_opaque, is_unique
from unteach.values.search import SubjectSearch

_PARENTS = words_of("parentid parentrunid parentspanid parentobservationid parentuuid parentmessageid")
_SOURCES = words_of("linkedmemoryids nodeids chunkids sourceids")
_PATHS = words_of(
    "path file filename filepath attachment attachments upload uploads avatar photo image document url key"
)
_PERSONAL_FILES = re.compile(r"upload|attach|avatar|photo|picture|resume|\bcvs?\b|scan|recording|receipt|invoice", re.I)
_SHARED_FILES = re.compile(r"default|placeholder|static/|assets/|template", re.I)
_SHORTEST_COPY, _SHORTEST_QUOTED_ID = 24, 5
_SHARED = (
    "Not deleted: this record is linked to the subject, but also seems to hold another person's data, as a joint "
    "account does. Erase it only if nobody else needs it."
)
_REPLY = "Not deleted: someone else wrote this under one of the subject's records. Erase it if it repeats their data."
_UNCLEAR_KEY = (
    "Not deleted: rows point to the subject by the column {}, which may mark their owner or only a reference. Erase "
    "them if they are the subject's, or classify the column under `links` in the agent file."
)
_HOLDS_AN_ID = "Not deleted: this record holds the id of one of the subject's records. Erase it if it is theirs too."
_SAME_FILE_NAME = (
    "Not deleted: this text was imported from a file, and two files have that name: one is the subject's and one is "
    "not. Erase the text if it came from the subject's file."
)
_ONLY_CITED_BY_THEM = "Not deleted: only the subject's records point to this file. Erase it if it is their own file."
_OUTSIDE = "The subject's record points to a file outside the stores. Delete that file, or give its folder as a store."


class DeletionCascade:
    """The edits planned so far. Each deletion is followed to the records that depend on it."""

    def __init__(self, index: RecordIndex, search: SubjectSearch, decisions: ReviewDecisions) -> None:
        self.index, self.search, self.decisions, self.items = index, search, decisions, OpenItemCollector()
        self._waiting, self._later = deque[PlannedEdit](), deque[PlannedEdit]()
        self.frozen: dict[Entry, Subjects] = {}
        """Records that must not change, because they may be a namesake's."""
        self.edits: dict[Entry, PlannedEdit] = {}
        self.shared: dict[Entry, Subjects] = {}
        """Things that a subject made and others use, such as a team. Only the link to the subject is removed."""
        self.quoting: list[tuple[Entry, str, Subjects]] = []
        """Texts that quote the id of one of a subject's records."""
        self._sharing = SharedRecordRules(index, search, decisions, self.deletes)
        self._has_several_stores = len({each.store for each in index.collections}) > 1

    def deletes(self, entry: Entry) -> bool:
        return entry in self.edits and self.edits[entry].deletes

    def value_of(self, entry: Entry) -> Any:
        """The record's value after the edits planned so far."""
        return self.edits[entry].value if entry in self.edits else entry.value

    def delete(self, edit: PlannedEdit) -> None:
        if not (self.deletes(edit.entry) or edit.entry in self.frozen or edit.entry in self.shared):
            self.edits[edit.entry] = edit
            self._waiting.append(edit)

    def run(self) -> None:
        postponed = set[Entry]()
        while self._waiting:
            edit = self._waiting.popleft()
            staying = self._sharing.rows_staying_under(edit)
            if is_referred_to(staying) and edit.entry not in postponed:  # those rows may yet be deleted too
                postponed.add(edit.entry)
                self._later.append(edit)
            else:
                self._follow(edit, staying)
            if not self._waiting:
                self._waiting, self._later = self._later, deque()

    def _follow(self, edit: PlannedEdit, staying: Children) -> None:
        is_shared = self._sharing.is_used_by_others(edit, staying)
        if not is_shared and (is_shared := self._sharing.may_be_anothers_too(edit, staying)):
            self.items.add("record", edit.entry, edit.subjects, why=_SHARED)
        if is_shared:
            self.shared[edit.entry] = self.edits.pop(edit.entry).subjects
            return
        ways = (self._by_foreign_keys, self._by_id, self._copies_in_indexes, self._by_other_keys, self._by_files)
        for entry in [entry for way in ways for entry in way(edit)]:
            self.delete(PlannedEdit("derived", entry, edit.subjects, is_theirs=edit.is_theirs, because=edit.entry))

    def _by_other_keys(self, edit: PlannedEdit) -> Iterator[Entry]:
        """Records that share another key: a file's customer number, or the key of one thing's attributes."""
        source = edit.entry
        if edit.because or not (edit.is_theirs or attribute_in(source.fields)):
            return
        for name, value in _grouping_keys(source):
            for entry in self.index.holding(value):
                is_in_place = (entry.collection == source.collection) == bool(attribute_in(source.fields))
                has_the_key = is_in_place and (name, value) in _keys_in(entry, name)
                if has_the_key and not self._sharing.is_anothers(entry, source):
                    yield entry

    def _by_foreign_keys(self, edit: PlannedEdit) -> Iterator[Entry]:
        parent = edit.entry
        children = [(reference, child) for reference, child in self.index.children(parent) if not self.deletes(child)]
        owned = [] if parent.collection.table_is_of_people else [c for r, c in children if r.relation == "owns"]
        others = [child for child in owned if self._sharing.is_anothers(child, parent)]
        with_others = {child.collection for child in others}
        for reference, child in children:
            if reference.relation == "unclear" and edit.is_theirs:
                yield from self._unclear(edit, reference, child)
            elif reference.relation != "owns" or child in others:
                continue
            elif fields.is_message(child.value):  # among other people's turns, it may be a reply to them
                yield from [child] if edit.is_theirs and child.collection not in with_others else []
            elif (
                edit.is_theirs or edit.kind == "derived" or reference.on_delete == "cascade" or not _has_content(child)
            ):
                yield child
        for child in others if edit.is_theirs else ():
            if not child.links.threads and has_text(child):
                self.items.add("record", child, edit.subjects, why=_REPLY)

    def _unclear(self, edit: PlannedEdit, reference: ForeignKey, child: Entry) -> Iterator[Entry]:
        column = f"{child.collection.name}.{reference.columns[0]}"
        link = Link("rows", f"{column}={edit.entry.links.id}")
        if self.decisions.erases(child, "record", link):
            yield child
        else:
            self.items.add("record", child, edit.subjects, link=link, why=_UNCLEAR_KEY.format(column))

    def _by_id(self, edit: PlannedEdit) -> Iterator[Entry]:
        """Records that hold the deleted record's id, in any table, file or store, with no declared foreign key."""
        source, own_id = edit.entry, edit.entry.links.id
        follows_numbers = edit.is_theirs and (self._has_several_stores or not source.collection.table)
        is_followed = follows_numbers or not is_count(own_id)
        if not (own_id and is_followed and source.collection.is_copied_by_id(source)):
            return
        is_quotable = is_opaque(own_id) and len(own_id) >= _SHORTEST_QUOTED_ID  # a log may quote a ticket by its id
        for entry in self.index.holding(own_id):
            if self.deletes(entry) or entry.collection.is_a_chain or entry.collection.holds_files:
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
            elif (edit.is_theirs and any(_depends_by(name, entry, source) for name in holding)) or (
                not is_count(own_id) and entry.collection.is_an_index(entry) and entry.value == own_id != entry.links.id
            ):
                yield entry
            elif entry.links.id == own_id:
                yield from [entry] if _is_a_copy(entry, source) else []
            elif edit.is_theirs and isinstance(entry.value, str) and not entry.collection.is_an_index(entry):
                self.quoting += [(entry, own_id, edit.subjects)] if is_quotable else []
            elif (
                edit.is_theirs
                and is_unique(own_id)
                and any(party_of(name) != "referred" for name in holding)
                and not entry.links.participant
                and _has_content(entry)
            ):
                self.items.add("record", entry, edit.subjects, why=_HOLDS_AN_ID)

    def _has_lost_its_sources(self, entry: Entry) -> bool:
        """Whether all its source records are deleted, as for an entity that mem0 drew from memories."""
        listed = (value for name, value in entry.fields.items() if plain(name) in _SOURCES and isinstance(value, list))
        return any(ids and all(self.deletes_id(str(each)) for each in ids) for ids in listed)

    def deletes_id(self, record_id: str) -> bool:
        return any(each.links.id == record_id and self.deletes(each) for each in self.index.holding(record_id))

    def _is_an_edge_to(self, entry: Entry, node: Entry, holding: Many[object]) -> bool:
        is_a_node = entry.collection.store == node.collection.store and not ends_of_an_edge(node.fields)
        is_near = is_a_node and (not is_count(node.links.id) or node.kind in ("node", "entity", "vertex"))
        return is_near and any(end in holding for end in ends_of_an_edge(entry.fields))

    def _copies_in_indexes(self, edit: PlannedEdit) -> Iterator[Entry]:
        """Rows of a full-text table that repeat the deleted text, often without its owner's column."""
        source, table = edit.entry, edit.entry.collection.table
        own_store = (each for each in self.index.collections if each.store == source.collection.store)
        indexes = [each for each in own_store if each.table and each.table.is_text_index]
        if not (indexes and table and not table.is_text_index and (text := fields.body_of(source.value))):
            return
        keys = {str(each) for each in (*table.cells(source.raw, table.key), *table.cells(source.raw, table.primary))}
        with_cell = self.index.with_cell
        for text_index in indexes:
            assert text_index.table is not None
            for entry in (
                e for name in text_index.table.places for key in keys for e in with_cell(text_index, name, key)
            ):
                if text in entry.raw or (len(text) >= _SHORTEST_COPY and any(text in str(cell) for cell in entry.raw)):
                    yield entry

    def _by_files(self, edit: PlannedEdit) -> Iterator[Entry]:
        if edit.is_theirs:
            yield from self._chunks_of(edit) if edit.entry.collection.holds_files else self._files_of(edit)

    def _chunks_of(self, edit: PlannedEdit) -> Iterator[Entry]:
        file = edit.entry
        for entry in self.index.holding(file.raw.name):
            path = PurePosixPath(entry.links.document.value.replace("\\", "/")) if entry.links.document else None
            if not path or not _is_the_file(file, path) or self._sharing.is_anothers(entry, file):
                continue
            files = (each for each in self.index.holding(file.raw.name) if each.collection.holds_files)
            if any(each is not file and _is_the_file(each, path) for each in files):
                self.items.add("record", entry, edit.subjects, link=entry.links.document, why=_SAME_FILE_NAME)
            else:
                yield entry

    def _files_of(self, edit: PlannedEdit) -> Iterator[Entry]:
        """Files that only the subject's record points to. Such a file may be an upload, or merely cited."""
        for name, value in edit.entry.fields.items():
            for path in value if isinstance(value, list) else [value]:
                if isinstance(path, str) and words_in(name)[-1] in _PATHS and re.search(r"[./]\w", path):
                    yield from self._file(PurePosixPath(path.replace("\\", "/").removeprefix("file://")), name, edit)

    def _is_the_subjects(self, entry: Entry) -> bool:
        return self.deletes(entry) or bool(self.search.owning_record(entry.links))

    def _file(self, path: PurePosixPath, field: str, edit: PlannedEdit) -> Iterator[Entry]:
        holding = self.index.holding(path.name)
        files = [each for each in holding if each.collection.holds_files and _is_the_file(each, path)]
        records = (each for each in holding if not each.collection.holds_files and each is not edit.entry)
        citing = [each for each in records if str(path) in each.text and not self._is_the_subjects(each)]
        is_personal = _PERSONAL_FILES.search(f"{edit.entry.collection.name} {field} {path}")
        if is_personal and not (files or citing) and (outside := _found_outside(path, edit.entry)):
            link, subjects = Link("path", outside), edit.subjects
            self.items.add("copy", edit.entry, subjects, passage=outside, link=link, why=_OUTSIDE, can_erase=False)
        for file in files if not citing else ():
            if len(files) == 1 and is_personal and _is_surely_meant(file, path):
                yield file
            elif not self.deletes(file):
                self.items.add("record", file, edit.subjects, why=_ONLY_CITED_BY_THEM)


def _has_content(entry: Entry) -> bool:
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
    is_a_link = fields.owner_rank(first) or fields.thread_kind(first)
    return _keys_in(entry, first) if is_a_persons and not is_a_link else []


def _keys_in(entry: Entry, name: Any) -> list[tuple[Any, str]]:
    value = str(entry.fields.get(name) or "")
    value = value[: value.rfind(":") + 1] if name == "key" else value
    return [(name, value)] if value and (name != "key" or is_opaque(value)) else []


def _is_a_copy(entry: Entry, source: Entry) -> bool:
    """Whether a record with the same id is a copy. Unless the id is long and random, it may match by chance."""
    own_id, mine, other = source.links.id, entry.collection, source.collection
    if is_unique(own_id):
        return True
    if mine.is_an_index(entry):
        return mine.store == other.store and (mine == other or is_opaque(own_id))
    return is_opaque(own_id) and entry.kind == source.kind and (mine.store != other.store or mine.name != other.name)


def _depends_by(field: object, entry: Entry, source: Entry) -> bool:
    """Whether the field makes the record depend on the source, as `ticket_id` or a span's `parent_id` does."""
    if plain(field) in _PARENTS:
        return not is_count(source.links.id) and entry.links.role != "user"  # the next user's turn is their own
    is_the_same = entry.kind == source.kind and entry.links.id == source.links.id
    is_a_persons = is_the_same or fields.owner_rank(field) is not None
    return not is_a_persons and plain(field) == f"{source.kind}id" and not entry.collection.table_is_of_people


def _is_the_file(file: Entry, path: PurePosixPath) -> bool:
    return bool(file.raw.as_posix().endswith(f"/{path}".replace("//", "/")))


def _is_surely_meant(file: Entry, path: PurePosixPath) -> bool:
    """Whether the path can only mean this file. `notes.md` may be anybody's, and `default.svg` is everybody's."""
    is_placed = len(path.parts) > 1 or is_opaque(path.stem) or _PERSONAL_FILES.search(file.raw.parent.name)
    return bool(is_placed) and not _SHARED_FILES.search(str(path))


def _found_outside(path: PurePosixPath, entry: Entry) -> str:
    places = (Path(path), Path(entry.collection.store).parent / path)
    return next((str(place.resolve()) for place in places if os.path.isfile(place)), "")  # noqa: PTH113 - it never raises
