"""JSON that is written back as it was read: the same numbers, indentation and escaping."""

import json
import re
from dataclasses import dataclass
from typing import Any

from unteach.core.errors import UnreadableError
from unteach.core.limits import MAX_NESTING, too_deep

_SPACE = re.compile(r"[\s\ufeff]*")


@dataclass(frozen=True)
class JsonDecimal:
    """A JSON number that is not whole. It is kept as written, since a float would round a long one."""

    text: str

    def __str__(self) -> str:
        return self.text


def parse(text: str) -> Any:
    """Raises `ValueError` for what is not JSON at all."""
    try:
        value = _DECODER.decode(text)
        if text.count("[") + text.count("{") > MAX_NESTING and too_deep(value):
            raise RecursionError
    except RecursionError:
        raise UnreadableError(f"is nested deeper than the limit of {MAX_NESTING}") from None
    return value


def parse_each(text: str) -> list[tuple[str, Any]]:
    """Parses consecutive JSON values. Each comes with its text, including the space after it."""
    found, start = [], 0
    try:
        while (at := _SPACE.match(text, start).end()) < len(text):  # type: ignore[union-attr]
            value, end = _DECODER.raw_decode(text, at)
            end = _SPACE.match(text, end).end()  # type: ignore[union-attr]
            if too_deep(value):
                raise RecursionError
            found.append((text[start:end], value))
            start = end
    except RecursionError:
        raise UnreadableError(f"is nested deeper than the limit of {MAX_NESTING}") from None
    return found


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise UnreadableError("has a JSON object with the same key twice, so rewriting it would lose a value")
    return value


_DECODER = json.JSONDecoder(
    parse_float=JsonDecimal, parse_constant=JsonDecimal, object_pairs_hook=_object, strict=False
)


def write_like(value: Any, original: str) -> str:
    body = original.strip()
    newline = "\r\n" if "\r\n" in body else "\n"
    indent = found[1] if (found := re.match(r"[\[{]\r?\n([ \t]*)", body)) else None
    space = " " if indent is not None or not re.search(r'(?<!\\)"[:,](?! )', body) else ""
    escaped = body.isascii() and "\\u" in body

    def written(item: Any, depth: int) -> str:
        if isinstance(item, JsonDecimal):
            return item.text
        if not isinstance(item, dict | list) or not item:
            return json.dumps(item, ensure_ascii=escaped or bool(re.search("[\ud800-\udfff]", str(item))))
        if isinstance(item, dict):
            parts = [f"{written(key, 0)}:{space}{written(each, depth + 1)}" for key, each in item.items()]
        else:
            parts = [written(each, depth + 1) for each in item]
        inner, outer = ("", "") if indent is None else (newline + indent * (depth + 1), newline + indent * depth)
        inside = ("," + (inner or space)).join(parts)
        return f"{{{inner}{inside}{outer}}}" if isinstance(item, dict) else f"[{inner}{inside}{outer}]"

    start = len(original) - len(original.lstrip())
    return original[:start] + written(value, 0) + original[start + len(body) :]


def compact(value: Any) -> str:
    """On one line."""
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode().decode()
    except (TypeError, UnicodeEncodeError):  # a fraction, or half of a surrogate pair
        return write_like(value, '{"":0}')
