"""YAML as JSON's values. Keys are text, `no` and dates stay text, and aliases cannot multiply past a limit."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_NESTING, MAX_SCHEMA_NODES
from unteach.data.rows import pasted

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(?:\.\d+)?(?:[eE][-+]?\d{1,2})?")


def yaml_value(text: str, path: Path) -> Any:
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    reader = _Reader(events, path)
    try:
        documents = [reader.value(next(events), 0) for each in events if isinstance(each, yaml.DocumentStartEvent)]
    except yaml.YAMLError as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise BadInputError(f"{path}{line}: not valid YAML ({cause}).{pasted(text)}") from None
    if len(found := [each for each in documents if each is not None]) > 1:
        raise BadInputError(f"{path} holds several YAML documents. Give one.")
    return found[0] if found else None


class _Reader:
    def __init__(self, events: Iterator[Any], path: Path) -> None:
        self._events, self._path = events, path
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._nodes = self._deepest = 0

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._bad(event, f"the alias {event.anchor} is not defined, or holds itself")
            value, nodes, height = self._anchors[event.anchor]
            self._count(event, nodes, depth + height)
            return value
        nodes, deepest, self._deepest = self._nodes, self._deepest, depth
        self._count(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _plain(event.value) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(each, depth + 1) for each in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._nodes - nodes, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key in self._until(yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._bad(key, "a key must be text")
            if key.value in own:
                raise self._bad(key, f"the key {key.value!r} appears twice")
            value = self.value(next(self._events), depth)
            sources = value if isinstance(value, list) else [value]
            if key.value == "<<" and all(isinstance(each, dict) for each in sources):
                merged = {name: item for each in reversed(sources) for name, item in each.items()}
            else:
                own[key.value] = value
        return merged | own

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _count(self, event: Any, nodes: int, depth: int) -> None:
        self._nodes, self._deepest = self._nodes + nodes, max(self._deepest, depth)
        if depth > MAX_NESTING:
            raise self._bad(event, f"nested deeper than the limit of {MAX_NESTING}")
        if self._nodes > MAX_SCHEMA_NODES:
            raise self._bad(event, f"more values than the limit of {MAX_SCHEMA_NODES:,}")

    def _bad(self, event: Any, cause: str) -> BadInputError:
        return BadInputError(f"{self._path}, line {event.start_mark.line + 1}: {cause}.")


def _plain(text: str) -> Any:
    return json.loads(text) if _NUMBER.fullmatch(text) else _WORDS.get(text.casefold(), text)
