"""Searches stores for exact passages: those of an open item, and those that an agent stored when probed."""

from collections.abc import Collection, Iterable, Sequence

from ahocorasick_rs import BytesAhoCorasick

from unteach.core.record import digest
from unteach.core.target import Subject
from unteach.match.folding import spaced
from unteach.match.matcher import Match, joined, numbers_at
from unteach.match.readings import plain_readings
from unteach.values.search import SubjectSearch


class PhraseSearch(SubjectSearch):
    is_about_people = False

    def __init__(self, phrases: Iterable[str], places: Collection[str] = ()) -> None:
        """With `places`, a phrase counts only where `place_of` gives one of them."""
        super().__init__([])
        self._places = frozenset(places)
        self.subjects, self._phrases = [Subject("a passage")], [phrase for phrase in set(phrases) if phrase.strip()]
        keys = {_letters(reading) for phrase in self._phrases for reading in plain_readings(phrase)}
        self._automaton = BytesAhoCorasick(list(keys - {b""}))

    def find(self, text: str) -> list[Match]:
        found = (Match(at, at + len(each), 0, True) for each in self._phrases for at in _starts(text, each))
        return sorted(m for m in found if not self._places or place_of(text, m.start, m.end) in self._places)

    def candidates(self, texts: Sequence[str]) -> set[int]:
        found = set[int]()
        for letters in map(_letters, plain_readings(joined(texts))):
            found |= numbers_at(letters, [start for _, start, _ in self._automaton.find_matches_as_indexes(letters)])
        return found


def _letters(text: str) -> bytes:
    return spaced(text).translate(None, b" ")


def place_of(text: str, start: int, end: int) -> str:
    """A digest of the lines in which a passage stands."""
    first, last = text.rfind("\n", 0, start) + 1, text.find("\n", end - 1)
    return digest(text[first : last if last >= 0 else None].strip().removeprefix("\ufeff"))


def _starts(text: str, phrase: str) -> Iterable[int]:
    at = text.find(phrase)
    while at >= 0:
        yield at
        at = text.find(phrase, at + len(phrase))
