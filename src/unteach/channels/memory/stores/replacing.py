"""Replaces a user's file in one step, without losing what another program appends to it meanwhile.

The old file stays reachable under a second name, which records how much of it was read. Once nobody has it open, its
new lines are carried over and it is removed. After a kill, the next run finds that name and does the same.
"""

import os
import re
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

from unteach.storage.atomic import staged

_OLD = re.compile(r"\.(?P<name>.+)\.(?P<size>\d+)-(?P<sum>\d+)\.unteach-old", re.S)


def is_unfinished(path: Path) -> bool:
    return bool(_OLD.fullmatch(path.name))


def replace(path: Path, read: bytes, new: bytes) -> Path | None:
    """Gives the old file's second name, for `settle`. Does nothing if the file was rewritten since it was read."""
    old = path.with_name(f".{path.name}.{len(read)}-{zlib.crc32(read)}.unteach-old")
    with suppress(_RewrittenError), staged(path) as partial:
        partial.touch(0o600)
        partial.write_bytes(new)
        shutil.copymode(path, partial)
        with suppress(OSError, AttributeError):
            os.chown(partial, path.stat().st_uid, path.stat().st_gid)
        with partial.open("rb+") as handle:
            os.fsync(handle.fileno())
        with suppress(OSError):  # some file systems have no hard links
            old.hardlink_to(path)
        if not path.read_bytes().startswith(read):
            old.unlink(missing_ok=True)
            raise _RewrittenError
    return old if old.exists() else None


def settle(old: Path) -> None:
    found = _OLD.fullmatch(old.name)
    assert found is not None
    path, content, size = old.with_name(found["name"]), old.read_bytes(), int(found["size"])
    if path.exists() and not path.samefile(old):
        if zlib.crc32(content[:size]) != int(found["sum"]):  # written afresh, so it is the newer
            old.replace(path)
        elif content[size:] not in path.read_bytes():
            with path.open("ab") as handle:
                handle.write(content[size:])
                os.fsync(handle.fileno())
    old.unlink(missing_ok=True)


class _RewrittenError(Exception):
    pass
