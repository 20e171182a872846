"""Whether another program has a file open. Only programs that this user may inspect can be seen."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from unteach.core import limits


def open_files(*, writable_only: bool = False, others_only: bool = False) -> set[tuple[int, int]]:
    """The device and inode of each. A file that was renamed or replaced keeps them."""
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
    """Those that no program keeps open for writing, after a wait. It would go on writing to a replaced file."""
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
