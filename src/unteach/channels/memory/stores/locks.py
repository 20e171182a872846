"""Locks a store for one run at a time, and finds the other programs that have its files open.

Locks are taken on folders, never on files: a file is replaced by another, and closing any handle on a database would
drop this process's SQLite locks on it. A run locks the store's folder exclusively and every folder above it shared,
so it also meets a run that names a folder further up or down. The system frees the locks of a killed run.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil

from unteach.core import limits, progress
from unteach.core.errors import UnfinishedError

if sys.platform != "win32":  # Windows has no lock on a folder
    import fcntl

_POLL_SECONDS = 0.02


def open_files(*, writable_only: bool = False, others_only: bool = False) -> set[tuple[int, int]]:
    """The device and inode of each open file. A file that was renamed or replaced keeps them."""
    found = set()
    for process in psutil.process_iter():
        if others_only and process.pid == os.getpid():
            continue
        with suppress(psutil.Error, OSError):
            if (folder := Path(f"/proc/{process.pid}/fd")).is_dir():
                handles = [(fd, _lmode(fd) & 0o200) for fd in folder.iterdir()]
            else:
                handles = [(Path(file.path), True) for file in process.open_files()]
            found |= {identity(path) for path, is_writable in handles if is_writable or not writable_only}
    return found - {(0, 0)}


def closed_for_writing(paths: Sequence[Path]) -> list[Path]:
    """The paths that no program has open for writing, after a wait. A writer would miss a replaced file."""
    busy = set(paths)

    def all_seen_closed() -> bool:
        held = open_files(writable_only=True) if busy else set()
        busy.intersection_update([path for path in busy if identity(path) in held])
        return not busy

    wait_until(all_seen_closed)
    return [path for path in paths if path not in busy]


def identity(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError:
        return 0, 0
    return status.st_dev, status.st_ino


def _lmode(path: Path) -> int:
    try:
        return path.lstat().st_mode
    except OSError:
        return 0


def wait_until(is_free: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + limits.LOCK_WAIT_SECONDS
    while not is_free():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


class StoreLock(Protocol):
    """A lock on a folder or a server."""

    @property
    def key(self) -> str:
        """The same in every run, however the store was named. Locks are taken in this order."""

    def take(self, exclusive: bool) -> bool:
        """Tries to take the lock, without waiting."""

    def release(self) -> None: ...


class LockableServer(Protocol):
    """A store on a server that has a lock of its own."""

    def lock(self) -> AbstractContextManager[StoreLock | None]:
        """Opens the lock without taking it. None if the server cannot be reached, which the scan then reports."""


Place = Path | LockableServer | None
"""What a store gives as its `place`. None is for a store that does its own locking."""


class _HeldLocks(threading.local):
    def __init__(self) -> None:
        self.locks: dict[str, tuple[StoreLock, bool]] = {}
        """By key, each with whether it is held exclusively."""


_HELD = _HeldLocks()


@contextmanager
def holding(places: Iterable[Place]) -> Iterator[None]:
    """Waits for other runs for as long as they take. Give all of a run's stores at once; a thread may then nest it."""
    with ExitStack() as stack:
        wanted: dict[str, tuple[StoreLock, bool]] = {}
        for place in places:
            for lock, exclusive in _locks_for(place, stack):
                if exclusive or lock.key not in wanted:
                    wanted[lock.key] = lock, exclusive
        is_nested = bool(_HELD.locks)
        for key in sorted(wanted):
            stack.enter_context(_taken(*wanted[key], is_nested=is_nested))
        yield


def _locks_for(place: Place, stack: ExitStack) -> Iterator[tuple[StoreLock, bool]]:
    if isinstance(place, Path) and sys.platform != "win32":
        path = place.resolve()
        own = path if path.is_dir() else path.parent
        folders = (own, *own.parents)
        if any(_HELD.locks.get(_key_of(folder), (None, False))[1] for folder in folders):
            return  # this thread holds it already, or a folder above it
        for folder in folders:
            try:
                handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            except (PermissionError, FileNotFoundError):  # a folder may be passed through and yet not be listed
                continue
            stack.callback(os.close, handle)
            yield _FolderLock(_key_of(folder), handle), folder == own
    elif not isinstance(place, Path | None) and (server_lock := stack.enter_context(place.lock())):
        yield server_lock, True


def _key_of(folder: Path) -> str:
    return f"folder {identity(folder)}"


@contextmanager
def _taken(lock: StoreLock, exclusive: bool, *, is_nested: bool) -> Iterator[None]:
    before = _HELD.locks.get(lock.key)
    if before and (before[1] or not exclusive):
        yield
        return
    lock = before[0] if before else lock
    try:
        _wait_for(lock, exclusive, is_nested=is_nested)
        _HELD.locks[lock.key] = lock, exclusive
        yield
    finally:
        if before:
            _wait_for(lock, exclusive=False, is_nested=False)
            _HELD.locks[lock.key] = before
        elif _HELD.locks.pop(lock.key, None):
            lock.release()


def _wait_for(lock: StoreLock, exclusive: bool, *, is_nested: bool) -> None:
    if lock.take(exclusive):
        return
    progress.stage("Waiting for another run of Unteach that holds the same store")
    if is_nested:  # out of order, so the other run may be waiting for this one
        if not wait_until(lambda: lock.take(exclusive)):
            raise UnfinishedError("Another run of Unteach has locked a memory store. Retry when that run has ended.")
        return
    while not lock.take(exclusive):
        time.sleep(_POLL_SECONDS)


@dataclass(frozen=True)
class _FolderLock:
    key: str
    handle: int

    def take(self, exclusive: bool) -> bool:
        try:
            fcntl.flock(self.handle, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if exclusive:
                raise UnfinishedError(
                    f"A store's folder cannot be locked: {error.strerror}. Move it to a file system that has locks."
                ) from None
        return True

    def release(self) -> None:
        fcntl.flock(self.handle, fcntl.LOCK_UN)  # closing would not do, if a forked child has the handle too
