"""Cuts subjects out of a tool's result, which says the same thing twice: as blocks, and as a structure."""

from typing import Any

from unteach.guard.mcp.catalogue import Catalogue, Json, text_result
from unteach.guard.mcp.echoes import DuplicatedContent
from unteach.policy.frames import rest
from unteach.policy.items import texts
from unteach.policy.rules import NOT_FOUND, Policy
from unteach.policy.schemas import empty_under, fitted
from unteach.values import json_text
from unteach.values.gone import Removed

_SAID = ("content", "structuredContent", "isError")


def is_tool_result(result: object) -> bool:
    return isinstance(result, dict) and isinstance(result.get("content"), list) and "role" not in result


def run_together(result: Json) -> list[str]:
    """A host shows the blocks one after another, so a name may be split between two."""
    said = texts(result["content"])
    return ["".join(said), " ".join(said)] if len(said) > 1 else []


def cut_result(result: Json, tool: str, catalogue: Catalogue, policy: Policy) -> Json:
    others = {name: value for name, value in result.items() if name not in _SAID}
    new_others: Json = rest(policy.cut_frame(others))
    schema = catalogue.schema_of(tool)
    blocks, structure = result["content"], result.get("structuredContent")
    new_blocks = _cut_blocks(blocks, policy)
    is_repeated = new_blocks is blocks and structure == {"result": "".join(texts(blocks))}  # as the official SDKs do
    new_structure = structure if is_repeated else policy.cut_data(structure)
    if new_blocks is blocks and new_structure is structure:
        return result if new_others is others else new_others | {n: result[n] for n in _SAID if n in result}
    names_nobody = new_structure is structure
    if names_nobody and new_blocks:
        new_structure = DuplicatedContent(*("\n".join(texts(each)) for each in (blocks, new_blocks))).cut(structure)
    if new_structure is not structure:
        new_structure = fitted(new_structure, structure, schema)
    if isinstance(new_structure, Removed):
        # Blocks that do not name the subject, beside a structure that is all theirs, are about them too.
        is_mixed = new_blocks is not blocks and new_blocks and not new_structure.is_theirs
        new_structure = (
            (empty_under(schema, "\n".join(texts(new_blocks))) if schema else None) if is_mixed else Removed({})
        )
    elif new_structure is not structure and (new_blocks is blocks or not new_blocks):
        new_blocks = text_result(json_text.compact(new_structure))["content"]
    if isinstance(new_structure, Removed) or not new_blocks or (_says_nothing(new_structure) and not names_nobody):
        absent = (
            text_result(NOT_FOUND, is_error=True)
            if result.get("isError")
            else catalogue.absent(tool, policy, was_called=True)
        )
        return {name: value for name, value in new_others.items() if name in ("resultType", "_meta")} | absent
    kept = {name: result[name] for name in ("isError",) if name in result} | {"content": new_blocks}
    return new_others | kept | ({} if new_structure is None else {"structuredContent": new_structure})


def _cut_blocks(blocks: list[Any], policy: Policy) -> list[Any]:
    new: list[Any] = rest(policy.cut_frame(blocks))
    is_one_record = len(said := texts(blocks)) > 1 and isinstance(policy.cut_data(said), Removed)
    if is_one_record or any(map(policy.mentions, run_together({"content": new}))):
        return []
    return new


def _says_nothing(structure: Any) -> bool:
    return isinstance(structure, dict) and list(structure.values()) == [[]]
