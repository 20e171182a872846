"""A name that is kept in two fields: `first_name` and `last_name`, `name` and `surname`, `billing_vorname`..."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from unteach.values.fields import PEOPLE, plain

_WORDS = {
    "first": "firstname givenname forename fname first given vorname prenom prénom pru00e9nom voornaam",
    "last": "lastname familyname surname lname last family nachname familienname nomdefamille apellido apellidos "
    "cognome sobrenome achternaam",
    "either": "name nom nombre nome naam",
}
_SIDES = {word: side for side, words in _WORDS.items() for word in words.split()}
_KEY = re.compile(f"(.*?)({'|'.join(_SIDES)})")
_OWN = {"", "name", "legal", *PEOPLE}
_QUOTED_ENDS = {
    cased(word[-3:]) + sign
    for word in _SIDES
    if _SIDES[word] != "first"
    for cased in (str, str.upper)
    for sign in '"\\'
}
_JSON_FIELD = re.compile(r'"([^"]{1,48}?)\\?"\s*:\s*(?:\[\s*)?\\?(?="([^"\0]{1,80}?)\\?")')
_NEAR = 3


class Pair(NamedTuple):
    first: Any
    last: Any
    whose: str
    """What both keys begin with."""

    @property
    def is_own(self) -> bool:
        """Whether it names the one whom the record is about, and not their next of kin, say."""
        return self.whose in _OWN


@lru_cache(maxsize=4_096)
def half_of(key: object) -> tuple[str, str] | None:
    """Whose it is, and which half."""
    found = _KEY.fullmatch(plain(key))
    return found and (found[1], _SIDES[found[2]])


def pairs(keys: Iterable[Any]) -> Iterator[Pair]:
    """A bare `name` is the half that is missing."""
    grouped: dict[str, dict[str, list[Any]]] = {}
    for key in keys:
        if half := half_of(key):
            grouped.setdefault(half[0], {}).setdefault(half[1], []).append(key)
    for whose, sides in grouped.items():
        if sides.keys() != {"either"}:
            firsts, lasts = (sides.get(side) or sides.get("either", []) for side in ("first", "last"))
            yield from (Pair(first, last, whose) for first, last in product(firsts, lasts))


def whole_names(record: Mapping[Any, Any]) -> dict[Pair, str]:
    texts = {key: value[0] if isinstance(value, list) else value for key, value in record.items() if value}
    found = pairs(key for key, text in texts.items() if isinstance(text, str))
    return {pair: f"{texts[pair.first]} {texts[pair.last]}" for pair in found}


def may_be_in(json_text: str) -> bool:
    return '"' in json_text and any(end in json_text for end in _QUOTED_ENDS)


def joined_in(json_text: str) -> str:
    """Every name that its fields may make, without parsing it."""
    halves = [(half[1], value) for key, value in _JSON_FIELD.findall(json_text) if (half := half_of(key))]
    firsts, lasts = ([value for side, value in halves if side == wanted] for wanted in ("first", "last"))
    near = ((first, last) for at, first in enumerate(firsts) for last in lasts[max(at - 1, 0) : at + 2])
    made = [*(near if len(firsts) == len(lasts) else product(set(firsts), set(lasts)))]
    for at, (side, value) in enumerate(halves):
        if side != "either":
            bare = (name for kind, name in halves[max(at - _NEAR, 0) : at + _NEAR + 1] if kind == "either")
            made += [(value, name) if side == "first" else (name, value) for name in bare]
    return "\n\n".join(map(" ".join, made))
