"""The reply that a log keeps apart from its messages."""

import json
import re
from typing import Any

from unteach.core.errors import BadInputError
from unteach.data.rows import json_value
from unteach.models.completions import is_broken_off

_REPLIES = ("response", "completion", "output")
_CALLS = ("tool_calls", "function_call")
_ENDINGS = ("finish_reason", "stop_reason")
_ENVELOPE = re.compile(r'"choices"\s*:\s*\[\s*\{|"role"\s*:\s*"assistant"|^\s*\{\s*"error"\s*:\s*\{')
BESIDE_A_REQUEST = ("response", *_CALLS, *_ENDINGS)


def reply_beside(row: dict[str, Any], where: str) -> tuple[list[Any], bool]:
    """Its messages, and whether it was cut off."""
    key = next((key for key in _REPLIES if row.get(key)), "")
    calls, cut_off = _calls_beside(row) if row.keys() & {*_REPLIES} else {}, _ends_early(row)
    match _decoded(row.get(key), f"{where}, {key}"):
        case {"choices": [{"message": reply} as choice]}:
            return [reply], cut_off or is_broken_off(choice)
        case {"role": _} as reply:
            return [calls | dict(reply)], cut_off or _ends_early(dict(reply))
        case {"error": error} if error:
            return [], cut_off
        case list() as replies:
            return replies, cut_off
        case dict() as structured if key == "output" and "choices" not in structured:
            return [{"role": "assistant", "content": json.dumps(structured, ensure_ascii=False, default=str)}], cut_off
        case dict():
            raise BadInputError(
                f"{where}: the {key} must be text, messages, or an API's reply with exactly one choice."
            )
        case said:
            content = said if isinstance(said, str) else None
            return [{"role": "assistant", "content": content} | calls] if content or calls else [], cut_off


def _calls_beside(row: dict[str, Any]) -> dict[str, Any]:
    """In a request, `function_call` only says which function to use, and has no arguments."""
    listed, single = map(row.get, _CALLS)
    calls: dict[str, Any] = {"tool_calls": listed} if listed and isinstance(listed, list | str) else {}
    return calls | ({"function_call": single} if isinstance(single, dict) and "arguments" in single else {})


def _ends_early(record: dict[str, Any]) -> bool:
    return is_broken_off({"finish_reason": next(filter(None, map(record.get, _ENDINGS)), None)})


def _decoded(said: Any, where: str) -> Any:
    """A database keeps an API's reply as JSON text."""
    if not isinstance(said, str):
        return said
    if re.match(r"\s*(event: .*\s+)?data: ?\{", said):
        raise BadInputError(f"{where}: this is a raw event stream. Log the assembled reply.")
    is_an_envelope = said.lstrip().startswith("{") and _ENVELOPE.search(said)
    return json_value(said, where) if is_an_envelope else said
