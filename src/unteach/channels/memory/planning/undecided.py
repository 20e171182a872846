"""Finds what cannot be decided without a person: namesakes, shared conversations, and text near what is erased."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from unteach.channels.memory.entries import Entry, Subjects
from unteach.channels.memory.planning.cascade import DeletionCascade
from unteach.channels.memory.planning.profiles import profile_of
from unteach.channels.memory.planning.reading import RecordErasureResult, RecordGroup
from unteach.channels.memory.planning.resolving import ResolvedSubject
from unteach.recognition.groups import ThreadOwners
from unteach.recognition.ownership import label_in, own_names, ownership_of
from unteach.values import fields
from unteach.values.blobs import searchable
from unteach.values.links import Link, as_an_id
from unteach.values.owners import is_count, is_opaque
from unteach.values.search import VOID, SubjectSearch

_STACK_FRAME = re.compile(r'\s*(?:at \S+ ?\(|File ".*", line \d|Traceback \(|\.\.\. \d+ more|\Z)')
_MOST_TRIED = 20
_UNLINKED = "Not deleted: this record has the subject's name, but none of their ids. Erase it if it is the same person."
_SAME_FIRST_NAME = "Not removed: a speaker here has the subject's first name. Erase the text if that is the subject."
_QUOTES_AN_ID = "Not removed: this text quotes the subject's id, or their record's. Erase it if it is about them."
_NAMESAKE_WITH_THEIR_ID = (
    "Not deleted: this record belongs to another user with the subject's name, but holds one of the subject's "
    "identifiers, such as an email address. Erase it if both are the same person."
)

Suspects = dict[Link, Subjects]
"""Owners of records who have a subject's name, and may or may not be that subject."""


