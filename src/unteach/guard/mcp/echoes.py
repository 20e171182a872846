"""A result's structure may name nobody, and yet repeat what was cut from its text. Each record that does so goes."""

import re
from typing import Any

from unteach.policy.shapes import recounted
from unteach.recognition.columns import is_flat, tables_in
from unteach.recognition.names import is_name_like
from unteach.values.gone import Removed

_SHORTEST = 4  # a shorter value stands in many a text by chance


class DuplicatedContent:
    def __init__(self, said: str, left: str) -> None:
        self._said, self._left = said.casefold(), left.casefold()
        self._words_said, self._words_left = _words(said), _words(left)

    def cut(self, value: Any, *, is_row: bool = False) -> Any:
        """Gives back the very object that it was given, if nothing in it changes."""
        if not isinstance(value, dict | list):
            return Removed("") if self._is_an_echo(value) else value
        old = list(value.values()) if isinstance(value, dict) else value
        if (is_row or isinstance(value, dict)) and is_flat(old) and any(map(self._is_a_bystander, old)):
            return value
        new = [self.cut(each, is_row=isinstance(value, list)) for each in old]
        if all(one is other for one, other in zip(new, old, strict=True)):
            return value
        kept = [each for each in new if not isinstance(each, Removed)]
        if isinstance(value, list):
            is_one_record = is_flat(value) and (is_row or not all(str(each).casefold() in self._left for each in kept))
            return Removed([]) if is_one_record else kept
        if len(kept) < len(new) or tables_in(value):  # the other columns would still hold the rest of the row
            return Removed({})
        return recounted(value, dict(zip(value, kept, strict=True)))

    def _is_an_echo(self, value: object) -> bool:
        if value is None or isinstance(value, bool) or len(text := str(value).casefold()) < _SHORTEST:
            return False
        is_quoted = text in self._said and text not in self._left
        return is_quoted or ((words := _words(text)) <= self._words_said and not words <= self._words_left)

    def _is_a_bystander(self, value: object) -> bool:
        """A name that was in a cut passage too may be a town or a doctor that the two share."""
        if not (isinstance(value, str) and " " in value and is_name_like(value)):
            return False
        return 0 < self._left.count(name := value.casefold()) == self._said.count(name)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
