"""Stops a late write from putting a subject back into memory. It leaves what an erasure would have left."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from unteach.core.errors import UnfinishedError, UnreadableError
from unteach.policy.live import LivePolicy
from unteach.recognition.eraser import RecordEraser

_MOST_REMEMBERED = 10_000
_WAIT_SECONDS = 1.0


class Writes:
    def __init__(self, live: LivePolicy) -> None:
        self._live, self._lock = live, threading.Condition()
        self._dropped_calls: dict[object, set[str]] = {}
        """For each thread. A call's result is written later than the call, and need not name the subject."""
        self._judged: dict[object, None] = {}
        self._owners: dict[object, tuple[str, ...]] = {}

    def is_owned(self, ids: Iterable[str], thread: object = None) -> bool:
        """Whether a subject owns the write. A thread's owner is remembered, since not every write states it."""
        ids = tuple(ids) or self._owners.get(thread, ())
        if thread is not None:
            _bounded(self._owners)[thread] = ids
        is_owned = bool(self._live.now().in_stores.owning(ids))
        if is_owned:
            self._live.counts["changed"] += 1
            self._live.warn_once("A write for a user who is to be forgotten was not stored.")
        return is_owned

    @contextmanager
    def in_order(self, made: set[str], answered: set[str]) -> Iterator[None]:
        """LangGraph writes from several threads, so a call's result can arrive before the call that condemns it.

        The wait is bounded, since the call may be one that an earlier process stored.
        """
        with self._lock:
            if self._live.now().subjects and not _is_in_a_loop():  # a loop's tasks start in order
                self._lock.wait_for(lambda: all(call in self._judged for call in answered - made), _WAIT_SECONDS)
            yield
            for call in made | answered:
                _bounded(self._judged)[call] = None
            self._lock.notify_all()

    def cut(self, value: Any, cut: Callable[[Any, RecordEraser], Any], thread: object = None) -> Any:
        """`cut` gives back the very value, if nothing in it changes."""
        with self._lock:
            if not (policy := self._live.now()).subjects:
                return value
            cutter = RecordEraser.of(policy.in_stores, self._dropped_calls.get(thread, set()))
            try:
                new = cut(value, cutter)
            except UnreadableError as error:
                raise UnfinishedError(f"Unteach guard: a value was not stored, because it {error}.") from None
            if cutter.dropped_calls:
                _bounded(self._dropped_calls)[thread] = cutter.dropped_calls
            self._live.counts["changed"] += new is not value
            return new


def _is_in_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _bounded(remembered: dict[object, Any]) -> dict[object, Any]:
    if len(remembered) > _MOST_REMEMBERED:
        remembered.pop(next(iter(remembered)), None)
    return remembered
