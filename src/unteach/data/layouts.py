"""Rewrites the layouts of other trainers and APIs as OpenAI-style messages."""

import json
from collections.abc import Iterator
from typing import Any

from unteach.data.logged_replies import BESIDE_A_REQUEST
from unteach.models.completions import said_and_thought

_SPEAKERS = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}
_SAID = ("value", "content", "text")
_NEEDS = {
    (): "messages, or question and answer",
    ("conversations",): "conversations to be a list of turns, each with from and value",
    ("prompt", "completion"): "a prompt and a completion, each as text or as messages",
    ("instruction", "output"): "an instruction as text, an output, and any history as pairs",
    ("request", "response"): "a request with messages, and a response",
}


def with_messages(row: dict[str, Any]) -> dict[str, Any]:
    """A row in no known layout is left as it is."""
    match row:
        case {"request": {"messages": _} as request, "response": _}:
            beside = {key: row.get(key) for key in ("system", *BESIDE_A_REQUEST)}
            return beside | {key: value for key, value in request.items() if key not in BESIDE_A_REQUEST}
    if "messages" in row or (messages := _messages(row)) is None:
        return row
    used = ("completion", "output") if "conversations" not in row and row.keys() & {"prompt", "instruction"} else ()
    return {key: row[key] for key in row if key not in used} | {"messages": messages}


def what_is_needed(row: dict[str, Any]) -> str:
    """For a row that could not be read: what the layout that it comes nearest to asks for."""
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
        return f"Error: {said_and_thought(content)[0]}"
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
