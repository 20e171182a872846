"""The records in a JSON value: the items of its lists and the entries of its maps, under whatever envelope."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from unteach.channels.memory.entries import STREAM, Entry, PlannedEdit, RecordFilter, is_a_turn_pair, with_followers
from unteach.channels.memory.stores.files.records import FileRecords, FileSpan, without_mark
from unteach.channels.memory.tables.rows import owners_by_key
from unteach.core.errors import UnreadableError
from unteach.recognition import columns
from unteach.recognition.eraser import ENCRYPTED, RecordEraser
from unteach.recognition.ownership import own_names, party_of
from unteach.recognition.text_eraser import UncertainFinding
from unteach.values import fields, json_text
from unteach.values.blobs import searchable
from unteach.values.links import NO_LINKS, Link, links_of
from unteach.values.owners import ids_in_key, ids_in_path
from unteach.values.removed import Removed

Path = tuple[Any, ...]

_REST = None
"""In a path: the envelope's own fields, which are one more record."""
_TELEMETRY = re.compile(r"(?:resource|scope)(?:Spans|Logs)|spans|logRecords")
_LONG_ID = re.compile(r"(?<![\w\-])(?=[\w\-]*\d)[\w\-]{12,80}(?![\w\-])")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{8,}={0,2}")
_REMOVED = object()


class JsonRecords(FileRecords):
    """The base class of JSON files. A record's key is its span's offset and its path within the value."""

    def entries_of(self, span: FileSpan, *, is_a_line: bool) -> Iterator[Entry]:
        root = span.parsed
        is_one = is_a_line and not _is_telemetry(root)
        for number, (path, value) in enumerate([((), root)] if is_one else _split(root, ())):
            yield self._entry(span, path, value, span.line + number)

    def _entry(self, span: FileSpan, path: Path, value: Any, order: int) -> Entry:
        links = links_of(value) if isinstance(value, dict) else NO_LINKS
        key = path[-1] if path and isinstance(path[-1], str) and _is_keyed(_at(span.parsed, path[:-1])) else ""
        above = next((part for part in reversed(path[:-1]) if isinstance(part, str)), "")
        ids = [*ids_in_key(key), *ids_in_path((above or self.kind + "s", key))[1:]] if key else []
        if key:
            is_a_users = fields.is_conversation(value) or fields.person_kind(above or self.kind) == fields.USER
            links = replace(links, id=key, owners=links.owners or (owners_by_key([key]) if is_a_users else ()))
        is_loose = isinstance(value, dict) and not (links.scope or links.owners) and fields.is_message(value)
        is_an_item = bool(path) and isinstance(path[-1], int)
        is_loose |= is_an_item and (is_a_turn_pair(value) or (isinstance(value, str) and " " in value))
        entry = Entry(self, (span.start, path) if path else span.start, value, links, span, order, ids)
        entry.stream = Link(STREAM, f"{self.name} {path[:-1]}") if is_loose else None
        entry.own_kind = fields.kind_of(above) if above and fields.role_of(above) != "body" else ""
        return entry

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        path = _path_of(entry)
        if path and isinstance(path[-1], str) and eraser.mentions(path[-1]):
            if eraser.is_shared_key(path[-1]):
                eraser.doubts.append(UncertainFinding("record", frozenset(eraser.named)))
                return value
            return Removed({}, is_theirs=True)
        if path and path[-1] is _REST:
            return eraser.fields(value)
        if path and isinstance(path[-1], int) and isinstance(value, list):
            return eraser.item(value)
        return super().cut(entry, value, eraser)

    def ids_in(self, entry: Entry) -> set[str]:
        own = {entry.value} if isinstance(entry.value, str) else set()
        return super().ids_in(entry) | own | set(_LONG_ID.findall(entry.text))

    def is_a_vector(self, entry: Entry) -> bool:
        items = entry.value if isinstance(entry.value, list) else []
        return bool(items) and all(isinstance(item, int | json_text.JsonDecimal) for item in items)

    def is_an_index(self, entry: Entry) -> bool:
        if isinstance(entry.value, dict):
            return all(fields.words_in(name)[-1] in ("hash", "id", "ids") for name in entry.value)
        is_a_pointer = isinstance(entry.value, str) and fields.words_in(_path_of(entry)[-2:-1])[-1] == "id"
        return is_a_pointer or self.is_a_vector(entry)

    def where(self, entry: Entry) -> str:
        inside = (f"item {part + 1}" for part in _path_of(entry) if isinstance(part, int))
        numbered = [f"entry {entry.order - entry.raw.line + 1}"] if _path_of(entry) else []
        return ", ".join([super().where(entry), *(list(inside)[-1:] or numbered)])

    def rewritten(self, span: FileSpan, edits: Sequence[PlannedEdit]) -> str:
        changes = {_path_of(edit.entry): _REMOVED if edit.deletes else edit.value for edit in edits}
        new = _rebuilt(span.parsed, (), changes, {path[:at] for path in changes for at in range(len(path))})
        if new is _REMOVED or (span.line and _is_telemetry(span.parsed) and not _has_spans(new)):
            return ""
        text = json_text.write_like(new, without_mark(span.text))
        if searchable(json_text.parse(text)) != searchable(new):
            raise UnreadableError("was not changed, because the edited JSON did not read back as planned")
        return text


