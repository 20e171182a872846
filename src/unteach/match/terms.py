"""What a name or an identifier can look like: the skeletons to search for, and the joints within them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Literal

from unteach.core.limits import MAX_REQUESTS
from unteach.match.folding import fold_character, is_unspaced, skeleton, spaced, visible
from unteach.match.words import PARTICLES, SUFFIXES, TITLES

Kind = Literal["name", "word", "email", "phone", "id"]
Joint = Literal["word", "tight", "reversed"]

_MOST_WORDS_TO_REARRANGE = 5
_MOST_SPELLINGS = 16
_FEWEST_PHONE_DIGITS = 7
_EMAIL = re.compile(r"[^\s@]+@[^\s@]+\.[^\s@]+")
_PHONE = re.compile(r"\(?\+?[\d\s().\-/]+")
_COUNTRY = re.compile(r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3}")
_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "đ": "dj"})


@dataclass(frozen=True)
class SearchTermPart:
    """A run of the skeleton that is written without a break."""

    text: str
    joint: Joint = "tight"
    """What comes before it: a space; a hyphen or the like, which may be left out; or the comma after a surname."""
    accented: bool = False
    """It stands for "ue" and the like, so it counts only where it is written with an accent."""


Form = tuple[SearchTermPart, ...]


@dataclass(frozen=True)
class SearchTerm:
    """One name or identifier of a subject, with every form in which it may be written."""

    text: str
    kind: Kind
    forms: tuple[Form, ...]
    country: str = ""
    takes_initials: bool = False
    """A name with middle names of its own is someone else's when it is written with other initials."""

    @classmethod
    @lru_cache(maxsize=2 * MAX_REQUESTS)  # a guard builds its matcher anew for each new request
    def of(cls, written: str) -> "SearchTerm":
        text = unicodedata.normalize("NFKC", written)
        if _EMAIL.fullmatch(address := re.sub(r"^mailto:|\+[^@]*(?=@)", "", visible(text).strip("<>"))):
            return cls(address, "email", (_plain_form(address),))
        if _PHONE.fullmatch(visible(text)) and (phone := _phone(text)):
            return cls(text, "phone", (tuple(map(SearchTermPart, phone[1])),), phone[0])
        if text.startswith("@") or any(character.isdigit() for character in text):
            return cls(text, "id", (_plain_form(re.sub(r"(?<=\d)(?=\D)|(?<=\D)(?=\d)", " ", text)),))
        words = name_words(text)
        is_full = len(words) > 1 or sum(map(is_unspaced, text)) > 2 or bool(re.search(r"\w[._]\w", text))
        forms = [form for order in _orders(words) for form in _spelled(order)]
        if "," in text or skeleton("".join(words)) != skeleton(text):
            forms += _spelled([(word, "word") for word in re.split(r"[\s,]+", text) if skeleton(word)])
        takes_initials = len(words) == 2 or (len(words) > 2 and skeleton(words[1]) in PARTICLES)
        return cls(text, "name" if is_full else "word", tuple(dict.fromkeys(forms)), takes_initials=takes_initials)

    @cached_property
    def keys(self) -> set[str]:
        keys = {"".join(part.text for part in form) for form in self.forms}
        # The search that leaves out initials leaves out the O of O'Brien too.
        forms = self.forms if self.takes_initials and "'" in visible(self.text) else ()
        return keys | {"".join(part.text for part in form if len(part.text) > 1) for form in forms}


def name_words(text: str) -> list[str]:
    """First name first, without a title or a suffix unless a single word would be left."""
    halves = [half for half in text.split(",") if skeleton(half) and skeleton(half) not in SUFFIXES]
    words = [
        word for half in reversed(halves or [text]) for word in re.split(r"(?<=\.)\s*|\s+", half) if skeleton(word)
    ]
    if len(words) > 2 and skeleton(words[0]) in TITLES:
        words = words[1:]
    return words[:-1] if len(words) > 2 and skeleton(words[-1]) in SUFFIXES else words


def _orders(words: Sequence[str]) -> Iterator[list[tuple[str, Joint]]]:
    """The whole name; with middle names cut to initials or left out; and each with the surname first."""
    start = next((at for at in range(1, len(words) - 1) if skeleton(words[at]) in PARTICLES), len(words) - 1)
    given, surname = list(words[:start]), words[start:]
    rearranged = 1 < len(words) <= _MOST_WORDS_TO_REARRANGE and skeleton(words[0]) not in TITLES
    shorter = [[given[0], *(skeleton(word)[0] for word in given[1:])]] if rearranged else []
    if rearranged and len(skeleton(given[0])) > 1:
        shorter.append(given[:1])
    for names in (given, *shorter):
        yield [*((name, "word") for name in names), (surname[0], "word"), *((word, "tight") for word in surname[1:])]
        if rearranged:
            yield [*((word, "tight") for word in surname), (names[0], "reversed"), *((n, "word") for n in names[1:])]


def _spelled(order: Sequence[tuple[str, Joint]]) -> Iterator[Form]:
    choices = [
        _spellings(piece, "tight" if at else joint) for word, joint in order for at, piece in enumerate(_pieces(word))
    ]
    for _, form in zip(range(_MOST_SPELLINGS), product(*choices), strict=False):
        yield form
    # In a long name the cap may cut off the one that matters most: every accent spelled out.
    yield tuple(next(part for part in reversed(parts) if not part.accented) for parts in choices)


@lru_cache(maxsize=4_096)
def _pieces(word: str) -> list[str]:
    """Split at hyphens, at inner capitals (McKay), and between the characters of a script without spaces."""
    marked = "".join(
        " " if fold_character(character) == " " else f" {character} " if is_unspaced(character) else character
        for character in re.sub(r"(?<=[a-z])(?=[A-Z])", " ", word)
    )
    return [piece for piece in marked.split() if skeleton(piece)]


@lru_cache(maxsize=4_096)
def _spellings(piece: str, joint: Joint) -> list[SearchTermPart]:
    plain = skeleton(piece)
    parts = [
        SearchTermPart(text, joint) for text in dict.fromkeys([plain, skeleton(piece.lower().translate(_DIGRAPHS))])
    ]
    if (contracted := re.sub(r"([aou])e|(a)a", r"\1\2", plain)) != plain:
        parts.append(SearchTermPart(contracted, joint, accented=True))
    return parts


def _plain_form(text: str) -> Form:
    return tuple(SearchTermPart(word.decode()) for word in spaced(text).split())


def _phone(text: str) -> tuple[str, str] | None:
    """The country code, if it is given, and the national number without its trunk prefix."""
    digits, country = skeleton(text), ""
    if "+" in text or digits.startswith("00") or (len(digits) == 11 and digits[0] == "1"):
        digits = digits.removeprefix("00")
        country = found[0] if (found := _COUNTRY.match(digits)) else ""
    national = digits[len(country) :].removeprefix("0")
    return (country, national) if len(national) >= _FEWEST_PHONE_DIGITS else None
