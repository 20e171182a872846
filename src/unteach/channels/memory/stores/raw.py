"""Searches a store's raw bytes for what deleted records have left behind."""

import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from unteach.channels.memory.store_scan import StoreScan
from unteach.core.encoding import WIDE
from unteach.values.search import SubjectSearch

_CHUNK, _CONTEXT = 4 * 1024**2, 400
_COPY = """
import shutil, sys
try:
    source, limit, out = open(sys.argv[1], "rb"), int(sys.argv[2]), sys.stdout.buffer
except FileNotFoundError:  # a journal comes and goes
    sys.exit()
out.write(source.read(limit)) if limit else shutil.copyfileobj(source, out, 1 << 20)
"""
_BREAKS = dict.fromkeys(set(range(32)) - set(b"\t\n\r"), 0)


def chunks_of(path: Path, limit: int = 0) -> Iterator[bytes]:
    """A database file's bytes, read by another process: closing it here would drop this process's SQLite locks."""
    command = [sys.executable, "-I", "-S", "-c", _COPY, str(path), str(limit)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        while chunk := process.stdout.read(_CHUNK):
            yield chunk
    if process.returncode:
        raise OSError(f"{path.name} cannot be read")


def plain_chunks(path: Path) -> Iterator[bytes]:
    """The bytes of a file that is not a database, as far as they can be read."""
    with suppress(OSError), path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk


def search_bytes(search: SubjectSearch, files: Iterable[tuple[str, Iterable[bytes]]], scan: StoreScan) -> None:
    """Reports the subjects that the bytes name although no record does: what a delete left behind."""
    explained = scan.explained
    wanted = {number for number, subject in enumerate(search.subjects) if not subject.only_owned} - explained
    for name, chunks in files if wanted else ():
        if found := subjects_in(search, chunks, wanted):
            scan.add_hit("residue", name, f"the bytes of {name}", found)


def subjects_in(search: SubjectSearch, chunks: Iterable[bytes], wanted: set[int]) -> set[int]:
    """The `wanted` subjects whom the bytes name. The chunks may be of any size."""
    tail, found = b"", set[int]()
    for chunk in chunks:
        found |= _named_in(search, raw := tail + chunk, len(tail), is_last=False)
        tail = raw[-4 * _CONTEXT :]
        if found >= wanted:
            break
    return (found | _named_in(search, tail, len(tail), is_last=True)) & wanted


def _named_in(search: SubjectSearch, raw: bytes, carried: int, *, is_last: bool) -> set[int]:
    found = set()
    for start, end, codec in search.spellings.places(raw):
        # Each place is judged once, and only with what stands on both sides of it.
        if end > carried - _CONTEXT and (is_last or end <= len(raw) - _CONTEXT):
            first = max(start - _CONTEXT, start % 4 if codec in WIDE else 0)
            before = raw[first:start].decode(codec, "replace")
            text, near = (before + raw[start : end + _CONTEXT].decode(codec, "replace")).translate(_BREAKS), len(before)
            for match in filter(search.acts_on, search.matcher.find(text)):
                if match.start <= near < match.end and not re.search('["/;\0\ufffd]', text[match.start : match.end]):
                    found.add(match.subject)
    return found
