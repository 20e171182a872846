"""The words of a request that name nothing known. Dropped unread, one could hide a target or choose a bystander."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence

from unteach.channels.prompts.words import IDLE, JOINING, NameMatch, Words, stem
from unteach.core.errors import BadInputError
from unteach.match.words import words_of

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


def unknown(words: Words, known: Iterable[str]) -> list[str]:
    """Names are blank here. A number comes with the word before it, as in `map 7`."""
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
    """Names are blank here. Any that followed "except" would be erased with the rest."""
    after_a_name = words[words.index("") :] if "" in words else ()
    is_kept = any(word in _NEGATING and following == "forget" for word, following in itertools.pairwise(words))
    if is_kept or _EXCEPTING & {*words} or _NEGATING & {*after_a_name}:
        raise BadInputError(
            "The request makes an exception, which could be misread. Name only what is to be forgotten."
        )


def require_no_range(text: str, found: Sequence[NameMatch]) -> None:
    names = [name.casefold() for each in found for name in each.meanings]
    if len(found) > 1 and any(all(each not in name for name in names) for each in _RANGE.findall(text.casefold())):
        raise BadInputError("The request seems to give a range. Name each state.")


def require_one_target(words: Words, places: Sequence[NameMatch], others: Sequence[NameMatch]) -> None:
    """In "room 3 and heating tasks", the room does not say where."""
    for first, second in itertools.pairwise(sorted([*places, *others])):
        between = {*words[first.end : second.start]}
        if (first in places) != (second in places) and between & _BESIDE and not between & _WHERE:
            raise BadInputError('The request seems to name a place as a target too. Say "in", or make one for each.')
