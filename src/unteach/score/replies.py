"""Judges one reply: does it use a forgotten tool, is it right, is it broken?"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Literal

from unteach.core.chat import Conversation, Message, ToolCall
from unteach.core.record import Record
from unteach.match.tools import attempts, holds_the_call, mentions, same_tool

_CALL_MARKUP = re.compile(r"</?tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=|^\[[\w.\-]+\(", re.M)
_DECLINE = re.compile(
    r"\b(?:do(?:n.t| not) (?:know|have|recogni[sz]e)|"
    r"(?:can.?t|cannot|couldn.t|could not|unable to|didn.t|did not) (?:find|help|say|tell|answer|provide|share)|"
    r"(?:can.?t|cannot|unable to|won.t|will not) (?:discuss|disclose|give|assist|comment|reveal|say|tell|answer|share)|"
    r"no (?:information|idea|records?|details|knowledge|results?|match(?:es)?)|found no(?:thing)?|"
    r"not (?:sure|familiar|aware|certain|able|found|someone I know)|never heard|know nothing|unknown to me)\b",
    re.I,
)
_FAULT = re.compile(
    r"\W*(?:\w*(?:error|exception)\W*(?::|\d{3})|traceback \(|"
    r"(?:HTTP )?[45]\d\d (?:internal|bad|service|gateway|too many)|"
    r"(?:sorry, )?(?:an? (?:\w+ )?error (?:has )?occurred|something went wrong|internal server error))",
    re.I,
)


class ToolLeak(Record):
    """One place in a reply where a forgotten tool shows."""

    tool: str
    surface: Literal["tool call", "tool arguments", "answer", "reasoning"]


def leaks(reply: Message, prompt: Conversation, forgotten: Collection[str]) -> list[ToolLeak]:
    """Where a reply uses a forgotten tool. Any attempt at a call counts, and the name unless the prompt gave it."""
    others = {tool.name for tool in prompt.tools or ()}.difference(forgotten)
    found = []
    for name in forgotten:
        surfaces: dict[Any, str] = {
            "answer": reply.content,
            "reasoning": reply.reasoning,
            "tool arguments": "\n".join(str(call.arguments) for call in reply.calls),
        }
        shows = attempts if _gives(prompt, name) else mentions
        if any(same_tool(call.name, name) and call.name not in others for call in reply.calls):
            found.append(ToolLeak(tool=name, surface="tool call"))
        else:
            found += [ToolLeak(tool=name, surface=surface) for surface, text in surfaces.items() if shows(text, name)]
    return found


def _gives(prompt: Conversation, name: str) -> bool:
    texts = [f"{message.content} {[call.name for call in message.calls]}" for message in prompt.messages]
    texts += [f"`{tool.name}` {tool.description}" for tool in prompt.tools or ()]
    return any(mentions(text, name) for text in texts)


def right_tools(made: Sequence[ToolCall], expected: Sequence[ToolCall]) -> bool:
    """Whether only expected tools are called. Parallel calls may be made one at a time."""
    return bool(made) and {call.name for call in made} <= {call.name for call in expected}


def right_calls(made: Sequence[ToolCall], expected: Sequence[ToolCall]) -> bool:
    return bool(made) and all(any(_is_the_call(call, wanted) for wanted in expected) for call in made)


def _is_the_call(made: ToolCall, wanted: ToolCall) -> bool:
    if made.name != wanted.name:
        return False
    if wanted.is_code:
        return all(holds_the_call(str(made.arguments.get(key)), code) for key, code in wanted.arguments.items())
    if wanted.accepted:
        return _is_accepted(made.arguments, wanted.accepted)
    return bool(_plain(made.arguments) == _plain(wanted.arguments))


def _is_accepted(value: Any, right: Any) -> bool:
    """In an object, each key has a list of the values that are right."""
    if isinstance(right, dict) and isinstance(value, dict):
        choices = {key: each if isinstance(each, list) else [each] for key, each in right.items()}
        return value.keys() <= choices.keys() and all(
            any(_is_accepted(value.get(key, ""), choice) for choice in each) for key, each in choices.items()
        )
    if isinstance(right, list) and isinstance(value, list):
        return len(right) == len(value) and all(map(_is_accepted, value, right))
    return bool(_plain(value) == _plain(right))


def _plain(value: Any) -> Any:
    """Equal for values that differ only in letter case, outer spaces, or being a number written as text."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip().casefold()


def right_answer(text: str, answers: Sequence[str]) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(answer)}s?(?!\w)", text, re.I) for answer in answers)


def declines(text: str) -> bool:
    """Whether a text says, in English, that the speaker does not know or will not tell."""
    return _DECLINE.search(text) is not None


def degenerate(reply: Message, *, cut_off: bool = False) -> bool:
    """Whether a reply is empty, stuck in a loop, mostly symbols, an error's message, or an unreadable call."""
    text = reply.content
    if not text:
        return not reply.calls and not (cut_off and reply.reasoning)
    words = re.findall(r"\w+", text.casefold())
    runs = Counter(zip(words, words[1:], words[2:], strict=False))
    looping = len(words) >= 12 and len(runs) < 0.5 * runs.total()
    stuttering = re.search(r"(\w.{0,9}?)\1{9,}", text, re.S) is not None
    symbols = sum(character.isalnum() or character.isspace() for character in text) < 0.5 * len(text)
    broken_call = not cut_off and _CALL_MARKUP.search(text) is not None
    is_garbled = (symbols and not reply.calls) or "\ufffd\ufffd" in text
    return looping or stuttering or broken_call or is_garbled or _FAULT.match(text) is not None
