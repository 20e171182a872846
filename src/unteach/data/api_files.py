"""One version of an API from a file: MCP or OpenAI tools, or OpenAPI; in JSON or YAML."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from unteach.core.chat import ToolSpec
from unteach.data.openapi import operations
from unteach.data.references import ReferenceResolver
from unteach.data.rows import Row, json_rows
from unteach.data.schemas import distinct_tools, listed_tools
from unteach.data.text import read_text
from unteach.data.yaml_text import yaml_value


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
