"""Text that is about a subject without naming them: the rest of their card, and the paragraphs that go on about them.

An erasure only lists such text, since what it takes is lost. A guard hides it, since nothing is.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise, takewhile

from unteach.match.folding import skeleton
from unteach.match.matcher import Match, is_only_about
from unteach.match.terms import name_words
from unteach.match.words import PARTICLES, TITLES
from unteach.values.documents import LINE

Find = Callable[[str], Sequence[Match]]
Lines = Sequence[int]

_FIELD = re.compile(
    r"(?:[\s\-*•]*(?:\d+\. +\**)?([^\W\d][^\d:=\n]{0,30}?)\**(?::\**\s|\s?=)|([A-Z][A-Z\-]+)(?:;[^:\n]*)?:)\s*(\S.*)",
    re.S,
)
PRONOUN = re.compile(r"\W*(?:She|He|Her|His)\b")
_WORD = r"[^\W\d_a-z][^\W\d]*+"
_CAPITALISED = re.compile(rf"(?<!\w){_WORD}(?:(?:[.,]? (?:(?:{'|'.join(sorted(PARTICLES))}) )*|['\-]){_WORD})*+")
_ITEM = re.compile(r"\s*(?:[-*+•|]|\d+[.)])\s|```|\s\s")
_NUMBERED, _BULLET = re.compile(r"\W*\d+[.)]"), re.compile(r"\s*[-*+•]\s")
_DETAIL = re.compile(r"(?=.*[\d@])(?!.*\.\s*\Z).{1,60}\s*")  # an address or a number, as against a sentence
_PROFILE = re.compile(r"\|[ *]*(?:(?:full )?name|e-?mail|customer|patient)[ *:]*\|[^|]*\|\s*", re.I)
_FILE = re.compile(r"\w\.[a-z]{2,4}\s*\Z")
_TOPICS = ("title", "subject", "re", "about", "headline")
_MESSAGE_START = re.compile(r"(?:From|Author|Sender)\b|commit \w{7}", re.I)
_LONGEST_LABEL = 200
_MOST_WORDS_IN_A_NAME = 4


class Passages:
    def __init__(self, find: Find, name_of: Callable[[int], str]) -> None:
        self._find, self._name_of = find, name_of

    def matches(self, text: str) -> list[Match]:
        """The matches, and one more over each line that goes with them."""
        matches, lines = list(self._find(text)), LINE.findall(text)
        if not matches or len(lines) == 1:
            return matches
        starts = [0, *accumulate(map(len, lines))]
        named = {bisect_right(starts, match.start) - 1: match for match in matches}
        runs = groupby(range(len(lines)), lambda number: bool(lines[number].strip()))
        paragraphs, taken = [list(run) for has_text, run in runs if has_text], dict(named)
        keys: set[str] = set()
        for at, paragraph in enumerate(paragraphs):
            later = (paragraphs[each] for each in range(at + 1, len(paragraphs)))
            if not named.keys().isdisjoint(paragraph):
                taken |= self._cards(lines, paragraph, later, named)
            following = paragraphs[at + 1] if at + 1 < len(paragraphs) else []
            under: Lines = ()
            for number in (number for number in paragraph if number in named):
                if not under or number >= under[-1]:
                    under = self._under(lines, number, paragraph, following)
                    taken |= dict.fromkeys(under, named[number])
            if not following or not (match := taken.get(paragraph[-1])):
                keys.clear()
            elif self._goes_on(lines[following[0]], match) or self._is_more(lines, paragraph, following, named, keys):
                taken |= dict.fromkeys(following, match)
        added = (m._replace(start=starts[n], end=starts[n + 1]) for n, m in taken.items() if n not in named)
        return sorted([*matches, *added])

    def followers(self, texts: Sequence[str]) -> set[int]:
        """Of texts that stand one after another, those that go with one before them."""
        starts = [0, *accumulate(len(text) + 2 for text in texts)]
        whole = "\n\n".join(texts)
        added = {match.start for match in set(self.matches(whole)) - set(self._find(whole))}
        return {at for at, text in enumerate(texts) if at and starts[at] in added and not self._find(text)}

    def _is_more(
        self, lines: Sequence[str], paragraph: Lines, following: Lines, named: dict[int, Match], keys: set[str]
    ) -> bool:
        """Whether a list or a card with blank lines in it goes on. `keys` are the card's fields so far."""
        this, then = lines[paragraph[0]], lines[following[0]]
        if len(paragraph) == 1 and (field := _FIELD.fullmatch(this)):
            keys.add(field[1])
        if paragraph[0] in named:
            return False
        if _ITEM.match(this) and _ITEM.match(then):
            return True
        if len(paragraph) > 1 or len(following) > 1:
            return False
        field = _FIELD.fullmatch(then)
        return field[1] not in keys if field else bool(_DETAIL.fullmatch(then))

    def _cards(
        self, lines: Sequence[str], paragraph: Lines, later: Iterator[Lines], named: dict[int, Match]
    ) -> dict[int, Match]:
        """Lines of `Field: value`, of which one holds the name. A letter's header takes its body."""
        fields = {n: (found[1] or found[2], found[3]) for n in paragraph if (found := _FIELD.fullmatch(lines[n]))}
        mentioning = ((number, *fields[number]) for number in fields if number in named)
        holders = {number for number, key, value in mentioning if key.lower() in _TOPICS or self._is_label(value)}
        taken: dict[int, Match] = {}
        if row := next((number for number in paragraph if number in named and _PROFILE.fullmatch(lines[number])), 0):
            return dict.fromkeys(paragraph, named[row])
        for card in _split(fields, holders) if holders else ():
            holder = next((number for number in card if number in holders), None)
            if holder is None or (len(card) > 1 and all(is_name_like(fields[number][1]) for number in card)):
                continue
            if _MESSAGE_START.match(fields[holder][0]) and len(card) > 1 and card[-1] == paragraph[-1]:
                body = takewhile(lambda each: not any(_MESSAGE_START.match(lines[n]) for n in each[:3]), later)
                card = [*card, *(number for each in body for number in each)]
            taken |= dict.fromkeys(card, named[holder])
        return taken

    def _under(self, lines: Sequence[str], number: int, paragraph: Lines, following: Lines) -> Lines:
        """What a line introduces, by ending in a colon or by being the name alone."""
        line, below = lines[number], range(number + 1, paragraph[-1] + 1)
        if line.rstrip("*\r\n ").endswith(":"):
            return below or following
        if _NUMBERED.match(line) and self._is_label(line):
            return list(takewhile(lambda later: _BULLET.match(lines[later]), below or following))
        is_field = len(paragraph) > 1 and _FIELD.fullmatch(line)
        # A heading takes its section, and an item what is indented under it, in any case. JSON introduces nothing.
        if line.lstrip().startswith(("#", "{")) or _ITEM.match(line) or is_field or not self._is_label(line):
            return ()
        candidates = following if len(paragraph) == 1 else below
        is_listing = not is_name_like(line) or any(are_alike(line, lines[n]) for n in range(paragraph[0], number))
        for at, later in enumerate(candidates):
            # "New York" looks like the next name, but no card like this one follows it.
            is_next_card = at + 1 < len(candidates) and are_alike(lines[candidates[0]], lines[later + 1])
            is_rule = at and not any(map(str.isalnum, lines[later]))
            if is_rule or (are_alike(line, lines[later]) and (not at or is_listing or is_next_card)):
                return candidates[:at]
        return candidates

    def _is_label(self, text: str) -> bool:
        return len(text) <= _LONGEST_LABEL and is_only_about(text, self._find(text))

    def _goes_on(self, line: str, match: Match) -> bool:
        """Whether it begins with "She" or "He", or calls the subject by a part of their name and no other."""
        if line.startswith("{"):  # the next record, in which a surname may well stand alone
            return False
        parts = {skeleton(word) for word in name_words(self._name_of(match.subject))} - PARTICLES
        runs = (part for run in _CAPITALISED.findall(line) for part in re.split(r"[,.] ", run))
        called = ({skeleton(word) for word in run.split()} - TITLES for run in runs)
        return bool(PRONOUN.match(line)) or any(words and words <= parts for words in called)


