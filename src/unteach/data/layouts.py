"""Rewrites the layouts of other trainers, APIs and logs as OpenAI-style messages, and collects any text left over."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from unteach.core.chat import Message, ToolCall, UnreadText
from unteach.core.errors import BadInputError
from unteach.data.rows import json_value
from unteach.models.completions import BOOKKEEPING_KEYS, is_incomplete, metadata_text, text_and_reasoning
from unteach.models.syntax import parse_any

_REPLIES = ("response", "completion", "output")
_CALLS = ("tool_calls", "function_call")
_ENDINGS = ("finish_reason", "stop_reason", "stopreason", "done_reason")
_BLOCKS = ("text", "output_text", "thinking", "redacted_thinking", "tool_use", "server_tool_use")
_ENVELOPE = re.compile(r'"choices"\s*:\s*\[\s*\{|"role"\s*:\s*"assistant"|^\s*\{\s*"error"\s*:\s*\{')
_BESIDE_A_REQUEST = ("response", *_CALLS, *_ENDINGS)
_SPEAKERS = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}
_SAID = ("value", "content", "text")
_NEEDS = {
    (): "messages, or question and answer",
    ("conversations",): "conversations to be a list of turns, each with from and value",
    ("prompt", "completion"): "a prompt and a completion, each as text or as messages",
    ("instruction", "output"): "an instruction as text, an output, and any history as pairs",
    ("request", "response"): "a request with messages, and a response",
}
_STAMP = re.compile(r"(?i:_id|_at|time|timestamp)$|[a-z](?:Id|At)$")
_TOOL_LISTS = ("tools", "functions")
_OF_A_SCHEMA = {"description", "parameters", "input_schema", "inputSchema"}


def reply_beside(row: dict[str, Any], where: str) -> tuple[list[Any], bool]:
    """The reply that a row logs beside its messages, and whether the reply was cut off."""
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
            return [reply], is_incomplete(choice)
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
    return is_incomplete({"finish_reason": next(filter(None, map(record.get, _ENDINGS)), None)})


def _decoded(said: Any, where: str) -> Any:
    """Parses an API's reply that a database kept as JSON text."""
    if not isinstance(said, str):
        return said
    if re.match(r"\s*(event: .*\s+)?data: ?\{", said):
        raise BadInputError(
            f"{where}: this is a raw event stream, which cannot be read. Log the complete reply instead."
        )
    is_an_envelope = said.lstrip().startswith("{") and _ENVELOPE.search(said)
    return json_value(said, where) if is_an_envelope else said


def with_messages(row: dict[str, Any]) -> dict[str, Any]:
    """The row with OpenAI-style `messages`. A row in no known layout is left as it is."""
    match row:
        case {"request": {"messages": _} as request, "response": _}:
            beside = {key: row.get(key) for key in ("system", *_BESIDE_A_REQUEST)}
            return beside | {key: value for key, value in request.items() if key not in _BESIDE_A_REQUEST}
    if "messages" in row or (messages := _messages(row)) is None:
        return row
    used = ("completion", "output") if "conversations" not in row and row.keys() & {"prompt", "instruction"} else ()
    return {key: row[key] for key in row if key not in used} | {"messages": messages}


def what_is_needed(row: dict[str, Any]) -> str:
    """For the error about an unreadable row: what the most similar layout requires."""
    nearest = max(_NEEDS, key=lambda keys: len(row.keys() & {*keys}))
    return _NEEDS[nearest]


def _messages(row: dict[str, Any]) -> list[Any] | None:
    match row:
        case {"question": _, "answer": _}:
            return None
        case {"conversations": [*turns]} if all(map(_is_a_turn, turns)):
            return list(map(_from_sharegpt, turns))
        case {"prompt": str() | list() as prompt, "completion": completion}:
            return [*_turns(prompt, "user"), *_turns(completion, "assistant")]
        case {"instruction": str(), "output": output} if _are_pairs(history := row.get("history") or []):
            asked = "\n\n".join(str(row[key]) for key in ("instruction", "input") if row.get(key))
            return [
                turn for q, a in (*history, (asked, output)) for turn in (*_turns(q, "user"), *_turns(a, "assistant"))
            ]
        case {"input": ([{"role": _}, *_] as messages) | {"messages": [*messages]}, "output": _}:  # Langfuse
            return list(messages)
    return None


