"""For text that is still arriving: from where on it may yet turn out to name a subject."""

import re
from bisect import bisect_left
from collections.abc import Iterator

from unteach.match.folding import is_unspaced, skeleton_with_places
from unteach.match.matcher import Matcher
from unteach.match.readings import OPEN_MARKUP, readings

_INITIALS = 4  # room for them, beside the longest key
_INSIDE = re.compile("[a-zA-Z][a-z]")


class StreamBoundary:
    def __init__(self, matcher: Matcher) -> None:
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
        for spelled in (tail, without_initials)[: 1 + (len(without_initials) < len(tail))]:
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
