"""Searches for the subjects of one run: by name in text, and by id in the fields that give a record's owner."""

import json
import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from unteach.core.open_items import SubjectIdentity
from unteach.core.target import Subject
from unteach.match.folding import skeleton
from unteach.match.matcher import Match, SubjectMatcher, is_headed_by, joined, masked, numbers_at
from unteach.match.name_parts import FuzzyNamePartMatcher, NamePart, NamePartMatcher
from unteach.match.prefilters import ByteSearch, TextPrefilter
from unteach.values import owners, split_names
from unteach.values.fields import USER, person_kind, plain
from unteach.values.links import Link, RecordLinks
from unteach.values.owners import is_count, is_opaque, same_ids

_ENDS_OF_A_VALUE = ' ,;:&)]}"\r\n\0'
_MOST_FOR_A_DFA = 100_000
VOID = "void"
"""The kind given to a key whose number now belongs to somebody else, so that it matches no record."""

_MOST_TERMS_TO_SCREEN, _SHORTEST_TO_SCREEN = 20, 100_000
"""With more terms, most texts would pass. With less text, building the screen costs more than it saves."""
_LONGEST_CACHED = 4_000
_NAME_CONTEXT = 80


class IdSearch:
    """Finds any of a set of ids in many texts at once."""

    def __init__(self, ids: Iterable[str]) -> None:
        forms = {form.encode(errors="replace") for each in ids for form in _written_forms(each)}
        kind = Implementation.DFA if sum(map(len, forms)) < _MOST_FOR_A_DFA else None
        # The longest wins, so that `m-12` does not hide `m-123`.
        self._automaton = BytesAhoCorasick(list(forms), MatchKind.LeftmostLongest, kind) if forms else None

    def in_each(self, texts: Sequence[str]) -> set[int]:
        """The positions of the texts that hold an id."""
        raw = joined(texts).encode(errors="replace") if self._automaton else b""
        return numbers_at(raw, self.starts_in(raw))

    def starts_in(self, raw: bytes) -> list[int]:
        """The offsets at which an id starts. The id `m-12` is not found in `m-123`."""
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


class OwnerMatch(Match):
    """A match on a user id. It is acted on even for a subject whose name is not."""


