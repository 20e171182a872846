"""Reduces text to its skeleton: letters and digits only, without case, accents or Unicode form."""

import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

SEPARATOR = "\0"
"""Stands between the texts of a batch, and survives folding."""

_SPELLED_OUT = {"æ": "ae", "œ": "oe", "þ": "th", "ð": "d", "\u0131": "i", "\u0640": "", "\u02bc": " ", "\u02bb": " "}
_STROKED = re.compile(r"LATIN SMALL LETTER (\w) WITH")
# Accents, and the vowel points that Hebrew and Arabic mostly leave out. Other scripts' marks are part of the word.
_OPTIONAL_MARK = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670\u1ab0-\u1aff\u1dc0-\u1dff\ufe00-\ufe0f]")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u11ff\u1780-\u17ff\u3005-\u9fff\uac00-\ud7ff\U00020000-\U0003ffff]")
_NOT_ASCII = re.compile(r"([^\x00-\x7f][^\x00-\x7f]*)")  # with a plus, `re` would not skip ahead to the first one
_PUNCTUATION = bytes(code for code in range(1, 128) if not chr(code).isalnum())
_SPACED = bytes.maketrans(
    string.ascii_uppercase.encode() + _PUNCTUATION, string.ascii_lowercase.encode() + b" " * len(_PUNCTUATION)
)


@cache
def fold_character(character: str) -> str:
    """The character's plain letters or digits; nothing if it is invisible or an accent; else a space."""
    category = unicodedata.category(character)
    if category == "Cf" or _OPTIONAL_MARK.match(character):
        return ""
    if category[0] not in "LMN" and not unicodedata.decomposition(character).startswith("<circle>"):
        return " "
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(_plain(part) for part in _OPTIONAL_MARK.sub("", parts))


def _plain(part: str) -> str:
    if part in _SPELLED_OUT:
        return _SPELLED_OUT[part]
    if part.isdecimal():
        return str(unicodedata.decimal(part))
    if stroked := _STROKED.match(unicodedata.name(part, "")):
        return stroked[1].lower()
    return part if unicodedata.category(part)[0] in "LMN" else " "


def spaced(text: str) -> bytes:
    """Folded words with spaces between them. It keeps no positions, and so is fast enough for whole stores."""
    return folded(text).translate(_SPACED)


def folded(text: str) -> bytes:
    """The text in UTF-8, with its non-ASCII characters folded."""
    if not text.isascii():
        text = SEPARATOR.join(
            [each if each.isascii() else substituted(_NOT_ASCII, fold_run, each) for each in text.split(SEPARATOR)]
        )
    return text.encode()


@lru_cache(maxsize=4_096)
def fold_run(run: str) -> str:
    return "".join(map(fold_character, run))


def substituted(pattern: re.Pattern[str], replace: Callable[[str], str], text: str) -> str:
    """As `pattern.sub`, for a pattern that is one group. With a cached `replace`, it is several times as fast."""
    pieces = pattern.split(text)
    pieces[1::2] = map(replace, pieces[1::2])
    return "".join(pieces)


def skeleton(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text.lower()
    return "".join(map(fold_character, text)).replace(" ", "")


def skeleton_with_places(text: str) -> tuple[str, list[int]]:
    """The skeleton, and for each of its characters the place in `text` that it came from."""
    if text.isascii():
        places = [place for place, character in enumerate(text) if character.isalnum()]
        return text.encode().translate(_SPACED, _PUNCTUATION + b"\0").decode(), places
    places = [place for place, character in enumerate(text) for part in fold_character(character) if part != " "]
    return skeleton(text), places


def visible(text: str) -> str:
    """Without accents and invisible characters, and with full-width punctuation made plain."""
    if text.isascii():
        return text
    kept = "".join(character for character in unicodedata.normalize("NFKC", text) if fold_character(character))
    return re.sub("[\u2010\u2011]", "-", re.sub("[\u2018\u2019\u02bc\u02bb]", "'", kept))


def is_unspaced(character: str) -> bool:
    """Whether its script shows no word boundaries, or (Korean) attaches particles to names."""
    return bool(_UNSPACED.match(character))
