"""A stretch in which no weights change, so that a local model may keep what it has read from one call to the next."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Kept = TypeVar("Kept")

_held: ContextVar[dict[object, Any] | None] = ContextVar("held", default=None)


@contextmanager
def still_weights() -> Iterator[None]:
    token = _held.set({} if (outer := _held.get()) is None else outer)
    try:
        yield
    finally:
        _held.reset(token)


def kept_for(network: object, make: Callable[[], Kept]) -> Kept:
    """Outside such a stretch, it is made anew."""
    if (held := _held.get()) is None:
        return make()
    kept: Kept = held.get(network) or held.setdefault(network, make())
    return kept
