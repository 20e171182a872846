"""Gives each record read so far its class: the subject's own, somebody else's that tells of them, or undecided."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from unteach.channels.memory.entries import Edit, EditKind, Entry, Subjects
from unteach.channels.memory.planning.cascade import Cascade
from unteach.channels.memory.planning.earlier_items import EarlierItems
from unteach.channels.memory.planning.integrity import IntegrityRepair
from unteach.channels.memory.planning.items import Decisions, ItemCollector
from unteach.channels.memory.planning.profiles import profile_of
from unteach.channels.memory.planning.reading import Cut, Group, ScopeReader, is_a_stream
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.planning.resolving import Person
from unteach.recognition.groups import Threads
from unteach.recognition.ownership import label_in, own_names, standing_of
from unteach.values import fields
from unteach.values.blobs import searchable
from unteach.values.links import Link, as_an_id
from unteach.values.owners import id_in, ids_in_key, is_count, is_opaque, same_ids, table_key
from unteach.values.removed import Removed
from unteach.values.search import VOID

_STACK_FRAME = re.compile(r'\s*(?:at \S+ ?\(|File ".*", line \d|Traceback \(|\.\.\. \d+ more|\Z)')
_MOST_TRIED = 20
_QUOTES_AN_ID = "It gives the id of the subject or of a record of theirs, in no field that says whose it is."

Suspects = dict[Link, Subjects]
"""Owners who go by a subject's name."""


