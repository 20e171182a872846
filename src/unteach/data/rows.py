"""Reads a user's file as text, and as rows of JSON, JSON Lines or CSV, each with the line on which it starts."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from unteach.core.encoding import codec_of
from unteach.core.errors import BadInputError, error_summary
from unteach.core.limits import MAX_FILE_BYTES, MAX_NESTING, too_deep

_NOT_TEXT = {
    b"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Unpack it first",
    b"PAR1\x15": "it is Parquet. Export it as JSON Lines or CSV",
    b"PK\x03\x04": "it is a workbook, a document or a zip file. Save it as CSV or text, or unpack it",
    b"%PDF-": "it is a PDF. Save it as text",
}
Row = tuple[int, Any]
Shape = TypeVar("Shape", bound=BaseModel)

_GAP = re.compile(r"[\s,]*")
_HEADER_SEARCH_LINES = 20


def read_text(path: Path) -> str:
    """The file's text, without a byte-order mark and with every line ending as a newline."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInputError(
                f"{path} is larger than the limit of {MAX_FILE_BYTES // 1024**2:,} MB. Give a smaller file."
            )
        raw = path.read_bytes()
    except OSError as error:
        raise BadInputError(
            f"{path} cannot be read: {error.strerror}. Check the file's path and permissions."
        ) from None
    return decoded(raw, path)


def decoded(raw: bytes, path: Path) -> str:
    if cause := next((cause for mark, cause in _NOT_TEXT.items() if raw.startswith(mark)), None):
        raise BadInputError(f"{path} is not a text file: {cause}.")
    text = _decode(raw, path)
    if "\0" in text:
        raise BadInputError(f"{path} is not a text file. Save it as UTF-8 text.")
    # Files joined with `cat` hold a mark at the start of each part.
    return re.sub(r"\r\n?", "\n", text).replace("\n\ufeff", "\n").removesuffix("\x1a")


def _decode(raw: bytes, path: Path) -> str:
    try:
        return raw.decode(codec_of(raw) or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{path}, line {line}: this is not valid text. Save the file as UTF-8.") from None


def pasted(text: str) -> str:
    """A sentence to append to a syntax error, if the text looks pasted from a web page or a chat."""
    if text.lstrip().startswith("```"):
        return " Take out the lines of ``` around the file's content."
    if (at := text.find("\xa0")) < 0:
        return ""
    line = text.count("\n", 0, at) + 1
    return f" Line {line} holds a no-break space, which may be the cause. Replace it with an ordinary space."


def json_rows(text: str, path: Path) -> Iterator[Row]:
    """The items of a top-level list, or values that follow one another on any number of lines."""
    position, line, in_list = 0, 1, False
    while True:
        start = _GAP.match(text, position).end()  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        if start == len(text):
            if in_list:
                raise BadInputError(f"{path}, line {line}: the JSON list is never closed. The file may be cut short.")
            return
        if text[start] == ("]" if in_list else "["):
            position, in_list = start + 1, not in_list
            continue
        value, position = _value_at(text, start, f"{path}, line {line}", line)
        yield line, value
        line += text.count("\n", start, position)


def json_value(text: str, where: str) -> Any:
    """Parses a value that was saved as JSON text."""
    text = text.strip()
    value, end = _value_at(text, 0, where, 1)
    if end != len(text):
        raise BadInputError(f"{where}: not valid JSON (text follows the value).")
    return value


def _value_at(text: str, start: int, where: str, line: int) -> tuple[Any, int]:
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
        if too_deep(value):
            raise RecursionError
        if "\\ud" in text[start:end].lower():
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        place = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}, column {error.colno}"
        raise BadInputError(f"{where}: not valid JSON ({error.msg.removesuffix(' at')} at {place}).") from None
    except RecursionError:
        raise BadInputError(
            f"{where}: the JSON is nested deeper than the limit of {MAX_NESTING} levels. Flatten it."
        ) from None
    except UnicodeEncodeError:
        raise BadInputError(
            f"{where}: a JSON escape holds half of a character (a lone surrogate). Complete or remove that escape."
        ) from None
    except ValueError:
        raise BadInputError(f"{where}: a number has too many digits to be read. Put the number in quotes.") from None
    return value, end


def csv_rows(text: str, path: Path, columns: Sequence[str], *, every: bool = False) -> Iterator[Row]:
    """The named columns, or `every` one. The header is the first row that has them all, and settles the delimiter."""
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = io.StringIO(text).readlines()
    if (found := find_header(lines, columns)) is None:
        raise BadInputError(
            f"{path}, line 1: no header row has {' and '.join(f'a column `{each}`' for each in columns)}. "
            "Add a header row that names the columns."
        )
    skipped, delimiter, header = found
    if twice := [name for name in (header if every else columns) if name and header.count(name) > 1]:
        raise BadInputError(f"{path}, line {skipped}: the column {twice[0]} appears twice. Rename or remove one.")
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise BadInputError(
                    f"{path}, line {line}: more cells than columns. Quote text that holds {delimiter!r}."
                )
            if any(cell.strip() for cell in cells) and _names(cells) != header:
                row = dict(zip(header, cells, strict=False))
                yield line, {name: row.get(name, "") for name in (header if every else columns)}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise BadInputError(
            f"{path}, line {line}: a quote is misplaced or never closed ({error}). Correct the quotes in this row."
        ) from None


def has_header(text: str, columns: Sequence[str]) -> bool:
    return find_header(text.split("\n", _HEADER_SEARCH_LINES), columns) is not None


def find_header(lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """The header row's line number, delimiter and column names."""
    for number, line in enumerate(lines[:_HEADER_SEARCH_LINES], 1):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []))
            if set(columns) <= set(names):
                return number, delimiter, names
    return None


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def folded_keys(value: Any, what: str, where: str) -> dict[str, Any]:
    """The object with its keys in lower case."""
    if not isinstance(value, dict):
        raise BadInputError(f"{where}: {what} must be a JSON object.")
    return {key.strip().casefold(): item for key, item in value.items()}


def validated(value: Any, kind: type[Shape], where: str) -> Shape:
    """The value as a `kind`. A bare string is read as `{"text": ...}`."""
    try:
        return kind.model_validate({"text": value} if isinstance(value, str) else folded_keys(value, "a row", where))
    except ValidationError as error:
        raise BadInputError(f"{where}: {error_summary(error)}.") from None
