"""The home folder, and the work folder in which an interrupted run finds what it had finished."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from unteach.core import progress
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.core.record import digest
from unteach.core.version import VERSION
from unteach.storage.atomic import staged

Kept = TypeVar("Kept")


def find_home(home: str | Path | None) -> Path:
    folder = Path(home or os.environ.get("UNTEACH_HOME") or ".unteach").expanduser().absolute()
    if folder.exists() and not folder.is_dir():
        raise BadInputError(f"{folder} is a file, so it cannot be Unteach's home. Give --home a folder.")
    return folder


class Cipher(Protocol):
    def seal(self, text: str, label: str) -> bytes: ...

    def unseal(self, sealed: bytes, label: str) -> str | None: ...


@dataclass(frozen=True)
class Work:
    folder: Path
    cipher: Cipher | None = None

    def once(self, name: str, kind: type[Kept], compute: Callable[[], Kept]) -> Kept:
        """The result of `compute`, which runs only if no earlier attempt got this far."""
        path, adapter = self.folder / f"{name}.json", TypeAdapter(kind)
        if path.exists() and (
            kept := self.cipher.unseal(path.read_bytes(), name) if self.cipher else path.read_bytes()
        ):
            return adapter.validate_json(kept)
        result = compute()
        text = adapter.dump_json(result)
        with staged(path) as partial:
            partial.write_bytes(self.cipher.seal(text.decode(), name) if self.cipher else text)
        return result

    def discard(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink()


@contextmanager
def open_work(home: Path, *inputs: object) -> Iterator[Work]:
    """The work folder for exactly these inputs. It is removed once the block ends well."""
    folder = home / "work" / digest(VERSION, *inputs)
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UnfinishedError(f"Another process is running the same job in {folder}.") from None
    try:
        if folder.exists() and any(folder.iterdir()):
            progress.stage("Resuming an interrupted run")
        folder.mkdir(mode=0o700, exist_ok=True)
        yield Work(folder)
        shutil.rmtree(folder)
    finally:
        lock.release()
