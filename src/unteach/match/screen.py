"""Rules out most texts of a large batch in one reading, where a full search makes several.

With `\\u` escapes decoded and accents folded, a key stands in a text either whole, or with its beginning broken off by
another escape or by markup. One automaton looks for both.
"""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product

from ahocorasick_rs import BytesAhoCorasick, Implementation

from unteach.match.folding import fold_run, substituted
from unteach.match.matcher import joined, numbers_at
from unteach.match.readings import unescaped

_LONGEST_BEGINNING = 8
_BREAKS = "\\<[](+"
_KEPT = (string.ascii_letters + string.digits + "\0%&=" + _BREAKS).encode()
_DROPPED = bytes(code for code in range(128) if code not in _KEPT)
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_ESCAPE = re.compile(r"(\\(?:u[0-9a-fA-F]{4}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2})?|x[0-9a-f]{2}|U000[0-9a-f]{5}))")
_UNSURE = frozenset("\\\xc3\xc4\xc5")
"""They may begin another escape, or a letter of UTF-8 that was read as Windows-1252."""
_HEX = "0123456789abcdef"
_ALWAYS = [
    "&",
    *(f"%{one}{other}" for one, other in product(_HEX, _HEX)),
    *(f"={one}{other}=" for one, other in product("cdef", _HEX)),
]
"""The rarer escapes are not looked into."""


class Screen:
    """A prefilter that rules out the texts of a batch which cannot hold any of the keys."""

    def __init__(self, keys: Iterable[str]) -> None:
        patterns = {*_ALWAYS, *(each for key in keys if key for each in _signs_of(key[:_LONGEST_BEGINNING]))}
        self._automaton = BytesAhoCorasick([each.encode() for each in patterns], implementation=Implementation.DFA)

    def passing(self, texts: Sequence[str]) -> list[int]:
        """The texts that may hold a key, however it is written. In order."""
        batch = joined(texts).replace("\\x", "&").replace("\\U000", "&")
        escaped = batch if batch.isascii() else batch.encode("ascii", "backslashreplace").decode()
        raw = substituted(_ESCAPE, _plain, escaped).encode().translate(_LOWER, _DROPPED)
        return sorted(numbers_at(raw, [start for _, start, _ in self._automaton.find_matches_as_indexes(raw)]))


def _signs_of(beginning: str) -> Iterator[str]:
    yield beginning
    yield from (beginning[:end] + sign for end in range(1, len(beginning)) for sign in _BREAKS)


@lru_cache(maxsize=16_384)
def _plain(escape: str) -> str:
    if (text := unescaped(escape)) in _UNSURE or "\ufffd" in text:
        return "&"
    return text if text.isascii() else fold_run(text)
