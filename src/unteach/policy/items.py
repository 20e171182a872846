"""Reads the messages, calls and tools of a conversation, in any of OpenAI's formats."""

from typing import Any

from unteach.core.record import Json, without
from unteach.policy.rules import GuardPolicy
from unteach.values.calls import calls_answered

OWN_ID = "msg_unteach_"
"""Begins the id of a message that the guard wrote, which no server knows."""
RUN_BY_THE_SERVER = (
    "mcp_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
)

_ARGUMENTS = ("arguments", "input", "action", "operation", "queries", "code")
_LISTS_OF_TOOLS = ("tools", "allowed_tools", "tool_names")


def is_call(item: Json) -> bool:
    return str(item.get("type")).endswith("_call") or item.get("type") in ("mcp_approval_request", "program")


def called(call: Json) -> tuple[Any, Any]:
    """A call's name and arguments. It also reads the name of a tool definition or a tool choice."""
    inner = next((call[key] for key in ("function", "custom") if isinstance(call.get(key), dict)), call)
    given = next((inner[key] for key in _ARGUMENTS if key in inner), None)
    if call.get("type") == "web_search_call" and isinstance(given, dict):
        given = without(given, "sources")
    return inner.get("name") or str(call.get("type")).removesuffix("_call"), given


def names_a_subject(call: Json, policy: GuardPolicy) -> bool:
    """Whether any part of the call names a subject. A call is never edited, since it would then do something else."""
    return policy.names(called(call)[1]) or policy.cut_message(call) is not call


def offered(tools: list[Any], policy: GuardPolicy) -> list[Any]:
    """The tools that are not retired, also within namespaces, hosted MCP servers and `allowed_tools`."""
    kept = []
    for tool in tools:
        if policy.is_retired(called(tool)[0] if isinstance(tool, dict) else tool):
            continue
        field = next((name for name in _LISTS_OF_TOOLS if isinstance(tool, dict) and tool.get(name)), None)
        if field is None:
            kept.append(tool)
        elif inner := offered(tool[field] if isinstance(tool[field], list) else [tool[field]], policy):
            kept.append(tool | {field: inner if isinstance(tool[field], list) else inner[0]})
    return kept


def ids_of(call: Json) -> set[str]:
    """The ids by which a result may refer to the call. The oldest format has only the function's name."""
    return {str(call[name]) for name in ("call_id", "id") if call.get(name)} or {str(called(call)[0])}


def answered(item: Json) -> set[str]:
    own = item.get("id") if item.get("type") == "local_shell_call_output" else None
    own = item.get("name") if item.get("role") == "function" else own
    return calls_answered(item) | ({str(own)} if own else set())


def calls_in(message: Json) -> list[Json]:
    return [*(message.get("tool_calls") or ()), *filter(None, [message.get("function_call")])]


def with_calls(message: Json, calls: list[Json]) -> Json | None:
    """The chat message with only these of its calls, or None if nothing is left of it."""
    if len(calls) == len(calls_in(message)):
        return message
    others = without(message, "tool_calls", "function_call")
    return others | {"tool_calls": calls} if calls else others if message.get("content") else None


def texts(content: object) -> list[str]:
    """The texts in a message's content, including MCP's embedded resources."""
    parts = content if isinstance(content, list) else [content]
    parts = [part.get("resource", part) if isinstance(part, dict) else part for part in parts]
    found = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return [text for text in found if isinstance(text, str)]
