"""The text of a log's row that went into no message. Logs have no one layout, and a leak may be anywhere in one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from unteach.core.chat import Message, ToolCall, Unread
from unteach.core.errors import BadInputError
from unteach.data.rows import json_value
from unteach.models.completions import BOOKKEEPING, beside
from unteach.models.syntax import parse_any

_STAMP = re.compile(r"(?i:_id|_at|time|timestamp)$|[a-z](?:Id|At)$")
_OFFERS = ("tools", "functions")
_OF_A_SCHEMA = {"description", "parameters", "input_schema", "inputSchema"}


class _Read:
    def __init__(self, messages: Sequence[Message]) -> None:
        calls = [_text_of(call) for message in messages for call in message.calls]
        self._of_tools = "\n".join([*calls, *(message.content for message in messages if message.role == "tool")])
        self._everything = "\n".join([self._of_tools, *(f"{each.content}\n{each.reasoning}" for each in messages)])

    def holds(self, text: str, key: str) -> bool:
        # One word, such as a tool's name, may be said in a message and also be the record of a call.
        if text.strip() in (self._everything if " " in text or key == "content" else self._of_tools):
            return True
        if key != "content" and "<" not in text:
            return False
        parsed = parse_any(text)
        parts = parsed.content, parsed.reasoning, *map(_text_of, parsed.calls)
        return all(part in self._everything for part in parts)


def _text_of(call: ToolCall) -> str:
    return f"{call.name} {call.arguments} {beside(call.arguments, read=())}"


def unread(row: dict[str, Any], messages: Sequence[Message]) -> tuple[Unread, ...]:
    read = _Read(messages)
    return tuple(each for key, value in row.items() for each in _within(value, (key,), read))


def _within(value: Any, keys: tuple[str, ...], read: _Read) -> Iterator[Unread]:
    if isinstance(value, list):
        yield from (each for item in value for each in _within(item, keys, read))
    elif isinstance(value, dict) and not (keys[-1] in _OFFERS and _is_a_schema(value)):
        for key, item in value.items():
            if item and isinstance(item, dict | list):  # a map may be by tool, or by person
                yield from _within(key, keys, read)
            if (key, value.get("role")) != ("name", "user"):
                yield from _within(item, (*keys, key), read)
    elif isinstance(value, str) and not _is_bookkeeping(value, keys[-1]) and not read.holds(value, keys[-1]):
        inner = _decoded(value)
        yield from [Unread(keys, value)] if inner is None else _within(inner, keys, read)


def _is_a_schema(tool: dict[str, Any]) -> bool:
    inner = tool.get("function")
    return bool((inner if isinstance(inner, dict) else tool).keys() & _OF_A_SCHEMA)


def _is_bookkeeping(text: str, key: str) -> bool:
    """Ids and dates would by chance match a house number or a birthday."""
    is_a_stamp = _STAMP.search(key) and any(map(str.isdigit, text))
    return bool(is_a_stamp or (key in (*BOOKKEEPING, "role") and " " not in text) or text.startswith("data:image"))


def _decoded(text: str) -> Any:
    try:
        return json_value(text, "") if text.lstrip().startswith(("{", "[")) else None
    except BadInputError:
        return None
