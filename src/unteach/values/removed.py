"""What a cut gives for a value of which nothing is left."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Removed:
    """The whole value goes. `rest` stands in for it where something has to."""

    rest: Any
    is_theirs: bool = False
    """The subject owns it or is it, as against being mentioned in it."""


def emptied(value: Any) -> Any:
    """An empty value of the same type, or None."""
    return type(value)() if isinstance(value, str | bytes | list | dict) else None
