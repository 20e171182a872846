"""Stops a later write from putting a subject back into memory."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from unteach.core.errors import UnfinishedError, UnreadableError
from unteach.core.limits import BoundedDict
from unteach.policy.live import LivePolicy
from unteach.recognition.eraser import RecordEraser

_MOST_REMEMBERED = 10_000
_WAIT_SECONDS = 1.0


class WriteFilter:
    """Cuts from each write to a memory store what an erasure would have removed from it afterwards."""

    def __init__(self, live: LivePolicy) -> None:
        self._live, self._lock = live, threading.Condition()
        self._dropped_calls = BoundedDict[object, set[str]](_MOST_REMEMBERED)
        """The removed calls of each thread. Their results are written later, and need not name the subject."""
        self._checked = BoundedDict[object, None](_MOST_REMEMBERED)
        self._owners = BoundedDict[object, tuple[str, ...]](_MOST_REMEMBERED)

    def is_owned(self, ids: Iterable[str], thread: object = None) -> bool:
        """Whether a subject owns the write. A thread's owner is remembered, since not every write states it."""
        ids = tuple(ids) or self._owners.get(thread, ())
        if thread is not None:
            self._owners[thread] = ids
        is_owned = bool(self._live.now().erasure_search.owning(ids))
        if is_owned:
            self._live.counts["changed"] += 1
            self._live.warn_once("The guard dropped a memory write for a user who is to be forgotten.")
        return is_owned

    @contextmanager
    def in_order(self, made: set[str], answered: set[str]) -> Iterator[None]:
        """Holds back the write of a call's result until the call has been checked: LangGraph's threads may swap them.

        The wait is bounded, since the call may be one that an earlier process stored.
        """
        with self._lock:
            if self._live.now().subjects and not _is_in_a_loop():  # a loop's tasks start in order
                self._lock.wait_for(lambda: all(call in self._checked for call in answered - made), _WAIT_SECONDS)
            yield
            for call in made | answered:
                self._checked[call] = None
            self._lock.notify_all()

    def cut(self, value: Any, cut: Callable[[Any, RecordEraser], Any], thread: object = None) -> Any:
        """Applies `cut`, which must return the very value if nothing in it changes."""
        with self._lock:
            if not (policy := self._live.now()).subjects:
                return value
            eraser = RecordEraser.of(policy.erasure_search, self._dropped_calls.get(thread, set()))
            try:
                new = cut(value, eraser)
            except UnreadableError as error:
                raise UnfinishedError(f"Unteach guard: a value was not saved to memory, because it {error}.") from None
            if eraser.dropped_calls:
                self._dropped_calls[thread] = eraser.dropped_calls
            self._live.counts["changed"] += new is not value
            return new


def _is_in_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
