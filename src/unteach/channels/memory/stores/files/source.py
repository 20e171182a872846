"""A file as a stream of bytes in which lines can be found, whatever its compression and encoding; and its rewriting."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from unteach.channels.memory.entries import StaleError
from unteach.channels.memory.stores import replacing
from unteach.core.encoding import WIDE, codec_of
from unteach.core.errors import TooLargeError, UnreadableError
from unteach.core.limits import MAX_VALUE_BYTES
from unteach.match.spellings import Spellings

BLOCK = 1024**2
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class Splice(NamedTuple):
    start: int
    old: bytes
    new: bytes


@dataclass(frozen=True)
class SourceFile:
    path: Path
    spellings: Spellings
    compression: Callable[..., Any] | None = None
    codec: str | None = None
    """None if it is not text."""
    head: bytes = b""
    is_whole: bool = False
    """Whether the head is all of it."""

    @classmethod
    def of(cls, path: Path, spellings: Spellings) -> "SourceFile":
        with path.open("rb") as file:
            magic = file.read(8)
        source = cls(
            path, spellings, next((opener for start, opener in _COMPRESSIONS.items() if magic.startswith(start)), None)
        )
        with source.opened() as stream:
            head = stream.read(BLOCK)
        is_whole = len(head) < BLOCK
        codec = codec_of(head, spellings.code_pages(head), is_sample=not is_whole) if head else "utf-8"
        if codec in WIDE:
            head = head.decode(codec, "ignore").encode()
        return cls(path, spellings, source.compression, codec, head, is_whole)

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        with self.path.open("rb") as file, self._unwrapped(file, "rb") as stream:
            yield stream

    @contextmanager
    def _unwrapped(self, file: Any, mode: str) -> Iterator[BinaryIO]:
        """UTF-16 and UTF-32 are read and written through UTF-8, in which a line ends with one byte."""
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.compression(file, mode)) if self.compression else file
                yield codecs.EncodedFile(stream, "utf-8", self.codec) if self.codec in WIDE else stream
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, UnicodeError):
            raise UnreadableError("is damaged, so it cannot be read to its end") from None

    def decoded(self, raw: bytes) -> tuple[str, str]:
        """The text and its codec. A long file may change its encoding after the part that was sampled."""
        codec = "utf-8" if self.codec in (None, *WIDE) else str(self.codec)
        try:
            return raw.decode(codec), codec
        except UnicodeDecodeError:
            codec = codec_of(raw, self.spellings.code_pages(raw)) or codec
            return raw.decode(codec, "surrogateescape"), codec

    def read(self) -> bytes:
        if self.is_whole:
            return self.head
        blocks, size = [], 0
        for block in self.blocks():
            blocks.append(block)
            if (size := size + len(block)) > MAX_VALUE_BYTES:
                raise TooLargeError(MAX_VALUE_BYTES)
        return b"".join(blocks)

    def blocks(self) -> Iterator[bytes]:
        """Each ends with a whole line."""
        if self.is_whole:
            yield self.head
            return
        with self.opened() as stream:
            rest = b""
            while block := stream.read(BLOCK):
                end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
                if end:
                    yield rest + block[:end]
                rest = block[end:] if end else rest + block
                if len(rest) > MAX_VALUE_BYTES:
                    raise TooLargeError(MAX_VALUE_BYTES)
            if rest:
                yield rest

    def rewrite(self, splices: Sequence[Splice]) -> Path | None:
        """Gives what `replacing.settle` needs. Every byte outside the splices is copied, and then counted again."""
        with self.path.open("rb") as file:
            size = self.path.stat().st_size
            try:
                with replacing.replace(self.path, file, size) as replacement:
                    with (
                        self._unwrapped(io.BufferedReader(_Limited(file, size)), "rb") as old,
                        self._unwrapped(replacement.file, "wb") as new,
                    ):
                        expected = _copy(old, new, sorted(splices))
                    with replacement.written().open("rb") as written, self._unwrapped(written, "rb") as again:
                        if _measure(again) != expected:
                            raise UnreadableError("was not written as planned, so it was left as it was")
            except replacing.RewrittenError:
                raise StaleError from None
        return replacement.old


class _Limited(io.RawIOBase):
    """Without what another program appends meanwhile, which `replacing` carries over."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(min(len(buffer), self._left))
        buffer[: len(data)], self._left = data, self._left - len(data)
        return len(data)


def _copy(old: BinaryIO, new: BinaryIO, splices: Sequence[Splice]) -> tuple[int, int]:
    """Gives the bytes and the line breaks that the new file must have, from the old one and the plan alone."""
    size = breaks = position = 0
    waiting, pending = list(reversed(splices)), b""
    encoder = codecs.getincrementaldecoder("utf-8")() if isinstance(new, codecs.StreamRecoder) else None

    def write(data: bytes) -> None:
        new.write(encoder.decode(data).encode() if encoder else data)

    while (block := old.read(BLOCK)) or pending:
        size, breaks, pending, done = size + len(block), breaks + block.count(b"\n"), pending + block, 0
        while waiting and (end := waiting[-1].start - position + len(waiting[-1].old)) <= len(pending):
            splice = waiting.pop()
            if pending[splice.start - position : end] != splice.old:
                raise StaleError
            write(pending[done : splice.start - position] + splice.new)
            size, breaks = (
                size + len(splice.new) - len(splice.old),
                breaks + splice.new.count(b"\n") - splice.old.count(b"\n"),
            )
            done = end
        safe = min(waiting[-1].start - position, len(pending)) if waiting else len(pending)
        write(pending[done:safe])
        pending, position = pending[safe:], position + safe
        if not block:
            break
    if waiting:
        raise StaleError
    return size, breaks


def _measure(stream: BinaryIO) -> tuple[int, int]:
    size = breaks = 0
    while block := stream.read(BLOCK):
        size, breaks = size + len(block), breaks + block.count(b"\n")
    return size, breaks
