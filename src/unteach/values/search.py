"""The subjects of one run, as every store looks for them: by what text says, and by who owns a record."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from ahocorasick_rs import BytesAhoCorasick

from unteach.core.target import Subject
from unteach.match.matcher import Match, Matcher, is_headed_by, joined, masked, numbers_at
from unteach.match.possible import Possible
from unteach.match.spellings import Spellings
from unteach.values import halves
from unteach.values.owners import ids_in_key, ids_in_path, loosely, same_ids

_LONGEST_CACHED = 4_000


class Search:
    spares_the_message = False
    """Whether a message stays once a part of it is cut. One that names a subject is about them, and goes whole."""

    def __init__(self, subjects: Sequence[Subject]) -> None:
        self.subjects = subjects
        self.matcher = Matcher(subjects)
        self.has_numbers = any(key.isdigit() for _, term in self.matcher.terms for key in term.keys)
        self.owners: dict[str, set[int]] = {}
        for number, subject in enumerate(subjects):
            for user_id in (each for given in subject.user_ids for each in same_ids(given)):
                self.owners.setdefault(user_id, set()).add(number)
        ids = ((user_id, number) for number, subject in enumerate(subjects) for user_id in subject.user_ids)
        self._loosely = {form: number for user_id, number in ids for form in loosely(user_id)}
        written = {each for user_id in self.owners for each in _as_a_value(user_id)}
        self._owner_values = BytesAhoCorasick([each.encode() for each in written]) if written else None
        # Each checkpoint of a thread repeats all its messages.
        self._find_short = lru_cache(maxsize=8_192)(self.matcher.find)

    @cached_property
    def possible(self) -> Possible:
        return Possible(self.matcher)

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.matcher)

    def find(self, text: str) -> list[Match]:
        return self._find_short(text) if len(text) <= _LONGEST_CACHED else self.matcher.find(text)

    def acts_on(self, match: Match) -> bool:
        """Outside what a known user owns, a one-word name may well be a namesake's."""
        subject = self.subjects[match.subject]
        return not subject.only_owned and (match.full or not subject.user_ids)

    def sure_names(self, subject: Subject) -> list[str]:
        """Those to ask a tool or a model for. Under a user id, a one-word name may well find a namesake."""
        return [name for name in subject.names if any(map(self.acts_on, self.find(name)))]

    def called_by(self, record: Mapping[Any, Any]) -> set[int]:
        """The targets that this record is a call to. A subject cannot be called."""
        return set()

    def owning(self, ids: Iterable[object]) -> set[int]:
        return {subject for each in ids for subject in self.owners.get(str(each), ())}

    def nearly_owning(self, ids: Iterable[str]) -> set[int]:
        """The subjects whose id is one of these, but for how it is written."""
        others = (form for each in ids if each not in self.owners for form in loosely(str(each)))
        return {self._loosely[each] for each in others if each in self._loosely}

    def container_of(self, *path: str) -> set[int]:
        """The subjects whose own a folder, a file or a collection is, to judge by its name and what it is in."""
        matches = list(filter(self.acts_on, self.find(name := path[-1])))
        owning = self.owning([name] if name in ids_in_path(("", *path)[-2:]) else ()) or self.owning(ids_in_key(name))
        return owning or ({match.subject for match in matches} if is_headed_by(name, matches) else set())

    def collection_of(self, path: Sequence[str]) -> set[int]:
        """Of a name with the spaces above it. These count only by an id, since a team may be named after a person."""
        return self.container_of(path[-1]) | self.owning(each for space in path[:-1] for each in ids_in_key(space))

    def candidates(self, texts: Sequence[str]) -> set[int]:
        """The texts that may name a subject, or hold an owner field with a subject's id."""
        found, batch = self.matcher.candidates(texts), joined(texts)
        if self._owner_values and any(sign in batch for sign in "\"':"):
            raw = batch.encode(errors="replace")
            found |= numbers_at(raw, [start for _, start, _ in self._owner_values.find_matches_as_indexes(raw)])
        if halves.may_be_in(batch):
            names = list(map(halves.joined_in, texts))
            found |= self.matcher.candidates(names) if any(names) else set()
        return found

    def mask(self, text: str) -> str:
        """For paths and keys, which may be made of a name or a user id."""
        spans = [(found[0], found[1]) for found in (*self.find(text), *self.possible.find(text))]
        ids = (word.span() for word in re.finditer(r"[^\s/\\,'\"]+", text) if word[0] in self.owners)
        stems = (word.span() for word in re.finditer(r"[^\s/\\,'\".:|]+", text) if word[0] in self.owners)
        # A bare number is more often a row or a line than a user.
        return masked(text, [*spans, *(span for span in (*ids, *stems) if not text[slice(*span)].isdigit())])


def _as_a_value(user_id: str) -> set[str]:
    """How the id stands in JSON, in JSON within JSON, and in front matter."""
    forms = {user_id, json.dumps(user_id)[1:-1]}
    return {
        each
        for form in forms
        for each in (f'"{form}"', f'"{form}\\', f'"{form}:', f'":{form}', f"user:{form}", f"'{form}'", f": {form}")
    }
