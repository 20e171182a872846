"""The text of a log's row that went into no message. Logs have no one layout, and a leak may be anywhere in one."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from unteach.core.chat import Message
from unteach.core.errors import BadInputError
from unteach.data.rows import json_value
from unteach.models.asides import beside

_STAMP = re.compile(r"(?i:_id|_at|time|timestamp)$|[a-z](?:Id|At)$")
_OFFERS = ("tools", "functions")


def unread(row: dict[str, Any], messages: Sequence[Message]) -> tuple[tuple[str, str], ...]:
    """Each key that has some, and its text."""
    calls = [f"{call.name} {call.arguments}" for message in messages for call in message.calls]
    of_tools = "\n".join([*calls, *(message.content for message in messages if message.role == "tool")])
    everything = "\n".join([of_tools, *(f"{message.content}\n{message.reasoning}" for message in messages)])

    def rest(value: Any, key: str) -> Any:
        if (key == "role" or _STAMP.search(key)) and not isinstance(value, dict | list):
            return None
        if isinstance(value, dict):
            is_left_out = value.get("role") == "user" or (key in _OFFERS and _is_a_schema(value))
            return None if is_left_out else {name: rest(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [rest(item, key) for item in value]
        # One word, such as a tool's name, may be said in a message and also be the record of a call.
        if not isinstance(value, str) or value.strip() in (everything if " " in value else of_tools):
            return None
        with suppress(BadInputError):
            return rest(json_value(value, key), key) if value.lstrip().startswith(("{", "[")) else value
        return value

    return tuple((key, text) for key, value in row.items() if (text := beside({key: rest(value, key)}, read=())))


def _is_a_schema(tool: dict[str, Any]) -> bool:
    inner = tool.get("function")
    return not (inner if isinstance(inner, dict) else tool).keys() & {"arguments", "args", "input", "output", "result"}
