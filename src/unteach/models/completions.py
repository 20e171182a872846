"""Reads the parts of a chat completion that providers write in several ways."""

import json
from collections.abc import Mapping
from typing import Any

_WHOLE = {"", "stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}


def is_broken_off(choice: Mapping[str, Any]) -> bool:
    """An unknown finish reason counts, since half a reply must not pass for one that told nothing."""
    return bool(choice.get("error")) or str(choice.get("finish_reason") or "").casefold() not in _WHOLE


def said_and_thought(content: Any) -> tuple[str, str]:
    """Of a text, or a list of parts. Raises `ValueError` for anything else, such as a picture."""
    if content is None or isinstance(content, str | int | float):
        return "" if content is None else str(content), ""
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise ValueError
    said = [part.get("text", part.get("refusal")) for part in content if "thinking" not in part]
    if not all(isinstance(text, str) for text in said):
        raise ValueError
    thought = [said_and_thought(part["thinking"])[0] for part in content if "thinking" in part]
    return "\n".join(said), "\n".join(thought)


def any_arguments(text: object) -> dict[str, Any]:
    """A call with unreadable arguments is still a call."""
    try:
        value = json.loads(text or "{}") if isinstance(text, str) else text
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"unreadable": str(text)}
