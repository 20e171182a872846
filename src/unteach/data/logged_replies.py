"""The reply that a log keeps apart from its messages."""

import json
import re
from typing import Any

from unteach.core.errors import BadInputError
from unteach.data.rows import json_value
from unteach.models.completions import is_broken_off

_REPLIES = ("response", "completion", "output")
_CALLS = ("tool_calls", "function_call")
_ENDINGS = ("finish_reason", "stop_reason", "stopreason", "done_reason")
_BLOCKS = ("text", "output_text", "thinking", "redacted_thinking", "tool_use", "server_tool_use")
_ENVELOPE = re.compile(r'"choices"\s*:\s*\[\s*\{|"role"\s*:\s*"assistant"|^\s*\{\s*"error"\s*:\s*\{')
BESIDE_A_REQUEST = ("response", *_CALLS, *_ENDINGS)


def reply_beside(row: dict[str, Any], where: str) -> tuple[list[Any], bool]:
    """Its messages, and whether it was cut off."""
    key = next((key for key in _REPLIES if row.get(key)), "")
    replies, cut_off = _replies(_decoded(row.get(key), f"{where}, {key}"), key, where)
    calls = _calls_beside(row) if row.keys() & {*_REPLIES} else {}
    match replies:
        case [] if calls:
            replies = [{"role": "assistant"} | calls]
        case [dict() as reply]:
            replies = [reply | {name: reply.get(name) or made for name, made in calls.items()}]
    return replies, cut_off or ends_early(row)


def _replies(logged: Any, key: str, where: str) -> tuple[list[Any], bool]:
    match logged:
        case {"status_code": status, "body": body}:  # OpenAI's Batch API
            return _replies(body, key, where) if str(status) == "200" else ([], False)
        case {"choices": [{"message": reply} as choice]}:
            return [reply], is_broken_off(choice)
        case {"message": {"role": _} as reply} if key != "output" or "done" in logged:  # Ollama
            return [reply], logged.get("done") is False or ends_early(logged)
        case {"role": _}:
            return [logged], ends_early(logged)
        case {"error": error} if error:
            return [], False
        case [{"type": kind} as block, *_] if kind in _BLOCKS and "role" not in block:
            return [{"role": "assistant", "content": logged}], False
        case list():
            return logged, False
        case dict() if key == "output" and not _is_of_an_api(logged):
            return [{"role": "assistant", "content": json.dumps(logged, ensure_ascii=False, default=str)}], False
        case dict():
            raise BadInputError(
                f"{where}: the {key} must be text, messages, a reply of Anthropic's or Ollama's, "
                "or an OpenAI chat completion with exactly one choice."
            )
    return [{"role": "assistant", "content": logged}] if logged and isinstance(logged, str) else [], False


def _is_of_an_api(output: dict[str, Any]) -> bool:
    return bool(output.keys() & {"choices", "usageMetadata"}) or output.get("object") == "response"


def _calls_beside(row: dict[str, Any]) -> dict[str, Any]:
    """In a request, `function_call` only says which function to use, and has no arguments."""
    listed, single = map(row.get, _CALLS)
    calls: dict[str, Any] = {"tool_calls": listed} if listed and isinstance(listed, list | str) else {}
    return calls | ({"function_call": single} if isinstance(single, dict) and "arguments" in single else {})


def ends_early(record: dict[str, Any]) -> bool:
    return is_broken_off({"finish_reason": next(filter(None, map(record.get, _ENDINGS)), None)})


def _decoded(said: Any, where: str) -> Any:
    """A database keeps an API's reply as JSON text."""
    if not isinstance(said, str):
        return said
    if re.match(r"\s*(event: .*\s+)?data: ?\{", said):
        raise BadInputError(f"{where}: this is a raw event stream. Log the assembled reply.")
    is_an_envelope = said.lstrip().startswith("{") and _ENVELOPE.search(said)
    return json_value(said, where) if is_an_envelope else said
