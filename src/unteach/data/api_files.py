"""Reads the files that describe APIs, in JSON or YAML: lists of tools, OpenAPI documents and API maps."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import yaml
from pydantic import ValidationError
from yaml.composer import Composer

from unteach.core.api_map import ApiMap, ToolMapping
from unteach.core.atomic import write_text
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError, error_summary, suggestion
from unteach.core.limits import MAX_NESTING, MAX_SCHEMA_NODES
from unteach.data.rows import Row, folded_keys, json_rows, pasted, read_text
from unteach.data.schemas import UNRESOLVED, JsonRefResolver, distinct_tools, listed_tools

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(?:\.\d+)?(?:[eE][-+]?\d{1,2})?", re.A)
_TEXT, _MERGE, _UNQUOTED = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge", "!unquoted"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_ALWAYS_WRITTEN = {"old", "new", "status", "reason", "arguments"}


def operations(document: dict[str, Any], resolver: JsonRefResolver) -> Iterator[tuple[ToolSpec, str]]:
    """Each OpenAPI operation as a tool, with its route."""
    if not str(document.get("openapi", "")).startswith("3"):
        raise BadInputError(f"{resolver.where}: only OpenAPI 3 can be read. Convert this document to OpenAPI 3.")
    for path, item in _object(document.get("paths"), "paths", resolver).items():
        if not path.startswith("/"):
            continue
        item = _object(item, path, resolver)
        item = resolver.resolved(item, document) if "$ref" in item else item
        for method in (key for key in item if key.casefold() in _METHODS):
            route = f"{method.upper()} {path}"
            operation = _object(item[method], route, resolver)
            listed = [
                *_list(item.get("parameters"), route, resolver),
                *_list(operation.get("parameters"), route, resolver),
            ]
            inputs = resolver.resolved({"listed": listed, "body": operation.get("requestBody")}, document)
            name = str(operation.get("operationId") or "").strip() or "_".join(re.findall(r"\w+", route.lower()))
            said = dict.fromkeys(
                str(operation[key]).strip() for key in ("summary", "description") if operation.get(key)
            )
            schema = _arguments(inputs["listed"], _object(inputs["body"], f"the body of {route}", resolver), resolver)
            yield ToolSpec(name=name, description="\n".join(said), parameters=schema), route


def _arguments(listed: list[Any], body: dict[str, Any], resolver: JsonRefResolver) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "properties": {}, "required": []}

    def add(name: str, place: str, field: Any, is_required: bool) -> None:
        name = f"{name}__{place}" if name in schema["properties"] else name
        schema["properties"][name] = _object(field if field is not True else None, name, resolver) | {"x-in": place}
        schema["required"] += [name] if is_required else []

    given = [_object(each, "a parameter", resolver) for each in listed]
    for (name, place), each in {(str(p["name"]), str(p.get("in"))): p for p in given if "name" in p}.items():
        field = _object(each.get("schema") or _content(each, resolver), name, resolver)
        about = {"description": each["description"]} if each.get("description") else {}
        add(name, place, field | about, bool(each.get("required")) or place == "path")
    content, kind = _merged(_content(body, resolver)), _media_type(body, resolver)
    place = "body" if "json" in kind else re.split(r"[/+-]", kind)[-1]
    if isinstance(fields := content.get("properties"), dict) and not content.keys() & {"oneOf", "anyOf"}:
        for name, field in fields.items():
            add(name, place, field, name in _list(content.get("required"), "required", resolver))
    elif content:
        add("body", place, content, bool(body.get("required")))
    unread = [each[UNRESOLVED] for each in (*given, body, content) if UNRESOLVED in each]
    return schema | ({UNRESOLVED: " ".join(unread)} if unread else {})


def _content(holder: dict[str, Any], resolver: JsonRefResolver) -> dict[str, Any]:
    kinds, kind = _object(holder.get("content"), "content", resolver), _media_type(holder, resolver)
    return _object(_object(kinds.get(kind), kind, resolver).get("schema"), "a schema", resolver)


def _media_type(holder: dict[str, Any], resolver: JsonRefResolver) -> str:
    kinds = _object(holder.get("content"), "content", resolver)
    return str(next((name for name in kinds if "json" in name), next(iter(kinds), "")))


def _merged(schema: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(parts := schema.get("allOf"), list):
        return schema
    whole = {key: value for key, value in schema.items() if key != "allOf"}
    for part in (_merged(each) for each in parts if isinstance(each, dict)):
        joined = {
            key: part[key] | whole[key] if kind is dict else part[key] + whole[key]
            for key, kind in (("properties", dict), ("required", list))
            if isinstance(part.get(key), kind) and isinstance(whole.get(key), kind)
        }
        whole = part | whole | joined
    return whole


def _object(value: Any, what: str, resolver: JsonRefResolver) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise BadInputError(f"{resolver.where}: {what} must be a JSON or YAML object. Correct the API description.")
    return value or {}


def _list(value: Any, what: str, resolver: JsonRefResolver) -> list[Any]:
    if value is not None and not isinstance(value, list | bool):
        raise BadInputError(f"{resolver.where}: a list is expected in {what}. Correct the API description.")
    return value if isinstance(value, list) else []


@dataclass(frozen=True)
class ApiVersion:
    """One version of an API."""

    tools: Sequence[ToolSpec]
    resolved: dict[str, ToolSpec]
    """The tools by name, with their references resolved."""
    routes: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, tools: Sequence[ToolSpec], where: str = "The tools") -> Self:
        resolver = JsonRefResolver(where)
        resolved = {
            tool.name: tool.model_copy(update={"parameters": resolver.resolved(tool.parameters, tool.parameters)})
            for tool in distinct_tools(tools, where)
        }
        return cls(tools, resolved, warnings=tuple(resolver.warnings))


def read_api(path: Path) -> ApiVersion:
    rows = document_rows(read_text(path), path)
    document = rows[0][1] if len(rows) == 1 else None
    if not isinstance(document, dict) or not document.keys() & {"openapi", "swagger"}:
        return ApiVersion.of(listed_tools(rows, path), str(path))
    found = list(operations(document, resolver := JsonRefResolver(str(path))))
    tools = listed_tools([], path) if not found else distinct_tools([tool for tool, _ in found], str(path))
    routes = {tool.name: route for tool, route in found}
    return ApiVersion(tools, {tool.name: tool for tool in tools}, routes, tuple(resolver.warnings))


def document_rows(text: str, path: Path) -> list[Row]:
    is_json = path.suffix.casefold() in (".json", ".jsonl", ".ndjson") or (
        not is_yaml(path) and text.lstrip()[:1] in "[{"
    )
    if is_json:
        return list(json_rows(text, path))
    value = yaml_value(text, path)
    return [(1, each) for each in (value if isinstance(value, list) else [value]) if each is not None]


def is_yaml(path: Path) -> bool:
    return path.suffix.casefold() in (".yaml", ".yml")


def yaml_value(text: str, path: Path) -> Any:
    try:
        documents = [each for each in yaml.load_all(text, _JsonLoader) if each is not None]
    except yaml.YAMLError as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        cause = getattr(error, "problem", None) or getattr(error, "reason", "")
        hint = pasted(text) or (
            " Indent the YAML file with spaces, not tabs." if re.search(r"^ *\t", text, re.M) else ""
        )
        raise BadInputError(f"{path}{line}: cannot be read as YAML ({cause}).{hint}") from None
    if len(documents) > 1:
        raise BadInputError(f"{path} holds several YAML documents. Give a file that holds only one.")
    return documents[0] if documents else None


class _LimitedComposer(Composer):
    """Refuses a document that is too deep or too large once its aliases are expanded. The C composer has no limits."""

    extents: dict[Any, tuple[int, int]]
    """The size and the height of each finished collection."""

    def __init__(self: Any, text: str) -> None:
        _SafeLoader.__init__(self, text)
        self.anchors, self.depth, self.extents = {}, 0, {}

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


def read_map(path: Path) -> ApiMap:
    rows = document_rows(text := read_text(path), path)
    values = folded_keys(rows[0][1], "an API map", str(path)) if len(rows) == 1 else {}
    if values.get("format_version", 1) != 1:
        raise BadInputError(f"{path} has format_version {values['format_version']!r}; this Unteach reads version 1.")
    if not isinstance(listed := values.get("tools"), list):
        raise BadInputError(f"{path} is not an API map: it has no list of `tools`. `unteach adapt` writes one.")
    entries: dict[str, ToolMapping] = {}
    for number, value in enumerate(listed, 1):
        row = folded_keys(value, "an entry", f"{path}, entry {number}")
        if isinstance(entry := _entry(row), str) or entry.old in entries:
            fault = (
                entry if isinstance(entry, str) else f"the tool {entry.old!r} has two entries in the API map. Keep one."
            )
            raise BadInputError(f"{path}, {_place(text, row.get('old'), number)}: {fault}")
        entries[entry.old] = entry
    values.pop("breaking", None)  # of `adapt --json`, whose output serves as a map too
    try:
        return ApiMap.model_validate(values | {"tools": tuple(entries.values())})
    except ValidationError as error:
        raise BadInputError(f"{path}: {error_summary(error)}.") from None


def write_map(mapped: ApiMap, path: Path) -> None:
    values = mapped.model_dump(mode="json") | {"tools": [_row(entry) for entry in mapped.tools]}
    if is_yaml(path):
        write_text(path, yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120))
    else:
        write_text(path, json.dumps(values, indent=2, ensure_ascii=False) + "\n")


class _Dumper(yaml.SafeDumper):
    """Quotes text such as `1e3`, which YAML 1.2 reads as a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[\d.]+[eE][-+]?\d+$"), list("-0123456789"))


def _entry(row: dict[str, Any]) -> ToolMapping | str:
    """The entry, or a sentence on what is wrong with the row."""
    known = ToolMapping.model_fields
    if unknown := next((key for key in row if key not in known), None):
        return f"the key {unknown!r} is not known in an entry.{suggestion(unknown, known)}"
    try:
        return ToolMapping.model_validate({key: value for key, value in row.items() if value is not None})
    except ValidationError as error:
        return f"{error_summary(error)}."


def _row(entry: ToolMapping) -> dict[str, Any]:
    given = entry.model_dump(mode="json", exclude_defaults=True)
    shown = _ALWAYS_WRITTEN | ({"accepted"} if entry.status == "review" else set())
    return {
        key: given.get(key, value) for key, value in entry.model_dump(mode="json").items() if key in {*shown, *given}
    }


def _place(text: str, old: object, number: int) -> str:
    starts = [found.start() for found in re.finditer(rf"\bold\W+{re.escape(str(old))}(?![\w.-])", text, re.I)]
    return f"line {text.count(chr(10), 0, starts[-1]) + 1}" if starts else f"entry {number}"
