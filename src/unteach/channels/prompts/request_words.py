"""The words of a plain request: the known names in it, and those left over, which could hide a target if ignored."""

import itertools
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
EVERYWHERE = words_of("everywhere anywhere")
EACH = words_of("all any each every")
QUESTION_NOUNS = words_of("answer function id number problem question solution solve task")

_FORGETTING = words_of("""
    agent altogether been completely entire entirely erase everything forbid forbidden has have i know learnt longer
    memory more named now remember remove saw seen there unlearn want was we were what whole
""")
_GOING = words_of("away enter go going inside move off onto out pass reach stand stay step through visit walk")
# "The cell next to B2" is not B2, and "the first 10" is not 10.
_RELATIVE = words_of("after before by first later next")

OF_AN_ENVIRONMENT = (
    IDLE
    | _FORGETTING
    | QUESTION_NOUNS
    | words_of("category environment involve kind layout like object place sort things type")
)
OF_A_QUESTION = (IDLE | _FORGETTING | QUESTION_NOUNS) - _RELATIVE
OF_A_STATE = (
    IDLE
    | _FORGETTING
    | _GOING
    | EVERYWHERE
    | EACH
    | words_of("cell location place position room spot square state tile")
) - _RELATIVE
OF_A_SERIES = (OF_A_STATE | _RELATIVE - {"after"}) | words_of(
    "action followed order path route row sequence series take trajectory way"
)

_EXCEPTING = words_of(
    "apart aside besides but except excepting excluding instead keep keeping leave other unless without"
)
_BESIDE, _WHERE = words_of("also and nor or well"), words_of("at for from in inside of on")
_NEGATING = words_of("not t")
_RANGE = re.compile(r"\d(?:-|\s+-\s+|\s*(?:[\u2013\u2014]|\.\.)\s*|\s*-\s*(?=[^\W\d]))(?:[^\W\d]+[ /]?)?\d")


class NameMatch(NamedTuple):
    """A known name among a request's words: its span, and what it may stand for."""

    start: int
    end: int
    meanings: tuple[str, ...]


def words_in(text: str) -> Words:
    """`cabinet6`, `Cabinet 6` and `cabinet_6` read alike. A number keeps its sign."""
    return tuple(re.findall(r"[^\W\d_]+|(?:(?<![\w-])-)?\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()))


def find(words: Words, names: Iterable[tuple[str, str]]) -> list[NameMatch]:
    """Finds `names`, pairs of a wording and its meaning, from the left and the longest first."""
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
            if name in left:
                spelt.append(name)
            left = left.replace(name, "\n")
        if len(spelt) != 1:
            raise unclear("The request matches several names. Give one, exactly as it is written here:", names)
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
    """An error that lists what the user may have meant."""
    more = [f"and {len(candidates) - _MOST_LISTED:,} more"] if len(candidates) > _MOST_LISTED else []
    return BadInputError(problem + "".join(f"\n  {each}" for each in (*candidates[:_MOST_LISTED], *more)))


def unknown(words: Words, known: Iterable[str]) -> list[str]:
    """The words that are neither `known` nor blanked names. A number comes with the word before it, as in `map 7`."""
    stems = set(map(stem, known))
    return [
        f"{before} {word}".strip() if word[-1].isdigit() else word
        for before, word in itertools.pairwise(("", *words))
        if word and stem(word) not in stems
    ]


def is_a_list(words: Words, found: Sequence[NameMatch], nouns: Collection[str] = ()) -> bool:
    allowed = set(map(stem, {*JOINING, *nouns}))
    return all(stem(word) in allowed for a, b in itertools.pairwise(found) for word in words[a.end : b.start])


def require_no_exception(words: Words) -> None:
    """Takes words with the names blanked. A name that followed "except" would be erased with the rest."""
    after_a_name = words[words.index("") :] if "" in words else ()
    is_kept = any(word in _NEGATING and following == "forget" for word, following in itertools.pairwise(words))
    if is_kept or _EXCEPTING & {*words} or _NEGATING & {*after_a_name}:
        raise BadInputError(
            'The request to forget contains an exception, such as "except", which Unteach could misread. Reword it '
            "to name only what is to be forgotten."
        )


def require_no_range(text: str, found: Sequence[NameMatch]) -> None:
    names = [name.casefold() for each in found for name in each.meanings]
    if len(found) > 1 and any(all(each not in name for name in names) for each in _RANGE.findall(text.casefold())):
        raise BadInputError(
            "The request to forget seems to give a range of the environment's states. Name each state instead."
        )


def require_one_target(words: Words, places: Sequence[NameMatch], others: Sequence[NameMatch]) -> None:
    """In "room 3 and heating tasks", the room does not say where."""
    for first, second in itertools.pairwise(sorted([*places, *others])):
        between = {*words[first.end : second.start]}
        if (first in places) != (second in places) and between & _BESIDE and not between & _WHERE:
            raise BadInputError(
                "The request to forget names both a place and something else, and it is unclear whether the place is "
                'to be forgotten too. Write "in" before the place if it only says where, or make two requests.'
            )
