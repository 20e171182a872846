"""Removes subjects from data and from protocol messages.

The guard changes no store, so it also hides what an erasure would only leave as an open item.
It hides a whole paragraph for a sentence, and a whole record unless that is plainly another person's:
`{"recipient": "", "address": "14 Quillon Street"}` would still give the address away.
"""

import base64
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from unteach.core.errors import UnreadableError
from unteach.core.record import are_same
from unteach.match.matcher import MASK, Match
from unteach.policy.finder import from_base64
from unteach.recognition import columns
from unteach.recognition.claims import are_alike
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.names import is_name_like
from unteach.recognition.ownership import label_in, own_names, ownership_of
from unteach.recognition.passages import Passage, followers, without
from unteach.recognition.scope import Action
from unteach.values import fields, split_names
from unteach.values.calls import calls_answered, calls_made, tool_uses
from unteach.values.links import RecordLinks, links_of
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
FILE_FIELDS = ("blob", "file_data")

_DATA = {"data", "metadata", "structuredContent", "arguments", "input", "attributes"}
_IDENTITY = {
    *("name", "uri", "uriTemplate", "url", "title", "text", "filename", "content", "resource", "image_url", "file"),
    *FILE_FIELDS,
}
# Here a name of one word (Ping, Meta, Gemma) is the protocol's own word, and no mention of anyone.
_VOCABULARY = {
    *("method", "type", "role", "model", "id", "object", "mimeType", "status", "level", "format", "finish_reason"),
    *("owned_by", "provider", "call_id", "tool_call_id", "item_id", "progressToken", "obfuscation", "mode"),
}
_PROTOCOLS_META = ("io.modelcontextprotocol/", "progressToken")


def as_one_record(value: Record | list[Any]) -> Record:
    """Reads key-value pairs as a record: `[["name", …]]`, `[{"key": "name", "value": …}]`, `{"Name": {"value": …}}`."""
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
    """Whether a cell is a number, a date or an address, and not one more name or file in a list."""
    return not isinstance(cell, str | dict | list) or (isinstance(cell, str) and bool(_DETAIL.search(cell)))


def recounted(record: Record, kept: Record) -> Record:
    """Corrects result counts, since a count of three over two results would show that someone is hidden."""
    lists = ((value, kept.get(name)) for name, value in record.items() if isinstance(value, list))
    now = {len(old): len(new) for old, new in lists if isinstance(new, list) and len(new) < len(old)}

    def corrected(counts: Record) -> Record:
        names = (name for name, value in counts.items() if type(value) is int and _COUNT.fullmatch(fields.plain(name)))
        return counts | {name: now.get(counts[name], counts[name]) for name in names}

    inner = {n: corrected(v) for n, v in kept.items() if isinstance(v, dict) and fields.plain(n) in _COUNTS_IN}
    return corrected(kept) | inner


