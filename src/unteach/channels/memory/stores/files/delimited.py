"""CSV and its like, with whatever delimiter, under any title rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

from unteach.channels.memory.entries import STREAM, Entry, PlannedEdit, RecordFilter
from unteach.channels.memory.stores.files.lines import LogFile, Span
from unteach.channels.memory.stores.files.records import FileSpan, SourceFile, without_mark
from unteach.core.errors import UnreadableError
from unteach.core.limits import MAX_VALUE_BYTES
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.layout import LINE
from unteach.recognition.ownership import ownership_of
from unteach.recognition.text_eraser import UncertainFinding
from unteach.values import fields, split_names
from unteach.values.links import NO_LINKS, Link, links_of
from unteach.values.owners import is_opaque, whole_number

_DELIMITERS = ",;\t|"
_SAMPLE_LINES, _MOST_TITLE_ROWS = 200, 6
_MOST_LINES_IN_A_ROW = 2_000
_LONGEST_ROW = 4_096
_GAP, _DIGIT = re.compile(rb"\n(?:[,;\t|]*\r?\n)+"), re.compile(r"\d")
_FIELD_NAME = re.compile(r"(?:[^\W\d]|#)[\w .#()/%\-]{0,39}(?<![.!?])|")


class CsvDialect(NamedTuple):
    """The delimiter and the header of a CSV file."""

    delimiter: str
    header: tuple[str, ...]
    header_line: int
    """From 1; 0 if it has no header."""


def dialect_of(sample: str, *, is_named_so: bool) -> CsvDialect | None:
    """The sample's dialect. Without a CSV suffix, its rows must fit a header whose cells look like field names."""
    csv.field_size_limit(MAX_VALUE_BYTES)
    lines = LINE.findall(without_mark(sample))[:_SAMPLE_LINES]
    found = [each for delimiter in _DELIMITERS if (each := _read_as(lines, delimiter, is_named_so=is_named_so))]
    return max(found, key=lambda each: each[0])[1] if found else None


def _read_as(lines: Sequence[str], delimiter: str, *, is_named_so: bool) -> tuple[tuple[int, int], CsvDialect] | None:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(row)]
    except csv.Error:
        return None
    if not (tops := [row for row in rows[:_MOST_TITLE_ROWS] if len(row[1]) > 1]):
        return None
    line, header = max(tops, key=lambda row: _likeness_to_a_header(row[1]))
    known, _ = _likeness_to_a_header(header)
    widths = Counter(len(row) for number, row in rows if number > line)
    are_names = all(map(_FIELD_NAME.fullmatch, header))
    is_a_header = known > 0 or (line == tops[0][0] and are_names and is_named_so)
    if not is_named_so and not (known and are_names and 0 < 4 * widths.total() <= 5 * widths[len(header)]):
        return None
    return (known, len(header)), CsvDialect(delimiter, tuple(header) if is_a_header else (), line if is_a_header else 0)


def _likeness_to_a_header(cells: Sequence[str]) -> tuple[int, int]:
    split = {name for pair in split_names.pairs(cells) for name in pair[:2]}
    names = [cell for cell in cells if cell and _FIELD_NAME.fullmatch(cell) and len(cell.split()) <= 3]
    known = sum(bool(fields.role_of(cell) or fields.owner_rank(cell)) or cell in split for cell in names)
    return known, len(set(cells) - {""})


def _holds_ids(column: object) -> bool:
    is_a_link = fields.owner_rank(column) or fields.thread_kind(column)
    return bool(is_a_link) or fields.words_in(column)[-1] == "id" or fields.is_key_name(column)


def _keys_of(header: Sequence[str]) -> list[Any]:
    """The key of each column: its name, or its position if it has no name or repeats one."""
    return [at if not name or name in header[:at] else name for at, name in enumerate(header)]


