"""Finds subjects in text. One automaton over skeletons picks the candidates, and only those are read closely."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import BytesAhoCorasick, Implementation

from unteach.core.target import Subject
from unteach.match.folding import SEPARATOR, is_unspaced, skeleton_with_places, spaced
from unteach.match.occurrences import FoldedText
from unteach.match.readings import OPEN_MARKUP, plain_readings, readings
from unteach.match.terms import SearchTerm
from unteach.match.words import LABELS, SUFFIXES, TITLES

MASK = "[removed]"

_SPACE = ord(" ")
_MOST_KEYS_FOR_DFA = 20_000
_WINDOW, _OVERLAP = 16_384, 4_096
_SHORT = 8_192
_INITIAL = re.compile(rb" [a-z](?= )")
_FILLERS = {word.encode() for word in LABELS | TITLES | SUFFIXES}
_INITIALS = 4  # room for them, beside the longest key
_INSIDE = re.compile("[a-zA-Z][a-z]")


class Match(NamedTuple):
    """One place where a text names a subject."""

    start: int
    end: int
    subject: int
    """An index into the matcher's subjects."""
    full: bool
    """A full name or an identifier, as against a name of one word."""
    is_identifier: bool = False
    """An email address, a phone number or an id, which no namesake shares."""


class SubjectMatcher:
    """Finds the names and identifiers of a list of subjects, in any spelling."""

    def __init__(self, subjects: Sequence[Subject]) -> None:
        self.subjects = subjects
        self.terms = [
            (number, SearchTerm.of(name)) for number, subject in enumerate(subjects) for name in subject.names
        ]
        by_key: dict[bytes, list[int]] = {}
        for index, (_, term) in enumerate(self.terms):
            for key in filter(None, term.keys):
                by_key.setdefault(key.encode(), []).append(index)
        self._terms_of_key = list(by_key.values())
        kind = Implementation.DFA if len(by_key) <= _MOST_KEYS_FOR_DFA else Implementation.ContiguousNFA
        self._automaton = BytesAhoCorasick(list(by_key), implementation=kind)
        self._has_full_names = any(term.kind == "name" for _, term in self.terms)

    def candidates(self, texts: Sequence[str]) -> set[int]:
        """The texts in which `find` may find something. Far faster than calling it on each."""
        found = set()
        for letters in self._skeletons(joined(texts)):
            found |= numbers_at(letters, [start for _, start, _ in self._hits(letters)])
        return found

    def find(self, text: str) -> list[Match]:
        """Every match in order, with its place in the text as given. Matches may overlap."""
        found = set()
        for shift in range(0, max(len(text) - _OVERLAP, 1), _WINDOW):
            # Windows overlap, and each answers only for the matches that lie well inside it.
            first = shift + _OVERLAP // 4 if shift else 0
            last = shift + _WINDOW + _OVERLAP // 4 if shift + _WINDOW + _OVERLAP < len(text) else len(text)
            for match in self._find(text[shift : shift + _WINDOW + _OVERLAP]):
                if first <= shift + match.start < last:
                    found.add(match._replace(start=shift + match.start, end=shift + match.end))
        return sorted(found)

    def _find(self, text: str) -> Iterator[Match]:
        keys = {key for letters in self._skeletons(text.replace(SEPARATOR, " ")) for key, _, _ in self._hits(letters)}
        terms = [self.terms[index] for index in {index for key in keys for index in self._terms_of_key[key]}]
        for reading in readings(text) if terms else ():
            read = FoldedText(reading.text)
            for subject, term in terms:
                for span in read.occurrences(term):
                    is_identifier = term.kind not in ("name", "word")
                    yield Match(*reading.original(*span), subject, term.kind != "word", is_identifier)

    def _skeletons(self, text: str) -> Iterator[bytes]:
        for reading in plain_readings(text):
            words = spaced(reading)
            yield words.translate(None, b" ")
            if self._has_full_names and (shorter := _without_initials(words)):
                yield shorter.translate(None, b" ")

    def _hits(self, letters: bytes) -> list[tuple[int, int, int]]:
        return self._automaton.find_matches_as_indexes(letters, overlapping=True)


def _without_initials(words: bytes) -> bytes:
    """The words without single letters; empty if there are none. A regex is quicker only for a short text."""
    if len(words) < _SHORT:
        shorter, count = _INITIAL.subn(b"", words)
        return shorter if count else b""
    codes = np.frombuffer(words, np.uint8)
    is_space = codes == _SPACE
    alone = np.flatnonzero(is_space[:-2] & is_space[2:] & (codes[1:-1] >= ord("a"))) + 1
    if not alone.size:
        return b""
    (blanked := codes.copy())[alone] = _SPACE
    return blanked.tobytes()


