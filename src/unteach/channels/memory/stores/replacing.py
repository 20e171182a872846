"""Replaces a user's file in one step, without losing what another program appends to it meanwhile.

Lines appended before that step are copied to the new file. A program that had opened the old file may still write to
it afterwards, so it stays reachable under a second name, which records how much of it has been carried over. Once
nobody has it open, the rest is carried over and it is removed. After a kill, the next run finds that name and does the
same. The caller holds the store's lock throughout.
"""

import ctypes
import errno
import os
import re
import secrets
import stat
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from unteach.channels.memory.stores.locks import closed_for_writing, identity
from unteach.core.atomic import hidden_prefix
from unteach.core.errors import UnreadableError

_OF_THE_CONTENT = {"security.ima", "security.evm"}  # checksums, which the kernel renews
_COPYFILE_ACL_AND_XATTR = 0b101
_CHUNK = 4 * 1024**2
_SETTLE_SECONDS = 0.1
_RACE_BYTES = 64 * 1024  # what others may append between a look at a file's size and a write to it
_NEW = re.compile(r"(?P<prefix>\..+\.)[0-9a-f]{16}\.unteach-new", re.S)
_OLD = re.compile(
    r"(?P<prefix>\..+\.)(?:(?P<token>[0-9a-f]{16})_)?(?P<size>\d+)-(?P<sum>\d+)(?:-(?P<at>\d+))?\.unteach-old", re.S
)


def copy_permissions(old: int, new: int) -> None:
    """Between file descriptors. Raises rather than leave the new file more open, or less, than the old."""
    status = os.fstat(old)
    try:
        if _owner(new) != _owner(old):
            os.fchown(new, status.st_uid, status.st_gid)
        if sys.platform == "darwin" and ctypes.CDLL(None).fcopyfile(old, new, None, _COPYFILE_ACL_AND_XATTR):
            raise PermissionError
        wanted, inherited = _attributes(old), _attributes(new)
        for name in inherited.keys() - wanted.keys():  # such as the folder's default ACL
            os.removexattr(new, name)
        for name, value in wanted.items() - inherited.items():
            os.setxattr(new, name, value)
        if os.fstat(new).st_mode != status.st_mode:
            os.fchmod(new, stat.S_IMODE(status.st_mode))
        is_kept = (_owner(new), os.fstat(new).st_mode, _attributes(new)) == (_owner(old), status.st_mode, wanted)
    except OSError:
        is_kept = False
    if not is_kept:
        raise UnreadableError(
            "would lose its owner, group, permissions or attributes, so it was left as it was. Run Unteach as its owner"
        )


