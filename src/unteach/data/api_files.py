"""One version of an API from a file: MCP or OpenAI tools, or OpenAPI; in JSON or YAML."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError
from unteach.data.rows import Row, json_rows, read_text
from unteach.data.schemas import UNRESOLVED, ReferenceResolver, distinct_tools, listed_tools
from unteach.data.yaml_text import yaml_value

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")


def operations(document: dict[str, Any], resolver: ReferenceResolver) -> Iterator[tuple[ToolSpec, str]]:
    """Each with its route."""
    if not str(document.get("openapi", "")).startswith("3"):
        raise BadInputError(f"{resolver.where}: only OpenAPI 3 is read. Convert this document to it.")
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


def _arguments(listed: list[Any], body: dict[str, Any], resolver: ReferenceResolver) -> dict[str, Any]:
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


def _content(holder: dict[str, Any], resolver: ReferenceResolver) -> dict[str, Any]:
    kinds, kind = _object(holder.get("content"), "content", resolver), _media_type(holder, resolver)
    return _object(_object(kinds.get(kind), kind, resolver).get("schema"), "a schema", resolver)


def _media_type(holder: dict[str, Any], resolver: ReferenceResolver) -> str:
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


def _object(value: Any, what: str, resolver: ReferenceResolver) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise BadInputError(f"{resolver.where}: {what} must be an object.")
    return value or {}


def _list(value: Any, what: str, resolver: ReferenceResolver) -> list[Any]:
    if value is not None and not isinstance(value, list | bool):
        raise BadInputError(f"{resolver.where}: a list is expected in {what}.")
    return value if isinstance(value, list) else []


@dataclass(frozen=True)
class Api:
    tools: Sequence[ToolSpec]
    resolved: dict[str, ToolSpec]
    """The same by name, with their references followed."""
    routes: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, tools: Sequence[ToolSpec], where: str = "The tools") -> Self:
        resolver = ReferenceResolver(where)
        resolved = {
            tool.name: tool.model_copy(update={"parameters": resolver.resolved(tool.parameters, tool.parameters)})
            for tool in distinct_tools(tools, where)
        }
        return cls(tools, resolved, warnings=tuple(resolver.warnings))


def read_api(path: Path) -> Api:
    rows = document_rows(read_text(path), path)
    document = rows[0][1] if len(rows) == 1 else None
    if not isinstance(document, dict) or not document.keys() & {"openapi", "swagger"}:
        return Api.of(listed_tools(rows, path), str(path))
    found = list(operations(document, resolver := ReferenceResolver(str(path))))
    tools = listed_tools([], path) if not found else distinct_tools([tool for tool, _ in found], str(path))
    routes = {tool.name: route for tool, route in found}
    return Api(tools, {tool.name: tool for tool in tools}, routes, tuple(resolver.warnings))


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
