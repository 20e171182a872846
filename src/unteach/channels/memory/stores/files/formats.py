"""Chooses a file's reader by its content, and confirms the choice by parsing. Only Markdown is known by its name."""

import re
from pathlib import PurePath

from unteach.channels.memory.stores.files.delimited import CsvFile, dialect_of
from unteach.channels.memory.stores.files.documents import MailFile, MarkdownFile, PackedFile, TextFile, UneditableFile
from unteach.channels.memory.stores.files.json_entries import JsonDocument
from unteach.channels.memory.stores.files.lines import JsonLines, LogFile
from unteach.channels.memory.stores.files.records import FileRecords, SourceFile, without_mark
from unteach.core.errors import UnreadableError
from unteach.match.words import words_of
from unteach.recognition.layout import LINE, LOG_LINE
from unteach.values import json_text
from unteach.values.blobs import MEDIA, MEDIA_START, decode
from unteach.values.links import links_of

_NOT_THE_FORMAT = re.compile(r"(?:~|\.(?:bak|old|orig|tmp|gz|bz2|xz|[\d\-_]+))+$")
_MARKDOWN = words_of(".md .markdown .mdx .mdc")
_CODE = words_of("""
    .yaml .yml .toml .ini .cfg .conf .env .xml .html .htm .svg .graphml .vcf .ics .sql .py .js .ts .java .go .rs .c
    .cpp .h .rb .php .sh .tex .ipynb
""")
_CONTAINERS = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip file or an Office document",
    b"{\\rtf": "an RTF document",
    b"%!PS": "PostScript",
    b"PAR1": "Parquet",
    b"\x93NUMPY": "a NumPy array",
}
_HEADERS = re.compile(r"(?:[A-Za-z][\w\-]*:.*\n(?:[ \t].*\n)*+)++\r?\n")
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html)", re.I)
_SAMPLE, _SAMPLE_LINES = 200_000, 50
_LARGEST_DOCUMENT = 8 * 1024**2


def reader_of(store: str, name: str, source: SourceFile) -> FileRecords:
    """Raises `UnreadableError` for a file that no reader understands."""
    if kind := next((kind for start, kind in _CONTAINERS.items() if source.head.startswith(start)), None):
        raise UnreadableError(f"is {kind}, which cannot be read")
    if (source.codec is None or not source.head[:1].isascii()) and (packed := _packed(store, name, source)):
        return packed
    suffix = PurePath(_NOT_THE_FORMAT.sub("", name.lower())).suffix
    head = source.head if source.codec == "utf-8" else source.head[:_SAMPLE]
    sample = without_mark(source.decoded(head)[0][:_SAMPLE])
    lines = [line for line in LINE.findall(sample)[: 4 * _SAMPLE_LINES] if line.strip()][:_SAMPLE_LINES]
    if suffix not in _CODE and (json_kind := _kind_of_json(source, sample, lines, suffix)):
        return json_kind(store, name, source)
    if suffix in _MARKDOWN:
        return MarkdownFile(store, name, source)
    if _is_mail(sample, suffix):
        return MailFile(store, name, source)
    if sample.startswith("From ") and _is_mail(sample.partition("\n")[2], ".eml"):
        raise UnreadableError("is a mailbox, which cannot be read")
    if suffix in _CODE or _MARKUP.match(sample):
        return UneditableFile(store, name, source)
    if dialect := dialect_of(sample, is_named_so=suffix in (".csv", ".tsv")):
        return CsvFile(store, name, source, dialect)
    logged = sum(bool(LOG_LINE.match(line) or links_of(line).owners or links_of(line).threads) for line in lines)
    is_large = not source.is_whole and (source.compression or source.path.stat().st_size > _LARGEST_DOCUMENT)
    return (LogFile if is_large or 3 * logged > len(lines) else TextFile)(store, name, source)


def _packed(store: str, name: str, source: SourceFile) -> PackedFile | None:
    if source.codec is None and MEDIA_START.match(source.head):
        raise UnreadableError("is an image, a sound or a video, which cannot be read")
    if source.codec is not None and not source.is_whole:
        return None
    value = decode(source.read()).value
    if isinstance(value, dict | list | bytes):
        return PackedFile(store, name, source)
    if source.codec is None and (value is None or value == MEDIA):
        raise UnreadableError("is in a format that cannot be decoded, or is encrypted")
    return None


def _kind_of_json(source: SourceFile, sample: str, lines: list[str], suffix: str) -> type[FileRecords] | None:
    whole_lines, is_named_so = sum(map(_is_a_json_line, lines)), suffix in (".jsonl", ".ndjson")
    is_mostly_so = len(lines) > 1 and 2 * whole_lines >= len(lines) and any(map(_is_a_json_line, lines[:2]))
    if (is_named_so and whole_lines) or is_mostly_so:
        return JsonLines
    if not re.match(r'\s*(?:\{\s*["}]|\[\s*[\[{"\]\d\-tfn])', sample):
        return None
    if not source.is_whole:
        if is_named_so and not re.match(r"\s*\{\s*\n", sample):
            return JsonLines
        return None if LOG_LINE.match(sample) else JsonDocument
    try:
        json_text.parse_each(source.decoded(source.head)[0])
    except ValueError:
        is_meant_so = suffix == ".json" or re.match(r"\s*[\[{]\s*\n", sample)
        return JsonDocument if is_meant_so else JsonLines if sample.lstrip().startswith("{") else None
    except UnreadableError:
        pass  # the reader meets the same fault, if it has to parse the file
    return JsonDocument


def _is_a_json_line(line: str) -> bool:
    try:
        return without_mark(line)[:1] in ("{", "[") and json_text.parse(without_mark(line)) is not None
    except ValueError:
        return False
    except UnreadableError:
        return True


def _is_mail(sample: str, suffix: str) -> bool:
    headers = _HEADERS.match(sample)
    has_a_sender = headers is not None and bool(re.search(r"^From:", headers[0], re.M | re.I))
    return has_a_sender and (suffix == ".eml" or bool(re.search(r"^(?:MIME-Version|Message-ID):", sample, re.M | re.I)))
