"""Decides which of the records read so far are a subject's own, and are deleted, and which only mention one."""

from collections.abc import Sequence

from unteach.channels.memory.entries import EditKind, Entry, PlannedEdit, Subjects
from unteach.channels.memory.planning.cascade import DeletionCascade
from unteach.channels.memory.planning.earlier_items import OpenItemCarryOver
from unteach.channels.memory.planning.integrity import IntegrityRepair
from unteach.channels.memory.planning.reading import RecordErasureResult, RecordGroup, RecordGroupReader
from unteach.channels.memory.planning.resolving import ResolvedSubject
from unteach.channels.memory.planning.undecided import Suspects, UndecidedRecordFlagger, as_the_speaker
from unteach.recognition.groups import ThreadOwners
from unteach.values.links import Link
from unteach.values.owners import id_in, ids_in_key, same_ids, table_key
from unteach.values.removed import Removed


class RecordClassifier:
    """One round of decisions on the records read so far. The edits are in `cascade`."""

    def __init__(
        self, cascade: DeletionCascade, reader: RecordGroupReader, people: Sequence[ResolvedSubject], suspects: Suspects
    ) -> None:
        self.cascade, self._index, self._search = cascade, cascade.index, cascade.search
        self._reader, self._people = reader, people
        self.undecided, self.repair = UndecidedRecordFlagger(cascade, people, suspects), IntegrityRepair(cascade)
        self.cuts: list[RecordErasureResult] = []
        self._speaking: dict[Entry, Subjects] = {}
        """The records that make a thread a subject's: the subject owns them, or speaks in them."""
        self.threads = ThreadOwners(())

    def run(self) -> "RecordClassifier":
        earlier = OpenItemCarryOver(self.cascade)
        if self._search.is_about_people:
            self.undecided.freeze_namesakes()
            self._delete_own_records()
            earlier.delete_what_was_decided()
            self._follow_links()
        self._read()
        self.cascade.run()
        self.undecided.note_continued_lines()
        self.undecided.note_quoted_ids()
        self.undecided.note_owners_by_name(self.cuts)
        earlier.list_again()
        self.repair.run()
        self.cascade.items.drop_those_on([entry for entry in self.cascade.edits if self.cascade.deletes(entry)])
        return self

    def _delete_own_records(self) -> None:
        rows = {entry: frozenset([number]) for number, person in enumerate(self._people) for entry in person.rows}
        known = [(n, Link(*link)) for n, person in enumerate(self._people) for link in person.identity.links]
        for number, link in known:
            for entry in self._index.holding(link.value):
                is_by_link = link in entry.links.threads or (link.kind == "record" and entry.links.id == link.value)
                if is_by_link and not entry.links.participant:
                    self._speaking[entry] = frozenset([number])
        for entry in self._index:
            by_key = frozenset(self._search.owning_record(entry.links) or self._search.owning(_ids_in_keys(entry)))
            subjects = by_key or entry.container_of or self._speaking.get(entry) or as_the_speaker(entry, self._search)
            if subjects:
                self._speaking[entry] = subjects
            if entry.is_an_orphan:
                self.cascade.delete(PlannedEdit("derived", entry, frozenset()))
            elif (subjects := subjects or rows.get(entry, frozenset())) and not entry.collection.is_a_chain:
                kind: EditKind = "derived" if by_key and entry not in rows else "about"
                kind = "owned" if self._has_a_given_id(entry, subjects) else kind
                self.cascade.delete(PlannedEdit(kind, entry, subjects, is_theirs=True))

    def _has_a_given_id(self, entry: Entry, subjects: Subjects) -> bool:
        """Whether it has an id that the user gave. A learnt id does not show that those were right."""
        given = {form for n in subjects for each in self._search.subjects[n].user_ids for form in same_ids(id_in(each))}
        links = entry.links
        held = {links.id, *_ids_in_keys(entry), *(owner.value for owner in (*links.owners, *links.served))}
        with_a_row = (self._search.subjects[n] for n in subjects if entry in self._people[n].rows)
        if any(table_key(each) for subject in with_a_row for each in subject.user_ids):
            held |= entry.ids
        return bool(given & held or (given and entry.container_of))

    def _follow_links(self) -> None:
        """Follows foreign keys, ids and threads in turn, until they lead to no new record."""
        before = -1
        while before != len(self.cascade.edits):
            before = len(self.cascade.edits)
            self.cascade.run()
            theirs = {e: edit.subjects for e, edit in self.cascade.edits.items() if edit.is_theirs and edit.because}
            theirs |= {
                entry: subjects for entry, subjects in self._speaking.items() if entry not in self.cascade.frozen
            }
            giving = {thread: entry for entry in theirs for thread in entry.links.threads}
            members = {entry for thread in giving for entry in self._index.in_scope(thread)}
            self.threads = ThreadOwners((entry.links, theirs.get(entry, frozenset())) for entry in members)
            for entry in (entry for entry in self._index if entry in members):
                thread = next(each for each in entry.links.threads if each in giving)
                subjects = self.threads.owning(entry.links)
                if entry in theirs and entry.collection.is_a_chain and thread not in self.threads.shared:
                    subjects = theirs[entry]
                if subjects:
                    kind = self.cascade.edits[giving[thread]].kind if giving[thread] in self.cascade.edits else "owned"
                    because = None if entry in theirs else giving[thread]
                    kind = kind if because is None or entry.collection.is_a_chain else "derived"
                    self.cascade.delete(PlannedEdit(kind, entry, subjects, is_theirs=True, because=because))

    def _owner_of(self, entry: Entry) -> Subjects:
        edit = self.cascade.edits.get(entry)
        return (edit.subjects or frozenset([0])) if edit and edit.deletes else frozenset()

    def _read(self) -> None:
        entries = [entry for entry in self._index if entry not in self.cascade.frozen]
        for group in list(self._reader.groups(entries, self._owner_of, set(self.cascade.shared))):
            self.cuts += group.cuts
            for cut in group.cuts:
                self._take(cut)
            is_touched = any(cut.doubts or cut.value is not cut.entry.value for cut in group.cuts)
            if group.link and (group.introduced or is_touched):
                self._fetch_the_rest(group)
            if self._search.is_about_people:
                self.undecided.note_conversation(group, self._speaking, self.threads)

    def _take(self, cut: RecordErasureResult) -> None:
        entry, new = cut.entry, cut.value
        if isinstance(new, Removed):
            kind: EditKind = "owned" if cut.is_owned and new.is_theirs else "about" if cut.subjects else "derived"
            edit = PlannedEdit(kind, entry, cut.subjects, rest=new.rest, is_theirs=new.is_theirs, excerpt=cut.excerpt)
            self.cascade.delete(edit)
            return
        if new is not entry.value and not self.cascade.deletes(entry):
            self.cascade.edits[entry] = PlannedEdit("edited", entry, cut.subjects, new, excerpt=cut.excerpt)
        self.undecided.note_doubts(cut)

    def _fetch_the_rest(self, group: RecordGroup) -> None:
        assert group.link is not None
        collection = group.entries[0].collection
        if not group.is_a_stream:
            self._index.in_scope(group.link)
        elif group.introduced and self._index.is_new((collection, "stream")):
            self._index.wanted.streams[collection] = self._search


def _ids_in_keys(entry: Entry) -> list[str]:
    """Possible owner ids in the record's key; and in its thread's id, unless the record gives an owner."""
    threads = () if entry.links.owners else entry.links.threads
    return [*entry.key_ids, *(each for thread in threads for each in ids_in_key(thread.value))]
