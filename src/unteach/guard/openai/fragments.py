"""Puts the fragments of a streamed chat message together, as a client does."""

from typing import Any

from unteach.guard.openai.requests import Json

_SAID_ONCE = ("id", "type", "role", "format")


def merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        old = whole.get(name)
        if isinstance(old, str) and isinstance(value, str):
            is_repeated = (old and name in _SAID_ONCE) or (name == "name" and value == old)
            whole[name] = old if is_repeated else old + value
        elif isinstance(value, dict):
            whole[name] = old if isinstance(old, dict) else {}
            merge(whole[name], value)
        elif isinstance(value, list) or (isinstance(old, list) and isinstance(value, str)):
            whole[name] = _as_parts(old)
            for item in _as_parts(value):
                _merge_item(whole[name], item)
        elif value is not None or name not in whole:
            whole[name] = value


def _as_parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [{"type": "text", "text": value}] if value else []


def _merge_item(items: list[Any], item: Any) -> None:
    if not isinstance(item, dict):
        items.append(item)
        return
    earlier = (old for old in reversed(items if "index" in item else items[-1:]) if isinstance(old, dict))
    old = next((old for old in earlier if old.get("index") == item.get("index")), None)
    if old is None or not _continues(old, item):
        items.append(old := {})
    merge(old, item)


def _continues(old: Json, item: Json) -> bool:
    if item.get("type") and old.get("type") not in (None, item["type"]):
        return False
    if not isinstance(item.get("function"), dict):
        return "index" in item or "text" in item or "thinking" in item
    # Some servers give every call the same index, or none; others give each fragment a new id.
    is_named_again = item["function"].get("name") and (old.get("function") or {}).get("name")
    return not is_named_again or ("index" in item and item.get("id") in (None, "", old.get("id")))
