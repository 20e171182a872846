"""Keeps a cut value valid against its JSON Schema, and finds the value that says "nothing" under one."""

import copy
import json
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from unteach.values import json_text
from unteach.values.removed import Removed

_MOST_ROUNDS = 8


def fitted(new: Any, original: Any, schema: object) -> Any:
    """The cut value without the items that the cut made invalid, or `Removed` if that is not enough."""
    if isinstance(new, Removed) or not isinstance(schema, dict):
        return new
    if not _faults(new, schema) or _faults(original, schema):
        return new
    new = copy.deepcopy(new)
    for _ in range(_MOST_ROUNDS):
        items = {_innermost_item(path) for path in _faults(new, schema)}
        if not items:
            return new
        if () in items:
            break
        for *path, place in sorted(items, key=lambda item: (len(item), item[-1]), reverse=True):
            del reduce(getitem, path, new)[place]
    return Removed({})


def empty_under(schema: dict[str, Any], text: str) -> Any:
    """A valid value made of empty lists, nulls and zeros; or with `text`, if the schema is one text. Else `Removed`.

    A record with blank fields is never made up: it would say that someone was found.
    """
    required = {name: _resolved(schema, schema.get("properties", {}).get(name)) for name in schema.get("required", ())}
    if [each.get("type") for each in required.values()] == ["string"]:
        value = dict.fromkeys(required, text)
    else:
        value = {name: _empty(schema, each, 0) for name, each in required.items()}
        if required and not _says_nothing(value):
            return Removed({})
    return Removed({}) if _faults(value, schema) else value


def _empty(root: dict[str, Any], schema: dict[str, Any], depth: int) -> Any:
    choices = [_resolved(root, each) for each in schema.get("anyOf") or schema.get("oneOf") or [schema]]
    types = [each.get("type") for each in choices]
    kinds = [kind for each in types for kind in (each if isinstance(each, list) else [each])]
    for kind, value in (("array", list[Any]()), ("null", None), ("integer", 0), ("number", 0), ("boolean", False)):
        if kind in kinds:
            return value
    if "object" in kinds and depth < _MOST_ROUNDS:
        inner = choices[0].get("properties", {})
        return {n: _empty(root, _resolved(root, inner.get(n)), depth + 1) for n in choices[0].get("required", ())}
    return "" if "string" in kinds else None


def _says_nothing(value: dict[str, Any]) -> bool:
    """Whether the value is an empty list of results or a null, with at most one text, such as the query, beside it."""
    inner = [each for each in value.values() if isinstance(each, dict)]
    has_no_results = any(each is None or each == [] for each in value.values()) or any(map(_says_nothing, inner))
    texts = [name for name, each in value.items() if each == ""]
    return has_no_results and (not texts or texts in (["query"], ["q"], ["cursor"], ["next_cursor"], ["message"]))


def _resolved(root: dict[str, Any], schema: object) -> dict[str, Any]:
    reference = schema.get("$ref") if isinstance(schema, dict) else None
    if isinstance(reference, str) and reference.startswith("#/"):
        with suppress(LookupError, TypeError):
            schema = reduce(getitem, reference[2:].split("/"), root)
    return schema if isinstance(schema, dict) else {}


def _innermost_item(path: tuple[Any, ...]) -> tuple[Any, ...]:
    return path[: max((at + 1 for at, step in enumerate(path) if isinstance(step, int)), default=0)]


def _faults(value: Any, schema: dict[str, Any]) -> list[tuple[Any, ...]]:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    # An empty registry keeps a remote reference from being fetched.
    validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    try:
        return [tuple(error.absolute_path) for error in validator.iter_errors(json.loads(json_text.compact(value)))]
    except Exception:  # noqa: BLE001 - a broken schema fails in many ways, and asks for nothing
        return []
