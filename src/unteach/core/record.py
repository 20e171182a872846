"""The base class of all records, the digest that keys them by content, and helpers for plain JSON objects."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

Json = dict[str, Any]


class Record(BaseModel):
    """An immutable pydantic model that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)


def digest(*parts: object) -> str:
    text = json.dumps(to_jsonable_python(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def without(record: Json, *names: str) -> Json:
    return {name: value for name, value in record.items() if name not in names}


def are_same(new: Sequence[Any], old: Sequence[Any]) -> bool:
    """Whether both hold the very same objects. A filter returns the object that it was given, to say "unchanged"."""
    return len(new) == len(old) and all(one is other for one, other in zip(new, old, strict=True))
