"""Withholds each record or passage that names a subject.

An erasure keeps a bystander's record and blanks the field. A guard changes no store, so it hides the whole record:
`{"recipient": "", "address": "14 Quillon Street"}` would still give the address away.
"""

import re
from functools import cached_property
from itertools import pairwise
from typing import Any

from unteach.match.matcher import Match
from unteach.policy import shapes
from unteach.policy.embedded import cut_elements, cut_json
from unteach.policy.passages import PRONOUN, Passages, are_alike, is_name_like
from unteach.policy.shapes import Record
from unteach.values import about, columns, fields, halves
from unteach.values.calls import calls_answered, calls_made
from unteach.values.cutter import Cutter, Gone
from unteach.values.documents import cut_document

_MEDIA = ("image", "audio", "image_url", "input_image", "input_audio")
THOUGHT = re.compile(r"(</?think(?:ing)?>)")
_EMPTY_FENCE = re.compile(r"^```\w*\r?\n\s*```[ \t]*(?:\r?\n)*", re.M)


class Withholder(Cutter):
    @cached_property
    def passages(self) -> Passages:
        return Passages(self.mentions, lambda subject: self.search.subjects[subject].name)

    @cached_property
    def _found(self) -> dict[str, list[Match]]:
        return {}

    def mentions(self, text: str) -> list[Match]:
        """Remembered, since a message often holds a text twice, and each is asked about several times."""
        if text not in self._found:
            self._found[text] = super().mentions(text)
        return self._found[text]

    def record(self, record: Record, *, is_row: bool = False) -> Any:
        """A row is one of a list's records. Any other may be a mere envelope around such a list."""
        if self._is_theirs(record) or self._is_theirs(shapes.as_one_record(record)):
            return Gone({}, is_theirs=True)
        kept, gone = self._cut_fields(self._cut_columns(record))
        if kept is record:
            return record
        if any(columns.is_identifying(name) and isinstance(record[name], dict | list) for name in gone):
            return Gone({}, is_theirs=True)
        if shapes.is_a_map(record):
            return {name: value for name, value in kept.items() if name not in gone} or Gone({})
        is_only_mentioned = not any(cut.is_theirs or self.is_label(record[name]) for name, cut in gone.items())
        if gone and not (is_only_mentioned and (_is_anothers(kept) or (not is_row and _is_an_envelope(kept, gone)))):
            return Gone({})
        return shapes.recounted(record, kept)

    def _is_theirs(self, record: Record) -> bool:
        owning = self.search.owning(fields.owners_of(record)) or about.by_id_and_name(record, self.search)
        return bool(owning) or about.is_the_subject(record, self.is_label, self.search, is_row=False)

    def _cut_columns(self, record: Record) -> Record:
        for table in columns.tables_in(record):
            gone = {at for cells in table.values() for at, cell in cells.items() if isinstance(self._item(cell), Gone)}
            rows = {at: {name: cells[at] for name, cells in table.items()} for at in next(iter(table.values()))}
            gone |= {at for at, row in rows.items() if any(map(self.is_label, halves.whole_names(row).values()))}
            for name, cells in table.items() if gone else ():
                left = {at: cell for at, cell in cells.items() if at not in gone}
                record = record | {name: columns.as_column(left, record[name])}
        return record

    def _document(self, text: str) -> Any:
        if len(parts := THOUGHT.split(text)) > 1:  # without its closing tag, the answer would pass for reasoning
            cut = (self._document(part) if self.mentions(part) else part for part in parts)
            if not self.mentions(text := "".join("" if isinstance(part, Gone) else part for part in cut)):
                return text
        if (new := cut_json(text, self._json)) is not text:
            new = _EMPTY_FENCE.sub("", new)
        new = cut_document(
            cut_elements(new, self.mentions(new), self.passages), self.passages.matches, is_file=True
        ).text
        return new if new.strip() else Gone("")

    def _json(self, text: str) -> Any:
        return self._text(text) if self.search.candidates([text]) else text

    def _list(self, items: list[Any]) -> Any:
        if self._is_theirs(shapes.as_one_record(items)) or self._has_a_split_name(items):
            return Gone([], is_theirs=True)
        cut = [self._item(item) for item in items]
        if all(new is item for new, item in zip(cut, items, strict=True)):
            return items
        labels = [item for item in items if self.is_label(item)]
        followers = () if labels else self.followers(items, cut)
        left = [new for at, new in enumerate(cut) if not isinstance(new, Gone) and at not in followers]
        has_peers = labels and any(isinstance(new, str) and are_alike(str(labels[0]), new) for new in left)
        is_one_row = labels and (any(map(shapes.is_a_detail, left)) or (columns.is_flat(left) and not has_peers))
        return Gone([]) if is_one_row or not left else left

    def followers(self, items: list[Any], cut: list[Any]) -> set[int]:
        """The passages, blocks and messages that go with one before them."""
        texts = {at: text for at, item in enumerate(items) if (text := _text_of(item))}
        places, gone, lost_calls = list(texts), set[int](), set[str]()
        followers = {places[at] for at in self.passages.followers(list(texts.values()))}
        for at, item in enumerate(items):
            record = item if isinstance(item, dict) else {}
            # A picture goes with its caption, a reply with its question, and a result with its call.
            depends = record.get("type") in _MEDIA or record.get("role") == "assistant"
            is_orphaned = (depends and at - 1 in gone) or (lost_calls and calls_answered(record) & lost_calls)
            if isinstance(cut[at], Gone) or is_orphaned or (at in followers and not _has_a_persons_name(record)):
                gone.add(at)
                lost_calls |= calls_made(record)
        return gone

    def _has_a_split_name(self, cells: list[Any]) -> bool:
        words = (pair for pair in pairwise(cells) if all(isinstance(cell, str) and cell.istitle() for cell in pair))
        return any(self.is_label(" ".join(pair)) and not any(map(self.mentions, pair)) for pair in words)

    def _item(self, item: Any) -> Any:
        new = self.record(item, is_row=True) if isinstance(item, dict) else self.value(item)
        if new is item or not isinstance(item, list):
            return new
        return Gone([]) if any(self.value(cell) is not cell for cell in item if columns.is_flat([cell])) else new


def _text_of(item: Any) -> str:
    while isinstance(item, dict):
        item = next((item[name] for name in item if name == "resource" or fields.role_of(name) == "body"), None)
    return item if isinstance(item, str) else ""


def _has_a_persons_name(record: Record) -> bool:
    texts = [(name, value) for name, value in record.items() if isinstance(value, str) and value]
    has_both_halves = any(pair.is_own for pair in halves.pairs(name for name, _ in texts))
    return has_both_halves or any(columns.is_identifying(n) and " " in text and is_name_like(text) for n, text in texts)


def _is_anothers(kept: Record) -> bool:
    """Whether it is a person's own record, by its name. "Quarterly Report" is told from one by a stray "She"."""
    return _has_a_persons_name(kept) and not any(
        isinstance(text, str) and PRONOUN.match(text) for text in kept.values()
    )


def _is_an_envelope(kept: Record, gone: dict[Any, Gone]) -> bool:
    is_bare = not shapes.says_more_than_a_search(kept) and all(cut.rest == [] for cut in gone.values())
    return is_bare or shapes.holds_records(kept)
