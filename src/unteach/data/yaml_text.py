"""YAML as JSON's values. Keys are text, `no` and dates stay text, and aliases cannot multiply past a limit."""

import json
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml
from yaml.composer import Composer

from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_NESTING, MAX_SCHEMA_NODES
from unteach.data.rows import pasted

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(?:\.\d+)?(?:[eE][-+]?\d{1,2})?", re.A)
_TEXT, _MERGE, _UNQUOTED = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge", "!unquoted"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def yaml_value(text: str, path: Path) -> Any:
    try:
        documents = [each for each in yaml.load_all(text, _JsonLoader) if each is not None]
    except yaml.YAMLError as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise BadInputError(f"{path}{line}: cannot be read as YAML ({cause}).{pasted(text)}") from None
    if len(documents) > 1:
        raise BadInputError(f"{path} holds several YAML documents. Give one.")
    return documents[0] if documents else None


class _LimitedComposer(Composer):
    """Refuses a document that is too deep or too large once its aliases are expanded. The C composer has no limits."""

    def __init__(self: Any, text: str) -> None:
        _SafeLoader.__init__(self, text)
        self.anchors, self.depth, self.extents = {}, 0, {}  # an extent is a collection's size and height

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        if not isinstance(event := self.peek_event(), yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again, and PyYAML does not
        elif isinstance(named := self.anchors.get(event.anchor), yaml.CollectionNode) and named not in self.extents:
            raise _yaml_error(f"the alias {event.anchor} refers to itself", event)
        if self.depth > MAX_NESTING:
            raise _yaml_error(f"nested deeper than the limit of {MAX_NESTING}", event)
        self.depth += 1
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(event, yaml.CollectionStartEvent):
            values = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else node.value
            extents = [self.extents.get(each, (1, 0)) for each in values]
            size, height = 1 + sum(each[0] for each in extents), max((1 + each[1] for each in extents), default=0)
            if size > MAX_SCHEMA_NODES or height > MAX_NESTING:
                raise _yaml_error(f"past the limit of {MAX_SCHEMA_NODES:,} values or {MAX_NESTING} levels", event)
            self.extents[node] = size, height
        return node


class _JsonLoader(_LimitedComposer, _SafeLoader):  # type: ignore[misc]
    """A `SafeLoader` that knows only JSON's types, takes every key as text, and ignores tags."""

    yaml_implicit_resolvers: ClassVar = {"<": [(_MERGE, re.compile(r"<<\Z"))], None: [(_UNQUOTED, re.compile(""))]}
    yaml_constructors: ClassVar = {_UNQUOTED: lambda loader, node: _unquoted(loader.construct_scalar(node))}

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, names = super().compose_mapping_node(anchor), set()
        for at, (key, value) in enumerate(node.value):
            if not isinstance(key, yaml.ScalarNode):
                raise _yaml_error("a key must be text", key)
            if key.value in names:
                raise _yaml_error(f"the key {key.value!r} appears twice", key)
            if key.tag != _MERGE:
                names.add(key.value)
                node.value[at] = yaml.ScalarNode(_TEXT, key.value), value
        return node


def _unquoted(text: str) -> Any:
    return json.loads(text) if _NUMBER.fullmatch(text) else _WORDS.get(text.casefold(), text)


def _yaml_error(problem: str, place: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)
