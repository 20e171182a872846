"""LangGraph's tool node and message history."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages, convert_to_openai_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from unteach.policy.calls import answer_instead, as_plain, shown
from unteach.policy.conduct import CallHistory
from unteach.policy.history import for_a_model
from unteach.policy.live import LivePolicy
from unteach.policy.rules import NOTHING_FOUND


def tool_node(tools: Sequence[Any], live: LivePolicy, options: dict[str, Any]) -> ToolNode:
    theirs, theirs_async = options.pop("wrap_tool_call", None), options.pop("awrap_tool_call", None)

    # The user's own wrapper goes outside, since it may change the call.
    def wrap(request: Any, execute: Callable[[Any], Any]) -> Any:
        def guarded(request: Any) -> Any:
            return _refusal(request, live) or _shown(execute(request), live)

        return theirs(request, guarded) if theirs else guarded(request)

    async def wrap_async(request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
        async def guarded(request: Any) -> Any:
            return _refusal(request, live) or _shown(await execute(request), live)

        return await (theirs_async(request, guarded) if theirs_async else guarded(request))

    is_sync_only = theirs and not theirs_async
    return ToolNode(tools, wrap_tool_call=wrap, awrap_tool_call=None if is_sync_only else wrap_async, **options)


def history(messages: Sequence[Any], live: LivePolicy) -> list[BaseMessage]:
    originals = [_without_named_extras(message, live) for message in convert_to_messages(messages)]
    rows = [convert_to_openai_messages([message]) for message in originals]
    original_of = {id(each[0]): message for each, message in zip(rows, originals, strict=True) if len(each) == 1}
    cleaned = for_a_model([row for each in rows for row in each], live.now())
    return [original_of.get(id(row)) or convert_to_messages([row])[0] for row in cleaned]


def _without_named_extras(message: BaseMessage, live: LivePolicy) -> BaseMessage:
    """Providers keep reasoning there, and a second copy of the calls."""
    extras = {name: value for name, value in message.additional_kwargs.items() if shown(live, value) is value}
    is_same = len(extras) == len(message.additional_kwargs)
    return message if is_same else message.model_copy(update={"additional_kwargs": extras})


def _refusal(request: Any, live: LivePolicy) -> ToolMessage | None:
    call = request.tool_call
    if (text := answer_instead(live, call["name"], call["args"], _trail(request.state, call))) is None:
        return None
    status = "success" if text == NOTHING_FOUND else "error"
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status=status)


def _trail(state: Any, call: dict[str, Any]) -> CallHistory | None:
    """None, if the state does not show the conversation. Calls of one message run side by side, so they all count."""
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    listed = [each for each in messages if isinstance(each, BaseMessage | dict)] if isinstance(messages, list) else []
    calling = (each for each in listed if not isinstance(each, dict) or each.get("tool_calls"))
    made = [each for message in convert_to_messages(calling) for each in getattr(message, "tool_calls", ())]
    if not any(each["id"] == call["id"] for each in made):
        return None
    return CallHistory(
        [(each["name"], each["args"]) for each in made if each["id"] != call["id"] or each["name"] != call["name"]]
    )


def _shown(result: Any, live: LivePolicy) -> Any:
    if isinstance(result, ToolMessage):
        content, artifact = shown(live, result.content), shown(live, result.artifact)
        if content is result.content and artifact is result.artifact:
            return result
        if artifact is NOTHING_FOUND:  # the text sums up a record that was the subject's
            content, artifact = (NOTHING_FOUND if content is result.content else content), None
        content = content if isinstance(content, str | list) else json.dumps(content, ensure_ascii=False)
        return result.model_copy(update={"content": content, "artifact": artifact})
    if isinstance(result, Command):
        is_state = isinstance(result.update, dict)
        return replace(result, update=_update(result.update, live) if is_state else _shown(result.update, live))
    if isinstance(result, list) and any(isinstance(item, BaseMessage | Command) for item in result):
        return [_shown(item, live) for item in result]
    if isinstance(result, BaseMessage):
        return result.model_copy(update={"content": shown(live, result.content)})
    return shown(live, result)


def _update(update: Any, live: LivePolicy) -> dict[str, Any]:
    """Its channels other than messages are one record. One that has to go is left as it was."""
    said = {name: _shown(value, live) for name, value in update.items() if _holds_messages(value)}
    others = {name: value for name, value in update.items() if name not in said}
    if (new := shown(live, others)) is others or not isinstance(new, dict):
        return said | (others if new is others else {})
    return said | {name: others[name] if value == as_plain(others[name]) else value for name, value in new.items()}


def _holds_messages(value: Any) -> bool:
    return any(isinstance(item, BaseMessage) for item in (value if isinstance(value, list) else [value]))
