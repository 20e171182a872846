"""Files with a record on each line, which are streamed: logs, and JSON Lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from unteach.channels.memory.entries import FOLLOWING, Entry, PlannedEdit, RecordFilter, with_followers
from unteach.channels.memory.stores.files.json_entries import JsonRecords
from unteach.channels.memory.stores.files.records import FileRecords, FileSpan, without_mark
from unteach.core import progress
from unteach.recognition.eraser import ENCRYPTED
from unteach.values import json_text
from unteach.values.links import NO_LINKS, links_of

_EXCEPTION = re.compile(r"Traceback \(|Caused by: |[\w.]*(?:Error|Exception)(?::|\Z)")
_MOST_LINES_IN_A_RECORD = 200

Span = tuple[int, int]


class LogFile(FileRecords):
    """A log, with a record on each line. Indented lines, such as a traceback's, are one record that continues it."""

    def entries(self, wanted: RecordFilter) -> Iterator[Entry]:
        offset = lines = following = 0
        for raw in self.blocks():
            if following or self.may_hold(raw, wanted):
                text, codec = self.source.decoded(raw)
                texts = _lines_of(text)
                picked = self.picks(wanted, texts)
                if wanted.names and ENCRYPTED in text:
                    picked |= {at for at, each in enumerate(texts) if ENCRYPTED in each}
                following = yield from self._in_block(raw, codec, texts, picked, following, (offset, lines))
                lines += len(texts)
            else:
                lines += raw.count(b"\n") or raw.count(b"\r")
            offset += len(raw)
            progress.advance("Lines read", lines, 0)
        self.count = lines

    def blocks(self) -> Iterator[bytes]:
        return self.source.blocks()

    def may_hold(self, raw: bytes, wanted: RecordFilter) -> bool:
        needs_decoding = wanted.reads_text(self) or self in wanted.places or self.source.codec != "utf-8"
        return needs_decoding or wanted.has_a_value_in(raw)

    def _in_block(
        self, raw: bytes, codec: str, texts: Sequence[str], picked: set[int], following: int, at_start: Span
    ) -> Any:
        """Gives the entries, and returns how many lines of the next block follow a message."""
        if not (picked or following):
            return 0
        lines = raw.splitlines(keepends=True)
        starts, done, until = [0, *accumulate(map(len, lines))], 0, following
        is_dense = following or len(picked) > len(lines) // 4
        for at in range(len(lines)) if is_dense else sorted(with_followers(picked, len(lines))):
            if at < done or not (at in picked or at < until) or not texts[at].strip():
                continue
            first, done = self.record_around(texts, at)
            own = raw[starts[first] : starts[done]]
            start, line = at_start[0] + starts[first], at_start[1] + first + 1
            span = FileSpan(start, own, own.decode(codec, "surrogateescape"), codec, line)
            for entry in self.entries_in(span):
                until = done + FOLLOWING if entry.stream and at in picked else until
                yield entry
        return max(until - len(lines), 0)

    def record_around(self, texts: Sequence[str], at: int) -> Span:
        first, end = at, at + 1
        while first and at - first <= _MOST_LINES_IN_A_RECORD and _is_indented(texts[first]):
            first -= 1
        while end < len(texts) and end - first <= _MOST_LINES_IN_A_RECORD and _continues(texts[end]):
            end += 1
        return (first, end) if end - first <= _MOST_LINES_IN_A_RECORD else (at, at + 1)

    def entries_in(self, span: FileSpan) -> Iterator[Entry]:
        head, *rest = span.raw.splitlines(keepends=True)
        first = replace(span, raw=head, text=head.decode(span.codec, "surrogateescape"))
        text = without_mark(first.text)
        yield Entry(self, first.start, text, links_of(text), first, first.line)
        if rest:
            start, text = first.start + len(head), span.text[len(first.text) :]
            below = FileSpan(start, b"".join(rest), text, first.codec, first.line + 1)
            yield Entry(self, below.start, below.text, NO_LINKS, below, below.line, continues=first.start)


class JsonLines(JsonRecords, LogFile):
    """A JSON Lines file. A line that is not JSON, such as a torn one, is read as a line of a log."""

    def record_around(self, texts: Sequence[str], at: int) -> Span:
        return at, at + 1

    def entries_in(self, span: FileSpan) -> Iterator[Entry]:
        try:
            span.parsed = json_text.parse(without_mark(span.text))
        except ValueError:
            return super().entries_in(span)
        return self.entries_of(span, is_a_line=True)

    def rewritten(self, span: FileSpan, edits: Sequence[PlannedEdit]) -> str:
        return LogFile.rewritten(self, span, edits) if span.parsed is None else super().rewritten(span, edits)


def _is_indented(line: str) -> bool:
    return line[:1] in (" ", "\t") and bool(line.strip())


def _continues(line: str) -> bool:
    return _is_indented(line) or bool(_EXCEPTION.match(line))


def _lines_of(text: str) -> list[str]:
    """As `bytes.splitlines` divides it. `str.splitlines` knows more line ends, and a regular expression is slower."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    return lines[:-1] if text.endswith("\n") else lines
