"""What the readers of public data sets share."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string", "int": "integer", "bool": "boolean"}
_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object")


@dataclass(frozen=True)
class DatasetRecord:
    value: Any
    path: Path
    line: int

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"


class UnusableError(Exception):
    """Its text follows a count: "3 have no answer"."""


@dataclass(frozen=True)
class Unusable:
    where: str
    cause: str


Reader = Callable[[Sequence[DatasetRecord]], Iterable[Conversation | Unusable]]


def attempt(where: str, make: Callable[[], Conversation]) -> Conversation | Unusable:
    try:
        return make().model_copy(update={"source": where})
    except UnusableError as error:
        return Unusable(where, str(error))
    except (KeyError, IndexError, TypeError, AttributeError, ValueError):
        return Unusable(where, "lack a field, or have one of another type")


def each_one(
    records: Sequence[DatasetRecord], make: Callable[[DatasetRecord], Conversation]
) -> Iterator[Conversation | Unusable]:
    return (attempt(record.where, partial(make, record)) for record in records)


def asking(query: str, calls: Sequence[ToolCall], tools: Sequence[ToolSpec], *rest: Message) -> Conversation:
    if not query.strip():
        raise UnusableError("have no query")
    if not calls:
        raise UnusableError("call no tool")
    if not {call.name for turn in rest for call in turn.calls}.union(c.name for c in calls) <= {t.name for t in tools}:
        raise UnusableError("call a tool that is not documented")
    turns = Message(role="user", content=query.strip()), Message(role="assistant", calls=tuple(calls))
    return Conversation(messages=(*turns, *rest), tools=tuple({tool.name: tool for tool in tools}.values()))


def arguments_in(text: Any) -> dict[str, Any]:
    try:
        value = json.loads(text) if isinstance(text, str) else text
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise UnusableError("have arguments that are not a JSON object")
    return value


def json_type(name: Any) -> str:
    kind = _TYPES.get(str(name).lower(), str(name).lower())
    return kind if kind in _JSON_TYPES else "string"


def identifier(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text))
