"""The usual spellings of the subjects as bytes, in every common encoding, for a search that decodes nothing."""

import json
import string
import unicodedata
from contextlib import suppress

from ahocorasick_rs import BytesAhoCorasick, Implementation

from unteach.core.encoding import CODE_PAGES, WIDE
from unteach.match.matcher import Matcher
from unteach.match.terms import Term

_SHORTEST = 6  # random bytes spell shorter ones
_MOST_FOR_A_DFA = 50_000
_MARKS = (string.punctuation.replace('"', "") + "\t\n\r").encode()
_PLAIN = bytes.maketrans(string.ascii_uppercase.encode() + _MARKS, string.ascii_lowercase.encode() + b" " * len(_MARKS))


class Spellings:
    """Finds the subjects' names in raw bytes, in any common encoding."""

    def __init__(self, matcher: Matcher) -> None:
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


def _written(term: Term) -> set[str]:
    cases = {term.text, term.text.lower(), term.text.upper()}
    forms = {unicodedata.normalize(form, text) for text in cases for form in ("NFC", "NFD")}
    folded = {" ".join(part.text for part in form) for form in term.forms}
    return forms | {json.dumps(text)[1:-1] for text in forms} | folded | term.keys
