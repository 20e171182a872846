"""Cuts subjects out of a tool's result, which may hold the same content twice: as text blocks and as a structure."""

import re
from typing import Any

from unteach.core.record import Json, are_same, without
from unteach.guard.mcp.catalogue import RESULT_FIELDS, ToolCatalogue, text_result
from unteach.policy.items import texts
from unteach.policy.redactor import recounted
from unteach.policy.rules import NOT_FOUND, GuardPolicy
from unteach.policy.schemas import empty_under, fitted
from unteach.recognition.columns import is_flat, tables_in
from unteach.recognition.names import is_name_like
from unteach.values import json_text
from unteach.values.removed import Removed

_SHORTEST = 4  # a shorter value stands in many a text by chance


class _DuplicatedContent:
    """Removes from a result's structure the values that repeat text which was cut from its blocks."""

    def __init__(self, before: str, after: str) -> None:
        self._before, self._after = before.casefold(), after.casefold()
        self._words_before, self._words_after = _words(before), _words(after)

    def cut(self, value: Any, *, is_row: bool = False) -> Any:
        """Returns the very value if nothing in it changes."""
        if not isinstance(value, dict | list):
            return Removed("") if self._repeats_cut_text(value) else value
        old = list(value.values()) if isinstance(value, dict) else value
        if (is_row or isinstance(value, dict)) and is_flat(old) and any(map(self._is_a_bystander, old)):
            return value
        new = [self.cut(each, is_row=isinstance(value, list)) for each in old]
        if are_same(new, old):
            return value
        kept = [each for each in new if not isinstance(each, Removed)]
        if isinstance(value, list):
            is_one_record = is_flat(value) and (is_row or not all(str(each).casefold() in self._after for each in kept))
            return Removed([]) if is_one_record else kept
        if len(kept) < len(new) or tables_in(value):  # the other columns would still hold the rest of the row
            return Removed({})
        return recounted(value, dict(zip(value, kept, strict=True)))

    def _repeats_cut_text(self, value: object) -> bool:
        if value is None or isinstance(value, bool) or len(text := str(value).casefold()) < _SHORTEST:
            return False
        is_quoted = text in self._before and text not in self._after
        return is_quoted or ((words := _words(text)) <= self._words_before and not words <= self._words_after)

    def _is_a_bystander(self, value: object) -> bool:
        """Whether the value is a name found only in kept text. One that was cut too may be a shared doctor, say."""
        if not (isinstance(value, str) and " " in value and is_name_like(value)):
            return False
        return 0 < self._after.count(name := value.casefold()) == self._before.count(name)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def is_tool_result(result: object) -> bool:
    return isinstance(result, dict) and isinstance(result.get("content"), list) and "role" not in result


def run_together(result: Json) -> list[str]:
    """The blocks' texts joined, since a host shows them one after another, and a name may be split between two."""
    parts = texts(result["content"])
    return ["".join(parts), " ".join(parts)] if len(parts) > 1 else []


def cut_result(result: Json, tool: str, catalogue: ToolCatalogue, policy: GuardPolicy) -> Json:
    others = without(result, *RESULT_FIELDS)
    new_others: Json = policy.clean_message(others)
    schema = catalogue.schema_of(tool)
    blocks, structure = result["content"], result.get("structuredContent")
    new_blocks = _cut_blocks(blocks, policy)
    is_repeated = new_blocks is blocks and structure == {"result": "".join(texts(blocks))}  # as the official SDKs do
    new_structure = structure if is_repeated else policy.cut_data(structure)
    if new_blocks is blocks and new_structure is structure:
        return result if new_others is others else new_others | {n: result[n] for n in RESULT_FIELDS if n in result}
    names_nobody = new_structure is structure
    if names_nobody and new_blocks:
        new_structure = _DuplicatedContent(*("\n".join(texts(each)) for each in (blocks, new_blocks))).cut(structure)
    if new_structure is not structure:
        new_structure = fitted(new_structure, structure, schema)
    if isinstance(new_structure, Removed):
        # Blocks that do not name the subject, beside a structure that is all theirs, are about them too.
        if new_blocks is not blocks and new_blocks and not new_structure.is_theirs:
            new_structure = empty_under(schema, "\n".join(texts(new_blocks))) if schema else None
    elif new_structure is not structure and (new_blocks is blocks or not new_blocks):
        new_blocks = text_result(json_text.compact(new_structure))["content"]
    if isinstance(new_structure, Removed) or not new_blocks or (_says_nothing(new_structure) and not names_nobody):
        is_error = result.get("isError")
        absent = text_result(NOT_FOUND, is_error=True) if is_error else catalogue.absent(tool, policy, was_called=True)
        return {name: value for name, value in new_others.items() if name in ("resultType", "_meta")} | absent
    kept = {name: result[name] for name in ("isError",) if name in result} | {"content": new_blocks}
    return new_others | kept | ({} if new_structure is None else {"structuredContent": new_structure})


def _cut_blocks(blocks: list[Any], policy: GuardPolicy) -> list[Any]:
    new: list[Any] = policy.clean_message(blocks)
    is_one_record = len(parts := texts(blocks)) > 1 and isinstance(policy.cut_data(parts), Removed)
    if is_one_record or any(map(policy.mentions, run_together({"content": new}))):
        return []
    return new


def _says_nothing(structure: Any) -> bool:
    return isinstance(structure, dict) and list(structure.values()) == [[]]
