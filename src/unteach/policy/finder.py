"""The guard's search for subjects in messages."""

import base64
import re
import string
from collections.abc import Iterator, Mapping, Sequence

from ahocorasick_rs import AhoCorasick

from unteach.core.open_items import SubjectIdentity
from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.values.blobs import MEDIA_START
from unteach.values.fields import owner_rank
from unteach.values.owners import is_count
from unteach.values.search import OwnerMatch, SubjectSearch

_SHORTEST_MEDIA = 1_000
_HEAD = 96
_RUN = re.compile(r"[A-Za-z0-9+/_\-]{10,}(?:(?<=[A-Za-z0-9+/]{56})(?:\r?\n|\\n)[A-Za-z0-9+/]+)*")
_INNER_CAPITAL = re.compile(r"[A-Z](?<=[A-Za-z0-9].)(?![a-z]{3})[A-Za-z0-9+/_\-]*")  # but not camel case
_DIGITS = string.ascii_letters + string.digits + "+/_-"
_LINE_BREAK = re.compile(r"\r?\n|\\n")
_FIELD_BEFORE = re.compile(r"""(\w+)[\\"']* ?[:=] ?[\\"']*\Z""")
_SURROGATE = re.compile("[\ud800-\udfff]")


class GuardSearch(SubjectSearch):
    """Searches for subjects as an erasure does, and also in base64 and by a bare user id."""

    notes_unlinked = False

    def __init__(self, subjects: Sequence[Subject], identities: Mapping[int, SubjectIdentity] | None = None) -> None:
        super().__init__(subjects, identities)
        self._ids = {user_id: min(owners) for user_id, owners in self.owners.items()}
        self._any_id = AhoCorasick(list(self._ids))

    def acts_on(self, match: Match) -> bool:
        """Unlike in an erasure, a subject's name is hidden even where their user id would tell them from a namesake."""
        return isinstance(match, OwnerMatch) or not self.subjects[match.subject].only_owned

    def find(self, text: str) -> list[Match]:
        # Not through the store's cache, which would keep what passed through a long-lived process.
        plain, encoded = _split_base64(text)
        found = self._find(plain)
        for (start, end), decoded in encoded:
            found += [match._replace(start=start, end=end) for match in self.matcher.find(decoded)]
        return sorted([*found, *self._user_ids(plain)])

    def may_hint_at_a_subject(self, text: str) -> bool:
        return self._hints(text)

    def suspects(self, text: str) -> bool:
        """Whether to read the text closely. Never false for a text that names a subject."""
        plain, encoded = _split_base64(text)
        if any(self._user_ids(plain, is_quoted=True)):
            return True
        return bool(super().candidates([plain, *(decoded for _, decoded in encoded)]))

    def _user_ids(self, text: str, *, is_quoted: bool = False) -> Iterator[Match]:
        """`u-17` is an id anywhere; `17` only after an owner's field; `alice` there, alone, or in a URI."""
        if not self._ids:
            return
        quote = '"' if is_quoted else ""
        text = text if text.isascii() else _SURROGATE.sub(" ", text)
        for _, start, end in self._any_id.find_matches_as_indexes(text, overlapping=True):
            before, after, user_id = text[max(start - 40, 0) : start], text[end : end + 2], text[start:end]
            if re.search(r"\w[\-.]?\Z", before) or re.match(r"[\-.]?\w", after):
                continue
            field = _FIELD_BEFORE.search(before)
            is_alone = before[-1:] in ("", "/", "=", quote) and after[:1] in ("", *"/?&#", quote)
            is_distinctive = not is_count(user_id) and (is_alone or any(map(str.isdigit, user_id)))
            if is_distinctive or (field and owner_rank(field[1])):
                yield OwnerMatch(start, end, self._ids[user_id], True, True)

    def candidates(self, texts: Sequence[str]) -> set[int]:
        return {at for at, text in enumerate(texts) if self.suspects(text)}


def from_base64(text: str) -> bytes:
    digits = re.sub(r"[^A-Za-z0-9+/_\-]", "", text)
    return base64.urlsafe_b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")


def _split_base64(text: str) -> tuple[str, list[tuple[tuple[int, int], str]]]:
    """The text with images and sound blanked, since they spell short names by chance; and its decoded base64 runs."""
    encoded = []
    for run, head in _base64_runs(text):
        if len(run[0]) >= _SHORTEST_MEDIA and MEDIA_START.match(head):
            text = f"{text[: run.start()]}{' ' * len(run[0])}{text[run.end() :]}"
        elif "\ufffd" not in head.decode(errors="replace")[:-1]:
            encoded.append((run.span(), from_base64(_LINE_BREAK.sub("", run[0])).decode(errors="replace")))
    return text, encoded


def _base64_runs(text: str) -> Iterator[tuple[re.Match[str], bytes]]:
    """Finds base64 by its capitals in mid-word, which are rare in prose and so quick to search for."""
    at = 0
    while capital := _INNER_CAPITAL.search(text, at):
        earliest = max(at, capital.start() - _HEAD)
        start = earliest + len(text[earliest : capital.start()].rstrip(_DIGITS))
        if run := _RUN.match(text, start):
            yield run, from_base64(_LINE_BREAK.sub("", run[0][:_HEAD]))
        at = max(run.end() if run else 0, capital.end())
