"""Reads the parts of a chat completion that providers write in several ways, and the metadata beside its messages."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

_FINISHED = {"", "stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}
_MESSAGE_FIELDS = ("role", "content", "refusal", "reasoning", "reasoning_content", "tool_calls", "function_call")
BOOKKEEPING_KEYS = (
    *("id", "tool_call_id", "model", "object", "type", "system_fingerprint", "timings", "usage"),
    *("finish_reason", "native_finish_reason"),
)


def is_incomplete(choice: Mapping[str, Any]) -> bool:
    """Whether a reply is incomplete. An unknown finish reason counts: half a reply must not pass as free of leaks."""
    return bool(choice.get("error")) or str(choice.get("finish_reason") or "").casefold() not in _FINISHED


def text_and_reasoning(content: Any) -> tuple[str, str]:
    """The text and the reasoning in a message's content. Raises `ValueError` for anything else, such as a picture."""
    if content is None or isinstance(content, str | int | float):
        return "" if content is None else str(content), ""
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise ValueError
    said = [part.get("text", part.get("refusal")) for part in content if "thinking" not in part]
    if not all(isinstance(text, str) for text in said):
        raise ValueError
    thought = [text_and_reasoning(part["thinking"])[0] for part in content if "thinking" in part]
    return "\n".join(said), "\n".join(thought)


def any_arguments(text: object) -> dict[str, Any]:
    """A call's arguments. Unreadable ones are kept as text, since the call was made all the same."""
    try:
        value = json.loads(text or "{}") if isinstance(text, str) else text
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"unreadable": str(text)}


def metadata_text(fields: Mapping[Any, Any], read: Collection[str] = _MESSAGE_FIELDS) -> str:
    """The text of the metadata: every field but those in `read`."""
    return "\n".join(_texts({key: value for key, value in fields.items() if key not in read}))


def _texts(value: Any) -> Iterator[str]:
    """Every text in a value. Bare numbers are left out: they are counts, and could match a house number by chance."""
    if isinstance(value, Mapping):
        yield from (text for key, item in value.items() if key not in BOOKKEEPING_KEYS for text in _texts(item))
    elif isinstance(value, list | tuple | set):
        yield from (text for item in value for text in _texts(item))
    elif value and not isinstance(value, int | float):
        yield str(value)
