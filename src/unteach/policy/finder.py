"""The subjects as a guard looks for them: as in a store, and also in base64 and by a bare user id."""

import base64
import re
import string
from collections.abc import Iterator, Sequence

from ahocorasick_rs import AhoCorasick

from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.values.blobs import MEDIA_START
from unteach.values.fields import OWNER_FIELDS
from unteach.values.fields import plain as plain_name
from unteach.values.owners import is_count
from unteach.values.search import Search

_SHORTEST_MEDIA = 1_000
_HEAD = 96
_HALF = 80
_RUN = re.compile(r"[A-Za-z0-9+/_\-]{10,}(?:(?<=[A-Za-z0-9+/]{56})(?:\r?\n|\\n)[A-Za-z0-9+/]+)*")
_INNER_CAPITAL = re.compile(r"[A-Z](?<=[A-Za-z0-9].)(?![a-z]{3})[A-Za-z0-9+/_\-]*")  # but not camel case
_DIGITS = string.ascii_letters + string.digits + "+/_-"
_LINE_BREAK = re.compile(r"\r?\n|\\n")
_FIELD_BEFORE = re.compile(r"""(\w+)[\\"']* ?[:=] ?[\\"']*\Z""")
_SURNAME = re.compile(r"""ame(?=['"]? ?[:=])(?:(?<=[tr][nN]ame)|(?<=[ty][ _][nN]ame))""")  # a quick first look
_SECOND_HALF = re.compile(r"""['"]?[,; ] ?['"]?(?:last|sur|family)[ _]?name['"]? ?[:=] ?['"]?""", re.I)
_CELL_BORDER = re.compile(r"""', ?'(?=[^\W\d][\w\-]*')|", ?"(?=[^\W\d][\w\-]*"[,\])])""")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Finder(Search):
    def __init__(self, subjects: Sequence[Subject]) -> None:
        super().__init__(subjects)
        self._ids = {user_id: min(owners) for user_id, owners in self.owners.items()}
        self._any_id = AhoCorasick(list(self._ids))

    def acts_on(self, match: Match) -> bool:
        return isinstance(match, _Owner) or super().acts_on(match)

    def find(self, text: str) -> list[Match]:
        # Not through the store's cache, which would keep what passed through a long-lived process.
        plain, encoded = _unwrapped(text)
        found = self.matcher.find(plain)
        for border in (*_CELL_BORDER.finditer(plain), *_second_halves(plain)):
            start = max(border.start() - _HALF, 0)
            joined = plain[start : border.start()] + " " * len(border[0]) + plain[border.end() : border.end() + _HALF]
            across = (m._replace(start=start + m.start, end=start + m.end) for m in self.matcher.find(joined))
            found += [match for match in across if match.start < border.start() and border.end() < match.end]
        for (start, end), decoded in encoded:
            found += [match._replace(start=start, end=end) for match in self.matcher.find(decoded)]
        return sorted([*found, *self._user_ids(plain)])

    def suspects(self, text: str) -> bool:
        """Whether to read the text closely. It is never false for one that names a subject."""
        plain, encoded = _unwrapped(text)
        if any(self._user_ids(plain, is_quoted=True)):
            return True
        joined = [_SECOND_HALF.sub(" ", plain)] if _SURNAME.search(plain) else []
        return bool(super().candidates([plain, *joined, *(decoded for _, decoded in encoded)]))

    def _user_ids(self, text: str, *, is_quoted: bool = False) -> Iterator[Match]:
        """`u-17` is an id anywhere; `17` only after an owner's field; `alice` there, alone, or in a URI."""
        if not self._ids:
            return
        text = text if text.isascii() else _SURROGATE.sub(" ", text)
        for _, start, end in self._any_id.find_matches_as_indexes(text, overlapping=True):
            before, after, user_id = text[max(start - 40, 0) : start], text[end : end + 2], text[start:end]
            if re.search(r"\w[\-.]?\Z", before) or re.match(r"[\-.]?\w", after):
                continue
            field = _FIELD_BEFORE.search(before)
            is_alone = before[-1:] in ("", "/", "=", '"' * is_quoted) and after[:1] in ("", *"/?&#", '"' * is_quoted)
            is_telling = not is_count(user_id) and (is_alone or any(map(str.isdigit, user_id)))
            if is_telling or (field and plain_name(field[1]) in OWNER_FIELDS):
                yield _Owner(start, end, self._ids[user_id], True)

    def candidates(self, texts: Sequence[str]) -> set[int]:
        return {at for at, text in enumerate(texts) if self.suspects(text)}


class _Owner(Match):
    """A user id, which counts even for a subject whose name does not."""


def from_base64(text: str) -> bytes:
    digits = re.sub(r"[^A-Za-z0-9+/_\-]", "", text)
    return base64.urlsafe_b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")


def _second_halves(text: str) -> list[re.Match[str]]:
    """What stands between the halves of a name in `first_name='Ilse', last_name='Müller'`."""
    return list(_SECOND_HALF.finditer(text)) if _SURNAME.search(text) else []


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
    """Base64 has capitals in mid-word, which are rare enough in prose to be a quick way to find it."""
    at = 0
    while capital := _INNER_CAPITAL.search(text, at):
        earliest = max(at, capital.start() - _HEAD)
        start = earliest + len(text[earliest : capital.start()].rstrip(_DIGITS))
        if run := _RUN.match(text, start):
            yield run, from_base64(_LINE_BREAK.sub("", run[0][:_HEAD]))
        at = max(run.end() if run else 0, capital.end())
