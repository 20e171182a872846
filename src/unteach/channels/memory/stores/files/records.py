"""What all formats of files share: a record stands in a stretch of the file, and an edit rewrites that stretch."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from unteach.channels.memory.entries import Collection, Edit, Entry, Subjects
from unteach.channels.memory.record_filter import RecordFilter
from unteach.channels.memory.stores.files.source import SourceFile, Splice
from unteach.core.errors import UnreadableError
from unteach.values import fields
from unteach.values.links import pairs_in


@dataclass(eq=False)
class FileSpan:
    """A line, a row, or all of a file."""

    start: int
    raw: bytes
    text: str
    codec: str
    line: int = 0
    """From 1, where the file has several stretches."""
    parsed: Any = None


class FileRecords(Collection):
    def __init__(self, store: str, name: str, source: SourceFile) -> None:
        super().__init__(
            store, name, fields.kind_of(re.split(r"[.\d]", PurePath(name).name.lstrip("."))[0].rstrip("-_"))
        )
        self.source, self.fault = source, ""
        self.container_of: Subjects = frozenset()

    @property
    def part(self) -> str:
        return "files"

    def select(self, sieve: RecordFilter) -> Iterator[Entry]:
        """A file that turns out to be unreadable says so in `fault`."""
        try:
            for entry in self.entries(sieve):
                entry.container_of = self.container_of
                yield entry
        except UnreadableError as error:
            self.fault = str(error)

    def entries(self, sieve: RecordFilter) -> Iterator[Entry]:
        raise NotImplementedError

    def whole(self) -> FileSpan:
        raw = self.source.read()
        return FileSpan(0, raw, *self.source.decoded(raw))

    def picks(self, sieve: RecordFilter, texts: Sequence[str]) -> set[int]:
        """A file of the subject's own is read too, since it may give their identifiers."""
        if self in sieve.places or (self.container_of and sieve.names and self.source.is_whole):
            return set(range(len(texts)))
        return sieve.pick(self, [texts])

    def splices(self, edits: Sequence[Edit]) -> list[Splice]:
        by_start: dict[int, list[Edit]] = defaultdict(list)
        for edit in edits:
            by_start[edit.entry.raw.start].append(edit)
        return [
            Splice(start, own[0].entry.raw.raw, self.encoded(own[0].entry.raw, own)) for start, own in by_start.items()
        ]

    def encoded(self, stretch: FileSpan, edits: Sequence[Edit]) -> bytes:
        mark = "\ufeff" if stretch.text.startswith("\ufeff") else ""
        new = self.rewritten(stretch, edits)
        return ((mark if new or stretch.line == 1 else "") + new).encode(stretch.codec, "surrogateescape")

    def rewritten(self, stretch: FileSpan, edits: Sequence[Edit]) -> str:
        """Without a byte-order mark."""
        return "" if edits[0].deletes else str(edits[0].value)

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        return (
            dict(pairs_in(entry.value)) if isinstance(entry.value, str) and entry.raw.line else super().fields_of(entry)
        )

    def written(self, entry: Entry) -> str:
        return str(entry.raw.text) if entry.key == entry.raw.start else entry.text

    def where(self, entry: Entry) -> str:
        return f"{self.name}, line {entry.raw.line}" if entry.raw.line else self.name


def without_mark(text: str) -> str:
    """Files joined with `cat` have a byte-order mark at the start of each part."""
    return text.removeprefix("\ufeff")
