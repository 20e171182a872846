"""Quick searches that rule out most texts, and most undecoded bytes, before the matcher reads them closely.

With `\\u` escapes decoded and accents folded, a key stands in a text either whole, or with its beginning broken off by
another escape or by markup. One automaton looks for both.
"""

import json
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product

from ahocorasick_rs import BytesAhoCorasick, Implementation

from unteach.core.encoding import CODE_PAGES, WIDE
from unteach.match.folding import fold_run, substituted
from unteach.match.matcher import SubjectMatcher, joined, numbers_at
from unteach.match.readings import unescaped
from unteach.match.terms import SearchTerm

_LONGEST_BEGINNING = 8
_BREAKS = "\\<[](+"
_KEPT = (string.ascii_letters + string.digits + "\0%&=" + _BREAKS).encode()
_DROPPED = bytes(code for code in range(128) if code not in _KEPT)
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_ESCAPE = re.compile(r"(\\(?:u[0-9a-fA-F]{4}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2})?|x[0-9a-f]{2}|U000[0-9a-f]{5}))")
_UNSURE = frozenset("\\\xc3\xc4\xc5")
"""They may begin another escape, or a letter of UTF-8 that was read as Windows-1252."""
_HEX = "0123456789abcdef"
_ALWAYS = [
    "&",
    *(f"%{one}{other}" for one, other in product(_HEX, _HEX)),
    *(f"={one}{other}=" for one, other in product("cdef", _HEX)),
]
"""The rarer escapes are not looked into."""
_SHORTEST = 6  # random bytes spell shorter ones
_MOST_FOR_A_DFA = 50_000
_MARKS = (string.punctuation.replace('"', "") + "\t\n\r").encode()
_PLAIN = bytes.maketrans(string.ascii_uppercase.encode() + _MARKS, string.ascii_lowercase.encode() + b" " * len(_MARKS))


class TextPrefilter:
    """A prefilter that rules out the texts of a batch which cannot hold any of the keys."""

    def __init__(self, keys: Iterable[str]) -> None:
        patterns = {*_ALWAYS, *(each for key in keys if key for each in _signs_of(key[:_LONGEST_BEGINNING]))}
        self._automaton = BytesAhoCorasick([each.encode() for each in patterns], implementation=Implementation.DFA)

    def passing(self, texts: Sequence[str]) -> list[int]:
        """The texts that may hold a key, however it is written. In order."""
        batch = joined(texts).replace("\\x", "&").replace("\\U000", "&")
        escaped = batch if batch.isascii() else batch.encode("ascii", "backslashreplace").decode()
        raw = substituted(_ESCAPE, _plain, escaped).encode().translate(_LOWER, _DROPPED)
        return sorted(numbers_at(raw, [start for _, start, _ in self._automaton.find_matches_as_indexes(raw)]))


def _signs_of(beginning: str) -> Iterator[str]:
    yield beginning
    yield from (beginning[:end] + sign for end in range(1, len(beginning)) for sign in _BREAKS)


@lru_cache(maxsize=16_384)
def _plain(escape: str) -> str:
    if (text := unescaped(escape)) in _UNSURE or "\ufffd" in text:
        return "&"
    return text if text.isascii() else fold_run(text)


class ByteSearch:
    """Finds the subjects' names in raw bytes, in any common encoding."""

    def __init__(self, matcher: SubjectMatcher) -> None:
        texts = {text.strip(_MARKS.decode() + " ") for _, term in matcher.terms for text in _written(term)}
        codecs: dict[bytes, list[str]] = {}
        for text in sorted(text for text in texts if len(text.encode()) >= _SHORTEST):
            for codec in ("utf-8", *(() if text.isascii() else CODE_PAGES), *WIDE):
                with suppress(UnicodeEncodeError):
                    if len(raw := text.encode(codec).translate(_PLAIN)) >= _SHORTEST:
                        codecs.setdefault(raw, []).append(codec)
        self._codecs = list(codecs.values())
        # The table of a DFA is twice as fast, and too large for a batch of thousands.
        kind = Implementation.DFA if sum(map(len, codecs)) < _MOST_FOR_A_DFA else None
        self._automaton = BytesAhoCorasick(list(codecs), implementation=kind)

    def places(self, raw: bytes) -> list[tuple[int, int, str]]:
        """The start and end of each name, and a codec in which it reads as the name."""
        return [(start, end, self._codecs[number][0]) for number, start, end in self._find(raw)]

    def code_pages(self, raw: bytes) -> set[str]:
        """The code pages in which the bytes spell a name that is not ASCII: the hint for `codec_of`."""
        numbers = set() if raw.isascii() else {number for number, _, _ in self._find(raw)}
        return {codec for number in numbers for codec in self._codecs[number] if codec in CODE_PAGES}

    def _find(self, raw: bytes) -> list[tuple[int, int, int]]:
        return self._automaton.find_matches_as_indexes(raw.translate(_PLAIN), overlapping=True)


def _written(term: SearchTerm) -> set[str]:
    cases = {term.text, term.text.lower(), term.text.upper()}
    forms = {unicodedata.normalize(form, text) for text in cases for form in ("NFC", "NFD")}
    folded = {" ".join(part.text for part in form) for form in term.forms}
    return forms | {json.dumps(text)[1:-1] for text in forms} | folded | term.keys
