"""Whether every value that one schema took still means the same under another."""

import json
from typing import Any

from unteach.data.schemas import UNRESOLVED
from unteach.migrate.words import other_unit

Schema = dict[str, Any]

_CHOICES = ("anyOf", "oneOf")
_AT_LEAST = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_AT_MOST = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_EXACT = ("pattern", "format", "const", "multipleOf", "uniqueItems", "not", "if", "prefixItems", "x-in", UNRESOLVED)


def fields(schema: Any) -> dict[str, Schema]:
    listed = plain(schema).get("properties")
    return {name: plain(each) for name, each in listed.items()} if isinstance(listed, dict) else {}


def required(schema: Any) -> list[str]:
    names = plain(schema).get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def about(schema: Schema) -> str:
    return str(schema.get("description") or "")


def plain(schema: Any) -> Schema:
    """Without the wrapping that says "or null", or that holds one reference."""
    if not isinstance(schema, dict):
        return {}
    for key in (*_CHOICES, "allOf"):
        if isinstance(parts := schema.get(key), list):
            left = [each for each in parts if each != {"type": "null"}]
            if len(left) == 1:
                null = {"nullable": True} if len(parts) > 1 else {}
                return plain(left[0]) | null | {name: value for name, value in schema.items() if name != key}
    return schema


def narrowing(old: Any, new: Any) -> str | None:
    """What a caller of the old version may trip over, if anything."""
    if (old := plain(old)) == (new := plain(new)):
        return None
    if "default" in old and new.get("default", old["default"]) != old["default"]:
        return "has another default"
    if _takes_null(old) and not _takes_null(new) and new.get("type"):
        return "no longer takes null"
    if other_unit(about(old), about(new), is_strict=False):
        return "may have another unit"
    if closes(old, new):
        return "no longer takes further fields"
    before, after = _branches(old), _branches(new)
    if len(before) > 1 or len(after) > 1:
        fits = all(any(not narrowing(each, other) for other in after) for each in before)
        return None if fits else "no longer takes every form that it took"
    return _of_the_value(old, new) or _of_the_parts(old, new)


def closes(old: Schema, new: Schema) -> bool:
    was_open = old.get("additionalProperties", "properties" not in old) is not False
    return was_open and new.get("additionalProperties") is False


def _takes_null(schema: Schema) -> bool:
    return bool(schema.get("nullable")) or (isinstance(kinds := schema.get("type"), list) and "null" in kinds)


def _branches(schema: Schema) -> list[Any]:
    parts: list[Any] = next((schema[key] for key in _CHOICES if isinstance(schema.get(key), list)), [])
    return [each for each in parts if each != {"type": "null"}] or [schema]


def _of_the_value(old: Schema, new: Schema) -> str | None:
    before, after = _types(old), _types(new)
    if after and not (before and before <= after | ({"integer"} if "number" in after else set())):
        return "has another type"
    if isinstance(new.get("enum"), list):
        taken = old.get("enum") if isinstance(old.get("enum"), list) else None
        if taken is None or {*map(json.dumps, taken)} - {*map(json.dumps, new["enum"])}:
            return "takes fewer values"
    for key in (*_AT_LEAST, *_AT_MOST):
        sign = 1 if key in _AT_LEAST else -1
        if isinstance(new.get(key), int | float) and not (
            isinstance(old.get(key), int | float) and sign * new[key] <= sign * old[key]
        ):
            return f"has a tighter {key}"
    changed = [key for key in _EXACT if new.get(key) != old.get(key) and (key in new or key == UNRESOLVED)]
    names = {"x-in": "place in the request", UNRESOLVED: "reference, which was not followed"}
    return f"has another {names.get(changed[0], changed[0])}" if changed else None


def _of_the_parts(old: Schema, new: Schema) -> str | None:
    if "items" in new and (fault := narrowing(old.get("items"), new["items"])):
        return f"has items of which each {fault}"
    if isinstance(parts := new.get("allOf"), list) and parts != (earlier := old.get("allOf")):  # noqa: SIM102
        if not isinstance(earlier, list) or len(earlier) != len(parts) or any(map(narrowing, earlier, parts)):
            return "has other parts"
    before, after = fields(old), fields(new)
    if lost := [name for name in before if name not in after and "properties" in new]:
        return f"has lost its field {lost[0]}"
    if needed := [name for name in required(new) if name not in required(old)]:
        return f"now needs the field {needed[0]}"
    faults = ((name, narrowing(before[name], after[name])) for name in before if name in after)
    return next((f"has a field {name} that {fault}" for name, fault in faults if fault), None)


def _types(schema: Schema) -> set[str]:
    kinds = schema.get("type")
    return {str(each) for each in (kinds if isinstance(kinds, list) else [kinds]) if each not in (None, "null")}