def is_name_like(text: str) -> bool:
    bare = re.sub(r"^\W*(?:\d+[.)] )?|\W*$", "", text[:_LONGEST_LABEL])
    return bool(_CAPITALISED.fullmatch(bare)) and len(bare.split()) <= _MOST_WORDS_IN_A_NAME


def are_alike(one: str, other: str) -> bool:
    """Whether they may be two entries of one listing: two names, two addresses, two files."""
    if all(_FILE.search(each) for each in (one, other)):
        return ("@" in one) == ("@" in other)
    if " " not in one.strip() and not one.strip().istitle():
        return " " not in other.strip() and ("@" in one) == ("@" in other)
    return _shape(one) == _shape(other)


def _shape(line: str) -> str:
    names_marked = _CAPITALISED.sub("\0", line.strip()[:_LONGEST_LABEL])
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+(?:[.\-'][^\W\d]+)*", "a", names_marked))


def _split(fields: dict[int, tuple[str, str]], holders: set[int]) -> list[list[int]]:
    """Cards with no blank line between them each begin with the same field. One card may have two phone numbers."""
    counts = Counter(key for key, _ in fields.values())
    if not any(counts[fields[number][0]] > 1 for number in holders):
        return [list(fields)]
    leader, numbers = next(key for key, count in counts.items() if count > 1), list(fields)
    starts = [at for at, number in enumerate(numbers) if fields[number][0] == leader]
    return [numbers[start:end] for start, end in pairwise([0, *starts, len(numbers)]) if start < end]
