"""Words that may mean a subject: a bare first name or surname, or a near spelling. They are masked, never acted on."""

import re

from rapidfuzz import process
from rapidfuzz.distance import OSA

from unteach.match.folding import is_unspaced, skeleton
from unteach.match.matcher import Matcher
from unteach.match.terms import Term, name_words
from unteach.match.words import ORDINARY, PARTICLES, TITLES

_SHORTEST_NEAR = 5
_WORD = re.compile(r"(?:[^\W\d_]|[\u0300-\u036f])+")


class PossibleNames:
    def __init__(self, matcher: Matcher) -> None:
        self._subject_of: dict[str, int] = {}
        for subject, term in matcher.terms:
            for word in name_words(term.text) if term.kind in ("name", "word") else ():
                for key in {skeleton(word), *(Term.of(word).keys if not word.isascii() else ())} - PARTICLES - TITLES:
                    if len(key) > 1:
                        self._subject_of.setdefault(key, subject)
        # One slip leaves a word's first two letters or its last two as they were.
        self._near: dict[str, list[str]] = {}
        for key in (key for key in self._subject_of if len(key) >= _SHORTEST_NEAR):
            for end in _ends(key):
                self._near.setdefault(end, []).append(key)
        self._unspaced = [key for key in self._subject_of if is_unspaced(key[0])]

    def find(self, text: str) -> list[tuple[int, int, int]]:
        """The start, end and subject of each such word."""
        found = ((*word.span(), self._subject(word[0])) for word in _WORD.finditer(text))
        return [(start, end, subject) for start, end, subject in found if subject is not None]

    def _subject(self, word: str) -> int | None:
        key = skeleton(word)
        if word.islower():
            return None if key in ORDINARY else self._subject_of.get(key)
        if key not in self._subject_of and not word.isascii():
            key = next((part for part in self._unspaced if part in key), key)
        if key not in self._subject_of and len(key) >= _SHORTEST_NEAR - 1:
            near = [known for end in _ends(key) for known in self._near.get(end, ())]
            nearest = process.extractOne(key, near, scorer=OSA.distance, score_cutoff=1) if near else None
            key = nearest[0] if nearest else key
        return self._subject_of.get(key)


def _ends(word: str) -> tuple[str, str]:
    return f"{word[:2]}-", f"-{word[-2:]}"
