"""What a method is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from unteach.models.renderer import Encoded
from unteach.train.losses import Term


@dataclass(frozen=True)
class Contrast:
    """One prompt with two replies: the call from the data, and an answer that uses no tool."""

    call: Encoded
    tool_free: Encoded


@dataclass(frozen=True)
class Method:
    name: str
    forget: Callable[[Contrast], Term]
    retain: Callable[[Sequence[Encoded], Contrast | None], Term]
    """Takes the whole retained example, and its contrast if it has a call and `contrasts_retained` is set."""
    contrasts_retained: bool = False
