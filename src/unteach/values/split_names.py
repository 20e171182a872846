"""A name that is kept in two fields: `first_name` and `last_name`, `name` and `surname`, `billing_vorname`..."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from ahocorasick_rs import BytesAhoCorasick

from unteach.values.fields import PEOPLE, plain

_WORDS = {
    "first": "firstname givenname forename fname first given vorname prenom prénom pru00e9nom voornaam",
    "last": "lastname familyname surname lname last family nachname familienname nomdefamille apellido apellidos "
    "cognome sobrenome achternaam",
    "either": "name nom nombre nome naam",
}
_SIDES = {word: side for side, words in _WORDS.items() for word in words.split()}
_WORD_BORDER = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?i:(?=firstname|lastname))")
_OWN = {"", "name", "legal", *PEOPLE} - {"contact"}  # that may be a firm's, or a patient's
_ENDS = {cased(word[-3:]) for word in _SIDES if _SIDES[word] != "first" for cased in (str, str.upper)}
_QUOTED_ENDS = BytesAhoCorasick([(end + sign).encode() for end in _ENDS for sign in '"\\'])
_JSON_KEY = re.compile(r'"([^"]{1,48}?)\\?"\s*:[\s\[{]*')
_JSON_CELL = re.compile(r'(?:\\?"\d+\\?"\s*:\s*)?(?:\\?"([^"\0]{0,80}?)\\?"|null)(?!\s*:)[\s,]*')
_SURNAME = re.compile(r"""ame(?=['"]? ?[:=])(?:(?<=[tr][nN]ame)|(?<=[ty][ _][nN]ame))""")  # a quick first look
_SECOND_LABEL = re.compile(r"""['"]?[,; ] ?['"]?(?:last|sur|family)[ _]?name['"]? ?[:=] ?['"]?""", re.I)
_CELL_BORDER = re.compile(r"""', ?'(?=[^\W\d][\w\-]*')|", ?"(?=[^\W\d][\w\-]*"[,\])])""")
_LONGEST_KEY = 48
_NEAR = 4
_FEW = 40


class NameFields(NamedTuple):
    """The two keys of a record that hold a first name and a surname."""

    first: Any
    last: Any
    whose: str
    """The prefix of both keys, such as "billing"."""

    @property
    def is_own(self) -> bool:
        """Whether it names the person whom the record is about, and not their next of kin, say."""
        return self.whose in _OWN


@lru_cache(maxsize=4_096)
def name_part_of(key: object) -> tuple[str, str] | None:
    """Splits a field's name into prefix and name part: `billing_surname` gives `("billing", "last")`."""
    words = [plain(word) for word in _WORD_BORDER.split(str(key)[-_LONGEST_KEY:])]
    splits = (("".join(words[:at]), "".join(words[at:])) for at in range(len(words)))
    return next(((whose, _SIDES[word]) for whose, word in splits if word in _SIDES), None)


def pairs(keys: Iterable[Any]) -> Iterator[NameFields]:
    """The pairs of name fields among these keys. A bare `name` stands for whichever part is missing."""
    grouped: dict[str, dict[str, list[Any]]] = {}
    for key in keys:
        if name_part := name_part_of(key):
            grouped.setdefault(name_part[0], {}).setdefault(name_part[1], []).append(key)
    for whose, sides in grouped.items():
        if sides.keys() != {"either"}:
            firsts, lasts = (sides.get(side) or sides.get("either", []) for side in ("first", "last"))
            yield from (NameFields(first, last, whose) for first, last in product(firsts, lasts))


def whole_names(record: Mapping[Any, Any]) -> dict[NameFields, str]:
    """The full name in each pair of fields. Of a list of given names, the first is used."""
    names = {}
    for pair in pairs(record):
        first, last = (
            name_part if isinstance(name_part, list) else [name_part]
            for name_part in (record[pair.first], record[pair.last])
        )
        if (
            first
            and len(last) == 1
            and all(name_part and isinstance(name_part, str) for name_part in (first[0], last[0]))
        ):
            names[pair] = f"{first[0]} {last[0]}"
    return names


def borders(text: str) -> list[tuple[int, int]]:
    """The spans between the parts of a printed name: `first_name='Ilse', last_name='Müller'`, `('Ilse', 'Müller')`."""
    labels = _SECOND_LABEL.finditer(text) if may_be_printed_in(text) else ()
    return [border.span() for border in (*_CELL_BORDER.finditer(text), *labels)]


def may_be_printed_in(text: str) -> bool:
    return bool(_SURNAME.search(text))


def without_labels(text: str) -> str:
    return _SECOND_LABEL.sub(" ", text)


def may_be_in(json_text: str) -> bool:
    return '"' in json_text and bool(_QUOTED_ENDS.find_matches_as_indexes(json_text.encode(errors="replace")))


def joined_in(json_text: str) -> str:
    """The full names that a JSON text's fields may form, without parsing it. In a long text, parts must be near."""
    if all(name_part[1] == "either" for key in set(_JSON_KEY.findall(json_text)) if (name_part := name_part_of(key))):
        return ""
    grouped: dict[str, list[tuple[str, list[str]]]] = {}
    for key in _JSON_KEY.finditer(json_text):
        if name_part := name_part_of(key[1]):
            grouped.setdefault(name_part[0], []).append((name_part[1], [*_cells(json_text, key.end())]))
    # Once without the bare names, of which any number may stand between a first name and a surname.
    groups = [*grouped.values(), *([each for each in group if each[0] != "either"] for group in grouped.values())]
    return "\n\n".join(dict.fromkeys(name for group in groups for name in _joined(group)))


def _joined(group: list[tuple[str, list[str]]]) -> Iterator[str]:
    reach = _FEW if len(group) <= _FEW else _NEAR
    for at, (side, firsts) in enumerate(group):
        for other, lasts in group[max(at - reach, 0) : at + reach + 1] if side != "last" else ():
            if other not in ("first", side):
                yield from map(" ".join, zip(firsts, lasts, strict=False))


def _cells(json_text: str, at: int) -> Iterator[str]:
    while cell := _JSON_CELL.match(json_text, at):
        yield cell[1] or ""
        at = cell.end()
