"""Tells one record from a collection of them, whichever way an API lays its fields out."""

import re
from typing import Any

from unteach.values import fields

Record = dict[Any, Any]

_ABOUT_THE_SEARCH = re.compile(r"query|q|search\w*|\w*cursor|next\w*|page\w*|object|status|type|kind|table|collection")
_COUNT = re.compile(r"(?:total|num|n)?(?:results?|items?|match(?:es)?|hits?|records?|rows?)?(?:count|total|size)?")
_COUNTS_IN = ("meta", "metadata", "pagination", "page", "paging", "pageinfo")
_DETAIL = re.compile(r"^\d+[a-z]? \w[^.]*$|^\d{4}-\d\d-\d\d$|^\+?\d[\d ./-]{5,}$")


def as_one_record(value: Record | list[Any]) -> Record:
    """Fields that are each spelled out: `[["name", …]]`, `[{"key": "name", "value": …}]`, `{"Name": {"value": …}}`."""
    if isinstance(value, dict):
        return {name: each["value"] for name, each in value.items() if isinstance(each, dict) and "value" in each}
    pairs = [pair for pair in map(_as_a_pair, value) if pair]
    return record if len(pairs) == len(value) == len(record := dict(pairs)) else {}


def _as_a_pair(item: Any) -> tuple[str, Any] | None:
    if isinstance(item, dict) and "value" in item:
        item = [next((item[name] for name in ("key", "name", "field", "label") if name in item), None), item["value"]]
    return (item[0], item[1]) if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) else None


def says_more_than_a_search(record: Record) -> bool:
    said = (name for name, value in record.items() if value and isinstance(value, str | dict | list))
    return not all(_ABOUT_THE_SEARCH.fullmatch(plain) or plain in _COUNTS_IN for plain in map(fields.plain, said))


def holds_records(value: object) -> bool:
    inside = value.values() if isinstance(value, dict) else ()
    return fields.holds_records(value) or any(map(holds_records, inside))


def is_a_detail(cell: object) -> bool:
    """A number, a date or an address, as against one more name or file."""
    return not isinstance(cell, str | dict | list) or (isinstance(cell, str) and bool(_DETAIL.search(cell)))


def recounted(record: Record, kept: Record) -> Record:
    """A count of three over two results would show that someone is hidden."""
    lists = ((value, kept.get(name)) for name, value in record.items() if isinstance(value, list))
    now = {len(old): len(new) for old, new in lists if isinstance(new, list) and len(new) < len(old)}

    def corrected(counts: Record) -> Record:
        names = (name for name, value in counts.items() if type(value) is int and _COUNT.fullmatch(fields.plain(name)))
        return counts | {name: now.get(counts[name], counts[name]) for name in names}

    inner = {n: corrected(v) for n, v in kept.items() if isinstance(v, dict) and fields.plain(n) in _COUNTS_IN}
    return corrected(kept) | inner
