"""One collection of a local Qdrant, which is mem0's default vector store."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unteach.channels.memory.stores.locks import identity, open_files, wait_until
from unteach.channels.memory.stores.sqlite import SqliteStore
from unteach.core.errors import UnreadableError


class QdrantStore(SqliteStore):
    @staticmethod
    def recognises(path: Path) -> bool:
        return path.name == "storage.sqlite" and path.absolute().parent.parent.name == "collection"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Takes the Qdrant client's own lock. An open client keeps every point in memory, and would serve it."""
        lock = self.path.absolute().parents[2] / ".lock"
        with lock.open("a") as handle:

            def taken() -> bool:
                if sys.platform == "win32":
                    return identity(self.path) not in open_files()
                import fcntl

                try:
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
                return True

            if not wait_until(taken):
                raise UnreadableError("is open in a program that keeps its records in memory. Stop that program first")
            yield
