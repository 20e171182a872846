"""Parts of the subjects' names and near spellings. One alone means a subject only after the full name."""

import re
import string
from collections import defaultdict
from collections.abc import Container, Sequence
from operator import itemgetter
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick
from rapidfuzz import process
from rapidfuzz.distance import OSA

from unteach.match.folding import folded, is_unspaced, skeleton, spaced
from unteach.match.matcher import SubjectMatcher, joined, numbered
from unteach.match.readings import plain_readings
from unteach.match.terms import SearchTerm, name_words
from unteach.match.words import ORDINARY, PARTICLES, TITLES

_BORDERS = bytes(code for code in range(128) if not chr(code).isalnum())
_WORDS = bytes.maketrans(
    string.ascii_uppercase.encode() + _BORDERS, string.ascii_lowercase.encode() + b" " * len(_BORDERS)
)
_NEAR = 30
_FIRST_NAME = re.compile(rb"(?<![A-Za-z])([A-Z][a-z]+) \Z")
_SHORTEST_NEAR = 5
_WORD = re.compile(r"(?:[^\W\d_]|[\u0300-\u036f])+")


class NamePart(NamedTuple):
    """A first name or a surname of a subject."""

    subject: int
    is_surname: bool
    is_free: bool = False
    """In a text: it stands near another part, or in a sentence and after no other person's first name."""


class NamePartMatcher:
    """Finds single words of the subjects' names, spelled exactly."""

    def __init__(self, matcher: SubjectMatcher) -> None:
        self._parts: dict[str, set[NamePart]] = defaultdict(set)
        self._keys_by_subject: dict[int, list[str]] = defaultdict(list)
        written: dict[bytes, str] = {}
        for subject, term in matcher.terms:
            words = name_words(term.text) if term.kind in ("name", "word") else []
            for at, word in enumerate(words):
                for piece in {word, *word.split("-")}:
                    keys = [key for key in SearchTerm.of(piece).keys - PARTICLES - TITLES if len(key) > 1]
                    for key in keys if keys and not is_unspaced(keys[0][0]) else ():
                        self._parts[key].add(NamePart(subject, is_surname=0 < at == len(words) - 1))
                        self._keys_by_subject[subject].append(key)
                        written |= {key.encode(): key, spaced(piece).strip(): key}  # O'Connell is two words
        self._keys = [key for key in written.values() for _ in range(2)]
        self._automaton = BytesAhoCorasick([b" " + each + end for each in written for end in (b" ", b"s ")])

    def of(self, word: str) -> set[NamePart]:
        """The name parts that the word is, also as a German genitive: `Müllers`."""
        key = skeleton(word)
        return self._parts.get(key) or (self._parts.get(key[:-1]) if key.endswith("s") else None) or set()

    def keys_of(self, subject: int) -> list[str]:
        return self._keys_by_subject[subject]

    def in_each(self, texts: Sequence[str], harmless: Container[str] = ()) -> dict[int, set[NamePart]]:
        """The parts that stand as words in each text that has any. A `harmless` word before one is no first name."""
        found: dict[int, set[NamePart]] = defaultdict(set)
        *_, batch = plain_readings(joined(texts)) if self._parts else [""]
        written = b"\0" + folded(batch) + b"\0"
        words = written.translate(_WORDS)
        hits = sorted(self._automaton.find_matches_as_indexes(words, overlapping=True), key=itemgetter(1))
        numbers = numbered(written, [start + 1 for _, start, _ in hits])
        last: tuple[int, int, set[NamePart]] = (0, 0, set())
        for number, (key, start, end) in zip(numbers, hits, strict=True):
            parts = self._parts[self._keys[key]]
            if last[0] == number and start - last[1] < _NEAR and last[2] != parts:  # "Ilse Marie Müller"
                found[number - 1] |= {part._replace(is_free=True) for part in parts | last[2]}
            last = number, end, parts
            is_free = b" " in (written[start : start + 1], written[end - 1 : end]) or written[end - 1 : end] == b"'"
            if is_free and (before := _FIRST_NAME.search(written, max(start - 30, 0), start + 1)):
                is_free = before[1].decode().lower() in harmless or self._is_near_a_part(before[1].decode().lower())
            found[number - 1] |= {part._replace(is_free=is_free) for part in parts}
        return found

    def _is_near_a_part(self, word: str) -> bool:
        return bool(process.extractOne(word, self._keys, scorer=OSA.distance, score_cutoff=1))


class FuzzyNamePartMatcher:
    """Finds words that may be a part of a subject's name, allowing one typing error."""

    def __init__(self, matcher: SubjectMatcher) -> None:
        self._subject_of: dict[str, int] = {}
        for subject, term in matcher.terms:
            for word in name_words(term.text) if term.kind in ("name", "word") else ():
                for key in (
                    {skeleton(word), *(SearchTerm.of(word).keys if not word.isascii() else ())} - PARTICLES - TITLES
                ):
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