class Classification:
    def __init__(
        self,
        gathered: RecordIndex,
        reader: ScopeReader,
        people: Sequence[Person],
        decisions: Decisions,
        suspects: Suspects,
    ) -> None:
        self._gathered, self._reader, self._search, self._people = gathered, reader, reader.search, people
        self._decisions, self.suspects, self.items = decisions, dict(suspects), ItemCollector()
        self.frozen: dict[Entry, Subjects] = {}
        self.namesakes: list[Entry] = []
        """One for each person who has the subject's name under another id."""
        self._other_people: set[Link] = set()
        self.cascade = Cascade(gathered, self._search, self.items, decisions, self.frozen)
        self.settling = IntegrityRepair(gathered, self.cascade)
        self.cuts: list[Cut] = []
        self._speaking: dict[Entry, Subjects] = {}
        """The records that make a thread theirs: by an owner's key, or by their being the speaker."""
        self.threads = Threads(())

    def run(self) -> "Classification":
        reopening = EarlierItems(self._gathered, self.cascade, self.items, self._decisions, len(self._people))
        if self._search.is_about_people:
            self._freeze()
            self._take_their_own()
            reopening.delete_what_was_decided()
            self._spread()
        self._read()
        self.cascade.run()
        self._note_what_goes_on()
        self._note_quoted_ids()
        self._note_owners_by_name()
        reopening.look_again()
        self.settling.run()
        self.items.drop_those_on([entry for entry in self.cascade.edits if self.cascade.goes(entry)])
        return self

    def _freeze(self) -> None:
        """What may be a namesake's does not change, so that the link by which to decide stays too."""
        for number, person in enumerate(self._people):
            self.frozen |= dict.fromkeys([*person.unlinked, *person.namesakes], frozenset([number]))
            self.namesakes += person.namesakes
            for entry in person.unlinked:
                self.items.add(
                    "record", entry, [number], why="It bears the subject's name, and nothing links it to them."
                )
            owners = {key for entry in person.namesakes for key in _keys_of(entry)}
            self.suspects |= dict.fromkeys(owners, frozenset([number]))
            self._other_people |= owners
        self._freeze_speakers_of_one_name()
        for owner, subjects in self.suspects.items():
            theirs = [] if self._search.owning_keys([owner]) else self._gathered.in_scope(owner)
            threads = {thread for entry in theirs for thread in entry.links.threads}
            unowned = [e for thread in threads for e in self._gathered.in_scope(thread) if not e.links.participant]
            self.frozen |= dict.fromkeys([*theirs, *unowned], subjects)
            if owner in self._other_people or (owner.kind == fields.USER and subjects <= self._with_ids):
                self.namesakes += theirs[:1]
                self._note_identifiers([*theirs, *unowned])
            elif theirs:
                self.items.add("owner", self._telling(theirs), subjects, link=owner)

    def _freeze_speakers_of_one_name(self) -> None:
        """The "John" who talks with Maria need not be the "John" who talks with Tim."""
        threads: dict[int, dict[Link, Entry]] = defaultdict(dict)
        for entry in self._gathered:
            if entry.links.threads and not entry.links.owners and len(entry.links.speaker.split()) == 1:
                is_an_identifier = any(match.is_identifier for match in self._search.find(entry.links.speaker))
                for number in () if is_an_identifier else self._as_the_speaker(entry):
                    threads[number].setdefault(entry.links.threads[0], entry)
        for number, firsts in threads.items():
            company = {thread: self._company_in(thread, first) for thread, first in firsts.items()}
            are_several = not _are_connected([each for each in company.values() if each])
            for thread, first in firsts.items():
                known = self._decisions.on(first, "text", link := Link("speaker", thread.value))
                if (known or are_several) and not self._decisions.erases(first, "text", link):
                    self.frozen |= dict.fromkeys(self._gathered.in_scope(thread), frozenset([number]))
                    why = (
                        "Somebody of the subject's first name speaks here, and others may bear it. Is this the subject?"
                    )
                    self.items.add("text", first, [number], link=link, why=why, on_erase="erase this speaker")

    def _company_in(self, thread: Link, turn: Entry) -> set[str]:
        turns = (each for each in self._gathered.in_scope(thread) if each.links.role != "assistant")
        return {each.links.speaker for each in turns} - {"", turn.links.speaker}

    def _telling(self, entries: Sequence[Entry]) -> Entry:
        """The one to show to a reviewer."""
        saying = [entry for entry in entries[:_MOST_TRIED] if entry.excerpt]
        return next((entry for entry in saying if self._search.find(entry.excerpt)), (saying or entries)[0])

    def _note_identifiers(self, entries: Sequence[Entry]) -> None:
        """A namesake has the subject's name, but not their email address or phone number."""
        for entry in entries:
            if subjects := {match.subject for match in self._search.find(entry.text) if match.is_identifier}:
                why = "It is a namesake's, and holds an identifier of the subject's. They may be one person."
                self.items.add("record", entry, subjects, why=why)

    def _take_their_own(self) -> None:
        rows = {entry: frozenset([number]) for number, person in enumerate(self._people) for entry in person.rows}
        known = [(n, Link(*link)) for n, person in enumerate(self._people) for link in person.identity.links]
        for number, link in known:
            for entry in self._gathered.holding(link.value):
                is_by_link = link in entry.links.threads or (link.kind == "record" and entry.links.id == link.value)
                if is_by_link and not entry.links.participant:
                    self._speaking[entry] = frozenset([number])
        for entry in self._gathered:
            by_key = frozenset(self._search.owning_record(entry.links) or self._search.owning(_ids_in_keys(entry)))
            subjects = by_key or entry.container_of or self._speaking.get(entry) or self._as_the_speaker(entry)
            if subjects:
                self._speaking[entry] = subjects
            if entry.is_an_orphan:
                self.cascade.delete(Edit("derived", entry, frozenset()))
            elif (subjects := subjects or rows.get(entry, frozenset())) and not entry.collection.is_a_chain:
                kind: EditKind = (
                    "owned"
                    if self._has_a_given_id(entry, subjects)
                    else "derived"
                    if by_key and entry not in rows
                    else "about"
                )
                self.cascade.delete(Edit(kind, entry, subjects, is_theirs=True))

    def _has_a_given_id(self, entry: Entry, subjects: Subjects) -> bool:
        """An id that was only learnt does not show that the one given was typed right."""
        given = {form for n in subjects for each in self._search.subjects[n].user_ids for form in same_ids(id_in(each))}
        held = {
            *(owner.value for owner in (*entry.links.owners, *entry.links.served)),
            *_ids_in_keys(entry),
            entry.links.id,
        }
        if any(
            entry in self._people[n].rows and any(map(table_key, self._search.subjects[n].user_ids)) for n in subjects
        ):
            held |= entry.ids
        return bool(given & held or (given and entry.container_of))

    @property
    def _with_ids(self) -> Subjects:
        return frozenset(number for number, subject in enumerate(self._search.subjects) if subject.user_ids)

    def _as_the_speaker(self, entry: Entry) -> Subjects:
        if not entry.links.speaker or not fields.is_message(entry.collection.fields_of(entry)):
            return frozenset()
        standing = standing_of({"speaker": entry.links.speaker, "text": ""}, self._search, entry.links)
        return standing.subjects if standing.kind == "own" else frozenset()

    def _spread(self) -> None:
        """Through foreign keys, ids and threads, each of which may lead to the others."""
        before = -1
        while before != len(self.cascade.edits):
            before = len(self.cascade.edits)
            self.cascade.run()
            theirs = {e: edit.subjects for e, edit in self.cascade.edits.items() if edit.is_theirs and edit.because}
            theirs |= {entry: subjects for entry, subjects in self._speaking.items() if entry not in self.frozen}
            giving = {thread: entry for entry in theirs for thread in entry.links.threads}
            members = {entry for thread in giving for entry in self._gathered.in_scope(thread)}
            self.threads = Threads((entry.links, theirs.get(entry, frozenset())) for entry in members)
            for entry in (entry for entry in self._gathered if entry in members):
                thread = next(each for each in entry.links.threads if each in giving)
                subjects = self.threads.owning(entry.links)
                if entry in theirs and entry.collection.is_a_chain and thread not in self.threads.shared:
                    subjects = theirs[entry]
                if subjects:
                    kind = self.cascade.edits[giving[thread]].kind if giving[thread] in self.cascade.edits else "owned"
                    because = None if entry in theirs else giving[thread]
                    self.cascade.delete(
                        Edit(
                            kind if because is None or entry.collection.is_a_chain else "derived",
                            entry,
                            subjects,
                            is_theirs=True,
                            because=because,
                        )
                    )

    def _owner_of(self, entry: Entry) -> Subjects:
        edit = self.cascade.edits.get(entry)
        return (edit.subjects or frozenset([0])) if edit and edit.deletes else frozenset()

    def _read(self) -> None:
        entries = [entry for entry in self._gathered if entry not in self.frozen]
        for group in list(self._reader.groups(entries, self._owner_of, set(self.cascade.shared))):
            self.cuts += group.cuts
            for cut in group.cuts:
                self._take(cut)
            if group.link and (
                group.introduced or any(cut.doubts or cut.value is not cut.entry.value for cut in group.cuts)
            ):
                self._fetch_the_rest(group)
            if self._search.is_about_people:
                self._note_who_took_part(group)

    def _take(self, cut: Cut) -> None:
        entry, new = cut.entry, cut.value
        if isinstance(new, Removed):
            kind: EditKind = "owned" if cut.is_owned and new.is_theirs else "about" if cut.subjects else "derived"
            self.cascade.delete(
                Edit(kind, entry, cut.subjects, rest=new.rest, is_theirs=new.is_theirs, excerpt=cut.excerpt)
            )
            return
        if new is not entry.value and not self.cascade.goes(entry):
            self.cascade.edits[entry] = Edit("edited", entry, cut.subjects, new, excerpt=cut.excerpt)
        for doubt, subjects, said, block in cut.doubts:
            is_a_contact = subjects <= self._with_ids and not entry.links.speaker  # in another user's address book
            if doubt == "owner" and entry.links.owners and not is_a_contact:
                self.suspects[entry.links.owners[0]] = subjects
            elif doubt in ("unread", "copy"):
                self.items.add(doubt, entry, subjects, why=said, can_erase=doubt == "unread")
            else:
                self.items.add("record" if doubt == "owner" else doubt, entry, subjects, passage=said, block=block)

    def _note_what_goes_on(self) -> None:
        for entry in self._gathered:
            above = self._gathered.entries[entry.collection].get(entry.goes_on_from)
            if above in self.cascade.edits and not self.cascade.goes(entry) and self._search.is_about_people:
                left = self.cascade.edits[entry].value if entry in self.cascade.edits else entry.value
                for line in (each.strip() for each in left.splitlines() if not _STACK_FRAME.match(each)):
                    self.items.add("text", entry, self.cascade.edits[above].subjects, passage=line)

    def _note_quoted_ids(self) -> None:
        """In a line of a log, or in a URL such as `/users/17/orders`."""
        owners = ((each, frozenset(numbers)) for each, numbers in self._search.owners.items() if is_opaque(each))
        quoting = [
            (entry, each, numbers)
            for each, numbers in owners
            for entry in self._gathered.at_hand(each)
            if isinstance(entry.value, str)
        ]
        for number, person in enumerate(self._people):
            given = ((fields.USER, each) for each in self._search.subjects[number].user_ids)
            keys = [key for key in person.identity.keys if key[0] != VOID] if person.identity.keys else given
            for path in (f"/{kind}s/{value}" for kind, value in keys if is_count(value)):
                quoting += [(entry, path, frozenset([number])) for entry in self._gathered.holding(path)]
        for entry, record_id, subjects in (*self.cascade.quoting, *quoting):
            if not self.cascade.goes(entry) and entry not in self.frozen:
                left = self.cascade.edits[entry].value if entry in self.cascade.edits else entry.value
                start = "" if record_id.startswith("/") else r"(?<![\w\-])"
                quotes = rf"(?m)^.*{start}{re.escape(record_id)}(?![\w\-]).*"
                if isinstance(left, str) and entry.collection.is_editable:
                    for line in re.findall(quotes, left):
                        self.items.add("text", entry, subjects, passage=line.strip(), why=_QUOTES_AN_ID)
                elif re.search(quotes, searchable(left)):
                    self.items.add("record", entry, subjects, why=_QUOTES_AN_ID)

    def _note_owners_by_name(self) -> None:
        """One record may be the only place that gives the subject's id or login beside their name."""
        for cut in (cut for cut in self.cuts if cut.subjects):
            for owner, name in _named_owners(cut.entry):
                subjects = {match.subject for match in label_in(name, self._search) if match.full}
                theirs = self._gathered.in_scope(owner) if subjects and not self._search.owning_keys([owner]) else ()
                if left := [each for each in theirs if not self.cascade.goes(each) and each not in self.frozen]:
                    self.items.add("owner", self._telling(left), subjects, link=owner)

    def _fetch_the_rest(self, group: Group) -> None:
        assert group.link is not None
        collection = group.entries[0].collection
        if not is_a_stream(group):
            self._gathered.in_scope(group.link)
        elif group.introduced and self._gathered.is_new((collection, "stream")):
            self._gathered.wanted.streams[collection] = self._search

    def _note_who_took_part(self, group: Group) -> None:
        staying = [entry for entry in group.entries if not self.cascade.goes(entry)]
        owners: dict[Link, None] = {
            o: None for e in group.entries if e.links.role != "assistant" for o in e.links.owners
        }
        subjects = group.addressed | group.as_the_user
        if group.as_the_user and len(owners) == 1 and not self._search.owning_keys(owners):
            self.suspects[next(iter(owners))] = group.as_the_user
            return
        if group.link:
            speaking = (
                self._speaking.get(e, frozenset())
                for e in group.entries
                if e.links.role or e.links.speaker or e.collection.is_a_chain or fields.is_message(e.fields)
            )
            subjects = subjects.union(
                *speaking,
                self.threads.with_subjects.get(group.link, ())
                if group.link in self.threads.shared and group.link.kind != "trace"
                else (),
            )
        talking = [entry for entry in staying if entry.collection.holds_talk(entry)]
        if subjects and talking:
            link = None if is_a_stream(group) or group.link is None else group.link
            self.items.add(
                "conversation", self._telling(talking), subjects, link=link, can_erase=not is_a_stream(group)
            )


def _ids_in_keys(entry: Entry) -> list[str]:
    """A thread whose id begins with a user's is theirs, unless the record gives another owner."""
    threads = () if entry.links.owners else entry.links.threads
    return [*entry.key_ids, *(each for thread in threads for each in ids_in_key(thread.value))]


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


def _keys_of(entry: Entry) -> tuple[Link, ...]:
    profile = profile_of(entry)
    return profile.keys if profile else ()


def _are_connected(groups: list[set[str]]) -> bool:
    reached = set(groups.pop()) if groups else set()
    while near := [group for group in groups if group & reached]:
        groups = [group for group in groups if not group & reached]
        reached.update(*near)
    return not groups
