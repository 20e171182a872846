"""Tool schemas in the OpenAI, MCP and Anthropic layouts, and calls checked against them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_NESTING, MAX_SCHEMA_NODES, MAX_TOOLS
from unteach.data.rows import Row, folded_keys, json_rows, read_text

UNRESOLVED, RECURSIVE = "x-unresolved", "x-recursive"

_MOST_FOR_ONE_TOOL = 20_000
_DATA = ("default", "const", "enum", "example", "examples")
_DEFINITIONS = ("$defs", "definitions")


@dataclass
class JsonRefResolver:
    """Inlines the `$ref`s of JSON Schemas, within limits, and keeps a warning for each that it cannot follow."""

    where: str
    warnings: dict[str, None] = field(default_factory=dict)
    _nodes: int = 0
    _allowed: int = 0

    def resolved(self, value: Any, root: Any) -> Any:
        self._allowed = self._nodes + _MOST_FOR_ONE_TOOL
        return self._walk(value, root, (), 0)

    def _walk(self, value: Any, root: Any, open_refs: tuple[str, ...], depth: int, *, has_names: bool = False) -> Any:
        """With `has_names`, the value's keys are property names and not JSON Schema keywords."""
        self._nodes += 1
        if self._nodes > MAX_SCHEMA_NODES:
            raise BadInputError(
                f"{self.where}: the tool schemas' $ref references expand past the limit of {MAX_SCHEMA_NODES:,} "
                "values. Give a file with fewer tools."
            )
        if isinstance(value, list):
            return [self._walk(each, root, open_refs, depth + 1) for each in value]
        if not isinstance(value, dict):
            return value
        if has_names:
            return {key: self._walk(each, root, open_refs, depth + 1) for key, each in value.items()}
        own = {
            key: each if key in _DATA else self._walk(each, root, open_refs, depth + 1, has_names=key == "properties")
            for key, each in value.items()
            if key != "$ref" and key not in _DEFINITIONS
        }
        return self._followed(value["$ref"], root, open_refs, depth) | own if "$ref" in value else own

    def _followed(self, reference: Any, root: Any, open_refs: tuple[str, ...], depth: int) -> dict[str, Any]:
        if not isinstance(reference, str) or not reference.startswith("#"):
            # An address may hold a password or a key.
            shown = str(reference).partition("?")[0].rpartition("@")[2]
            return self._unresolved(shown, "is to another document, which is never fetched")
        if reference in open_refs:
            self.warnings[
                f"{self.where}: the reference {reference} is a cycle: the schema contains itself. "
                "Only its first level is compared."
            ] = None
            return {RECURSIVE: True}
        if depth > MAX_NESTING // 2 or self._nodes > self._allowed:
            return self._unresolved(reference, "expands too far to be followed")
        if not isinstance(target := _pointed_to(reference, root), dict):
            return self._unresolved(reference, "points to nothing")
        found: dict[str, Any] = self._walk(target, root, (*open_refs, reference), depth + 1)
        return found

    def _unresolved(self, reference: str, why: str) -> dict[str, Any]:
        self.warnings[f"{self.where}: the reference {reference} {why}. That part of the schema is not compared."] = None
        return {UNRESOLVED: reference}


def _pointed_to(reference: str, root: Any) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        return None
    for part in reference.split("/")[1:]:
        key = unquote(part).replace("~1", "/").replace("~0", "~")
        places = {str(at): item for at, item in enumerate(root)} if isinstance(root, list) else root
        root = places.get(key) if isinstance(places, dict) else None
    return root


def read_schemas(path: Path) -> tuple[ToolSpec, ...]:
    return listed_tools(json_rows(read_text(path), path), path)


def listed_tools(rows: Iterable[Row], path: Path) -> tuple[ToolSpec, ...]:
    tools: list[ToolSpec] = []
    goes_on_after = ""
    for line, value in rows:
        where = f"{path}, line {line}"
        row = folded_keys(value, "a tool", where)
        if "result" in row:
            row = folded_keys(row["result"], "result", where)
        listed = row.get("tools", row.get("functions", [row]))
        tools += tool_specs(listed, where)
        goes_on_after = where if row.get("nextcursor") or row.get("next_cursor") else ""
    if goes_on_after:
        raise BadInputError(
            f"{goes_on_after}: the list of tools is incomplete, since this page has a nextCursor. "
            "Add the later pages, each on a line of its own."
        )
    if not tools:
        raise BadInputError(f"{path} lists no tools. Give a file with the tools' JSON schemas.")
    return distinct_tools(tools, str(path))


def tool_specs(values: Any, where: str) -> tuple[ToolSpec, ...]:
    if not isinstance(values, list):
        raise BadInputError(f"{where}: tools must be a list, with one schema for each tool.")
    return distinct_tools([_tool_spec(value, where) for value in values], where)


def distinct_tools(tools: Sequence[ToolSpec], where: str) -> tuple[ToolSpec, ...]:
    if len(tools) > MAX_TOOLS:
        raise BadInputError(f"{where}: more tools than the limit of {MAX_TOOLS:,}. List fewer tools.")
    if twice := [name for name, count in Counter(tool.name for tool in tools).items() if count > 1]:
        raise BadInputError(f"{where}: two tools are named {twice[0]!r}. Rename or remove one.")
    return tuple(tools)


def _tool_spec(value: Any, where: str) -> ToolSpec:
    row = outer = folded_keys(value, "a tool", where)
    if "function" in row:
        row = folded_keys(row["function"], "a tool's function", where)
    name = row.get("name")
    if not isinstance(name, str) or not name.strip():
        raise BadInputError(f"{where}: a tool has no name. Add `name` to the tool's schema.")
    schema = row.get("parameters") or row.get("inputschema") or row.get("input_schema") or {"type": "object"}
    if not isinstance(schema, dict) or not isinstance(schema.get("properties", {}), dict):
        raise BadInputError(
            f"{where}: the parameters of {name!r} are not a JSON Schema object. Correct that tool's schema."
        )
    schema = schema | {"properties": schema.get("properties", {})}
    about, category = (str(row.get(key) or outer.get(key) or "") for key in ("description", "category"))
    return ToolSpec(name=name.strip(), description=about, parameters=schema, category=category.strip())


def spec_from_call(call: ToolCall) -> ToolSpec:
    """A minimal schema for a tool that is called but nowhere documented."""
    kinds = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    properties = {key: {"type": kinds.get(type(value), "string")} for key, value in call.arguments.items()}
    return ToolSpec(name=call.name, parameters={"type": "object", "properties": properties, "required": [*properties]})


def fits(arguments: dict[str, Any], tool: ToolSpec) -> bool:
    """Whether the schema accepts these arguments and names each of them."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = validator_for(tool.parameters, default=Draft202012Validator)
    try:
        validator.check_schema(tool.parameters)
        # An empty registry keeps a remote reference from being fetched.
        valid = validator(tool.parameters, registry=Registry()).is_valid(arguments)
    except (SchemaError, Unresolvable, RecursionError) as error:
        cause = error.message if isinstance(error, SchemaError) else "a reference cannot be resolved"
        raise BadInputError(
            f"The schema of {tool.name!r} is not usable: {cause}. Correct that tool's JSON Schema."
        ) from None
    is_open = bool(tool.parameters.get("additionalProperties"))
    return valid and (is_open or arguments.keys() <= tool.parameters.get("properties", {}).keys())