class Redactor(RecordEraser):
    """The guard's `RecordEraser`, which hides more: whole paragraphs, unclear passages and most records."""

    @cached_property
    def _found(self) -> dict[str, list[Match]]:
        return {}

    def _matches(self, text: str) -> list[Match]:
        """Cached, since a message often holds a text twice, and each text is searched several times."""
        if text not in self._found:
            self._found[text] = self.search.find(text)
        return self._found[text]

    def record(self, record: Record, links: RecordLinks | None = None, *, is_row: bool = False) -> Any:
        """With `is_row`, the record is an item of a list. Any other record may be a mere envelope around one."""
        standing = self._ownership(record, links or links_of(record))
        is_theirs = standing.kind not in ("refers", "none") or self._has_their_id_and_name(record)
        if is_theirs or self._is_theirs(as_one_record(record)):
            self.scope.follow(standing.subjects)
            return Removed({}, is_theirs=True)
        if has_a_persons_name(record):
            self.scope.restart()
        kept, removed = self._cut_fields(self._cut_columns(record), standing.cleared)
        if kept is record:
            return record
        if any(columns.is_identifying(name) and isinstance(record[name], dict | list) for name in removed):
            return Removed({}, is_theirs=True)
        is_only_mentioned = not any(cut.is_theirs or self.is_label(record[name]) for name, cut in removed.items())
        is_an_envelope = is_only_mentioned and not is_row and _is_an_envelope(kept, removed)
        is_anothers = has_a_persons_name(kept) and not any(
            fields.role_of(name) == "body" and not self.mentions(str(record[name])) for name in removed
        )
        return Removed({}) if not kept or (removed and not (is_anothers or is_an_envelope)) else recounted(record, kept)

    def _is_theirs(self, record: Record) -> bool:
        return bool(record) and ownership_of(record, self.search).kind not in ("refers", "none")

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
            every_cell = (pair for cells in table.values() for pair in cells.items())
            removed = {at for at, cell in every_cell if isinstance(self._alone(cell), Removed)}
            rows = {at: {name: cells[at] for name, cells in table.items()} for at in next(iter(table.values()))}
            removed |= {
                at for at, row in rows.items() if any(map(self.is_label, split_names.whole_names(row).values()))
            }
            for name, cells in table.items() if removed else ():
                left = {at: cell for at, cell in cells.items() if at not in removed}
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
        if are_same(cut, items):
            return items
        labels = [item for item in items if self.is_label(item)]
        following = () if labels else self.followers(items, cut)
        left = [new for at, new in enumerate(cut) if not isinstance(new, Removed) and at not in following]
        has_peers = labels and any(isinstance(new, str) and are_alike(str(labels[0]), new) for new in left)
        is_one_row = labels and (any(map(is_a_detail, left)) or (columns.is_flat(left) and not has_peers))
        return Removed([]) if is_one_row or not left else left

    def followers(self, items: list[Any], cut: list[Any]) -> set[int]:
        """The indexes of the passages, blocks and messages that are removed because an earlier one is."""
        texts = {at: text for at, item in enumerate(items) if (text := _text_of(item))}
        places, removed, lost_calls = list(texts), set[int](), set[str]()
        following = {places[at] for at in followers(list(texts.values()), self.search, HIDDEN)}
        for at, item in enumerate(items):
            record = item if isinstance(item, dict) else {}
            # A picture goes with its caption, a reply with its question, and a result with its call.
            depends = record.get("type") in _MEDIA or record.get("role") == "assistant"
            is_orphaned = (depends and at - 1 in removed) or (lost_calls and calls_answered(record) & lost_calls)
            is_following = at in following and not (has_a_persons_name(record) or links_of(record).scope)
            if isinstance(cut[at], Removed) or is_orphaned or is_following:
                removed.add(at)
                lost_calls |= calls_made(record)
        return removed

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


def _is_an_envelope(kept: Record, removed: dict[Any, Removed]) -> bool:
    is_bare = not says_more_than_a_search(kept) and all(cut.rest == [] for cut in removed.values())
    return is_bare or holds_records(kept)


