"""Cleans a conversation before a model reads it: chat messages, or the items of the Responses API.

What is left is a valid conversation: every call has its result, and turns still alternate.
"""

import re
from typing import Any, NamedTuple

from unteach.match.matcher import MASK
from unteach.policy.frames import rest
from unteach.policy.rules import NOTHING_FOUND, RETIRED, UNKNOWN, Policy
from unteach.values.calls import calls_answered, is_reasoning
from unteach.values.cutter import Gone

Item = dict[str, Any]

OWN_ID = "msg_unteach_"
"""Begins the id of a message that the guard wrote, which no server knows."""

_ASKING = re.compile(
    r"[?\uff1f]|^\W*(?:\w+: *)?(?:please |now |also )?(?:who|what|where|when|why|how|which|tell|give|write|describe"
    r"|find|list|look|search|summari[sz]e|show|explain|draft|e-?mail|call|get)\b",
    re.I,
)
_ASKED_INSTEAD = f'Reply with exactly this: "{UNKNOWN}"'
_BODIES = ("content", "output")


class History(NamedTuple):
    items: list[Item]
    """The very list that was given, if nothing changed."""
    asks_about_a_subject: bool
    """The latest turn does. It is no longer among the items."""


def clean_history(items: list[Item], policy: Policy) -> History:
    is_suspect = policy.suspects(items)
    turns, cleaned, asks = _turns(items), list[Item](), False
    for turn in turns:
        is_users = turn[0].get("role") == "user"
        asks = is_users and (is_suspect or len(_texts(turn[0].get("content"))) > 1) and _asks(turn[0], policy)
        # The reply to such a question need not name the subject, so all of the exchange goes.
        left = [item for item in turn if item.get("role") in ("system", "developer")] if asks else turn
        cleaned += _clean_turn(left, policy, is_suspect=is_suspect, is_latest=turn is turns[-1])
    return History(items if _is_same(cleaned, items) else cleaned, asks)


def for_a_model(items: list[Item], policy: Policy) -> list[Item]:
    """For a caller that cannot answer in the model's place: a question about a subject becomes one for that answer."""
    history = clean_history(items, policy)
    return (
        [*history.items, {"role": "user", "content": _ASKED_INSTEAD}] if history.asks_about_a_subject else history.items
    )


def called(call: Item) -> tuple[Any, Any]:
    """The name and the arguments, in any of OpenAI's forms."""
    inner = next((call[key] for key in ("function", "custom") if isinstance(call.get(key), dict)), call)
    given = next((inner[key] for key in ("arguments", "input", "action", "queries", "code") if key in inner), None)
    return inner.get("name") or str(call.get("type")).removesuffix("_call"), given


def is_call(item: Item) -> bool:
    return str(item.get("type")).endswith("_call") or item.get("type") == "mcp_approval_request"


def _turns(items: list[Item]) -> list[list[Item]]:
    turns: list[list[Item]] = []
    for item in items:
        if item.get("role") == "user" or not turns:
            turns.append([])
        turns[-1].append(item)
    return turns


def _asks(message: Item, policy: Policy) -> bool:
    """As against a question about something else, sent with passages of which some name a subject."""
    texts = _texts(message.get("content"))
    text = "\n\n".join(texts)
    left = policy.cut_data(text)
    is_split = len(texts) > 1 and left is text and any(policy.names(glue.join(texts)) for glue in ("", " "))
    if is_split or isinstance(left, Gone) or policy.names(message.get("name")):
        return True
    lines = [line for line in text.splitlines() if line.strip()]
    return left is not text and any(line not in left and _ASKING.search(line) for line in (lines[0], lines[-1]))


def _texts(content: object) -> list[str]:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return [text for text in texts if isinstance(text, str)]


