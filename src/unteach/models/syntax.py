"""Reads tool calls out of a model's text, in each family's syntax.

A syntax finds the calls that it can read. Whatever it cannot read stays in the content, where the audit still sees it.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple
from warnings import catch_warnings

from unteach.core.chat import Message, ToolCall, ToolSpec
from unteach.core.limits import too_deep


class ParsedCall(NamedTuple):
    """Tool calls, and the span of text that they were read from."""

    start: int
    end: int
    calls: list[ToolCall]


Syntax = Callable[[str, Sequence[ToolSpec]], Iterator[ParsedCall]]

_CALL_END = re.compile(r"\s*+</tool_call>")
_PYTHON_OPENING = re.compile(r"^[ \t]*+\[", re.M)
_PYTHON_NAME = re.compile(r"\s*+,?\s*+([^\s()\[\],]+)\(")
_PYTHON_KEY = re.compile(r"\s*+,?\s*+([^=(),\n\"]++)= *+")
_PYTHON_CLOSING = re.compile(r"\s*+,?\s*+\)")
_PYTHON_LIST_END = re.compile(r"\s*+\](?!\()")  # not a Markdown link
_PYTHON_VALUE_END = re.compile(r"[,)]")
_MAX_LITERAL_TRIES = 200


def json_at(text: str, start: int) -> tuple[Any, int]:
    """The JSON value that starts here and where it ends; None if there is none."""
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        json.dumps(value, ensure_ascii=False).encode()  # refuses half a surrogate pair, which no file could hold
    except (ValueError, RecursionError):
        return None, start
    return (None, start) if too_deep(value) else (value, end)


def _calls_in(value: Any, *, bare_name: bool = True) -> list[ToolCall]:
    calls = []
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict) or not isinstance(item.get("name"), str):
            return []
        arguments = item.get("arguments", item.get("parameters", {} if bare_name else None))
        if isinstance(arguments, str):
            arguments = json_at(arguments, 0)[0]
        if not isinstance(arguments, dict):
            return []
        calls.append(ToolCall(name=item["name"], arguments=arguments))
    return calls


def _json_between(text: str, opener: str, closer: str = "", *, bare_name: bool = True) -> Iterator[ParsedCall]:
    # Decoding from the opener, in place of cutting at the closer, lets an argument hold the closing tag.
    for match in re.finditer(opener, text):
        value, end = json_at(text, match.end())
        if calls := _calls_in(value, bare_name=bare_name):
            closing = re.compile(closer).match(text, end)
            yield ParsedCall(match.start(), closing.end() if closing else end, calls)


def hermes(text: str, _tools: Sequence[ToolSpec]) -> Iterator[ParsedCall]:
    """Qwen and Hermes: `<tool_call>{"name": ..., "arguments": ...}</tool_call>`."""
    return _json_between(text, r"<tool_call>\s*", r"\s*</tool_call>")


def llama3(text: str, tools: Sequence[ToolSpec]) -> Iterator[ParsedCall]:
    """Llama 3: a bare `{"name": ..., "parameters": ...}` that opens the reply, or follows a tag or another call."""
    yield from pythonic(text, tools)
    yield from _json_between(text, r"(?:\A|<\|python_tag\|>|(?<=\})(?:\s*+;)?)\s*+(?=\{)", bare_name=False)


def mistral(text: str, _tools: Sequence[ToolSpec]) -> Iterator[ParsedCall]:
    """Mistral: `[TOOL_CALLS][{...}]`, or the later `[TOOL_CALLS]name[ARGS]{...}`."""
    yield from _json_between(text, r"\[TOOL_CALLS\]\s*")
    for match in re.finditer(r"\[TOOL_CALLS\]\s*([^\s\[\]]+)(?:\[CALL_ID\]\w+)?\[ARGS\]\s*", text):
        arguments, end = json_at(text, match.end())
        if isinstance(arguments, dict):
            yield ParsedCall(match.start(), end, [ToolCall(name=match[1], arguments=arguments)])


def qwen_xml(text: str, tools: Sequence[ToolSpec]) -> Iterator[ParsedCall]:
    """Qwen3-Coder and later: `<function=name><parameter=key>value</parameter></function>`, typed by the schema."""
    schemas = {tool.name: tool.parameters.get("properties", {}) for tool in tools}
    for match in _elements(r"<tool_call>\s*+<function=([^<>\n]++)>(.*?)</function>", "</function>", text):
        arguments = {}
        for parameter in _elements(r"<parameter=([^<>\n]++)>\n?(.*?)\n?</parameter>", "</parameter>", match[2]):
            key, written = parameter.groups()
            schema = schemas.get(match[1], {}).get(key)
            value, end = json_at({"True": "true", "False": "false"}.get(written, written), 0)
            is_text = isinstance(schema, dict) and schema.get("type") == "string"
            arguments[key] = written if is_text or end != len(written) or not written else value
        closing = _CALL_END.match(text, match.end()) or match
        yield ParsedCall(match.start(), closing.end(), [ToolCall(name=match[1], arguments=arguments)])


def _elements(pattern: str, closer: str, text: str) -> Iterator[re.Match[str]]:
    # Only up to the last closer, or each opener of a model that repeats itself would search the rest in vain.
    return re.compile(pattern, re.S).finditer(text, 0, text.rfind(closer) + len(closer))


def pythonic(text: str, _tools: Sequence[ToolSpec]) -> Iterator[ParsedCall]:
    """The compact template, and Llama 3.2: `[name(key="value"), ...]`, at the start of a line."""
    for opening in _PYTHON_OPENING.finditer(text, 0, text.rfind("]") + 1):
        calls, position = [], opening.end()
        while (read := _python_call(text, position)) is not None:
            calls.append(read[0])
            position = read[1]
        if calls and (closing := _PYTHON_LIST_END.match(text, position)):
            yield ParsedCall(opening.start(), closing.end(), calls)


def _python_call(text: str, start: int) -> tuple[ToolCall, int] | None:
    # Not through `ast`: the names of tools and arguments need not be Python identifiers.
    if not (name := _PYTHON_NAME.match(text, start)):
        return None
    arguments, position = {}, name.end()
    while not (closing := _PYTHON_CLOSING.match(text, position)):
        if not (key := _PYTHON_KEY.match(text, position)):
            return None
        arguments[key[1].rstrip(" ")], position = _literal_at(text, key.end())
        if position == key.end():
            return None
    return ToolCall(name=name[1], arguments=arguments), closing.end()


def _literal_at(text: str, start: int) -> tuple[Any, int]:
    """A value written as JSON or as Python."""
    value, end = json_at(text, start)
    if end > start:
        return value, end
    for stop in islice(_PYTHON_VALUE_END.finditer(text, start), _MAX_LITERAL_TRIES):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), catch_warnings(action="ignore"):
            value, end = json_at(json.dumps(ast.literal_eval(text[start : stop.start()])), 0)
            return value, stop.start() if end else start
    return None, start


SYNTAXES: tuple[Syntax, ...] = (hermes, qwen_xml, mistral, pythonic, llama3)


def parse(text: str, syntax: Syntax, tools: Sequence[ToolSpec] = ()) -> Message:
    reasoning, text = _split_reasoning(text)
    kept, calls, position = [], [], 0
    for found in sorted(syntax(text, tools), key=lambda found: found.start):
        if found.start >= position:
            kept.append(text[position : found.start])
            calls += found.calls
            position = found.end
    content = "".join([*kept, text[position:]]).strip()
    return Message(role="assistant", content=content, reasoning=reasoning, calls=tuple(calls))


def parse_any(text: str) -> Message:
    """For text from a model whose template is not known."""
    messages = [parse(text, syntax) for syntax in SYNTAXES]
    return next((message for message in messages if message.calls), messages[0])


def _split_reasoning(text: str) -> tuple[str, str]:
    for opener, closer in (("<think>", "</think>"), ("[THINK]", "[/THINK]")):
        if text.lstrip().startswith(opener):
            reasoning, _, rest = text.lstrip().removeprefix(opener).partition(closer)
            return reasoning.strip(), rest
    return "", text
