"""Rewrites the layouts of other trainers and APIs as OpenAI-style messages."""

import json
from collections.abc import Iterator
from typing import Any

_SPEAKERS = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}


def with_messages(row: dict[str, Any]) -> dict[str, Any]:
    """ShareGPT, TRL's prompt and completion, Alpaca, or a logged request with its response. Else the row as it is."""
    if "messages" in row or row.keys() >= {"question", "answer"}:
        return row
    if isinstance(turns := row.get("conversations"), list) and all(map(_is_a_turn, turns)):
        system = [{"role": "system", "content": row["system"]}] if row.get("system") else []
        return row | {"messages": [*system, *map(_from_sharegpt, turns)]}
    if row.keys() >= {"prompt", "completion"}:
        return row | {"messages": [*_turns(row["prompt"], "user"), *_turns(row["completion"], "assistant")]}
    if row.keys() >= {"instruction", "output"}:
        asked = "\n\n".join(str(row[key]) for key in ("instruction", "input") if row.get(key))
        return row | {"messages": [*_turns(asked, "user"), *_turns(row["output"], "assistant")]}
    match row:
        case {"request": {"messages": [*sent]} as request, "response": {"choices": [{"message": reply}, *_]}}:
            return dict(request) | {"messages": [*sent, reply]}
    return row


def without_blocks(message: Any) -> Iterator[Any]:
    """Anthropic keeps calls and results in the content. Each result becomes a message of its own."""
    blocks = message.get("content") if isinstance(message, dict) else None
    if not isinstance(blocks, list) or not any(_is(block, "tool_use", "tool_result") for block in blocks):
        yield message
        return
    for block in (block for block in blocks if _is(block, "tool_result")):
        yield {"role": "tool", "content": block.get("content"), "tool_call_id": block.get("tool_use_id")}
    calls = [block for block in blocks if _is(block, "tool_use")]
    rest = [block for block in blocks if not _is(block, "tool_use", "tool_result")]
    if calls or rest:
        yield message | {"content": rest, "tool_calls": calls}


def _is(block: Any, *kinds: str) -> bool:
    return isinstance(block, dict) and block.get("type") in kinds


def _is_a_turn(turn: Any) -> bool:
    return isinstance(turn, dict) and ("from" in turn or "role" in turn)


def _turns(value: Any, role: str) -> list[Any]:
    return value if isinstance(value, list) else [{"role": role, "content": value}]


def _from_sharegpt(turn: dict[str, Any]) -> dict[str, Any]:
    if "from" not in turn:
        return turn
    speaker, value = str(turn["from"]).casefold(), turn.get("value")
    if speaker != "function_call":
        return turn | {"role": _SPEAKERS.get(speaker, speaker), "content": value}
    text = value if isinstance(value, str) else json.dumps(value)
    return turn | {"role": "assistant", "tool_calls": text if text.lstrip().startswith("[") else f"[{text}]"}