def _clean_turn(turn: list[Item], policy: Policy, *, is_suspect: bool, is_latest: bool) -> list[Item]:
    # The model has to read a refusal of its latest call, or it would make the call again.
    refused = {each for item in turn if is_latest and RETIRED in str(_body(item)) for each in calls_answered(item)}
    dropped: set[str] = set()

    def stays(call: Item) -> bool:
        name, arguments = called(call)
        key = call.get("call_id") or call.get("id") or name
        goes = (policy.is_retired(name) and key not in refused) or (is_suspect and policy.names(arguments))
        (dropped.add if goes else dropped.discard)(key)
        return not goes

    kept: list[Item | None] = []
    for item in turn:
        answered = calls_answered(item) or ({str(item.get("name"))} if item.get("role") == "function" else set())
        if (is_call(item) and not stays(item)) or answered & dropped:
            kept.append(None)
            continue
        new = _without_calls(item, stays)
        kept.append(_cut(new, policy) if new and is_suspect else new)
    return turn if _is_same(kept, turn) and not any(map(_is_own, turn)) else _mended(turn, kept, is_latest=is_latest)


def _without_calls(message: Item, stays: Any) -> Item | None:
    made = {
        "tool_calls": message.get("tool_calls") or [],
        "function_call": [message["function_call"]] if message.get("function_call") else [],
    }
    left = {field: list(filter(stays, calls)) for field, calls in made.items()}
    if left == made:
        return message
    others = {name: value for name, value in message.items() if name not in made}
    if left["tool_calls"]:
        return others | {"tool_calls": left["tool_calls"]}
    return others if message.get("content") else None


def _cut(item: Item, policy: Policy) -> Item | None:
    if is_reasoning(item) or is_call(item):
        return item if policy.cut_frame(item) is item else None
    cut = {name: policy.cut_frame({name: value}) for name, value in item.items() if policy.suspects({name: value})}
    changed = {name: new for name, new in cut.items() if rest(new).get(name) is not item[name]}
    if not changed:
        return item
    new = {name: value for name, value in item.items() if name not in changed}
    for name, wrapped in changed.items():
        if (value := rest(wrapped).get(name)) and not (isinstance(wrapped, Gone) and name not in _BODIES):
            new[name] = value
        elif name in _BODIES and item.get("role") in ("system", "developer"):
            return None
        elif name in _BODIES:
            new[name] = {"assistant": UNKNOWN, "user": MASK}.get(item.get("role", ""), NOTHING_FOUND)
    return new


def _mended(turn: list[Item], kept: list[Item | None], *, is_latest: bool) -> list[Item]:
    """Servers refuse an id that they did not give to this very item, reasoning alone, and two turns of one side."""
    mended: list[Item] = []
    for old, new in zip(turn, kept, strict=True):
        if new is None or is_reasoning(new):
            continue
        if new.get("type") in ("message", "function_call", "custom_tool_call"):
            new = {name: value for name, value in new.items() if name != "id"} if "id" in new else new
        if mended and _is_plain_reply(mended[-1]) and new.get("role") == "assistant" and "type" not in new:
            said = [*_texts(mended.pop()["content"]), *_texts(new.get("content"))]
            new = new | {"content": "\n\n".join(filter(None, said))}
        mended.append(new if new != old else old)
    if is_latest and kept[-1] is None and mended and mended[-1].get("role") == "assistant":
        return mended if mended[-1].get("tool_calls") else mended[:-1]
    return mended


def _is_plain_reply(item: Item) -> bool:
    has_calls = item.get("tool_calls") or item.get("function_call")
    return item.get("role") == "assistant" and "type" not in item and not has_calls and bool(item.get("content"))


def _is_own(item: Item) -> bool:
    return str(item.get("id")).startswith(OWN_ID)


def _body(item: Item) -> object:
    return next((item[name] for name in _BODIES if name in item), None)


def _is_same(new: list[Any], old: list[Any]) -> bool:
    return len(new) == len(old) and all(one is other for one, other in zip(new, old, strict=True))
