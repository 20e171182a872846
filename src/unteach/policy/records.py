"""Withholds each record or passage that names a subject.

An erasure keeps a bystander's record and blanks the field. A guard changes no store, so it hides the whole record:
`{"recipient": "", "address": "14 Quillon Street"}` would still give the address away.
"""

import re
from typing import Any

from unteach.policy.passages import with_their_passages
from unteach.values import about, fields
from unteach.values.cutter import Cutter, Gone
from unteach.values.documents import cut_document

_COUNT = re.compile(r"(?:total|num|n)?(?:results?|items?|match(?:es)?|hits?|records?|rows?)?(?:count|total|size)?")
_ABOUT_THE_SEARCH = re.compile(r"query|q|search\w*|\w*cursor|next\w*|page\w*|object|status|type|kind")


class Withholder(Cutter):
    def record(self, record: dict[Any, Any], *, is_row: bool = False) -> Any:
        """A row is one of a list's records. Any other may be a mere envelope around such a list."""
        is_theirs = self.search.owning(fields.owners_of(record))
        if is_theirs or about.is_the_subject(record, self.is_label, self.search, is_row=False):
            return Gone({}, is_theirs=True)
        aligned = self._cut_columns(record)
        kept, gone = self._cut_fields(aligned)
        if kept is record:
            return record
        if _is_a_map(record):
            return {name: value for name, value in kept.items() if name not in gone} or Gone({})
        if gone and (is_row or not self._is_an_envelope(record, kept, gone)):
            return Gone({})
        return _recounted(record, kept)

    def _is_an_envelope(self, record: dict[Any, Any], kept: dict[Any, Any], gone: dict[Any, Gone]) -> bool:
        if any(cut.is_theirs or self.is_label(record[name]) for name, cut in gone.items()):
            return False
        said = (name for name, value in kept.items() if value and isinstance(value, str | dict | list))
        is_bare = all(_ABOUT_THE_SEARCH.fullmatch(fields.plain(name)) for name in said)
        return _holds_records(kept) or (is_bare and all(isinstance(record[name], list) for name in gone))

    def _cut_columns(self, record: dict[Any, Any]) -> dict[Any, Any]:
        """Lists of one length that run side by side, as Chroma and pandas give them, hold one record in each place."""
        columns = {name: _unnested(value) for name, value in record.items() if isinstance(value, list) and value}
        for length in {len(column) for column in columns.values()}:
            table = {name: column for name, column in columns.items() if len(column) == length}
            if sum(not fields.holds_records(column) for column in table.values()) < 2:
                continue
            gone = {at for column in table.values() for at, cell in enumerate(column) if self._is_gone(cell)}
            for name, column in table.items() if gone else ():
                left = [cell for at, cell in enumerate(column) if at not in gone]
                record = record | {name: left if column is record[name] else [left]}
            if gone and len(gone) == length and any(fields.says_something(*pair) for pair in _texts(record)):
                return record | table  # not columns after all, but the lists of one record
        return record

    def _is_gone(self, item: Any) -> bool:
        return isinstance(self._item(item), Gone)

    def _document(self, text: str) -> Any:
        def find(part: str) -> Any:
            return with_their_passages(part, self.mentions, lambda subject: self.search.subjects[subject].name)

        return cut_document(text, find, is_file=True).text or Gone("")

    def _list(self, items: list[Any]) -> Any:
        cut = [self._item(item) for item in items]
        if all(new is item for new, item in zip(cut, items, strict=True)):
            return items
        left = [new for new in cut if not isinstance(new, Gone)]
        is_one_row = _is_flat(items) and any(map(self.is_label, items)) and any(map(_is_a_detail, left))
        return Gone([]) if is_one_row or not left else left

    def _item(self, item: Any) -> Any:
        new = self.record(item, is_row=True) if isinstance(item, dict) else self.value(item)
        return Gone([]) if new is not item and isinstance(item, list) and _is_flat(item) else new


def _is_a_map(record: dict[Any, Any]) -> bool:
    """Records of one shape, each under its own key."""
    shapes = {tuple(value) if isinstance(value, dict) else None for value in record.values()}
    return len(record) > 1 and len(shapes) == 1 and None not in shapes


def _holds_records(value: object) -> bool:
    inside = value.values() if isinstance(value, dict) else ()
    return fields.holds_records(value) or any(map(_holds_records, inside))


def _recounted(record: dict[Any, Any], kept: dict[Any, Any]) -> dict[Any, Any]:
    """A count of three over two results would show that someone is hidden."""
    lists = ((value, kept.get(name)) for name, value in record.items() if isinstance(value, list))
    now = {len(old): len(new) for old, new in lists if isinstance(new, list) and len(new) < len(old)}
    counts = (name for name, value in kept.items() if type(value) is int and _COUNT.fullmatch(fields.plain(name)))
    return kept | {name: now.get(kept[name], kept[name]) for name in counts}


def _texts(record: dict[Any, Any]) -> list[tuple[Any, str]]:
    return [(name, value) for name, value in record.items() if isinstance(value, str)]


def _unnested(column: list[Any]) -> list[Any]:
    return column[0] if len(column) == 1 and isinstance(column[0], list) else column


def _is_flat(items: list[Any]) -> bool:
    return not any(isinstance(item, dict | list) for item in items)


def _is_a_detail(cell: object) -> bool:
    """A number, a date or an address, as against one more name or file."""
    return not isinstance(cell, str) or bool(re.search(r"\d[\d ./-]* \w|\w \d|\d{4}-\d\d|^\+?\d+$", cell))
