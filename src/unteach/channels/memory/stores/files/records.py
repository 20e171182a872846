"""What all file formats share: a file as bytes in any compression and encoding, its records, and its rewriting."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, BinaryIO, NamedTuple

from unteach.channels.memory.entries import Collection, Entry, PlannedEdit, RecordFilter, StoreChangedError, Subjects
from unteach.channels.memory.stores import replacing
from unteach.core.encoding import WIDE, codec_of
from unteach.core.errors import TooLargeError, UnreadableError
from unteach.core.limits import MAX_VALUE_BYTES
from unteach.match.prefilters import ByteSearch
from unteach.values import fields
from unteach.values.links import pairs_in

BLOCK = 1024**2
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class ByteReplacement(NamedTuple):
    """Bytes to replace at one offset of a file."""

    start: int
    old: bytes
    new: bytes


@dataclass(frozen=True)
class SourceFile:
    """A file as a stream of bytes in which lines can be found, whatever its compression and encoding."""

    path: Path
    spellings: ByteSearch
    compression: Callable[..., Any] | None = None
    codec: str | None = None
    """None if it is not text."""
    head: bytes = b""
    is_whole: bool = False
    """Whether the head is all of it."""

    @classmethod
    def of(cls, path: Path, spellings: ByteSearch) -> "SourceFile":
        with path.open("rb") as file:
            magic = file.read(8)
        compression = next((opener for start, opener in _COMPRESSIONS.items() if magic.startswith(start)), None)
        with cls(path, spellings, compression).opened() as stream:
            head = stream.read(BLOCK)
        is_whole = len(head) < BLOCK
        codec = codec_of(head, spellings.code_pages(head), is_sample=not is_whole) if head else "utf-8"
        if codec in WIDE:
            head = head.decode(codec, "ignore").encode()
        return cls(path, spellings, compression, codec, head, is_whole)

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
        """The file in blocks, each of which ends with a whole line."""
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

    def rewrite(self, splices: Sequence[ByteReplacement]) -> Path | None:
        """Applies the splices and checks the new file's size. Gives the old file's path for `replacing.settle`."""
        with self.path.open("rb") as file:
            size = self.path.stat().st_size
            try:
                with replacing.replace(self.path, file, size) as replacement:
                    with (
                        self._unwrapped(io.BufferedReader(_LimitedReader(file, size)), "rb") as old,
                        self._unwrapped(replacement.file, "wb") as new,
                    ):
                        expected = _copy(old, new, sorted(splices))
                    with replacement.written().open("rb") as written, self._unwrapped(written, "rb") as again:
                        if _measure(again) != expected:
                            raise UnreadableError("was not changed, because the edited copy did not match the plan")
            except replacing.FileRewrittenError:
                raise StoreChangedError from None
        return replacement.old


class _LimitedReader(io.RawIOBase):
    """Reads a file up to a size. `replacing` carries over what another program appends meanwhile."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(min(len(buffer), self._left))
        buffer[: len(data)], self._left = data, self._left - len(data)
        return len(data)


def _copy(old: BinaryIO, new: BinaryIO, splices: Sequence[ByteReplacement]) -> tuple[int, int]:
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
                raise StoreChangedError
            write(pending[done : splice.start - position] + splice.new)
            size += len(splice.new) - len(splice.old)
            breaks += splice.new.count(b"\n") - splice.old.count(b"\n")
            done = end
        safe = min(waiting[-1].start - position, len(pending)) if waiting else len(pending)
        write(pending[done:safe])
        pending, position = pending[safe:], position + safe
        if not block:
            break
    if waiting:
        raise StoreChangedError
    return size, breaks


def _measure(stream: BinaryIO) -> tuple[int, int]:
    size = breaks = 0
    while block := stream.read(BLOCK):
        size, breaks = size + len(block), breaks + block.count(b"\n")
    return size, breaks


@dataclass(eq=False)
class FileSpan:
    """A line, a row, or all of a file."""

    start: int
    raw: bytes
    text: str
    codec: str
    line: int = 0
    """Its line number, from 1; or 0 if it is the whole file."""
    parsed: Any = None


class FileRecords(Collection):
    """The base class of file readers. Each record stands in a span of the file, and an edit rewrites that span."""

    def __init__(self, store: str, name: str, source: SourceFile) -> None:
        stem = re.split(r"[.\d]", PurePath(name).name.lstrip("."))[0].rstrip("-_")
        super().__init__(store, name, fields.kind_of(stem))
        self.source, self.fault = source, ""
        self.container_of: Subjects = frozenset()

    @property
    def part(self) -> str:
        return "files"

    def select(self, wanted: RecordFilter) -> Iterator[Entry]:
        """A file that turns out to be unreadable says so in `fault`."""
        try:
            for entry in self.entries(wanted):
                entry.container_of = self.container_of
                yield entry
        except UnreadableError as error:
            self.fault = str(error)

    def entries(self, wanted: RecordFilter) -> Iterator[Entry]:
        raise NotImplementedError

    def whole(self) -> FileSpan:
        raw = self.source.read()
        return FileSpan(0, raw, *self.source.decoded(raw))

    def picks(self, wanted: RecordFilter, texts: Sequence[str]) -> set[int]:
        """A file of the subject's own is read too, since it may give their identifiers."""
        if self in wanted.places or (self.container_of and wanted.names and self.source.is_whole):
            return set(range(len(texts)))
        return wanted.pick(self, [texts])

    def splices(self, edits: Sequence[PlannedEdit]) -> list[ByteReplacement]:
        by_start: dict[int, list[PlannedEdit]] = defaultdict(list)
        for edit in edits:
            by_start[edit.entry.raw.start].append(edit)
        spans = ((own[0].entry.raw, own) for own in by_start.values())
        return [ByteReplacement(span.start, span.raw, self.encoded(span, own)) for span, own in spans]

    def encoded(self, span: FileSpan, edits: Sequence[PlannedEdit]) -> bytes:
        mark = "\ufeff" if span.text.startswith("\ufeff") else ""
        new = self.rewritten(span, edits)
        return ((mark if new or span.line == 1 else "") + new).encode(span.codec, "surrogateescape")

    def rewritten(self, span: FileSpan, edits: Sequence[PlannedEdit]) -> str:
        """The span's new text, without a byte-order mark."""
        return "" if edits[0].deletes else str(edits[0].value)

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        is_a_line = isinstance(entry.value, str) and entry.raw.line
        return dict(pairs_in(entry.value)) if is_a_line else super().fields_of(entry)

    def written(self, entry: Entry) -> str:
        return str(entry.raw.text) if entry.key == entry.raw.start else entry.text

    def where(self, entry: Entry) -> str:
        return f"{self.name}, line {entry.raw.line}" if entry.raw.line else self.name


def without_mark(text: str) -> str:
    """Drops a byte-order mark. Files joined with `cat` have one at the start of each part."""
    return text.removeprefix("\ufeff")
