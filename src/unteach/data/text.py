"""Reads a user's file as text, however their editor saved it."""

import re
from pathlib import Path

from unteach.core.encoding import codec_of
from unteach.core.errors import BadInputError
from unteach.core.limits import MAX_FILE_BYTES

_NOT_TEXT = {
    b"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Unpack it first",
    b"PAR1\x15": "it is Parquet. Export it as JSON Lines or CSV",
    b"PK\x03\x04": "it is a workbook, a document or a zip file. Save it as CSV or text, or unpack it",
    b"%PDF-": "it is a PDF. Save it as text",
}


def read_text(path: Path) -> str:
    """Without a byte-order mark, and with every line ending as a newline."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 1024**2:,} MB.")
        raw = path.read_bytes()
    except OSError as error:
        raise BadInputError(f"{path} cannot be read: {error.strerror}.") from None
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
    """A sentence to append to a syntax error, if the text bears the marks of a web page or a chat."""
    if text.lstrip().startswith("```"):
        return " Take out the lines of ``` around it."
    if (at := text.find("\xa0")) < 0:
        return ""
    line = text.count("\n", 0, at) + 1
    return f" Line {line} holds a no-break space, which may be the cause."
