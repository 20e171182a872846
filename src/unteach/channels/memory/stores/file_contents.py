"""What one file of a folder becomes: a document, JSON, JSON Lines or CSV."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import PurePath
from typing import Any

from unteach.channels.memory.survey import Kind, Survey
from unteach.values import calls, fields, halves, json_text
from unteach.values.cutter import ENCRYPTED, Cutter, Gone, text_of
from unteach.values.documents import FRONT_MATTER, LINE, cut_document, line_ending
from unteach.values.errors import UnreadableError
from unteach.values.search import Search

_NOT_THE_FORMAT = re.compile(r"(?:~|\.(?:bak|old|orig|tmp|gz|bz2|xz|\d+))+$")
_DOCUMENTS = ("", ".md", ".markdown", ".mdx", ".mdc", ".txt", ".text", ".log", ".rst", ".prompt")
_FIELD = re.compile(r"^[ \t\-]*(\w[\w\-]*):[ \t]*[\"']?(.*?)[\"']?[ \t\r]*$", re.M)


@dataclass
class FileCut:
    """Notes what it cuts in the survey as it goes."""

    search: Search
    survey: Survey
    name: str
    is_first_scan: bool
    is_prompt: bool = False
    _dropped_calls: set[str] = field(default_factory=set)

    def text(self, text: str) -> str | None:
        """The new text, or None if the whole file goes."""
        suffix = PurePath(_NOT_THE_FORMAT.sub("", self.name.lower())).suffix
        if suffix in (".jsonl", ".ndjson") or (suffix == ".json" and re.match(r"\s*\{.*\}\s*\n\s*\{", text)):
            return self._lines(LINE.findall(text), self._json_or_line)
        if suffix in (".csv", ".tsv"):
            return self._table(text)
        self.survey.records += 1
        cutter = Cutter(self.search)
        if not self.search.candidates([text]) and ENCRYPTED not in text:
            self._possible([text], [1])
            return text
        if suffix == ".json":
            new = self._json(text, cutter)
        elif suffix in _DOCUMENTS or self.is_prompt:
            new = self._document(text, cutter)
        elif cutter.mentions(text) or self.search.owning(
            each for pair in _FIELD.findall(text) for each in fields.owners_of(dict([pair]))
        ):
            raise UnreadableError(f"names the subject, in a format ({suffix}) that cannot be edited safely")
        else:
            new = text
        self._note(self.name, new, text, cutter)
        if not isinstance(new, Gone):
            self._possible([] if cutter.spared else [new], [1])
            return str(new)
        return None if new.is_theirs or not new.rest else str(new.rest)

    def _json(self, text: str, cutter: Cutter) -> Any:
        try:
            value = json_text.parse(text)
        except ValueError as error:
            if not cutter.mentions(text) and not self.search.owners:
                return text
            raise UnreadableError(
                f"is not valid JSON at line {getattr(error, 'lineno', 1)}, so it cannot be edited"
            ) from None
        new = cutter.value(value)
        if isinstance(new, Gone):  # a list stays, empty, for the program that expects it
            return Gone(json_text.write_like([], text) if isinstance(value, list) else "", new.is_theirs)
        return text if new is value else json_text.write_like(new, text)

    def _document(self, text: str, cutter: Cutter) -> Any:
        if (front := FRONT_MATTER.match(text)) and not self.is_prompt:
            about = dict(_FIELD.findall(front[1]))
            whole = cutter.record(about)
            if (isinstance(whole, Gone) and whole.is_theirs) or cutter.is_label(about.get("title")):
                return Gone("", is_theirs=True)
            cutter.neighbours.clear()
        cut = cut_document(text, cutter.mentions, is_file=True)
        cutter.neighbours += [(f"line {line}", neighbour) for line, neighbour in cut.neighbours]
        return text if cut.text == text else cut.text or Gone("")

    def _json_or_line(self, line: str) -> Any:
        try:
            return json_text.parse(line)
        except ValueError:
            return line

    def _table(self, text: str) -> str:
        lines = LINE.findall(text)
        delimiter = max(",;\t", key=lambda sign: max((line.count(sign) for line in lines[:5]), default=0))
        csv.field_size_limit(len(text) + 1_000_000)
        reader, rows, done = csv.reader(lines, delimiter=delimiter), [], 0
        try:
            for _ in reader:
                rows.append("".join(lines[done : reader.line_num]))
                done = reader.line_num
        except csv.Error:
            raise UnreadableError(f"is not valid CSV at line {reader.line_num}") from None
        cells = {row: next(csv.reader([row], delimiter=delimiter), []) for row in rows}
        # Under any title rows, the header is the row whose cells are most like the names of fields.
        header = max((cells[row] for row in rows[:5]), key=_likeness_to_a_header, default=[])
        names = _with_a_leader(header)
        keys = [at if name in names[:at] else name for at, name in enumerate(names)]
        return self._lines(
            rows, lambda row: dict(zip(chain(keys, count(len(keys))), cells[row], strict=False)), delimiter
        )

    def _lines(self, lines: list[str], parse: Any, delimiter: str = "") -> str:
        self.survey.records += sum(not line.isspace() for line in lines)
        picked = self.search.candidates(lines) | {at for at, line in enumerate(lines) if ENCRYPTED in line}
        new: dict[int, Any] = {}
        for at, line in enumerate(lines):
            if at in picked or (delimiter and line.strip()) or any(call in line for call in self._dropped_calls):
                cutter, value = Cutter(self.search, self._dropped_calls), parse(line)
                if (cut := cutter.value(value)) is not value:
                    new[at] = cut if isinstance(cut, Gone) else _written(cut, line, delimiter)
                self._note(f"{self.name}, line {at + 1}", new.get(at, line), line, cutter)
        for at in [at for at, cut in new.items() if isinstance(cut, Gone)]:
            if at and calls.is_reasoning(parse(lines[at - 1])):
                new[at - 1] = Gone("")
            for beside in self._beside(at, lines, new) if not new[at].is_theirs else ():
                self.survey.saw_neighbour(self.name, f"{self.name}, line {beside + 1}", text_of(parse(lines[beside])))
        untouched = [at for at in range(len(lines)) if at not in picked]
        self._possible([lines[at] for at in untouched], [at + 1 for at in untouched])
        return "".join(each for at, line in enumerate(lines) if not isinstance(each := new.get(at, line), Gone))

    def _beside(self, at: int, lines: list[str], new: dict[int, Any]) -> Iterator[int]:
        return (each for each in (at - 1, at + 1) if 0 <= each < len(lines) and not isinstance(new.get(each), Gone))

    def _note(self, where: str, new: Any, old: str, cutter: Cutter) -> None:
        subjects = cutter.named | cutter.owners
        if new is not old:
            kind: Kind = (
                "edited"
                if not isinstance(new, Gone)
                else "owned"
                if cutter.owners
                else "about"
                if subjects
                else "derived"
            )
            self.survey.saw(kind, "files", where, subjects, cutter.excerpt or old)
            for place, text in cutter.neighbours:
                self.survey.saw_neighbour("files", f"{where}, {place}", text)
        if cutter.spared:
            self.survey.saw("namesake", "files", where, cutter.spared, cutter.excerpt)

    def _possible(self, texts: list[str], starts: list[int]) -> None:
        if not self.is_first_scan or not self.survey.has_room_for("possible"):
            return
        for at in sorted(self.search.possible.candidates(texts)):
            lines = texts[at].split("\n")
            for line in sorted(self.search.possible.candidates(lines)):
                if self.survey.has_room_for("possible"):
                    self.survey.saw("possible", "files", f"{self.name}, line {starts[at] + line}", (), lines[line])


def _likeness_to_a_header(cells: list[str]) -> tuple[int, int]:
    split = {name for pair in halves.pairs(cells) for name in pair[:2]}
    known = sum((bool(fields.role_of(cell)) or cell in split) and len(cell) < 30 for cell in cells)
    return known, len(set(cells) - {""})


def _with_a_leader(header: list[str]) -> list[str]:
    """Whatever it is called, a first column says what each row is about."""
    pairs = list(halves.pairs(header))
    if pair := next((pair for pair in pairs if header[0] in pair[:2]), None):
        is_the_one = len(pairs) == 1 and all(name in pair[:2] or fields.role_of(name) != "name" for name in header)
        renamed = {pair.first: "first_name", pair.last: "last_name"} if is_the_one and not pair.is_own else {}
        return [renamed.get(name, name) for name in header]
    return [name if at or fields.role_of(name) else "about" for at, name in enumerate(header)]


def _written(value: Any, line: str, delimiter: str) -> str:
    if not delimiter:
        return json_text.write_like(value, line)
    cells = (
        '"' + cell.replace('"', '""') + '"' if re.search(f'["\r\n{delimiter}]', cell) else cell
        for cell in value.values()
    )
    return delimiter.join(cells) + line_ending(line)
