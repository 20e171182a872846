"""Cleans a request to a model: its conversation, its tools and every other field."""

from typing import Any

from unteach.core.errors import UnreadableError
from unteach.core.record import Json, without
from unteach.guard.wire import RefusedError
from unteach.match.matcher import MASK
from unteach.policy.history import clean_history
from unteach.policy.items import called, offered
from unteach.policy.prompts import with_prompts
from unteach.policy.rules import GuardPolicy

_NEEDING_TOOLS = {"tools": ("tool_choice", "parallel_tool_calls"), "functions": ("function_call",)}


def clean_request(body: Json, field: str, policy: GuardPolicy) -> tuple[Json, bool]:
    """The cleaned body, and whether its latest turn asked about a subject. `field` is `messages` or `input`."""
    given = body.get(field)
    items = [{"role": "user", "content": given}] if isinstance(given, str) else _objects(given, field)
    for holder, name in ((body, "tools"), (body, "functions"), *((item, "tool_calls") for item in items)):
        _objects(holder.get(name), name)
    history = clean_history(items, policy)
    others = without(body, field)
    # With no input, the variables of a stored prompt are the question.
    asks = history.asks_about_a_subject or (not items and policy.names(body.get("prompt")))
    new_others = _cut_others(_without_retired(others, policy), policy)
    if history.items is items and new_others is others:
        return body, asks
    if history.items is not items:
        given = history.items[0]["content"] if isinstance(given, str) and history.items else history.items
    return new_others | ({field: given} if field in body else {}), asks


def add_prompts(body: Json, policy: GuardPolicy, *, is_chat: bool) -> Json:
    """Adds the kept prompts. Call it after the cleaning, which would cut a prompt that names its subject."""
    if not (prompts := policy.prompts.text):
        return body
    if not is_chat:
        return body | {"instructions": with_prompts(str(body.get("instructions") or ""), prompts)}
    messages = _objects(body.get("messages"), "messages")
    if not messages or messages[0].get("role") not in ("system", "developer"):
        return body | {"messages": [{"role": "system", "content": prompts}, *messages]}
    if isinstance(content := messages[0].get("content"), list):
        content = [*content, {"type": "text", "text": prompts}]
    else:
        content = with_prompts(str(content or ""), prompts)
    return body | {"messages": [messages[0] | {"content": content}, *messages[1:]]}


def clean_embedding_request(body: Json, policy: GuardPolicy) -> Json:
    """Each text keeps its place, since the vectors come back by position."""
    given = body.get("input")
    texts: list[Any] = given if isinstance(given, list) else [given]
    if policy.subjects and not all(isinstance(text, str) for text in texts):
        raise UnreadableError("has token ids as its input, which cannot be checked; send text")
    if not policy.suspects(body):
        return body
    cut = [policy.cut_text(text) or (text and MASK) for text in texts]
    others = _cut_others(without(body, "input"), policy)
    return others | {"input": cut if isinstance(given, list) else cut[0]}


def _objects(value: Any, name: str) -> list[Json]:
    if value is not None and not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise UnreadableError(f"has a `{name}` that is not a list of objects")
    return value or []


def _cut_others(fields: Json, policy: GuardPolicy) -> Json:
    if not policy.suspects(fields):
        return fields
    cut: Json = {}
    for name, value in fields.items():
        new = policy.clean_message({name: value})
        if name == "instructions" and isinstance(value, str) and new.get(name) is not value:
            new = {name: policy.cut_instructions(value)}
        if name in new and (new[name] is value or new[name]):  # a field that was emptied is left out
            cut[name] = new[name]
    is_same = len(cut) == len(fields) and all(cut[name] is value for name, value in fields.items())
    return fields if is_same else _without_unused_settings(cut)


def _without_retired(fields: Json, policy: GuardPolicy) -> Json:
    if not policy.tools:
        return fields
    new = fields | {name: offered(fields[name], policy) for name in _NEEDING_TOOLS if fields.get(name)}
    for name in ("tool_choice", "function_call"):
        if isinstance(choice := fields.get(name), dict):
            if policy.is_retired(forced := called(choice)[0]):
                raise RefusedError(400, f"`{name}` asks for a retired tool.", advice=policy.refusal(forced))
            new[name] = offered([choice], policy)[0] if offered([choice], policy) else "none"
    return fields if new == fields else _without_unused_settings(new)


def _without_unused_settings(fields: Json) -> Json:
    """Servers refuse an empty list of tools, and settings for tools without one."""
    unused = {each for name, needing in _NEEDING_TOOLS.items() if not fields.get(name) for each in (name, *needing)}
    return without(fields, *unused)
