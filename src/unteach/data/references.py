"""Puts what a `$ref` points to in its place. Only references within the document are followed."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_NESTING, MAX_SCHEMA_NODES

UNRESOLVED, RECURSIVE = "x-unresolved", "x-recursive"

_MOST_FOR_ONE_TOOL = 20_000
_DATA = ("default", "const", "enum", "example", "examples")
_DEFINITIONS = ("$defs", "definitions")


@dataclass
class ReferenceResolver:
    where: str
    warnings: dict[str, None] = field(default_factory=dict)
    _nodes: int = 0
    _allowed: int = 0

    def resolved(self, value: Any, root: Any) -> Any:
        self._allowed = self._nodes + _MOST_FOR_ONE_TOOL
        return self._walk(value, root, (), 0)

    def _walk(self, value: Any, root: Any, open_refs: tuple[str, ...], depth: int, *, has_names: bool = False) -> Any:
        """Where a value `has_names`, its keys are the user's and not JSON Schema's."""
        self._nodes += 1
        if self._nodes > MAX_SCHEMA_NODES:
            raise BadInputError(f"{self.where}: its references expand past the limit of {MAX_SCHEMA_NODES:,} values.")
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
            return self._left(shown, "is to another document, which is never fetched")
        if reference in open_refs:
            self.warnings[f"{self.where}: the reference {reference} is a cycle. It is followed once."] = None
            return {RECURSIVE: True}
        if depth > MAX_NESTING // 2 or self._nodes > self._allowed:
            return self._left(reference, "expands too far to be followed")
        if not isinstance(target := _pointed_to(reference, root), dict):
            return self._left(reference, "points to nothing")
        found: dict[str, Any] = self._walk(target, root, (*open_refs, reference), depth + 1)
        return found

    def _left(self, reference: str, why: str) -> dict[str, Any]:
        self.warnings[f"{self.where}: the reference {reference} {why}. What it stands for is not compared."] = None
        return {UNRESOLVED: reference}


def _pointed_to(reference: str, root: Any) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        return None
    for part in reference.split("/")[1:]:
        key = unquote(part).replace("~1", "/").replace("~0", "~")
        places = {str(at): item for at, item in enumerate(root)} if isinstance(root, list) else root
        root = places.get(key) if isinstance(places, dict) else None
    return root
