"""The result of erasing a value of which nothing is left."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Removed:
    """Marks a value as removed. `rest` replaces it where some value must stay."""

    rest: Any
    is_theirs: bool = False
    """Whether the value is the subject's own record, and does not merely mention them."""


def emptied(value: Any) -> Any:
    """An empty value of the same type, or None."""
    return type(value)() if isinstance(value, str | bytes | list | dict) else None
