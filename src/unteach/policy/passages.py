"""Text that is about a subject without naming them: the rest of their card, and the paragraphs that go on about them.

An erasure only lists such text, since what it takes is lost. A guard hides it, since nothing is.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from unteach.match.folding import skeleton
from unteach.match.matcher import Match, is_only_about
from unteach.match.terms import name_words
from unteach.match.words import PARTICLES, TITLES
from unteach.values.documents import LINE

Find = Callable[[str], Sequence[Match]]

_FIELD = re.compile(r"[\s\-*•]*(?:\d+\. +\**)?([^\W\d][^\d:=\n]{0,30}?)\**(?::\**\s|\s?=)\s*(\S.*)", re.S)
_PRONOUN = re.compile(r"\W*(?:She|He|Her|His)\b")
_NAME = re.compile(r"[^\w]*(?:\d+[.)] )?(?:[^\W\d_a-z][^\W\d]*[ .,'\-]{0,2}){1,4}+\W*")
_CAPITALISED = re.compile(r"[^\W\d_a-z][^\W\d]+(?:\.? [^\W\d_a-z][^\W\d]+)*")
_LONGEST_LABEL = 200


def with_their_passages(text: str, find: Find, name_of: Callable[[int], str]) -> list[Match]:
    """The matches, and one more over each line that goes with them."""
    matches, lines = list(find(text)), LINE.findall(text)
    if not matches or len(lines) == 1:
        return matches
    starts = [0, *accumulate(map(len, lines))]
    named = {bisect_right(starts, match.start) - 1: match for match in matches}
    paragraphs = [
        list(run) for has_text, run in groupby(range(len(lines)), lambda n: bool(lines[n].strip())) if has_text
    ]
    taken = dict(named)
    for paragraph, following in pairwise([*paragraphs, []]):
        if not named.keys().isdisjoint(paragraph):
            taken |= _cards(lines, paragraph, following, named, find)
        match = taken.get(paragraph[-1])
        if match and following and _goes_on(lines[following[0]], name_of(match.subject)):
            taken |= dict.fromkeys(following, match)
    added = (m._replace(start=starts[n], end=starts[n + 1]) for n, m in taken.items() if n not in named)
    return sorted([*matches, *added])


def _cards(
    lines: Sequence[str], paragraph: list[int], following: list[int], named: dict[int, Match], find: Find
) -> dict[int, Match]:
    taken: dict[int, Match] = {}
    fields = {number: found for number in paragraph if (found := _FIELD.fullmatch(lines[number]))}
    for card in _split_at_repeats(fields):
        holder = next((n for n in card if n in named and _is_label(fields[n][2], find)), None)
        if holder is not None and not all(_NAME.fullmatch(fields[number][2]) for number in card):
            taken |= dict.fromkeys(card, named[holder])
    for at, number in enumerate(paragraph):
        is_heading = lines[number].lstrip().startswith("#")  # which takes its section in any case
        is_item = bool(re.match(r"\s*(?:[-*+|]|\d+\.) ", lines[number]))
        if number in named and not (is_heading or is_item or number in fields) and _is_label(lines[number], find):
            for later in following if len(paragraph) == 1 else paragraph[at + 1 :]:
                if _NAME.fullmatch(lines[later]) and later - 1 not in taken:  # a list of names
                    break
                taken[later] = named[number]
    return taken


def _split_at_repeats(fields: dict[int, re.Match[str]]) -> Iterator[list[int]]:
    card: dict[str, int] = {}
    for number, found in fields.items():
        if found[1] in card:
            yield list(card.values())
            card = {}
        card[found[1]] = number
    yield list(card.values())


def _is_label(text: str, find: Find) -> bool:
    return len(text) <= _LONGEST_LABEL and is_only_about(text, find(text))


def _goes_on(line: str, name: str) -> bool:
    """Whether it begins with "She" or "He", or calls the subject by a part of their name and no other."""
    parts = {skeleton(word) for word in name_words(name)} - PARTICLES
    called = ({skeleton(word) for word in run.split()} - TITLES for run in _CAPITALISED.findall(line))
    return bool(_PRONOUN.match(line)) or any(words and words <= parts for words in called)
