"""Finds ids in a batch of texts without parsing them."""

import json
from collections.abc import Iterable, Sequence

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from unteach.match.matcher import joined, numbers_at
from unteach.values.owners import is_count

_ENDS_OF_A_VALUE = ' ,;:&)]}"\r\n\0'
_MOST_FOR_A_DFA = 100_000


class IdSearch:
    def __init__(self, ids: Iterable[str]) -> None:
        forms = {form.encode(errors="replace") for each in ids for form in _written_forms(each)}
        kind = Implementation.DFA if sum(map(len, forms)) < _MOST_FOR_A_DFA else None
        # The longest wins, so that `m-12` does not hide `m-123`.
        self._automaton = BytesAhoCorasick(list(forms), MatchKind.LeftmostLongest, kind) if forms else None

    def in_each(self, texts: Sequence[str]) -> set[int]:
        """The texts that hold one."""
        raw = joined(texts).encode(errors="replace") if self._automaton else b""
        return numbers_at(raw, self.starts_in(raw))

    def starts_in(self, raw: bytes) -> list[int]:
        """The id `m-12` is not in `m-123`."""
        found = self._automaton.find_matches_as_indexes(raw + b"\0") if self._automaton else ()
        return [start for _, start, end in found if end >= len(raw) or not raw[end - 1 : end + 1].isdigit()]


def _written_forms(value: str) -> set[str]:
    """How an id stands in a text. A number or a plain word counts only as the value of a field, or in a key."""
    forms = {value, json.dumps(value)[1:-1]}
    if not (is_count(value) or value.isalpha()):
        return forms
    starts = ('":', ": ", "=", "user:", "users:")
    around = ('"{}"', '"{}\\', '"{}:', "'{}'", *(start + "{}" + end for start in starts for end in _ENDS_OF_A_VALUE))
    return {each.replace("{}", form) for form in forms for each in around}