class UndecidedRecordFlagger:
    """Lists open items, and freezes the records that may be a namesake's."""

    def __init__(self, cascade: DeletionCascade, people: Sequence[ResolvedSubject], suspects: Suspects) -> None:
        self._index, self._search, self._items = cascade.index, cascade.search, cascade.items
        self._cascade, self._frozen, self._people, self.suspects = cascade, cascade.frozen, people, dict(suspects)
        self._with_ids = frozenset(number for number, each in enumerate(self._search.subjects) if each.user_ids)
        self.namesakes: list[Entry] = []
        """One record for each person who has the subject's name under another id."""

    def freeze_namesakes(self) -> None:
        """Keeps possible namesakes' records unchanged, so that a reviewer can still decide."""
        other_people = set[Link]()
        for number, person in enumerate(self._people):
            self._frozen |= dict.fromkeys([*person.unlinked, *person.namesakes], frozenset([number]))
            self.namesakes += person.namesakes
            for entry in person.unlinked:
                self._items.add("record", entry, [number], why=_UNLINKED)
            owners = {key for profile in map(profile_of, person.namesakes) if profile for key in profile.keys}
            self.suspects |= dict.fromkeys(owners, frozenset([number]))
            other_people |= owners
        self._freeze_speakers_of_one_name()
        for owner, subjects in self.suspects.items():
            theirs = [] if self._search.owning_keys([owner]) else self._index.in_scope(owner)
            threads = {thread for entry in theirs for thread in entry.links.threads}
            unowned = [e for thread in threads for e in self._index.in_scope(thread) if not e.links.participant]
            self._frozen |= dict.fromkeys([*theirs, *unowned], subjects)
            if owner in other_people or (owner.kind == fields.USER and subjects <= self._with_ids):
                self.namesakes += theirs[:1]
                self._note_identifiers([*theirs, *unowned])
            elif theirs:
                self._items.add("owner", self._example_of(theirs), subjects, link=owner)

    def _freeze_speakers_of_one_name(self) -> None:
        """The "John" who talks with Maria need not be the "John" who talks with Tim."""
        threads: dict[int, dict[Link, Entry]] = defaultdict(dict)
        for entry in self._index:
            if entry.links.threads and not entry.links.owners and len(entry.links.speaker.split()) == 1:
                is_an_identifier = any(match.is_identifier for match in self._search.find(entry.links.speaker))
                for number in () if is_an_identifier else as_the_speaker(entry, self._search):
                    threads[number].setdefault(entry.links.threads[0], entry)
        for number, firsts in threads.items():
            company = {thread: self._company_in(thread, first) for thread, first in firsts.items()}
            are_several = not _are_connected([each for each in company.values() if each])
            for thread, first in firsts.items():
                known = self._cascade.decisions.on(first, "text", link := Link("speaker", thread.value))
                if (known or are_several) and not self._cascade.decisions.erases(first, "text", link):
                    self._frozen |= dict.fromkeys(self._index.in_scope(thread), frozenset([number]))
                    on_erase = "delete this speaker's messages"
                    self._items.add("text", first, [number], link=link, why=_SAME_FIRST_NAME, on_erase=on_erase)

    def _company_in(self, thread: Link, turn: Entry) -> set[str]:
        turns = (each for each in self._index.in_scope(thread) if each.links.role != "assistant")
        return {each.links.speaker for each in turns} - {"", turn.links.speaker}

    def _note_identifiers(self, entries: Sequence[Entry]) -> None:
        """Lists a namesake's records that hold the subject's email address or phone number."""
        for entry in entries:
            if subjects := {match.subject for match in self._search.find(entry.text) if match.is_identifier}:
                self._items.add("record", entry, subjects, why=_NAMESAKE_WITH_THEIR_ID)

    def note_doubts(self, cut: RecordErasureResult) -> None:
        entry = cut.entry
        for kind, subjects, passage, block in cut.doubts:
            is_a_contact = subjects <= self._with_ids and not entry.links.speaker  # in another user's address book
            if kind == "owner" and entry.links.owners and not is_a_contact:
                self.suspects[entry.links.owners[0]] = subjects
            elif kind in ("unread", "copy"):
                self._items.add(kind, entry, subjects, why=passage, can_erase=kind == "unread")
            else:
                self._items.add("record" if kind == "owner" else kind, entry, subjects, passage=passage, block=block)

    def note_conversation(self, group: RecordGroup, speaking: Mapping[Entry, Subjects], threads: ThreadOwners) -> None:
        """Lists a conversation that stays although a subject took part in it."""
        turns = (entry for entry in group.entries if entry.links.role != "assistant")
        owners = {owner for entry in turns for owner in entry.links.owners}
        if group.as_the_user and len(owners) == 1 and not self._search.owning_keys(owners):
            self.suspects[owners.pop()] = group.as_the_user
            return
        subjects = group.addressed | group.as_the_user
        if group.link:
            subjects = subjects.union(
                *(speaking[each] for each in group.entries if each in speaking and _is_a_turn(each))
            )
            if group.link in threads.shared and group.link.kind != "trace":
                subjects |= threads.with_subjects[group.link]
        messages = [
            each for each in group.entries if not self._cascade.deletes(each) and each.collection.holds_messages(each)
        ]
        if subjects and messages:
            link, can_erase = (None, False) if group.is_a_stream else (group.link, True)
            self._items.add("conversation", self._example_of(messages), subjects, link=link, can_erase=can_erase)

    def note_continued_lines(self) -> None:
        for entry in self._index:
            above = self._index.entries[entry.collection].get(entry.continues)
            if above in self._cascade.edits and not self._cascade.deletes(entry) and self._search.is_about_people:
                left = self._cascade.value_of(entry)
                for line in (each.strip() for each in left.splitlines() if not _STACK_FRAME.match(each)):
                    self._items.add("text", entry, self._cascade.edits[above].subjects, passage=line)

    def note_quoted_ids(self) -> None:
        """Lists log lines and URLs, such as `/users/17/orders`, that quote a subject's id."""
        owners = ((each, frozenset(numbers)) for each, numbers in self._search.owners.items() if is_opaque(each))
        found = ((entry, each, numbers) for each, numbers in owners for entry in self._index.already_read(each))
        quoting = [(entry, each, numbers) for entry, each, numbers in found if isinstance(entry.value, str)]
        for number, person in enumerate(self._people):
            given = ((fields.USER, each) for each in self._search.subjects[number].user_ids)
            keys = [key for key in person.identity.keys if key[0] != VOID] if person.identity.keys else given
            for path in (f"/{kind}s/{value}" for kind, value in keys if is_count(value)):
                quoting += [(entry, path, frozenset([number])) for entry in self._index.holding(path)]
        for entry, record_id, subjects in (*self._cascade.quoting, *quoting):
            if not self._cascade.deletes(entry) and entry not in self._frozen:
                left = self._cascade.value_of(entry)
                start = "" if record_id.startswith("/") else r"(?<![\w\-])"
                quotes = rf"(?m)^.*{start}{re.escape(record_id)}(?![\w\-]).*"
                if isinstance(left, str) and entry.collection.is_editable:
                    for line in re.findall(quotes, left):
                        self._items.add("text", entry, subjects, passage=line.strip(), why=_QUOTES_AN_ID)
                elif re.search(quotes, searchable(left)):
                    self._items.add("record", entry, subjects, why=_QUOTES_AN_ID)

    def note_owners_by_name(self, cuts: Sequence[RecordErasureResult]) -> None:
        """Lists the records of an id or login that only one record gives beside the name."""
        for cut in (cut for cut in cuts if cut.subjects):
            for owner, name in _named_owners(cut.entry):
                self._note_owner(owner, {match.subject for match in label_in(name, self._search) if match.full})
        for number, person in enumerate(self._people):
            # A namespace that holds their profile is theirs, unless it is somebody's address book.
            keyed = (owner for row in person.rows for owner in row.links.owners if owner.value in row.key_ids)
            for owner in () if self._search.subjects[number].user_ids else keyed:
                self._note_owner(owner, {number})

    def _note_owner(self, owner: Link, subjects: set[int]) -> None:
        owner = Link(fields.USER, owner.value) if is_opaque(owner.value) else owner  # one item, whatever the field
        theirs = self._index.in_scope(owner) if subjects and not self._search.owning_keys([owner]) else ()
        if left := [each for each in theirs if not self._cascade.deletes(each) and each not in self._frozen]:
            self._items.add("owner", self._example_of(left), subjects, link=owner)

    def _example_of(self, entries: Sequence[Entry]) -> Entry:
        """The record to show to a reviewer."""
        saying = [entry for entry in entries[:_MOST_TRIED] if entry.excerpt]
        return next((entry for entry in saying if self._search.find(entry.excerpt)), (saying or entries)[0])


