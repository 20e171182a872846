"""Erases the subjects from one record of any shape, and decides whether anything of the record is left."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from unteach.core.errors import UnreadableError
from unteach.core.open_items import ItemKind
from unteach.recognition import columns
from unteach.recognition.grammar import is_a_list
from unteach.recognition.groups import ThreadOwners, grouped, open_scope
from unteach.recognition.messages import erase_message
from unteach.recognition.names import is_name_like, names_in
from unteach.recognition.ownership import (
    RecordOwnership,
    holds_anothers_record,
    is_part_of_the_name,
    own_names,
    ownership_of,
)
from unteach.recognition.scope import PendingReply, ReadingContext
from unteach.recognition.text_eraser import TextEraser, UncertainFinding
from unteach.values import calls, fields, json_text
from unteach.values.blobs import decode, searchable, text_of
from unteach.values.fields import is_a_map, role_of
from unteach.values.links import ROLES, RecordLinks, links_of
from unteach.values.owners import ids_in_key
from unteach.values.packed import MsgpackObject, unwrapped
from unteach.values.removed import Removed, emptied

ENCRYPTED = '"__enc__"'
"""Marks an item of the OpenAI Agents SDK's encrypted sessions."""

_LONGEST_TUPLE = 4
_BLOCK_FIELDS = {"type", "text", "block_type", "annotations", "key", "value"}
_REMARK = re.compile(r"\w*(?:note|comment|remark)s?|(?:gift|card)(?:message|text)")

Record = dict[Any, Any]


