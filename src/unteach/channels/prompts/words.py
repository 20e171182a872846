"""Finds known names in a plain request."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from unteach.core.errors import BadInputError
from unteach.match.words import words_of

Words = tuple[str, ...]

JOINING = words_of("and or nor also as well the both either")
IDLE = JOINING | words_of("""
    a about after again all allow an any anything are at avoid be before by call calling calls can do does don ever
    first for forget from how in into is it its later must never next no not of on one please s should stop t that them
    then this to tool use using when where which with you
""")
_MOST_LISTED = 12


class NameMatch(NamedTuple):
    start: int
    end: int
    meanings: tuple[str, ...]


def words_in(text: str) -> Words:
    """`cabinet6`, `Cabinet 6` and `cabinet_6` read alike. A number keeps its sign."""
    return tuple(re.findall(r"[^\W\d_]+|(?:(?<![\w-])-)?\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()))


def find(words: Words, names: Iterable[tuple[str, str]]) -> list[NameMatch]:
    """Of pairs of a wording and its meaning: from the left, and the longest first."""
    meanings: dict[Words, dict[str, None]] = {}
    for wording, meaning in names:
        meanings.setdefault(words_in(wording), {})[meaning] = None
    lengths, found, at = sorted({len(each) for each in meanings if each}, reverse=True), [], 0
    while at < len(words):
        length = next((n for n in lengths if at + n <= len(words) and words[at : at + n] in meanings), 0)
        found += [NameMatch(at, at + length, tuple(meanings[words[at : at + length]]))] if length else []
        at += length or 1
    return found


def as_spelt(found: Sequence[NameMatch], text: str) -> list[NameMatch]:
    """Of names that differ only in their marks or letter case, such as `A+` and `A-`, the one that the text has."""

    def chosen(names: Sequence[str]) -> tuple[str, ...]:
        left, spelt = text, []
        for name in sorted(names, key=len, reverse=True):
            spelt += [name] * (name in left)
            left = left.replace(name, "\n")
        if len(spelt) != 1:
            raise unclear("The request could mean several. Give one, exactly as it is written here:", names)
        return tuple(spelt)

    return [each._replace(meanings=chosen(each.meanings)) if len(each.meanings) > 1 else each for each in found]


def blanked(words: Words, found: Sequence[NameMatch]) -> Words:
    return tuple("" if any(each.start <= at < each.end for each in found) else word for at, word in enumerate(words))


def stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word)


def nearest(words: Collection[str], described: Mapping[str, str]) -> list[str]:
    """All the names, with those first that share the most words with the request."""
    stems = set(map(stem, words)) - IDLE
    return sorted(described, key=lambda name: -len(stems & {*map(stem, words_in(f"{name} {described[name]}"))}))


def unclear(problem: str, candidates: Sequence[str]) -> BadInputError:
    more = [f"and {len(candidates) - _MOST_LISTED:,} more"] if len(candidates) > _MOST_LISTED else []
    return BadInputError(problem + "".join(f"\n  {each}" for each in (*candidates[:_MOST_LISTED], *more)))