def _owner(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_uid, status.st_gid


def _attributes(descriptor: int) -> dict[str, bytes]:
    """The file's extended attributes, among which Linux keeps the ACL."""
    try:
        names = os.listxattr(descriptor) if sys.platform == "linux" else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        names = []
    return {name: os.getxattr(descriptor, name) for name in names if name not in _OF_THE_CONTENT}


class FileRewrittenError(UnreadableError):
    """Another program rewrote the file meanwhile. It is as that program left it, and must be planned again."""

    def __init__(self) -> None:
        super().__init__("was rewritten by another program while it was being erased")


@dataclass
class ReplacementFile:
    """The new file, while it is being written."""

    file: BinaryIO
    """Takes the new content. Leave it open."""
    _path: Path
    old: Path | None = None
    """Once the block has ended: the old file's second name, for `settle`."""

    def written(self) -> Path:
        """The temporary file with all that was written so far, to be checked before it takes the old one's place."""
        self.file.flush()
        return self._path


def is_temporary(path: Path) -> bool:
    """Whether it is one of the files that `replace` makes, and not a user's."""
    return bool(_OLD.fullmatch(path.name) or _NEW.fullmatch(path.name))


def checksum(file: BinaryIO, size: int) -> int:
    """The CRC-32 of the first bytes. The file's position stays."""
    total = 0
    for chunk in _chunks(file, 0, size):
        total = zlib.crc32(chunk, total)
    return total


@contextmanager
def replace(path: Path, source: BinaryIO, size: int) -> Iterator[ReplacementFile]:
    """Replaces the first `size` bytes of `source`, which is `path` open for reading. An exception changes nothing."""
    total = checksum(source, size)
    prefix, token = hidden_prefix(path.name), secrets.token_hex(8)
    new, old = path.with_name(f"{prefix}{token}.unteach-new"), None
    try:
        with open(new, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield (replacement := ReplacementFile(file, new))
            _sync(file)
            if _size(source) < size or checksum(source, size) != total:
                raise FileRewrittenError
            size, total = _catch_up(source, file, size, total)
            file.flush()
            copy_permissions(source.fileno(), file.fileno())
            _sync(file)
        old = path.with_name(f"{prefix}{token}_{size}-{total}.unteach-old")
        with suppress(OSError):  # some file systems have no hard links
            old.hardlink_to(path)
        status = os.fstat(source.fileno())
        if identity(path) != (status.st_dev, status.st_ino):
            raise FileRewrittenError
        new.replace(path)
    finally:
        if new.exists():
            if old:
                old.unlink(missing_ok=True)
            new.unlink()
    if old.exists():
        replacement.old = old
    else:
        time.sleep(_SETTLE_SECONDS)
        with path.open("ab") as appended:
            appended.writelines(_chunks(source, size, _size(source)))


def settle(olds: Sequence[Path]) -> list[Path]:
    """Carries over the last lines of the old files, and removes them. Gives those that a program still writes to."""
    if olds:
        time.sleep(_SETTLE_SECONDS)  # for a program that has looked the file up, and not yet opened it
    closed = closed_for_writing(olds)
    for old in closed:
        _carry_over(old)
    return sorted(set(olds) - set(closed))


def recover(folder: Path, name: str | None = None) -> list[Path]:
    """Finishes what a killed run left in a folder, or of one file in it. Gives what `settle` gives."""
    olds, news = [], []
    for path in sorted(folder.iterdir()):
        found = _OLD.fullmatch(path.name) or _NEW.fullmatch(path.name)
        if not found or (name and found["prefix"] != hidden_prefix(name)):
            continue
        if found.re is _NEW:
            news.append(path)
        elif path.with_name(f"{found['prefix']}{found['token']}.unteach-new").exists():  # it was never replaced
            path.unlink()
        else:
            olds.append(path)
    for path in news:
        path.unlink()
    return settle(olds)


def _catch_up(source: BinaryIO, file: BinaryIO, size: int, total: int) -> tuple[int, int]:
    end = _size(source)
    # Half a line waits for its other half, or a third program's line could come between them.
    if end <= size or os.pread(source.fileno(), 1, end - 1) not in b"\n\0":
        return size, total
    file.seek(0, os.SEEK_END)
    for chunk in _chunks(source, size, end):
        file.write(chunk)
        size, total = size + len(chunk), zlib.crc32(chunk, total)
    return size, total


def _carry_over(old: Path) -> None:
    found = _OLD.fullmatch(old.name)
    assert found is not None
    path, size, total = _original(old, found["prefix"]), int(found["size"]), int(found["sum"])
    stem = old.name[: found.start("size")]
    with old.open("rb") as source:
        if identity(path) == identity(old):
            old.unlink()
            return
        if _size(source) < size or checksum(source, size) != total:  # written afresh, so it is the newer
            old.replace(path)
            return
        at = int(found["at"]) if found["at"] else None
        for chunk in _chunks(source, size, _size(source)):
            with _for_appending(path, source) as file:
                # The name says where the write is to begin, so that the next run can tell whether it took place.
                if at is None or chunk not in os.pread(file.fileno(), len(chunk) + _RACE_BYTES, at):
                    old = old.rename(old.with_name(f"{stem}{size}-{total}-{_size(file)}.unteach-old"))
                    file.write(chunk)
                    _sync(file)
            size, total, at = size + len(chunk), zlib.crc32(chunk, total), None
            old = old.rename(old.with_name(f"{stem}{size}-{total}.unteach-old"))
    old.unlink()


def _original(old: Path, prefix: str) -> Path:
    if (path := old.with_name(prefix[1:-1])).exists():
        return path
    return next((each for each in old.parent.iterdir() if hidden_prefix(each.name) == prefix), path)


@contextmanager
def _for_appending(path: Path, source: BinaryIO) -> Iterator[BinaryIO]:
    deletes_id = not path.exists()  # a log may have been rotated
    with open(path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if deletes_id:
            copy_permissions(source.fileno(), file.fileno())
        yield file


def _chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, _CHUNK):
        yield os.pread(file.fileno(), min(_CHUNK, end - offset), offset)


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