def joined(texts: Sequence[str]) -> str:
    batch = SEPARATOR.join(texts)
    if batch.count(SEPARATOR) >= len(texts):
        return SEPARATOR.join(text.replace(SEPARATOR, " ") for text in texts)
    return batch


def numbers_at(batch: bytes, places: Sequence[int]) -> set[int]:
    """Which of a batch's texts these places fall in."""
    return set(numbered(batch, sorted(places)))


def numbered(batch: bytes, rising_places: Sequence[int]) -> Iterator[int]:
    """For each place, the number of the text that it falls in."""
    number = last = 0
    for place in rising_places:
        number, last = number + batch.count(0, last, place), place
        yield number


def masked(text: str, spans: Sequence[tuple[int, int]], mask: str = MASK) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], mask]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def is_only_about(text: str, matches: Sequence[Match]) -> bool:
    """Whether the text is no more than a label for the subject: "Dr Ilse Müller (customer)", "ilse-muller-notes"."""
    rest = masked(text, [match[:2] for match in matches], " ")
    if matches and re.fullmatch(r"[\w.+\- ]*@[\w.\-]+", rest) and rest.partition("@")[0].strip(" .-_0123456789") == "":
        return True  # an address made of the name
    words = spaced(re.sub(r"\([^()]*\)|<[^<>]*>", " ", rest)).split()
    return bool(matches) and all(word in _FILLERS or word.isdigit() for word in words)


def is_headed_by(title: str, matches: Sequence[Match]) -> bool:
    """As `is_only_about`, or a full name and then a topic: "Ilse Müller - Finance", "Ilse Müller CV"."""
    if is_only_about(title, matches):
        return True
    if not matches or not matches[0].full or set(spaced(title[: matches[0].start]).split()) - _FILLERS:
        return False
    topic = title[matches[0].end :]
    words = [word for word in spaced(topic).split() if word not in _FILLERS and not word.isdigit()]
    is_set_off = bool(re.match(r"\W*(?: [-\u2013\u2014] |: )|['\u2019]s ", topic))
    return not re.search(r"(?i)[&,+]|(?<![a-z])(?:and|with|vs|to)(?![a-z])", topic) and (is_set_off or len(words) == 1)


class PartialMatchFinder:
    """For text that is still arriving: finds the place from which it may yet turn out to name a subject."""

    def __init__(self, matcher: SubjectMatcher) -> None:
        self._keys = sorted({key for _, term in matcher.terms for key in term.keys if key})
        self._longest = max(map(len, self._keys), default=0) + _INITIALS

    def start(self, text: str, sure: int = 0) -> int:
        """No match can begin, grow or vanish before this place, whatever follows. `sure` is an earlier answer."""
        end = len(text)
        # An unfinished word may be an escape, or run on into another name.
        while end > sure and not text[end - 1].isspace() and not is_unspaced(text[end - 1]):
            end -= 1
        return min([end, *self._starts(text[:end], sure)])

    def _starts(self, text: str, sure: int) -> Iterator[int]:
        for reading in readings(text):
            opened = OPEN_MARKUP.search(reading.text)
            for read in {reading.text, reading.text[: opened.start()] if opened else reading.text}:
                starts = (reading.original(place, place + 1)[0] for place in self._beginnings(read))
                yield from (start for start in starts if start >= sure)

    def _beginnings(self, text: str) -> Iterator[int]:
        """The places from which the rest of the text spells the beginning of a key."""
        letters, places = skeleton_with_places(text)
        tail = list(zip(letters[-self._longest :], places[-self._longest :], strict=True))
        without_initials = [each for each in tail if not _stands_alone(text, each[1])]
        for spelled in (tail, without_initials) if len(without_initials) < len(tail) else (tail,):
            rest = "".join(letter for letter, _ in spelled)
            for at, (_, place) in enumerate(spelled):
                if not _is_inside_a_word(text, place) and self._begins_a_key(rest[at:]):
                    yield place

    def _begins_a_key(self, letters: str) -> bool:
        at = bisect_left(self._keys, letters)
        return at < len(self._keys) and self._keys[at].startswith(letters)


def _stands_alone(text: str, place: int) -> bool:
    return text[place].isalpha() and not (text[place - 1 : place].isalnum() or text[place + 1 : place + 2].isalnum())


def _is_inside_a_word(text: str, place: int) -> bool:
    return place > 0 and bool(_INSIDE.match(text, place - 1))