def without_blocks(message: Any) -> Iterator[Any]:
    """Anthropic keeps calls and results in the content. Each result becomes a message of its own."""
    blocks = message.get("content") if isinstance(message, dict) else None
    if not isinstance(blocks, list) or not any(_is(block, "tool_use", "tool_result") for block in blocks):
        yield message
        return
    for block in (block for block in blocks if _is(block, "tool_result")):
        content = _as_an_error(block.get("content")) if block.get("is_error") else block.get("content")
        yield {"role": "tool", "content": content, "tool_call_id": block.get("tool_use_id")}
    calls = [block for block in blocks if _is(block, "tool_use")]
    rest = [block for block in blocks if not _is(block, "tool_use", "tool_result")]
    listed = message.get("tool_calls") or []
    if isinstance(listed, list):  # LangChain lists each call in both places
        ids = [call.get("id") for call in listed if isinstance(call, dict)]
        listed = [*listed, *(call for call in calls if call.get("id") not in ids)]
    if calls or rest:
        yield message | {"content": rest, "tool_calls": listed}


def _as_an_error(content: Any) -> Any:
    try:
        return f"Error: {text_and_reasoning(content)[0]}"
    except ValueError:
        return f"Error: {json.dumps(content, ensure_ascii=False, default=str)}"


def _is(block: Any, *kinds: str) -> bool:
    return isinstance(block, dict) and block.get("type") in kinds


def _is_a_turn(turn: Any) -> bool:
    return isinstance(turn, dict) and ("role" in turn or ("from" in turn and not turn.keys().isdisjoint(_SAID)))


def _are_pairs(history: Any) -> bool:
    return isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)


def _turns(value: Any, role: str) -> list[Any]:
    return value if isinstance(value, list) else [{"role": role, "content": value}]


def _from_sharegpt(turn: dict[str, Any]) -> dict[str, Any]:
    speaker = str(turn.get("from", turn.get("role"))).strip().casefold()
    said = next((turn[key] for key in _SAID if turn.get(key) not in (None, "")), None)
    if speaker != "function_call":
        return turn | {"role": _SPEAKERS.get(speaker, speaker), "content": said}
    text = said if isinstance(said, str) else json.dumps(said)
    listed = text if text.lstrip().startswith("[") else f"[{text}]"
    return {"role": "assistant", "tool_calls": listed, "weight": turn.get("weight", 1)}


class _ParsedText:
    """All text that went into a row's messages."""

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
    return f"{call.name} {call.arguments} {metadata_text(call.arguments, read=())}"


def unread_texts(row: dict[str, Any], messages: Sequence[Message]) -> tuple[UnreadText, ...]:
    """The text of a log's row that went into no message. Logs have no one layout, and a leak may be anywhere."""
    read = _ParsedText(messages)
    return tuple(each for key, value in row.items() for each in _unread_within(value, (key,), read))


def _unread_within(value: Any, keys: tuple[str, ...], read: _ParsedText) -> Iterator[UnreadText]:
    if isinstance(value, list):
        yield from (each for item in value for each in _unread_within(item, keys, read))
    elif isinstance(value, dict) and not (keys[-1] in _TOOL_LISTS and _is_a_schema(value)):
        for key, item in value.items():
            if item and isinstance(item, dict | list):  # a map may be by tool, or by person
                yield from _unread_within(key, keys, read)
            if (key, value.get("role")) != ("name", "user"):
                yield from _unread_within(item, (*keys, key), read)
    elif isinstance(value, str) and not _is_bookkeeping(value, keys[-1]) and not read.holds(value, keys[-1]):
        inner = _json_inside(value)
        yield from [UnreadText(keys, value)] if inner is None else _unread_within(inner, keys, read)


def _is_a_schema(tool: dict[str, Any]) -> bool:
    inner = tool.get("function")
    return bool((inner if isinstance(inner, dict) else tool).keys() & _OF_A_SCHEMA)


def _is_bookkeeping(text: str, key: str) -> bool:
    """Whether the text is an id, a date or the like, which could match a house number or a birthday by chance."""
    is_a_stamp = _STAMP.search(key) and any(map(str.isdigit, text))
    return bool(is_a_stamp or (key in (*BOOKKEEPING_KEYS, "role") and " " not in text) or text.startswith("data:image"))


def _json_inside(text: str) -> Any:
    try:
        return json_value(text, "") if text.lstrip().startswith(("{", "[")) else None
    except BadInputError:
        return None
