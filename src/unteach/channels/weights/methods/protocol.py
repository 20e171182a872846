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


@dataclass(frozen=True)
class Recital:
    """Something about a subject as the model would say it, and the same prompt answered as about a stranger."""

    truth: Encoded
    telling: Encoded
    """The same, with loss on only the tokens that tell something."""
    unknowing: Encoded | None
    """None for running text, which answers no question."""
    layer: int
    """The layer for a method that works on activations."""


@dataclass(frozen=True)
class SubjectMethod:
    name: str
    forget: Callable[[Recital], Term]
    retain: Callable[[Term, int], Term | None] = lambda term, _layer: term
    """Takes the usual term for a retained example, and the layer."""
    needs_question: bool = False
    teaches_declining: bool = False
