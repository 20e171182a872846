"""Tool calls and their results in stored messages: OpenAI's two styles, LangChain's, Anthropic's and MCP's."""

from collections.abc import Mapping
from typing import Any

from unteach.match.matcher import MASK

_OF_ITS_CALL = ("tool_use_id", "toolUseId")


def calls_in(message: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    """The tool calls in a message. In the Responses API, a call is an item by itself."""
    if str(message.get("type")).endswith("_call") or message.get("type") == "mcp_approval_request":
        return [message]
    return [*_dicts(message.get("tool_calls")), *tool_uses(message)]


def calls_made(message: Mapping[Any, Any]) -> set[str]:
    ids = (call.get("call_id") or call.get("id") for call in calls_in(message))
    return {each for each in ids if isinstance(each, str) and each}


def with_only(message: dict[Any, Any], kept: list[Mapping[Any, Any]]) -> dict[Any, Any]:
    """The message with only the `kept` tool calls."""
    lost = [call for call in calls_in(message) if call not in kept]
    if message in lost:
        return {}
    lists = {name: message[name] for name in ("tool_calls", "content") if isinstance(message.get(name), list)}
    return message | {name: [each for each in items if each not in lost] for name, items in lists.items()}


def tool_uses(message: Mapping[Any, Any]) -> list[dict[Any, Any]]:
    return _blocks(message, "tool_use")


def calls_answered(message: Mapping[Any, Any]) -> set[str]:
    own = message.get("call_id") if str(message.get("type")).endswith("_output") else message.get("tool_call_id")
    own = message.get("approval_request_id") if message.get("type") == "mcp_approval_response" else own
    ids = (own, *(block.get(name) for block in _blocks(message, "tool_result") for name in _OF_ITS_CALL))
    return {each for each in ids if isinstance(each, str) and each}


def without_result(message: Mapping[Any, Any]) -> dict[Any, Any]:
    """The message with its tool result masked. The message stays, since servers refuse a call with no result."""
    blocks = [
        {name: block[name] for name in ("type", *_OF_ITS_CALL) if name in block} | {"content": MASK}
        for block in _blocks(message, "tool_result")
    ]
    ran = [each | {"stdout": MASK, "stderr": ""} for each in _dicts(message.get("output"))]
    output = ran if message.get("type") == "shell_call_output" else MASK
    emptied = {"content": blocks or MASK, "output": output, "artifact": None}
    return {name: emptied.get(name, value) for name, value in message.items()}


def without_empty_calls(message: Mapping[Any, Any]) -> dict[Any, Any]:
    """Servers refuse an empty list of calls."""
    return {name: value for name, value in message.items() if name != "tool_calls" or value or "role" not in message}


def is_reasoning(message: object) -> bool:
    """Whether it is a reasoning item, which servers refuse without the item after it."""
    return isinstance(message, dict) and message.get("type") == "reasoning"


def _blocks(message: Mapping[Any, Any], kind: str) -> list[dict[Any, Any]]:
    content = message.get("content")
    return [block for block in _dicts([content] if isinstance(content, dict) else content) if block.get("type") == kind]


def _dicts(value: object) -> list[dict[Any, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
