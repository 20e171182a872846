"""Hides what an erasure would take, and also what it would only doubt: a guard changes no store, so loses nothing.

It hides a whole paragraph for a sentence, and a whole record unless that is plainly another person's:
`{"recipient": "", "address": "14 Quillon Street"}` would still give the address away.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from unteach.match.matcher import Match
from unteach.recognition import columns
from unteach.recognition.claims import are_alike
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.names import is_name_like
from unteach.recognition.ownership import label_in, own_names, standing_of
from unteach.recognition.passages import Passage, followers, without
from unteach.recognition.scope import Action
from unteach.values import fields, split_names
from unteach.values.calls import calls_answered, calls_made
from unteach.values.links import Links, links_of
from unteach.values.removed import Removed

Record = dict[Any, Any]

_ABOUT_THE_SEARCH = re.compile(r"query|q|search\w*|\w*cursor|next\w*|page\w*|object|status|type|kind|table|collection")
_COUNT = re.compile(r"(?:total|num|n)?(?:results?|items?|match(?:es)?|hits?|records?|rows?)?(?:count|total|size)?")
_COUNTS_IN = ("meta", "metadata", "pagination", "page", "paging", "pageinfo")
_DETAIL = re.compile(r"^\d+[a-z]? \w[^.]*$|^\d{4}-\d\d-\d\d$|^\+?\d[\d ./-]{5,}$")
_MEDIA = ("image", "audio", "image_url", "input_image", "input_audio")
THOUGHT = re.compile(r"(</?think(?:ing)?>)")
_EMPTY_FENCE = re.compile(r"^```\w*\r?\n\s*```[ \t]*(?:\r?\n)*", re.M)
HIDDEN: tuple[Action, ...] = ("cut", "mask", "doubt")


def as_one_record(value: Record | list[Any]) -> Record:
    """Fields that are each spelled out: `[["name", …]]`, `[{"key": "name", "value": …}]`, `{"Name": {"value": …}}`."""
    if isinstance(value, dict):
        return {name: each["value"] for name, each in value.items() if isinstance(each, dict) and "value" in each}
    pairs = [pair for pair in map(_as_a_pair, value) if pair]
    return record if len(pairs) == len(value) == len(record := dict(pairs)) else {}


def _as_a_pair(item: Any) -> tuple[str, Any] | None:
    if isinstance(item, dict) and "value" in item:
        item = [next((item[name] for name in ("key", "name", "field", "label") if name in item), None), item["value"]]
    return (item[0], item[1]) if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) else None


def says_more_than_a_search(record: Record) -> bool:
    said = (name for name, value in record.items() if value and isinstance(value, str | dict | list))
    return not all(_ABOUT_THE_SEARCH.fullmatch(plain) or plain in _COUNTS_IN for plain in map(fields.plain, said))


def holds_records(value: object) -> bool:
    inside = value.values() if isinstance(value, dict) else ()
    return fields.holds_records(value) or any(map(holds_records, inside))


def is_a_detail(cell: object) -> bool:
    """A number, a date or an address, as against one more name or file."""
    return not isinstance(cell, str | dict | list) or (isinstance(cell, str) and bool(_DETAIL.search(cell)))


def recounted(record: Record, kept: Record) -> Record:
    """A count of three over two results would show that someone is hidden."""
    lists = ((value, kept.get(name)) for name, value in record.items() if isinstance(value, list))
    now = {len(old): len(new) for old, new in lists if isinstance(new, list) and len(new) < len(old)}

    def corrected(counts: Record) -> Record:
        names = (name for name, value in counts.items() if type(value) is int and _COUNT.fullmatch(fields.plain(name)))
        return counts | {name: now.get(counts[name], counts[name]) for name in names}

    inner = {n: corrected(v) for n, v in kept.items() if isinstance(v, dict) and fields.plain(n) in _COUNTS_IN}
    return corrected(kept) | inner


class Redactor(RecordEraser):
    @cached_property
    def _found(self) -> dict[str, list[Match]]:
        return {}

    def _matches(self, text: str) -> list[Match]:
        """Remembered, since a message often holds a text twice, and each is asked about several times."""
        if text not in self._found:
            self._found[text] = self.search.find(text)
        return self._found[text]

    def record(self, record: Record, links: Links | None = None, *, is_row: bool = False) -> Any:
        """A row is one of a list's records. Any other may be a mere envelope around such a list."""
        standing = self._standing(record, links or links_of(record))
        is_theirs = standing.kind not in ("refers", "none") or self._has_their_id_and_name(record)
        if is_theirs or self._is_theirs(as_one_record(record)):
            self.scope.follow(standing.subjects)
            return Removed({}, is_theirs=True)
        if has_a_persons_name(record):
            self.scope.restart()
        kept, gone = self._cut_fields(self._cut_columns(record), standing.cleared)
        if kept is record:
            return record
        if any(columns.is_identifying(name) and isinstance(record[name], dict | list) for name in gone):
            return Removed({}, is_theirs=True)
        is_only_mentioned = not any(cut.is_theirs or self.is_label(record[name]) for name, cut in gone.items())
        is_an_envelope = is_only_mentioned and not is_row and _is_an_envelope(kept, gone)
        is_anothers = has_a_persons_name(kept) and not any(
            fields.role_of(name) == "body" and not self.mentions(str(record[name])) for name in gone
        )
        return Removed({}) if not kept or (gone and not (is_anothers or is_an_envelope)) else recounted(record, kept)

    def _is_theirs(self, record: Record) -> bool:
        return bool(record) and standing_of(record, self.search).kind not in ("refers", "none")

    def _has_their_id_and_name(self, record: Record) -> bool:
        """An `id` may be an order's, and a name a namesake's. Both together are enough to hide, but not to delete."""
        if not (owning := self.search.owning([record.get("id")])) or links_of(record).owners:
            return False
        return any(
            match.full and match.subject in owning
            for name in own_names(record)
            for match in label_in(name, self.search)
        )

    def _cut_columns(self, record: Record) -> Record:
        for table in columns.tables_in(record):
            gone = {
                at for cells in table.values() for at, cell in cells.items() if isinstance(self._alone(cell), Removed)
            }
            rows = {at: {name: cells[at] for name, cells in table.items()} for at in next(iter(table.values()))}
            gone |= {at for at, row in rows.items() if any(map(self.is_label, split_names.whole_names(row).values()))}
            for name, cells in table.items() if gone else ():
                left = {at: cell for at, cell in cells.items() if at not in gone}
                record = record | {name: columns.as_column(left, record[name])}
        return record

    def _alone(self, cell: Any) -> Any:
        return Redactor.of(self.search).item(cell)

    def document(self, text: str, *, is_markdown: bool = False) -> Any:
        if len(parts := THOUGHT.split(text)) > 1:  # without its closing tag, the answer would pass for reasoning
            cut = (part if THOUGHT.fullmatch(part) else self.document(part) for part in parts)
            joined = "".join("" if isinstance(part, Removed) else part for part in cut)
            if not self.mentions(joined):
                return text if joined == text else joined
            text = joined
        if (new := super().document(text)) is text or isinstance(new, Removed):
            return new
        return new if (new := _EMPTY_FENCE.sub("", new)).strip() else Removed("")

    def _cut_passages(self, text: str, passages: Sequence[Passage]) -> str:
        blocks = {each.block: each for each in passages if each.action in HIDDEN}
        return without(text, [each._replace(is_all=True) for each in blocks.values()]) if blocks else text

    def _list(self, items: list[Any]) -> Any:
        if self._is_theirs(as_one_record(items)) or self._has_a_split_name(items):
            return Removed([], is_theirs=True)
        cut = self._cut_items(items)
        if all(new is item for new, item in zip(cut, items, strict=True)):
            return items
        labels = [item for item in items if self.is_label(item)]
        following = () if labels else self.followers(items, cut)
        left = [new for at, new in enumerate(cut) if not isinstance(new, Removed) and at not in following]
        has_peers = labels and any(isinstance(new, str) and are_alike(str(labels[0]), new) for new in left)
        is_one_row = labels and (any(map(is_a_detail, left)) or (columns.is_flat(left) and not has_peers))
        return Removed([]) if is_one_row or not left else left

    def followers(self, items: list[Any], cut: list[Any]) -> set[int]:
        """The passages, blocks and messages that go with one before them."""
        texts = {at: text for at, item in enumerate(items) if (text := _text_of(item))}
        places, gone, lost_calls = list(texts), set[int](), set[str]()
        following = {places[at] for at in followers(list(texts.values()), self.search, HIDDEN)}
        for at, item in enumerate(items):
            record = item if isinstance(item, dict) else {}
            # A picture goes with its caption, a reply with its question, and a result with its call.
            depends = record.get("type") in _MEDIA or record.get("role") == "assistant"
            is_orphaned = (depends and at - 1 in gone) or (lost_calls and calls_answered(record) & lost_calls)
            is_following = at in following and not (has_a_persons_name(record) or links_of(record).scope)
            if isinstance(cut[at], Removed) or is_orphaned or is_following:
                gone.add(at)
                lost_calls |= calls_made(record)
        return gone

    def _has_a_split_name(self, cells: list[Any]) -> bool:
        words = (pair for pair in pairwise(cells) if all(isinstance(cell, str) and cell.istitle() for cell in pair))
        return any(self.is_label(" ".join(pair)) and not any(map(self.mentions, pair)) for pair in words)

    def item(self, item: Any) -> Any:
        new = self.record(item, is_row=True) if isinstance(item, dict) else self.value(item)
        if new is item or not isinstance(item, list):
            return new
        return Removed([]) if any(self._alone(cell) is not cell for cell in item if columns.is_flat([cell])) else new


def _text_of(item: Any) -> str:
    while isinstance(item, dict):
        item = next((item[name] for name in item if name == "resource" or fields.role_of(name) == "body"), None)
    return item if isinstance(item, str) and not item.startswith("{") else ""  # JSON is read as a record


def has_a_persons_name(record: Record) -> bool:
    return any(" " in name and is_name_like(name) for name in own_names(record))


def _is_an_envelope(kept: Record, gone: dict[Any, Removed]) -> bool:
    is_bare = not says_more_than_a_search(kept) and all(cut.rest == [] for cut in gone.values())
    return is_bare or holds_records(kept)
