"""The subjects as a guard looks for them: as in a store, and also in base64 and by a bare user id."""

import base64
import re
from collections.abc import Iterator, Sequence

from ahocorasick_rs import BytesAhoCorasick

from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.values.blobs import MEDIA_START
from unteach.values.owners import is_count
from unteach.values.search import Search

_SHORTEST_MEDIA = 1_000
_HEAD = 96
_RUN = re.compile(r"[A-Za-z0-9+/_\-]{10,}(?:(?<=[A-Za-z0-9+/]{56})(?:\r?\n|\\n)[A-Za-z0-9+/]+)*")
_LINE_BREAK = re.compile(r"\r?\n|\\n")
_ADDRESS_PART = re.compile(r"[/?&=#:]")


class Finder(Search):
    def __init__(self, subjects: Sequence[Subject]) -> None:
        super().__init__(subjects)
        self._ids = {user_id: min(owners) for user_id, owners in self.owners.items() if not is_count(user_id)}
        self._any_id = BytesAhoCorasick([user_id.encode() for user_id in self._ids])

    def acts_on(self, match: Match) -> bool:
        return isinstance(match, _Owner) or super().acts_on(match)

    def find(self, text: str) -> list[Match]:
        # Not through the store's cache, which would keep what passed through a long-lived process.
        plain, encoded = _unwrapped(text)
        found = self.matcher.find(plain)
        for (start, end), decoded in encoded:
            found += [match._replace(start=start, end=end) for match in self.matcher.find(decoded)]
        if self._ids and text.split(maxsplit=1) == [text]:
            parts = {text, *_ADDRESS_PART.split(text)} & self._ids.keys()
            found += [_Owner(0, len(text), self._ids[part], True) for part in parts]
        return sorted(found)

    def suspects(self, text: str) -> bool:
        """Whether to read the text closely. It is never false for one that names a subject."""
        plain, encoded = _unwrapped(text)
        if self._ids and self._any_id.find_matches_as_indexes(plain.encode(errors="replace")):
            return True
        return bool(super().candidates([plain, *(decoded for _, decoded in encoded)]))

    def candidates(self, texts: Sequence[str]) -> set[int]:
        return {at for at, text in enumerate(texts) if self.suspects(text)}


class _Owner(Match):
    """A user id that stands alone, or as a part of an address."""


def from_base64(text: str) -> bytes:
    digits = re.sub(r"[^A-Za-z0-9+/_\-]", "", text)
    return base64.urlsafe_b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")


def _unwrapped(text: str) -> tuple[str, list[tuple[tuple[int, int], str]]]:
    """The text with images and sounds blanked, since they spell short names by chance; and its runs of base64."""
    encoded = []
    for run, head in _runs(text):
        if len(run[0]) >= _SHORTEST_MEDIA and MEDIA_START.match(head):
            text = f"{text[: run.start()]}{' ' * len(run[0])}{text[run.end() :]}"
        elif "\ufffd" not in head.decode(errors="replace")[:-1]:
            encoded.append((run.span(), from_base64(_LINE_BREAK.sub("", run[0])).decode(errors="replace")))
    return text, encoded


def _runs(text: str) -> Iterator[tuple[re.Match[str], bytes]]:
    for run in _RUN.finditer(text):
        if not (head := run[0][:_HEAD])[1:].islower():  # a word
            yield run, from_base64(_LINE_BREAK.sub("", head))