class JsonDocument(JsonRecords):
    """A file of one JSON value, or of several in a row."""

    def entries(self, wanted: RecordFilter) -> Iterator[Entry]:
        whole = self.whole()
        self.count = self.count or 1
        if not (self.picks(wanted, [whole.text]) or ENCRYPTED in whole.text):
            return
        spans = list(_values_in(whole))
        entries = [entry for each in spans for entry in self.entries_of(each, is_a_line=len(spans) > 1)]
        texts = [f'"{e.links.id}":{e.text or searchable(e.value)} {_path_of(e)[-1:]}' for e in entries]
        picked = self.picks(wanted, texts) | {at for at, text in enumerate(texts) if ENCRYPTED in text}
        picked |= with_followers([at for at in picked if entries[at].stream], len(entries))
        self.count = len(entries)
        yield from (entries[at] for at in sorted(picked))


def _values_in(whole: FileSpan) -> Iterator[FileSpan]:
    try:
        values = json_text.parse_each(whole.text)
    except ValueError as error:
        raise UnreadableError(f"is not valid JSON at line {getattr(error, 'lineno', 1)}") from None
    start, line = 0, 1
    for text, value in values:
        raw = text.encode(whole.codec, "surrogateescape")
        yield FileSpan(start, raw, text, whole.codec, line if len(values) > 1 else 0, value)
        start, line = start + len(raw), line + text.count("\n")


def _path_of(entry: Entry) -> Path:
    return entry.key[1] if isinstance(entry.key, tuple) else ()


def _at(value: Any, path: Path) -> Any:
    for part in path:
        value = value[part]
    return value


