"""The ways to read a text: as it stands, with escapes decoded, and without markup.

Each is searched, since what looks like an escape may be none (`C:\\nora`), and a tag may itself hold a name.
"""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from unteach.match.folding import substituted

Replace = Callable[[str], str]

_ROUNDS = 3  # JSON in a URL in HTML
_MISREAD = r"[\x80-\xbf\u0152-\u0192\u02c6\u02dc\u2013-\u2122]"  # the second byte of UTF-8, read as Windows-1252
_ESCAPE = re.compile(
    r"(\\(?:u[0-9a-fA-F]{4}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2})?|U000[0-9a-fA-F]{5}|[nrt\\\"'/_*.\-]"
    r"|x[0-9a-fA-F]{2}(?:\\x[0-9a-fA-F]{2})*)"
    r"|%[0-9a-fA-F]{2}(?:%[0-9a-fA-F]{2})*"
    r"|=[C-F][0-9A-F](?:=[89AB][0-9A-F])+"  # quoted-printable
    rf"|\xc3{_MISREAD}|\xc4{_MISREAD}|\xc5{_MISREAD}"  # spelled out, since a class here would slow every search
    r"|&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,30});)"
)
_ESCAPE_SIGNS = {**dict.fromkeys("\\%&\xc3\xc4\xc5", ("",)), "=": ("=C", "=D", "=E")}
_MARKUP_SIGNS = {**dict.fromkeys("<]+", ("",)), "(": ("t)", "T)"), ":": ("ame:",), "*": ("ame*",)}
_MARKUP = re.compile(
    r"(</?[a-zA-Z][a-zA-Z0-9]*(?:[ /][^<>\0]{0,500})?>"  # an HTML tag
    r"|\]\([^()\s\0]{0,500}\)"  # the address of a Markdown link
    r"|\+[\w.\-]{0,64}(?=@)"  # the tag of an email address
    r"|\n[^\w\n]{0,4}(?i:last name|surname|family name)\**:"  # the second half of a form
    r"|\[(?i:at|dot)\]|\((?i:at|dot)\))"
)
OPEN_MARKUP = re.compile(
    r"(?:</?[a-zA-Z][a-zA-Z0-9]*[ /][^<>\0]{0,500}|\]\([^()\s\0]{0,500}|\+[\w.\-]{0,64}"
    r"|\n[^\w\n]{0,4}(?i:last|family) )\Z"
)
"""Markup that has begun and may yet be closed."""
_BREAKING_TAG = re.compile(r"</?(?:p|div|li|tr|h\d)\b", re.I)


@dataclass(frozen=True)
class DecodedText:
    """A text after decoding, with the way back to positions in its source."""

    text: str
    source: "DecodedText | None" = None
    replaced: tuple[tuple[int, int, int, int], ...] = ()
    """The start and end of each replacement: here, then in the source."""

    def original(self, start: int, end: int) -> tuple[int, int]:
        if self.source is None:
            return start, end
        return self.source.original(self._in_source(start)[0], self._in_source(end - 1)[1])

    def _in_source(self, place: int) -> tuple[int, int]:
        before = bisect_right(self.replaced, place, key=lambda span: span[0])
        if not before:
            return place, place + 1
        _, end, source_start, source_end = self.replaced[before - 1]
        return (source_start, source_end) if place < end else (source_end + place - end, source_end + place - end + 1)


def plain_readings(text: str) -> Iterator[str]:
    """As `readings`, without the way back to the original."""
    found = _readings(text, lambda old, pattern, replace: DecodedText(substituted(pattern, replace, old.text)))
    return (reading.text for reading in found)


def readings(text: str) -> Iterator[DecodedText]:
    return _readings(text, _replaced)


def _readings(
    text: str, rewrite: Callable[[DecodedText, re.Pattern[str], Replace], DecodedText]
) -> Iterator[DecodedText]:
    yield (reading := DecodedText(text))
    for pattern, signs, replace, rounds in (
        (_ESCAPE, _ESCAPE_SIGNS, unescaped, _ROUNDS),
        (_MARKUP, _MARKUP_SIGNS, _unmarked, 1),
    ):
        for _ in range(rounds):
            # Looking for one character is many times faster than looking for several, or running a pattern.
            has = reading.text.__contains__
            if not any(any(map(has, signs[rare])) for rare in filter(has, signs)):
                break
            if (changed := rewrite(reading, pattern, replace)).text == reading.text:
                break
            yield (reading := changed)


def _replaced(reading: DecodedText, pattern: re.Pattern[str], replace: Replace) -> DecodedText:
    spans, shift = [], 0

    def noted(found: re.Match[str]) -> str:
        nonlocal shift
        new, start = replace(found[0]), found.start() + shift
        spans.append((start, start + len(new), *found.span()))
        shift += len(new) - len(found[0])
        return new

    return DecodedText(pattern.sub(noted, reading.text), reading, tuple(spans))


@lru_cache(maxsize=4_096)
def unescaped(escape: str) -> str:
    if escape[0] == "&":
        text = html.unescape(escape)
    elif not escape.isascii():
        text = escape.encode("cp1252", errors="ignore").decode(errors="ignore") or escape
    elif escape[0] in "%=" or escape[1] == "x":
        raw = unquote_to_bytes(escape.replace("\\x", "%").replace("=", "%"))
        try:
            text = raw.decode()
        except UnicodeDecodeError:
            text = raw.decode("latin-1")
    elif escape[1] == "u":
        text = bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be", errors="replace")
    elif escape[1] == "U":
        text = chr(int(escape[2:], 16))
    else:
        text = {"n": "\n", "r": "\r", "t": "\t"}.get(escape[1], escape[1])
    return text.replace("\0", " ")


def _unmarked(markup: str) -> str:
    markup = markup.lower()
    if markup[0] in "[(":
        return "@" if "at" in markup else "."
    if _BREAKING_TAG.match(markup):
        return "\n\n"
    return " " if markup.startswith(("<br", "<td", "<th")) else ""
