"""The usual spellings of the subjects as bytes, for searching files that are not text."""

import json
import string
import unicodedata

from ahocorasick_rs import BytesAhoCorasick

from unteach.match.matcher import Matcher
from unteach.match.terms import Term

_SHORTEST = 6  # random bytes spell shorter ones
_MARKS = (string.punctuation.replace('"', "") + "\t\n\r").encode()
_PLAIN = bytes.maketrans(string.ascii_uppercase.encode() + _MARKS, string.ascii_lowercase.encode() + b" " * len(_MARKS))


class Spellings:
    def __init__(self, matcher: Matcher) -> None:
        written = {text.encode().translate(_PLAIN).strip() for _, term in matcher.terms for text in _written(term)}
        self._automaton = BytesAhoCorasick([raw for raw in written if len(raw) >= _SHORTEST])

    def places(self, raw: bytes) -> list[tuple[int, int]]:
        found = self._automaton.find_matches_as_indexes(raw.translate(_PLAIN), overlapping=True)
        return [(start, end) for _, start, end in found]


def _written(term: Term) -> set[str]:
    cases = {term.text, term.text.lower(), term.text.upper()}
    forms = {unicodedata.normalize(form, text) for text in cases for form in ("NFC", "NFD")}
    folded = {" ".join(part.text for part in form) for form in term.forms}
    return forms | {json.dumps(text)[1:-1] for text in forms} | folded | term.keys