def _split(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from _split(item, (*path, at)) if _is_telemetry(item) else [((*path, at), item)]
    elif isinstance(value, dict) and _is_keyed(value) and not (_is_an_envelope(value) or _is_a_table(value)):
        yield from (((*path, key), item) for key, item in value.items())
    elif isinstance(value, dict) and _is_an_envelope(value):
        inner = [name for name, item in value.items() if _is_a_container(name, item)]
        for name in inner:
            yield from _split(value[name], (*path, name))
        rest = {name: item for name, item in value.items() if name not in inner and not fields.is_vector_name(name)}
        if rest:
            yield (*path, _REST), rest
    else:
        yield path, value


def _is_keyed(value: Any) -> bool:
    """Whether it is a map from ids, and not a record with named fields."""
    if not isinstance(value, dict) or not value:
        return False
    are_ids = 2 * sum(bool(re.search(r"\d|-|@", str(key))) for key in value) > len(value) and not own_names(value)
    are_alike = len({type(item) for item in value.values()}) == 1
    return (are_ids and are_alike) or fields.is_a_map(value) or all(map(fields.is_conversation, value.values()))


def _is_a_container(name: Any, value: Any) -> bool:
    if fields.role_of(name) == "wrapper":
        return False
    if isinstance(value, dict):
        return not _has_an_identity(value) and (_is_keyed(value) or _is_an_envelope(value))
    return fields.holds_records(value)


def _is_an_envelope(value: dict[Any, Any]) -> bool:
    """Whether it only holds other records, and has no owner of its own."""
    has_ids_for_keys = any(re.search(r"\d", str(key)) for key in value)
    if _has_an_identity(value) or has_ids_for_keys or any(map(_is_one_conversation, value.values())):
        return False
    return not _is_a_table(value) and any(_is_a_container(name, item) for name, item in value.items())


def _is_a_table(value: dict[Any, Any]) -> bool:
    return any(columns.is_surely_one(table, value) for table in columns.tables_in(value))


def _is_one_conversation(value: Any) -> bool:
    """Whether it is a list of messages that do not each give their thread or owner."""
    return fields.is_conversation(value) and not (links_of(value[0]).threads or links_of(value[0]).owners)


def _has_an_identity(value: dict[Any, Any]) -> bool:
    links = links_of(value)
    parties = (party_of(name) for name, item in value.items() if not isinstance(item, list))
    is_about_one = any(party in ("contact", "holder") for party in parties)
    return bool(links.owners or links.threads or links.speaker or own_names(value) or is_about_one)


def _is_telemetry(value: Any) -> bool:
    """Whether it is one of the two wrappers that OpenTelemetry puts around its spans."""
    return isinstance(value, dict) and any(map(_TELEMETRY.fullmatch, value)) and not _has_an_identity(value)


def _has_spans(value: Any) -> bool:
    if not _is_telemetry(value):
        return True
    return any(_has_spans(item) for name, items in value.items() if _TELEMETRY.fullmatch(name) for item in items)


def _rebuilt(value: Any, path: Path, changes: dict[Path, Any], above: set[Path]) -> Any:
    if path in changes or path not in above:
        return changes.get(path, value)
    if isinstance(value, list):
        items = (_rebuilt(item, (*path, at), changes, above) for at, item in enumerate(value))
        return [item for item in items if item is not _REMOVED]
    new = {name: _rebuilt(item, (*path, name), changes, above) for name, item in value.items()}
    if isinstance(rest := changes.get((*path, _REST)), dict):
        inner = (name for name, item in value.items() if _is_a_container(name, item) or fields.is_vector_name(name))
        new = {name: rest.get(name, new[name]) for name in value if name in rest} | {name: new[name] for name in inner}
        new = {name: new[name] for name in value if name in new}
    for rows in (name for name, item in value.items() if isinstance(item, list) and (*path, name) in above):
        new_rows = [changes.get((*path, rows, at), row) for at, row in enumerate(value[rows])]
        for name in (name for name in value if name != rows and fields.is_vector_name(name)):
            new[name] = _vectors_in_step(new[name], value[rows], new_rows)
    return {name: item for name, item in new.items() if item is not _REMOVED}


def _vectors_in_step(vectors: Any, rows: Sequence[Any], new_rows: Sequence[Any]) -> Any:
    """Vectors kept beside their rows, in order: as a list, or as the bytes of a matrix. An edited row's is zeroed."""
    is_packed = isinstance(vectors, str) and bool(_BASE64.fullmatch(vectors)) and not len(vectors) % 4
    if is_packed:
        raw = base64.b64decode(vectors)
        width = len(raw) // len(rows)
        vectors = [raw[at : at + width] for at in range(0, len(raw), width)] if width and not width % 2 else []
    elif not isinstance(vectors, list) or not any(isinstance(vector, list) for vector in vectors):
        return vectors  # a model's name, or a query's own vector
    if len(vectors) != len(rows):
        raise UnreadableError("keeps its vectors in an unknown layout, so removing a row would pair them wrongly")
    kept: list[Any] = [
        vector if new_row is row or not vector else bytes(len(vector)) if is_packed else [0] * len(vector)
        for vector, row, new_row in zip(vectors, rows, new_rows, strict=True)
        if new_row is not _REMOVED
    ]
    return base64.b64encode(b"".join(kept)).decode() if is_packed else kept
