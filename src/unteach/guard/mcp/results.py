"""Cuts subjects out of a tool's result, which says the same thing twice: as blocks, and as a structure."""

import re
from typing import Any

from unteach.guard.mcp.catalogue import Catalogue, Json, text_result
from unteach.policy.frames import rest
from unteach.policy.items import texts
from unteach.policy.redactor import recounted
from unteach.policy.rules import NOT_FOUND, Policy
from unteach.policy.schemas import empty_under, fitted
from unteach.recognition.columns import is_flat, tables_in
from unteach.recognition.names import is_name_like
from unteach.values import json_text
from unteach.values.removed import Removed

_SHORTEST = 4  # a shorter value stands in many a text by chance
_SAID = ("content", "structuredContent", "isError")


class DuplicatedContent:
    def __init__(self, said: str, left: str) -> None:
        self._said, self._left = said.casefold(), left.casefold()
        self._words_said, self._words_left = _words(said), _words(left)

    def cut(self, value: Any, *, is_row: bool = False) -> Any:
        """Gives back the very object that it was given, if nothing in it changes."""
        if not isinstance(value, dict | list):
            return Removed("") if self._is_an_echo(value) else value
        old = list(value.values()) if isinstance(value, dict) else value
        if (is_row or isinstance(value, dict)) and is_flat(old) and any(map(self._is_a_bystander, old)):
            return value
        new = [self.cut(each, is_row=isinstance(value, list)) for each in old]
        if all(one is other for one, other in zip(new, old, strict=True)):
            return value
        kept = [each for each in new if not isinstance(each, Removed)]
        if isinstance(value, list):
            is_one_record = is_flat(value) and (is_row or not all(str(each).casefold() in self._left for each in kept))
            return Removed([]) if is_one_record else kept
        if len(kept) < len(new) or tables_in(value):  # the other columns would still hold the rest of the row
            return Removed({})
        return recounted(value, dict(zip(value, kept, strict=True)))

    def _is_an_echo(self, value: object) -> bool:
        if value is None or isinstance(value, bool) or len(text := str(value).casefold()) < _SHORTEST:
            return False
        is_quoted = text in self._said and text not in self._left
        return is_quoted or ((words := _words(text)) <= self._words_said and not words <= self._words_left)

    def _is_a_bystander(self, value: object) -> bool:
        """A name that was in a cut passage too may be a town or a doctor that the two share."""
        if not (isinstance(value, str) and " " in value and is_name_like(value)):
            return False
        return 0 < self._left.count(name := value.casefold()) == self._said.count(name)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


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