def as_the_speaker(entry: Entry, search: SubjectSearch) -> Subjects:
    """The subjects who are the speaker of a message."""
    if not entry.links.speaker or not fields.is_message(entry.collection.fields_of(entry)):
        return frozenset()
    ownership = ownership_of({"speaker": entry.links.speaker, "text": ""}, search, entry.links)
    return ownership.subjects if ownership.kind == "own" else frozenset()


def _is_a_turn(entry: Entry) -> bool:
    return bool(
        entry.links.role or entry.links.speaker or entry.collection.is_a_chain or fields.is_message(entry.fields)
    )


def _named_owners(entry: Entry) -> Iterator[tuple[Link, object]]:
    """`customer_id` with `customer_name`, and the login and the name of an inner record such as an `assignee`."""
    for owner in entry.links.owners:
        yield from ((owner, v) for k, v in entry.fields.items() if fields.plain(k) == f"{owner.kind}name")
    for inner in _values_in(entry.value):
        if isinstance(inner, dict) and inner is not entry.value and (login := as_an_id(inner)) and not is_count(login):
            yield from ((Link(fields.USER, login), name) for name in own_names(inner))


def _values_in(value: object) -> Iterator[object]:
    yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _values_in(inner)


def _are_connected(groups: list[set[str]]) -> bool:
    reached = set(groups.pop()) if groups else set()
    while near := [group for group in groups if group & reached]:
        groups = [group for group in groups if not group & reached]
        reached.update(*near)
    return not groups