class CsvFile(LogFile):
    """A CSV file, in which each row is a record."""

    def __init__(self, store: str, name: str, source: SourceFile, dialect: CsvDialect) -> None:
        super().__init__(store, name, source)
        self._dialect, self._keys = dialect, _keys_of(dialect.header)
        self._later_keys: dict[int, list[Any]] = {}
        """The column keys of what may be a further table in the file, by the offset of its header."""
        self._rows: tuple[Sequence[str], dict[int, Span]] = ((), {})

    def blocks(self) -> Iterator[bytes]:
        offset, self._later_keys = 0, {}
        for block in self._whole_rows():
            for gap in _GAP.finditer(block):
                self._note_a_header(block, gap.start(), gap.end(), offset)
            offset += len(block)
            yield block

    def _note_a_header(self, block: bytes, gap: int, start: int, offset: int) -> None:
        """Notes a row of words under a blank line as a possible header, if the rows around it have numbers."""
        lines = [block[block.rfind(b"\n", 0, gap) + 1 : gap], *block[start : start + _LONGEST_ROW].splitlines()[:2]]
        if len(lines) < 3:
            return
        above, header, below = (self._cells(self.source.decoded(line)[0]) for line in lines)
        is_of_words = all(_FIELD_NAME.fullmatch(cell) and not _DIGIT.search(cell) for cell in header) and all(header)
        are_numbers = all(any(map(_DIGIT.search, row)) for row in (above, below))
        if is_of_words and are_numbers and len(header) == len(below) > 1 and block.count(b'"', 0, gap) % 2 == 0:
            self._later_keys[offset + start] = _keys_of(header)

    def _whole_rows(self) -> Iterator[bytes]:
        """Blocks of the file that never end within a quoted cell, unless its quote is never closed."""
        held = b""
        for block in self.source.blocks():
            is_open = (not held and block.count(b'"') % 2) or (held and not block.count(b'"') % 2)
            if is_open and len(held) < 8 * len(block):
                held += block
            else:
                yield held + block
                held = b""
        if held:
            yield held

    def may_hold(self, raw: bytes, wanted: RecordFilter) -> bool:
        return super().may_hold(raw, wanted) or bool(self._plain_ids(wanted))

    def picks(self, wanted: RecordFilter, texts: Sequence[str]) -> set[int]:
        """A number or a plain word is an id only as the whole cell of a column of ids."""
        picked = super().picks(wanted, texts)
        places = [at for at, name in enumerate(self._keys) if _holds_ids(name)]
        if (ids := self._plain_ids(wanted)) and places:
            for at, line in enumerate(texts):
                cells = line.split(self._dialect.delimiter) if '"' not in line else self._cells(line)
                if any(place < len(cells) and whole_number(cells[place].strip()) in ids for place in places):
                    picked.add(at)
            for first, end in self._long_rows(texts).values():
                if not ids.isdisjoint(self._cells("\n".join(texts[first:end]))):
                    picked.add(first)
        return picked

    def _plain_ids(self, wanted: RecordFilter) -> set[str]:
        return {each for each in wanted.values | (wanted.names.ids if wanted.names else set()) if not is_opaque(each)}

    def record_around(self, texts: Sequence[str], at: int) -> Span:
        return self._long_rows(texts).get(at, (at, at + 1))

    def _long_rows(self, texts: Sequence[str]) -> dict[int, Span]:
        """For each line of a row that has several, that row. A quote that is never closed takes only its own line."""
        if self._rows[0] is not texts:
            rows, done = dict[int, Span](), 0
            for first in [at for at, line in enumerate(texts) if line.count('"') % 2]:
                if first >= done:
                    done = first + self._lines_in_the_row(texts, first)
                    rows |= dict.fromkeys(range(first, done), (first, done))
            self._rows = texts, rows
        return self._rows[1]

    def _lines_in_the_row(self, texts: Sequence[str], first: int) -> int:
        lines = (texts[at] for at in range(first, min(first + _MOST_LINES_IN_A_ROW, len(texts))))
        reader = csv.reader(lines, delimiter=self._dialect.delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            return 1
        counts = {line.count(self._dialect.delimiter) + 1 for line in texts[first : first + reader.line_num]}
        if counts == {len(self._keys)}:  # each line is a whole row, so the quotes are only text
            return 1
        return reader.line_num if len(cells) <= (len(self._keys) or len(cells)) else 1

    def _cells(self, text: str) -> list[str]:
        reader = csv.reader(LINE.findall(text), delimiter=self._dialect.delimiter, skipinitialspace=True)
        return [cell.strip() for cell in next(reader, [])]

    def entries_in(self, span: FileSpan) -> Iterator[Entry]:
        text = without_mark(span.text)
        if span.line <= self._dialect.header_line:
            yield Entry(self, span.start, text, NO_LINKS, span, span.line)
            return
        row = dict(zip(chain(self._keys, count(len(self._keys))), self._cells(text), strict=False))
        links = links_of(row)
        stream = Link(STREAM, self.name) if fields.is_message(row) and not (links.scope or links.owners) else None
        yield Entry(self, span.start, row, links, span, span.line, stream=stream)

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        if isinstance(value, dict):
            if not eraser.is_decided and (subjects := self._only_referred_to_in_a_later_table(entry, eraser)):
                eraser.doubts.append(UncertainFinding("record", subjects))
                return value
            return eraser.record(value, entry.links, is_row=True)
        if entry.raw.line < self._dialect.header_line:
            return eraser.value(value)
        if named := frozenset(match.subject for match in eraser.mentions(value)):
            why = "A column of this file is named after the subject. Delete or rename the column by hand."
            eraser.doubts.append(UncertainFinding("copy", named, why))
        return value

    def _only_referred_to_in_a_later_table(self, entry: Entry, eraser: RecordEraser) -> frozenset[int]:
        """A possible second header may be a mere row, so it only puts a deletion in doubt."""
        keys = next((keys for at, keys in reversed(self._later_keys.items()) if at < entry.raw.start), ())
        later = ownership_of(dict(zip(keys, entry.value.values(), strict=False)), eraser.search)
        is_disputed = later.kind == "refers" and ownership_of(entry.value, eraser.search).kind == "own"
        return later.subjects if is_disputed else frozenset()

    def rewritten(self, span: FileSpan, edits: Sequence[PlannedEdit]) -> str:
        if edits[0].deletes or isinstance(edits[0].value, str):
            return super().rewritten(span, edits)
        delimiter, text = re.escape(self._dialect.delimiter), without_mark(span.text)
        row, entry = text.rstrip("\r\n"), edits[0].entry
        written = re.findall(rf'{delimiter}((?: *"(?:[^"]|"")*+")?[^{delimiter}]*)', self._dialect.delimiter + row)
        if len(written) != len(entry.value):
            raise UnreadableError(f"has unbalanced quotes in line {span.line}. Correct that line, then rerun")
        cells = (
            raw if (new := edits[0].value[name]) == old else self._written_like(raw, str(new or ""))
            for raw, (name, old) in zip(written, entry.value.items(), strict=True)
        )
        return self._dialect.delimiter.join(cells) + text[len(row) :]

    def _written_like(self, raw: str, cell: str) -> str:
        padding = raw[: len(raw) - len(raw.lstrip(" "))]
        is_quoted = raw.startswith('"', len(padding)) or any(sign in cell for sign in f'"\r\n{self._dialect.delimiter}')
        return padding + ('"' + cell.replace('"', '""') + '"' if is_quoted else cell)
