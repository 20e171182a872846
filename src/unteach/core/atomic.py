"""Files and folders appear whole or not at all."""

import errno
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from unteach.core.errors import BadInputError
from unteach.core.paths import expanded

_LONGEST_NAME = 150
_PROCESS = secrets.token_hex(4)
_PARTIAL = re.compile(r"(?P<pid>\d{1,9})-(?P<process>[0-9a-f]{8})-[0-9a-f]{8}\.unteach-partial")


@contextmanager
def staged(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """A name to write a file or folder under. It becomes `path` if the block ends well.

    Without `overwrite`, the first of several processes to write a file wins.
    """
    prefix = hidden_prefix(path.name)
    partial = path.with_name(f"{prefix}{os.getpid()}-{_PROCESS}-{secrets.token_hex(4)}.unteach-partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent, prefix)
    try:
        yield partial
        _flush(partial)
        if not overwrite:
            with suppress(OSError):  # it exists, or the file system has no hard links
                path.hardlink_to(partial)
            if path.exists():
                return
        if path.is_dir():  # left by an attempt that was killed before it could note its result
            _remove(path)
        partial.replace(path)
    finally:
        _remove(partial)


def hidden_prefix(name: str) -> str:
    """The prefix of a file's temporary names. A long name leaves no room, so its digest is used."""
    raw = os.fsencode(name)
    return f".{name if len(raw) <= _LONGEST_NAME else hashlib.sha256(raw).hexdigest()}."


def _remove_abandoned(folder: Path, prefix: str) -> None:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(prefix) and (found := _PARTIAL.fullmatch(entry.name, len(prefix))):
                pid = int(found["pid"])
                # In a container, every run may have the same process id.
                if not (found["process"] == _PROCESS if pid == os.getpid() else psutil.pid_exists(pid)):
                    _remove(Path(entry))


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")


def require_new_folder(out: Path) -> None:
    if out.exists() or out.is_symlink():
        raise BadInputError(f"{out} already exists. Give --out a new folder; nothing is ever overwritten.")
    _require_a_place_for(out)


def writable_file(path: str | Path | None, begins: str) -> Path | None:
    """Checks early that a result can be written here. An existing file must start with `begins` to be replaced."""
    if path is None:
        return None
    if (file := expanded(path)).is_dir():
        raise BadInputError(f"{file} is a folder. Give the name of a file.")
    if file.is_file():
        with file.open("rb") as opened:
            if (head := opened.read(len(begins))) and head != begins.encode():
                raise BadInputError(
                    f"{file} holds something else, not an earlier result, and would be overwritten. "
                    "Give another file name."
                )
    _require_a_place_for(file)
    return file


def _require_a_place_for(out: Path) -> None:
    parent = next(folder for folder in out.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise BadInputError(f"{out} cannot be created: {parent} is not a folder that you can write to.")


def publish(folder: Path, out: Path) -> None:
    """Move a finished folder to its final name."""
    require_new_folder(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.rename(out)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with staged(out) as partial:
            shutil.copytree(folder, partial)
            require_new_folder(out)


def _flush(path: Path) -> None:
    # A rename can reach the disk before the data does.
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
