"""Words that may mean a subject: a bare first name or surname, or a near spelling. They are listed, never acted on."""

import re
from collections.abc import Sequence

from ahocorasick_rs import BytesAhoCorasick
from rapidfuzz import process
from rapidfuzz.distance import OSA

from unteach.match.folding import is_unspaced, skeleton
from unteach.match.matcher import Matcher, joined, numbers_at
from unteach.match.readings import plain_readings
from unteach.match.terms import Term, name_words
from unteach.match.words import ORDINARY, PARTICLES, TITLES

_SHORTEST_NEAR = 5
_MOST_REMEMBERED = 300_000
_WORD = re.compile(r"(?:[^\W\d_]|[\u0300-\u036f])+")
_UNUSUAL = re.compile(rb"[A-Z\x80-\xff][^ \0]*")  # a word with a capital, or from another script
_NOT_LETTERS = bytes(code for code in range(1, 128) if not chr(code).isalpha())
_SPLIT = bytes.maketrans(_NOT_LETTERS, b" " * len(_NOT_LETTERS))


class Possible:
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
        self._lower_case = BytesAhoCorasick([f" {key} ".encode() for key in self._subject_of.keys() - ORDINARY])
        self._unspaced = [key for key in self._subject_of if is_unspaced(key[0])]
        self._seen: set[bytes] = set()
        self._flagged: set[bytes] = set()

    def candidates(self, texts: Sequence[str]) -> set[int]:
        """Each different word is judged once, so the cost follows the vocabulary and not the size of the store."""
        *_, batch = plain_readings(joined(texts))
        letters = f" {batch} ".encode(errors="replace").translate(_SPLIT).replace(b"\0", b" \0 ")
        places = [start for _, start, _ in self._lower_case.find_matches_as_indexes(letters)]
        words = set(_UNUSUAL.findall(letters))
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()
        self._flagged.update(word for word in words - self._seen if self._is_flagged(word.decode()))
        self._seen |= words
        if not self._flagged.isdisjoint(words):
            places += [word.start() for word in _UNUSUAL.finditer(letters) if word[0] in self._flagged]
        return numbers_at(letters, places)

    def find(self, text: str) -> list[tuple[int, int, int]]:
        """The start, end and subject of each such word."""
        found = ((*word.span(), self._subject(word[0])) for word in _WORD.finditer(text))
        return [(start, end, subject) for start, end, subject in found if subject is not None]

    def _is_flagged(self, word: str) -> bool:
        return self._subject(word) is not None if word.isascii() else bool(self.find(word))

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
