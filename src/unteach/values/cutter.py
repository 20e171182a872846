"""Takes the subjects out of one record, and decides whether anything of the record is left."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from unteach.match.matcher import Match, is_only_about
from unteach.values import about, calls, columns, fields, halves, json_text
from unteach.values.blobs import decode, searchable
from unteach.values.documents import cut_document
from unteach.values.errors import UnreadableError
from unteach.values.fields import role_of
from unteach.values.owners import ids_in_key
from unteach.values.packed import Packed, unwrapped
from unteach.values.search import Search

ENCRYPTED = '"__enc__"'
"""Marks an item of the OpenAI Agents SDK's encrypted sessions."""

_FEWEST_DIGITS = 7
_LONGEST_LABEL = 200
_LONGEST_TUPLE = 4
_INTRODUCTION = re.compile(r"(?:\bI(?:.m| am)|(?:\b(?:my|user.s) |\A)name is|\bcall me) \Z", re.I)
_ROLES = ("user", "human", "assistant", "ai", "system")


@dataclass(frozen=True)
class Gone:
    """The whole value goes. `rest` stands in for it where something has to."""

    rest: Any
    is_theirs: bool = False
    """The subject owns it or is it, as against being mentioned in it."""


@dataclass
class Cutter:
    """Each method gives back the very object that it was given, if nothing in it changes."""

    search: Search
    dropped_calls: set[str] = field(default_factory=set)
    named: set[int] = field(default_factory=set)
    owners: set[int] = field(default_factory=set)
    spared: set[int] = field(default_factory=set)
    introduced: set[int] = field(default_factory=set)
    """Named as the speaker's own name."""
    excerpt: str = ""
    neighbours: list[tuple[str, str]] = field(default_factory=list)
    _inner_messages: int = 0
    """Counts the conversations and the tool results met so far. A record that holds one is not itself a message."""

    def mentions(self, text: str) -> list[Match]:
        found = self.search.find(text)
        acted = [match for match in found if self.search.acts_on(match)]
        self.named.update(match.subject for match in acted)
        self.introduced.update(match.subject for match in acted if _introduces(text, match))
        self.spared.update(match.subject for match in found if not self.search.acts_on(match))
        if found and not self.excerpt:
            self.excerpt = text[max((acted or found)[0].start - 60, 0) :][:400]
        return acted

    def is_label(self, value: object) -> bool:
        text = str(value) if isinstance(value, str) or _is_long_number(value) else ""
        return 0 < len(text) <= _LONGEST_LABEL and is_only_about(text, self.mentions(text))

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return self.record(value)
        if isinstance(value, list):
            return self._list(value)
        if isinstance(value, Packed):
            return self._packed(value)
        if isinstance(value, bytes | bytearray):
            return self._blob(value)
        return Gone(None) if _is_long_number(value) and self.mentions(str(value)) else value

    def record(self, record: dict[Any, Any], *, is_row: bool = False) -> Any:
        """A row's keys are its table's columns, which cannot go, and its owner is for its table's rules to say."""
        if called := self.search.called_by(record):
            self.named |= called
            self.excerpt = self.excerpt or searchable(record)[:400]
            self.dropped_calls |= calls.calls_made(record) | calls.calls_made({"tool_calls": [record]})
            return Gone({})
        owning = set() if is_row else self.search.owning(fields.owners_of(record))
        self.owners |= owning
        if owning or about.is_the_subject(record, self.is_label, self.search, is_row=is_row):
            self.dropped_calls |= calls.calls_made(record)
            return Gone({}, is_theirs=True)
        if ENCRYPTED.strip('"') in record:
            raise UnreadableError("is encrypted")
        met = self._inner_messages
        kept, gone = self._cut_fields(record if is_row else self._cut_columns(record), is_row=is_row)
        if any(cut.is_theirs and about.speaks_for(name, record, self.search) for name, cut in gone.items()):
            return Gone({}, is_theirs=True)
        holds_messages = self._inner_messages > met
        if fields.is_message(record) and not holds_messages:
            return self._message(record, kept)
        if gone and not holds_messages and about.was_the_point(record, kept, gone.keys(), self.is_label, self.search):
            return Gone(kept)
        rest = [v for k, v in kept.items() if isinstance(v, str) and fields.says_something(k, v) and v is record[k]]
        if rest and (gone or any(role_of(name) == "wrapper" and kept[name] is not record[name] for name in kept)):
            self.neighbours.append(("other fields", "; ".join(rest)))
        return kept

    def fields(self, record: dict[Any, Any]) -> dict[Any, Any]:
        """For a record that must stay, such as a graph's state."""
        return self._cut_fields(record)[0]

    def _cut_columns(self, record: dict[Any, Any]) -> dict[Any, Any]:
        """Taking a cell out of one column alone would give the subject's other cells to the next person."""
        for table in columns.tables_in(record):
            new = self._cut_rows(table) if columns.is_surely_one(table, record) else self._emptied_cells(table)
            if changed := {
                name: columns.as_column(new[name], record[name]) for name in new if new[name] != table[name]
            }:
                record = record | changed
        return record

    def _cut_rows(self, table: columns.Table) -> columns.Table:
        field_of = {name: name if columns.field_of(name) in table else columns.field_of(name) for name in table}
        places = next(iter(table.values()))
        rows = {at: self.record({field_of[name]: cells[at] for name, cells in table.items()}) for at in places}
        left = {at: row for at, row in rows.items() if not isinstance(row, Gone)}
        return {name: {at: row.get(field_of[name], table[name][at]) for at, row in left.items()} for name in table}

    def _emptied_cells(self, table: columns.Table) -> columns.Table:
        new: columns.Table = {}
        flat = [cells for cells in table.values() if columns.is_flat(list(cells.values()))]
        for name, cells in table.items():
            if not any(cells is each for each in flat) and role_of(columns.field_of(name)) != "wrapper":
                continue  # an empty message or record would break the program that reads it
            gone = {at: _emptied(cell) for at, cell in cells.items() if isinstance(self._item(cell), Gone)}
            if len(gone) < len(cells):  # else nothing is left to shift
                new[name] = cells | gone
            for at in gone:
                beside = "; ".join(str(each[at]) for each in flat if each is not cells)
                self.neighbours.append(("the same place in its other lists", beside))
        return new

    def _cut_fields(self, record: dict[Any, Any], *, is_row: bool = False) -> tuple[dict[Any, Any], dict[Any, Gone]]:
        kept, gone = {}, {}
        split = {key for pair, name in halves.whole_names(record).items() if self.is_label(name) for key in pair[:2]}
        for name, value in record.items():
            is_user = isinstance(value, dict | list) and self.search.owning(ids_in_key(name))
            if not is_row and (is_user or self.mentions(str(name))):
                self.owners |= is_user or set()
                continue
            new = Gone(_emptied(value)) if name in split else self.value(value)
            if new is not value and isinstance(new, str) and role_of(name) == "summary":
                new = Gone("")  # its other sentences came from the same source
            if isinstance(new, Gone):
                gone[name], new = new, new.rest
            kept[name] = new
        is_same = len(kept) == len(record) and all(kept[name] is value for name, value in record.items())
        return (record if is_same else kept), gone

    def _message(self, message: dict[Any, Any], kept: dict[Any, Any]) -> Any:
        made, answered = calls.calls_made(message), calls.calls_answered(message)
        if kept is message and not answered & self.dropped_calls:
            self.dropped_calls -= made  # some servers number their calls afresh in each turn
            return message
        if self.search.spares_the_message and not answered & self.dropped_calls and (rest := calls.still_said(kept)):
            return rest
        if answered - self.dropped_calls:
            self._inner_messages += 1
            return calls.without_result(kept)
        self.dropped_calls |= made
        return Gone({k: _emptied(v) if role_of(k) == "body" or k == "tool_calls" else v for k, v in kept.items()})

    def _text(self, text: str) -> Any:
        if text.lstrip()[:1] in ("{", "[", '"') and (
            self.dropped_calls or ENCRYPTED in text or self.search.candidates([text])
        ):
            try:
                parsed = json_text.parse(text)
            except ValueError:
                pass  # prose in brackets or quotes
            else:
                return _rewritten(text, parsed, self.value(parsed), lambda new: json_text.write_like(new, text))
        return self._document(text) if self.mentions(text) else text

    def _document(self, text: str) -> Any:
        cut = cut_document(text, self.mentions)
        self.neighbours += [(f"line {line}", neighbour) for line, neighbour in cut.neighbours]
        return cut.text or Gone("")

    def _list(self, items: list[Any]) -> Any:
        if len(items) == 2 and items[0] in _ROLES and isinstance(items[1], str):
            return Gone([items[0], ""]) if self.mentions(items[1]) else items
        cut = [self._item(item) for item in items]
        self._inner_messages += fields.is_conversation(items)
        if all(new is item for new, item in zip(cut, items, strict=True)):
            return items
        for at in reversed(range(1, len(cut))):
            if isinstance(cut[at], Gone) and calls.is_reasoning(cut[at - 1]):
                cut[at - 1] = Gone(None)
        is_cut = [isinstance(new, Gone) for new in cut]
        for at, new in enumerate(cut):
            if not is_cut[at] and any(is_cut[max(at - 1, 0) : at + 2]):
                self.neighbours.append((f"item {at + 1}", text_of(new)))
        return [new for new in cut if not isinstance(new, Gone)] or Gone([])

    def _item(self, item: Any) -> Any:
        new = self.value(item)
        is_tuple = isinstance(item, list) and len(item) <= _LONGEST_TUPLE
        is_row = is_tuple and not any(isinstance(each, dict | list | Packed) for each in item)
        return Gone([]) if is_row and new is not item else new

    def _packed(self, packed: Packed) -> Any:
        if packed.is_positional and isinstance(packed.payload, list):
            arguments = self.fields(listed := dict(enumerate(packed.payload)))
            return packed if arguments is listed else replace(packed, payload=list(arguments.values()))
        new = self.value(packed.payload)
        if packed.is_array and new is not packed.payload:
            raise UnreadableError("names the subject in a NumPy array, which cannot be edited")
        if isinstance(new, Gone) and (new.is_theirs or isinstance(packed.payload, str)):
            return Gone(None, new.is_theirs)
        return _rewritten(packed, packed.payload, new, lambda payload: replace(packed, payload=payload))

    def _blob(self, raw: bytes | bytearray) -> Any:
        value, encode = decode(bytes(raw))
        searchable(value)  # refuses what is too deep or too large to walk
        new = self.value(value)
        if encode is None and new is not value:
            if not isinstance(new, Gone):
                raise UnreadableError("names the subject and is pickled, so it cannot be edited")
            return Gone(b"", new.is_theirs)
        return _rewritten(raw, value, new, encode)


def text_of(value: Any) -> str:
    value = unwrapped(value[0] if isinstance(value, list) and len(value) == 1 else value)
    return value if isinstance(value, str) else (isinstance(value, dict) and fields.body_of(value)) or searchable(value)


def _introduces(text: str, match: Match) -> bool:
    is_possessive = text[match.end : match.end + 2] in ("'s", "\u2019s")
    return not is_possessive and bool(_INTRODUCTION.search(text[max(match.start - 30, 0) : match.start]))


def _rewritten(original: Any, value: Any, new: Any, encode: Any) -> Any:
    if new is value:
        return original
    return Gone(encode(new.rest), new.is_theirs) if isinstance(new, Gone) else encode(new)


def _emptied(value: Any) -> Any:
    return type(value)() if isinstance(value, str | bytes | list | dict) else None


def _is_long_number(value: object) -> bool:
    return isinstance(value, int) and abs(value) >= 10 ** (_FEWEST_DIGITS - 1)