class MessageRedactor:
    """Redacts a protocol message, whose structure must stay valid. User data within it goes to the `Redactor`."""

    def __init__(self, data: Redactor, passes_unreadable: bool) -> None:
        self._data, self._passes_unreadable = data, passes_unreadable

    def value(self, value: Any, field: str = "") -> Any:
        if field == "_meta" and isinstance(value, dict):
            return self._meta(value)
        if field in FILE_FIELDS and isinstance(value, str):
            return self._file(value)
        if field in _VOCABULARY and isinstance(value, str) and not self._names_in_full(value):
            return value
        if isinstance(value, dict) and field not in _DATA:
            return self._object(value, has_users_keys=field == "properties")
        if isinstance(value, list) and field not in _DATA:
            return self._list(value)
        return self._data.value(value)

    def _list(self, items: list[Any]) -> Any:
        cut = [self.value(item) for item in items]
        if are_same(cut, items):
            return items
        for at, item in enumerate(items[:-1]):  # servers refuse a call that has lost its result
            if (
                isinstance(item, dict)
                and tool_uses(item)
                and _calls_answered(cut[at + 1]) != _calls_answered(items[at + 1])
            ):
                cut[at] = Removed({})
        is_flat = not any(isinstance(item, dict) for item in items)  # choices, which do not follow from each other
        removed = set() if is_flat else self._data.followers(items, cut)
        return [new for at, new in enumerate(cut) if at not in removed and not isinstance(new, Removed)] or Removed([])

    def _object(self, record: dict[str, Any], *, has_users_keys: bool) -> Any:
        record, names = self._labelled_choices(record), self._data.mentions if has_users_keys else self._names_in_full
        cut = {name: self.value(value, name) for name, value in record.items() if not names(name)}
        if len(cut) == len(record) and all(new is record[name] for name, new in cut.items()):
            return record
        removed = {name: new.rest for name, new in cut.items() if isinstance(new, Removed)}
        kept = cut | removed | ({"message": MASK} if removed.get("message") == "" else {})
        if not are_same(tool_uses(kept), tool_uses(record)):  # edited, a call would do something else
            ended = {"stopReason": "endTurn"} if "stopReason" in kept else {}
            return Removed(kept | {"content": {"type": "text", "text": ""}} | ended)
        is_theirs = any(self._data.is_label(record[name]) for name in removed if name != "message")
        if has_users_keys or not (is_theirs or removed.keys() & _IDENTITY):
            return recounted(record, kept)
        return Removed({name: "" if _is_free_text(name, value) else value for name, value in kept.items()})

    def _labelled_choices(self, field: dict[str, Any]) -> dict[str, Any]:
        """Removes an enum's value and its label together, or each later label would stand for someone else."""
        values, labels = field.get("enum"), field.get("enumNames")
        if not (isinstance(values, list) and isinstance(labels, list) and len(values) == len(labels)):
            return field
        kept = [pair for pair in map(list, zip(values, labels, strict=True)) if self.value(pair) is pair]
        if len(kept) == len(values):
            return field
        values, labels = ([pair[side] for pair in kept] for side in (0, 1))
        others = {name: value for name, value in field.items() if name != "default" or value in values}
        return others | {"enum": values, "enumNames": labels}

    def _meta(self, meta: dict[str, Any]) -> Any:
        protocols = {name: value for name, value in meta.items() if name.startswith(_PROTOCOLS_META)}
        users = {name: value for name, value in meta.items() if name not in protocols}
        new_protocols, new_users = self._object(protocols, has_users_keys=False), self._data.value(users)
        return meta if new_protocols is protocols and new_users is users else rest(new_protocols) | rest(new_users)

    def _file(self, text: str) -> Any:
        head, comma, digits = text.rpartition(",")  # it may be a data URL
        raw = from_base64(digits)
        try:
            if raw.startswith((b"%PDF", b"PK\x03\x04")):  # their text is compressed, so a search would miss it
                raise UnreadableError("is a PDF, an Office file or an archive")
            new = self._data.value(raw) if raw else raw
        except UnreadableError as error:
            if not self._passes_unreadable:
                raise UnreadableError(f"holds a file that {error}; --pass-unreadable lets such files through") from None
            new = raw
        if new is raw:
            return self._data.value(text)
        return Removed("") if isinstance(new, Removed) else head + comma + base64.b64encode(new).decode()

    def _names_in_full(self, text: str) -> bool:
        return any(match.full for match in self._data.mentions(text))


def rest(value: Any) -> Any:
    """The value, or the empty stand-in of one that was removed whole."""
    return value.rest if isinstance(value, Removed) else value


def _calls_answered(message: Any) -> set[str]:
    return calls_answered(message) if isinstance(message, dict) else set()


def _is_free_text(name: str, value: object) -> bool:
    return isinstance(value, str) and name not in _VOCABULARY and name != "jsonrpc"