class RecordEraser(TextEraser):
    """Erases from dicts, lists, text and bytes. Each method returns the very object given if nothing changes."""

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return self.record(value)
        if isinstance(value, list):
            return self._list(value)
        if isinstance(value, MsgpackObject):
            return self._packed(value)
        if isinstance(value, bytes | bytearray):
            return self._blob(value)
        return Removed(None) if self.search.has_numbers and self.is_label(value) else value

    def record(self, record: Record, links: RecordLinks | None = None, *, is_row: bool = False) -> Any:
        """Gives the new record, or `Removed`. A row's keys are its table's columns, and are never removed."""
        if called := self.search.called_by(record):
            self.named |= called
            self.excerpt = self.excerpt or searchable(record)[:400]
            self.dropped_calls |= calls.calls_made(record) | calls.calls_made({"tool_calls": [record]})
            return Removed({})
        is_nested, links = links is None, links or links_of(record)
        self.owners = self.owners if is_nested else links.owners
        ownership = self._ownership_in_place(record, links, is_nested=is_nested)
        is_in_doubt = ownership.kind in ("unclear", "namesake")
        if ownership.kind in ("own", "about") or (is_in_doubt and self.is_decided):
            return self._remove_own_record(record, links, ownership)
        if is_in_doubt:
            kind: ItemKind = "text" if is_nested else "owner" if ownership.kind == "namesake" else "record"
            self.doubts.append(UncertainFinding(kind, ownership.subjects))
            return record if ownership.kind == "namesake" else self._cut_inner_records(record)
        if ENCRYPTED.strip('"') in record:
            raise UnreadableError("is encrypted")
        self.named |= ownership.subjects
        if fields.is_message(record):
            cut_fields = partial(self._cut_fields, record, ownership.cleared, is_row=is_row)
            return erase_message(self, record, links, ownership.cleared, cut_fields)
        met, lost = self.inner_messages, len(self.removed_texts)
        if any(is_name_like(name) and not is_part_of_the_name(name, self.search) for name in own_names(record)):
            self.scope.restart()
        kept, removed = self._cut_fields(
            record if is_row else self._cut_columns(record), ownership.cleared, is_row=is_row
        )
        if any(cut.is_theirs and _decides_ownership(name, record) for name, cut in removed.items()):
            return Removed({}, is_theirs=True)
        if removed and self.inner_messages == met and len(self.removed_texts) > lost:
            return self._emptied_record(record, kept, removed.keys() - ownership.cleared, links)
        return kept

    def _cut_inner_records(self, record: Record) -> Record:
        inner = {name: value for name, value in record.items() if fields.holds_records(value)}
        return record if (new := self.fields(inner)) is inner else record | new

    def fields(self, record: Record) -> Record:
        """Erases from the fields of a record that must itself stay, such as a graph's state."""
        return self._cut_fields(record)[0]

    def _ownership(self, record: Record, links: RecordLinks) -> RecordOwnership:
        if not self.search.is_about_people:
            return RecordOwnership()
        speaker, introduced = links.speaker, self.scope.introduced
        speakers = {n for n in introduced if speaker and is_part_of_the_name(speaker, self.search, n)}
        if speakers and not (links.owners and any(map(self.search.has_user_id, speakers))):
            return RecordOwnership("own", frozenset(speakers))
        return ownership_of(record, self.search, links)

    def _ownership_in_place(self, record: Record, links: RecordLinks, *, is_nested: bool) -> RecordOwnership:
        """The record's ownership, given the owners of the records around it and inside it."""
        ownership = self._ownership(record, links)
        if ownership.kind == "own" and holds_anothers_record(record, self.search):
            return ownership._replace(kind="unclear")
        if ownership.kind == "unclear" and is_nested and self.owners and not links.owners:
            is_anothers = self._ownership(record, replace(links, owners=self.owners)).kind == "none"
            return RecordOwnership() if is_anothers else ownership
        return ownership

    def _remove_own_record(self, record: Record, links: RecordLinks, ownership: RecordOwnership) -> Removed:
        self.named |= ownership.subjects
        self.excerpt = self.excerpt or text_of(record)[:400]
        self.dropped_calls |= calls.calls_made(record)
        self.removed_texts.append(searchable(record))
        self.is_owned |= ownership.is_by_id
        if fields.is_message(record):
            self.scope.addressed |= set() if ownership.is_by_id and not links.scope else ownership.subjects
            self.scope.question = PendingReply(ownership.subjects, frozenset(), frozenset(), links.participant)
        else:
            self.scope.follow(ownership.subjects)
        return Removed({}, is_theirs=ownership.kind != "about")

    def _emptied_record(self, record: Record, kept: Record, removed: Collection[Any], links: RecordLinks) -> Any:
        """Removes a record that has lost its text, unless it holds other content."""
        said = [name for name, value in kept.items() if name not in removed and fields.says_something(name, value)]
        was_its_text = any(role_of(name) in ("body", "summary", "wrapper") for name in removed)
        is_anothers = bool(links.owners or own_names(kept))
        has_only_a_title = (links.document or not is_anothers) and set(map(role_of, said)) == {"title"}
        if not said or (was_its_text and (has_only_a_title or links.position is not None)):
            return Removed(kept)
        opens_with_them = any(match.start == 0 for name in removed for match in self.search.find(str(record[name])))
        are_remarks = all(_REMARK.fullmatch(fields.plain(name)) for name in removed)
        is_a_remark = are_remarks and not ("note" in said or opens_with_them)
        if was_its_text and not is_anothers and not (is_a_remark and len(said) > 1):
            texts = (kept[name] for name in said if isinstance(kept[name], str))
            self.doubts += [UncertainFinding("text", frozenset(self.named), text) for text in texts]
        return kept

    def _cut_columns(self, record: Record) -> Record:
        """Erases whole rows from parallel lists. Removing one cell would shift the others to the next person."""
        for table in columns.tables_in(record):
            new = self._cut_rows(table) if columns.is_surely_one(table, record) else self._emptied_cells(table)
            changed = {name: columns.as_column(new[name], record[name]) for name in new if new[name] != table[name]}
            record = record | changed if changed else record
        return record

    def _cut_rows(self, table: columns.Table) -> columns.Table:
        field_of = {name: name if columns.field_of(name) in table else columns.field_of(name) for name in table}
        places = list(next(iter(table.values())))
        cut = self._cut_items([{field_of[name]: cells[at] for name, cells in table.items()} for at in places])
        left = {at: row for at, row in zip(places, cut, strict=True) if not isinstance(row, Removed)}
        return {name: {at: row.get(field_of[name], table[name][at]) for at, row in left.items()} for name in table}

    def _emptied_cells(self, table: columns.Table) -> columns.Table:
        new: columns.Table = {}
        flat = [cells for cells in table.values() if columns.is_flat(list(cells.values()))]
        for name, cells in table.items():
            if not any(cells is each for each in flat) and role_of(columns.field_of(name)) != "wrapper":
                continue  # an empty message or record would break the program that reads it
            removed = {at: emptied(cell) for at, cell in cells.items() if isinstance(self.item(cell), Removed)}
            if len(removed) < len(cells):  # else nothing is left to shift
                new[name] = cells | removed
        return new

    def _cut_fields(
        self, record: Record, cleared: Collection[Any] = (), *, is_row: bool = False
    ) -> tuple[Record, dict[Any, Removed]]:
        kept, removed = Record(), dict[Any, Removed]()
        for name, value in record.items():
            owning = self.search.owning(ids_in_key(name)) if isinstance(value, dict | list) else set()
            if not is_row and (owning or self.mentions(str(name))):
                self.named |= owning
                self.is_owned |= bool(owning)
                if not owning and self.is_shared_key(str(name)):
                    self.doubts.append(UncertainFinding("record", frozenset(self.named)))
                    kept[name] = value
                continue
            new = Removed(emptied(value)) if name in cleared and value not in (None, "") else self._field(name, value)
            if isinstance(new, Removed) and not is_row and isinstance(value, dict) and is_a_map(record):
                continue  # an empty entry would break the program that reads it
            if isinstance(new, Removed):
                removed[name], new = new, new.rest
            kept[name] = new
        is_same = len(kept) == len(record) and all(kept.get(name, kept) is value for name, value in record.items())
        return (record if is_same else kept), removed

    def is_shared_key(self, key: str) -> bool:
        """Whether a key names another person too, as "Bob Ray & Odile Brantwick" does."""
        names = names_in(key, self._matches(key), self.search)
        others = [name for name in names if name.form in ("other", "namesake") and " " in key[name.start : name.end]]
        return not self.is_decided and is_a_list(key, [name for name in names if name not in others], others)

    def _field(self, name: Any, value: Any) -> Any:
        """Only prose is read in context. A label, an id or a date cannot be about somebody whom it does not name."""
        if isinstance(value, str) and not _looks_like_json(value):
            is_prose = role_of(name) in ("body", "summary") or (" " in value and fields.says_something(name, value))
            if not is_prose or role_of(name) in ("name", "first", "last"):
                return self._in_own_scope(value) if self.search.find(value) else value
        elif isinstance(value, dict) and role_of(name) != "wrapper" and links_of(value).owners not in ((), self.owners):
            return self._in_own_scope(value)
        return self.value(value)

    def _in_own_scope(self, value: Any) -> Any:
        with self._within(self.scope.inner()):
            return self.value(value)

    @contextmanager
    def _within(self, scope: ReadingContext) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def _text(self, text: str) -> Any:
        if _looks_like_json(text) and (
            self.dropped_calls
            or ENCRYPTED in text
            or self._may_concern_a_subject(text)
            or self.search.candidates([text])
        ):
            try:
                parsed = json_text.parse(text)
            except ValueError:
                pass  # prose in brackets or quotes
            else:
                return _rewritten(text, parsed, self.value(parsed), lambda new: json_text.write_like(new, text))
        return self.document(text)

    def _embedded_json(self, text: str) -> Any:
        return self._in_own_scope(text) if self.search.candidates([text]) else text

    def _list(self, items: list[Any]) -> Any:
        if len(items) == 2 and isinstance(items[0], str) and items[0] in ROLES and isinstance(items[1], str):
            new = self.record(turn := {"role": items[0], "content": items[1]})
            return items if new is turn else Removed([items[0], ""]) if isinstance(new, Removed) else list(new.values())
        cut = self._cut_items(items)
        self.inner_messages += fields.is_conversation(items)
        if all(new is item for new, item in zip(cut, items, strict=True)):
            return items
        for at in reversed(range(1, len(cut))):
            if isinstance(cut[at], Removed) and calls.is_reasoning(cut[at - 1]):
                cut[at - 1] = Removed(None)
        return [new for new in cut if not isinstance(new, Removed)] or Removed([], len(cut) == 1 and cut[0].is_theirs)

    def _cut_items(self, items: list[Any]) -> list[Any]:
        """Erases from each item. Those of one thread or document are read together, in order."""
        if not self.search.is_about_people or not any(isinstance(unwrapped(item), dict) for item in items):
            return [self.item(item) for item in items]
        links = [links_of(item if isinstance(item, dict | MsgpackObject) else None) for item in items]
        keyed = [frozenset(self.search.owning_record(each)) for each in links]
        threads, cut = ThreadOwners(zip(links, keyed, strict=True)), list(items)
        keys = [own.scope or (() if _shares_the_scope(item) else None) for own, item in zip(links, items, strict=True)]
        for key, places in grouped(keys, links):
            link, values = links[places[0]].scope, [unwrapped(items[at]) for at in places]
            present = threads.with_subjects.get(link, frozenset()) if link else frozenset()
            texts = list(map(searchable, values)) if link else []
            scope = self.scope if key == () else open_scope(self.search, link, values, texts, present)
            scope.removed_sentences = self.scope.removed_sentences
            with self._within(scope):
                for at in places:
                    self.named |= (owning := threads.owning(links[at]))
                    cut[at] = Removed({}, is_theirs=True) if owning else self.item(items[at])
            others = [at for at in places if links[at].owners and not keyed[at]]
            if (
                scope is not self.scope and scope.as_the_user and others and not self.is_decided
            ):  # the user may be a namesake
                self.doubts.append(UncertainFinding("text", frozenset(scope.as_the_user)))
                cut = [items[at] if at in places else new for at, new in enumerate(cut)]
            elif scope is not self.scope and not all(isinstance(cut[at], Removed) for at in places):
                self.scope.addressed |= scope.addressed
        return cut

    def item(self, item: Any) -> Any:
        is_tuple = isinstance(item, list) and len(item) <= _LONGEST_TUPLE and columns.is_flat(item)
        new = self.value(item)
        is_a_row = is_tuple and new is not item and (isinstance(new, Removed) or len(new) < len(item))
        is_anothers = is_a_row and " " in str(item[0]) and is_name_like(str(item[0])) and not self.search.find(item[0])
        if is_anothers and not self.search.find(str(item[-1])):  # in the last place, it is the object of a triple
            return [emptied(cell) if isinstance(cut := self.value(cell), Removed) else cut for cell in item]
        return Removed([]) if is_a_row else new

    def _packed(self, packed: MsgpackObject) -> Any:
        if packed.is_positional and isinstance(packed.payload, list):
            arguments = self.fields(listed := dict(enumerate(packed.payload)))
            return packed if arguments is listed else replace(packed, payload=list(arguments.values()))
        new = self._in_own_scope(packed.payload) if packed.is_array else self.value(packed.payload)
        if packed.is_array and new is not packed.payload:
            raise UnreadableError("names the subject in a NumPy array, which cannot be edited")
        if isinstance(new, Removed) and (new.is_theirs or isinstance(packed.payload, str)):
            return Removed(None, new.is_theirs)
        return _rewritten(packed, packed.payload, new, lambda payload: replace(packed, payload=payload))

    def _blob(self, raw: bytes | bytearray) -> Any:
        value, encode = decode(bytes(raw))
        searchable(value)  # refuses what is too deep or too large to walk
        new = self.value(value)
        if encode is None and new is not value:
            if not isinstance(new, Removed):
                raise UnreadableError("names the subject and is pickled, so it cannot be edited")
            return Removed(b"", new.is_theirs)
        return _rewritten(raw, value, new, encode)