class SubjectSearch:
    """Finds the subjects of a run. Results give each subject by their position in `subjects`."""

    is_about_people = True
    """Whether short names, pronouns, replies and links count. For a tool or a phrase, only a match does."""
    notes_unlinked = True
    """Whether a short name is reported in a text that never gives the full name."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        identities: Mapping[int, SubjectIdentity] | None = None,
        with_namesakes: Collection[int] = (),
    ) -> None:
        """`with_namesakes` lists the subjects who share their name with somebody else in the stores."""
        self.subjects, self.identities, self.with_namesakes = subjects, identities or {}, with_namesakes
        self.matcher = SubjectMatcher([self._with_identifiers(number) for number in range(len(subjects))])
        self.has_numbers = any(key.isdigit() for _, term in self.matcher.terms for key in term.keys)
        self.owners: dict[str, set[int]] = {}
        """The subjects, by user id."""
        self.keys: dict[Link, set[int]] = {}
        """The subjects, by an id that is known to identify one kind of person."""
        self._unbound: dict[str, set[int]] = {}
        for number in range(len(subjects)):
            self._add_ids(number)
        ids = ((user_id, number) for number, subject in enumerate(subjects) for user_id in subject.user_ids)
        self._loosely = {form: number for user_id, number in ids for form in owners.loosely(user_id)}
        self._id_search = IdSearch(self.ids)
        # Each checkpoint of a thread repeats all its messages.
        self._find_short = lru_cache(maxsize=8_192)(self._find)
        self._hints_short = lru_cache(maxsize=8_192)(self._hints)

    def _with_identifiers(self, number: int) -> Subject:
        subject, identity = self.subjects[number], self.identities.get(number)
        if not (identity and identity.identifiers):
            return subject
        return Subject(subject.name, (*subject.aliases, *identity.identifiers))

    def _add_ids(self, number: int) -> None:
        identity = self.identities.get(number, SubjectIdentity())
        keys, given = [Link(*key) for key in identity.keys], []
        for user_id in self.subjects[number].user_ids:
            if named := owners.table_key(user_id):
                kind, is_void = person_kind(named[0]), Link(VOID, named[2]) in keys
                keys += [Link(kind, named[2])] if plain(named[1]) in ("id", f"{kind}id") and not is_void else []
            elif all(key.value != user_id for key in keys):
                given.append(user_id)
        for key in keys:
            for form in same_ids(key.value):
                self.keys.setdefault(Link(key.kind, form), set()).add(number)
        for form in (form for user_id in (*given, *identity.user_ids) for form in same_ids(user_id)):
            self._unbound.setdefault(form, set()).add(number)
        for user_id in (*given, *identity.user_ids, *(key.value for key in keys if key.kind == USER)):
            for form in same_ids(user_id):
                self.owners.setdefault(form, set()).add(number)

    @cached_property
    def ids(self) -> set[str]:
        return {*self.owners, *(key.value for key in self.keys)}

    @cached_property
    def parts(self) -> NamePartMatcher:
        return NamePartMatcher(self.matcher)

    @cached_property
    def possible(self) -> FuzzyNamePartMatcher:
        return FuzzyNamePartMatcher(self.matcher)

    @cached_property
    def spellings(self) -> ByteSearch:
        return ByteSearch(self.matcher)

    def find(self, text: str) -> list[Match]:
        return self._find_short(text) if len(text) <= _LONGEST_CACHED else self._find(text)

    def _find(self, text: str) -> list[Match]:
        found = self.matcher.find(text)
        for start, end in split_names.borders(text):
            shift = max(start - _NAME_CONTEXT, 0)
            closed = text[shift:start] + " " * (end - start) + text[end : end + _NAME_CONTEXT]
            across = (m._replace(start=shift + m.start, end=shift + m.end) for m in self.matcher.find(closed))
            found += [match for match in across if match.start < start and end < match.end]
        return sorted(found)

    def may_hint_at_a_subject(self, text: str) -> bool:
        """Whether it holds a part of a name, or an id."""
        return self._hints_short(text) if len(text) <= _LONGEST_CACHED else self._hints(text)

    def _hints(self, text: str) -> bool:
        return bool(self.parts.in_each([text]) or self._id_search.in_each([text]))

    def acts_on(self, match: Match) -> bool:
        """Whether a match is sure enough to erase. If the subject has a user id, a one-word name is not."""
        subject = self.subjects[match.subject]
        if subject.only_owned:
            return isinstance(match, OwnerMatch)
        is_specific = match.full or not subject.user_ids
        return match.is_identifier or (is_specific and match.subject not in self.with_namesakes)

    def find_sure(self, text: str) -> list[Match]:
        """The matches that are acted on."""
        return list(filter(self.acts_on, self.find(text)))

    def sure_names(self, subject: Subject) -> list[str]:
        """The names to give to a tool or a model: those that are unlikely to find a namesake."""
        return [name for name in subject.names if self.find_sure(name)]

    def called_by(self, record: Mapping[Any, Any]) -> set[int]:
        """The tools that this record is a call to. Only a search for tools finds any."""
        return set()

    def owning(self, ids: Iterable[object]) -> set[int]:
        return {subject for each in ids for subject in self.owners.get(str(each), ())}

    def owning_keys(self, keys: Iterable[Link]) -> set[int]:
        found = set[int]()
        for key in keys:
            by_value = self.owners if key.kind == USER else self._unbound
            found |= self.keys.get(key, set()) | by_value.get(key.value, set())
        return found

    def owning_record(self, links: RecordLinks) -> set[int]:
        """The subjects who own a record. Customer 17 is not taken for user 17, unless known to be the same."""
        served = (key for key in links.served if key in self.keys or not is_count(key.value))
        return self.owning_keys([*links.owners, *served])

    def has_user_id(self, subject: int) -> bool:
        identity = self.identities.get(subject, SubjectIdentity())
        return bool(self.subjects[subject].user_ids or identity.user_ids or USER in dict(identity.keys))

    def nearly_owning(self, ids: Iterable[str]) -> set[int]:
        """The subjects whose id differs from one of these only in case, punctuation or zeros."""
        others = (form for each in ids if each not in self.owners for form in owners.loosely(str(each)))
        return {self._loosely[each] for each in others if each in self._loosely}

    def container_of(self, *path: str) -> set[int]:
        """The subjects who own a folder, a file or a collection, judging by its name and its parent's."""
        matches = self.find_sure(name := path[-1])
        owning = self.owning([name] if name in owners.ids_in_path(("", *path)[-2:]) else ()) or self.owning(
            owners.ids_in_key(name)
        )
        owning = owning or self.owning(owners.ids_among_labels(name))
        return owning or ({match.subject for match in matches} if is_headed_by(name, matches) else set())

    def collection_of(self, path: Sequence[str]) -> set[int]:
        """As `container_of`. A tenant or database counts only by id, since a team may bear a person's name."""
        return self.container_of(path[-1]) | self.owning(
            each for space in path[:-1] for each in owners.ids_in_key(space)
        )

    def candidates(self, texts: Sequence[str]) -> set[int]:
        """The texts that may name a subject, or hold an owner field with a subject's id."""
        found, batch = self.matcher.candidates(texts), joined(texts) + "\0"
        found |= self._id_search.in_each(texts)
        if split_names.may_be_in(batch):
            names = list(map(split_names.joined_in, texts))
            found |= self.matcher.candidates(names) if any(names) else set()
        if split_names.may_be_printed_in(batch):
            found |= self.matcher.candidates(list(map(split_names.without_labels, texts)))
        return found

    def prefilter(self, texts: Sequence[str], harmless: Container[str]) -> tuple[set[int], dict[int, set[NamePart]]]:
        """The candidates, and the parts of names in each text. `harmless` is for `NamePartMatcher.in_each`."""
        if not self.is_about_people:
            return self.candidates(texts), {}
        if len(self.matcher.terms) > _MOST_TERMS_TO_SCREEN or sum(map(len, texts)) < _SHORTEST_TO_SCREEN:
            return self.candidates(texts), self.parts.in_each(texts, harmless)
        places = self._screen.passing(texts)
        few = [texts[at] for at in places]
        named = {places[at] for at in self.candidates(few)}
        named |= set() if all(map(is_opaque, self.ids)) else self._id_search.in_each(texts)
        return named, {places[at]: parts for at, parts in self.parts.in_each(few, harmless).items()}

    @cached_property
    def _screen(self) -> TextPrefilter:
        parts = (key for number in range(len(self.subjects)) for key in self.parts.keys_of(number))
        terms = (key for _, term in self.matcher.terms for key in term.keys)
        return TextPrefilter({*parts, *terms, *map(skeleton, filter(is_opaque, self.ids))})

    def mask(self, text: str) -> str:
        """Masks the subjects' names and user ids, as in a path or a key."""
        spans = [(found[0], found[1]) for found in (*self.find(text), *self.possible.find(text))]
        ids = (word.span() for word in re.finditer(r"[^\s/\\,'\"]+", text) if word[0] in self.ids)
        stems = (word.span() for word in re.finditer(r"[^\s/\\,'\".:|]+", text) if word[0] in self.ids)
        # A bare number is more often a row or a line than a user.
        return masked(text, [*spans, *(span for span in (*ids, *stems) if not text[slice(*span)].isdigit())])
