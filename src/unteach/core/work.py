"""The home folder, and the work folder in which an interrupted run finds what it had finished."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.core.paths import expanded
from unteach.core.record import digest
from unteach.core.version import VERSION

Kept = TypeVar("Kept")


def find_home(home: str | Path | None) -> Path:
    folder = expanded(home or os.environ.get("UNTEACH_HOME") or ".unteach").absolute()
    if folder.exists() and not folder.is_dir():
        raise BadInputError(
            f"{folder} is a file, so it cannot be Unteach's home, the folder of the ledger and the reports. "
            "Give --home a folder."
        )
    return folder


class Cipher(Protocol):
    """Encrypts the files of a work folder."""

    def seal(self, text: str, label: str) -> bytes: ...

    def unseal(self, sealed: bytes, label: str) -> str | None: ...


@dataclass(frozen=True)
class WorkFolder:
    """A run's work folder. Each finished step's result is saved there, so that an interrupted run can resume."""

    folder: Path
    cipher: Cipher | None = None

    def once(self, name: str, kind: type[Kept], compute: Callable[[], Kept]) -> Kept:
        """The result of `compute`, which runs only if no earlier attempt got this far."""
        if (text := self._text(name)) is not None:
            return TypeAdapter(kind).validate_json(text)
        self.keep(name, kind, result := compute())
        return result

    def kept(self, name: str, kind: type[Kept]) -> Kept | None:
        return None if (text := self._text(name)) is None else TypeAdapter(kind).validate_json(text)

    def keep(self, name: str, kind: type[Kept], result: Kept) -> None:
        text = TypeAdapter(kind).dump_json(result)
        with staged(self.folder / f"{name}.json") as partial:
            partial.write_bytes(self.cipher.seal(text.decode(), name) if self.cipher else text)

    def part(self, name: str) -> "WorkFolder":
        (self.folder / name).mkdir(exist_ok=True)
        return WorkFolder(self.folder / name, self.cipher)

    def unguessable(self, key: str) -> str:
        """A salted digest for use as a file name. A plain digest would confirm a guess at the sealed content."""
        return digest(self._salt, key)

    @cached_property
    def _salt(self) -> str:
        return self.once("salt", str, secrets.token_hex)

    def _text(self, name: str) -> str | bytes | None:
        if not (path := self.folder / f"{name}.json").exists():
            return None
        return (self.cipher.unseal(path.read_bytes(), name) if self.cipher else path.read_bytes()) or None

    def discard(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink()


@contextmanager
def open_work(home: Path, *inputs: object) -> Iterator[WorkFolder]:
    """The work folder for exactly these inputs. It is removed once the block ends well."""
    folder = home / "work" / digest(VERSION, *inputs)
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UnfinishedError(f"Another process is running the same job in {folder}. Wait for it to end.") from None
    try:
        if folder.exists() and any(folder.iterdir()):
            progress.stage("Resuming an interrupted run")
        folder.mkdir(mode=0o700, exist_ok=True)
        yield WorkFolder(folder)
        shutil.rmtree(folder)
    finally:
        lock.release()