def cut_channels(state: dict[str, Any], eraser: RecordEraser) -> dict[str, Any]:
    """Erases from each channel of a graph's state or of a run's input. The state itself is never removed."""
    nested = {name: state[name] for name in ("channel_values", "__start__") if isinstance(state.get(name), dict)}
    others = {name: value for name, value in state.items() if name not in nested}
    new = eraser.fields(others) | {name: cut_channels(value, eraser) for name, value in nested.items()}
    is_same = len(new) == len(state) and all(new[name] is value for name, value in state.items())
    return state if is_same else {name: new[name] for name in state if name in new}


def _decides_ownership(name: object, record: Record) -> bool:
    """Whether the record is the subject's if this field's value is."""
    if role_of(name) == "name":
        is_its_holder = fields.plain(name) not in ("name", "contact") and not own_names(record)
        others = (value for key, value in record.items() if key != name or key != "name")
        return (fields.plain(name) == "name" or is_its_holder) and not any(map(fields.holds_records, others))
    around = {key: value for key, value in record.items() if key != name or role_of(name) != "wrapper"}
    return role_of(name) in ("wrapper", "body") and not links_of(around).owners


def _looks_like_json(text: str) -> bool:
    return text.lstrip()[:1] in ("{", "[", '"')


def _rewritten(original: Any, value: Any, new: Any, encode: Any) -> Any:
    if new is value:
        return original
    return Removed(encode(new.rest), new.is_theirs) if isinstance(new, Removed) else encode(new)


def _shares_the_scope(item: Any) -> bool:
    """A message, a content block or a plain value is read with its neighbours. Any other record is read by itself."""
    record = unwrapped(item)
    return not isinstance(record, dict) or record.keys() <= _BLOCK_FIELDS or fields.is_message(record)
