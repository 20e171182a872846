"""Cuts subjects out of a protocol's message, whose structure has to stay. Users' data within it goes by records."""

import base64
from typing import Any

from unteach.core.errors import UnreadableError
from unteach.match.matcher import MASK
from unteach.policy.finder import from_base64
from unteach.policy.redactor import Redactor, recounted
from unteach.values.calls import calls_answered, tool_uses
from unteach.values.removed import Removed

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


class MessageRedactor:
    """Each method gives back the very object that it was given, if nothing in it changes."""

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
        if all(new is item for new, item in zip(cut, items, strict=True)):
            return items
        for at, item in enumerate(items[:-1]):  # servers refuse a call that has lost its result
            if isinstance(item, dict) and tool_uses(item) and _answered(cut[at + 1]) != _answered(items[at + 1]):
                cut[at] = Removed({})
        is_flat = not any(isinstance(item, dict) for item in items)  # choices, which do not follow from each other
        gone = set() if is_flat else self._data.followers(items, cut)
        return [new for at, new in enumerate(cut) if at not in gone and not isinstance(new, Removed)] or Removed([])

    def _object(self, record: dict[str, Any], *, has_users_keys: bool) -> Any:
        record, names = self._labelled_choices(record), self._data.mentions if has_users_keys else self._names_in_full
        cut = {name: self.value(value, name) for name, value in record.items() if not names(name)}
        if len(cut) == len(record) and all(new is record[name] for name, new in cut.items()):
            return record
        gone = {name: new.rest for name, new in cut.items() if isinstance(new, Removed)}
        kept = cut | gone | ({"message": MASK} if gone.get("message") == "" else {})
        if list(map(id, tool_uses(kept))) != list(map(id, tool_uses(record))):  # edited, a call would do something else
            ended = {"stopReason": "endTurn"} if "stopReason" in kept else {}
            return Removed(kept | {"content": {"type": "text", "text": ""}} | ended)
        is_theirs = any(self._data.is_label(record[name]) for name in gone if name != "message")
        if has_users_keys or not (is_theirs or gone.keys() & _IDENTITY):
            return recounted(record, kept)
        return Removed({name: "" if _is_free_text(name, value) else value for name, value in kept.items()})

    def _labelled_choices(self, field: dict[str, Any]) -> dict[str, Any]:
        """A value and its label go together, or each later label would stand for someone else."""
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
            if raw.startswith((b"%PDF", b"PK\x03\x04")):  # what text they show plainly is not all that they hold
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
    return value.rest if isinstance(value, Removed) else value


def _answered(message: Any) -> set[str]:
    return calls_answered(message) if isinstance(message, dict) else set()


def _is_free_text(name: str, value: object) -> bool:
    return isinstance(value, str) and name not in _VOCABULARY and name != "jsonrpc"
