"""Decides whether a record that is linked to the subject belongs to somebody else, wholly or jointly."""

from collections.abc import Callable, Iterable, Iterator

from unteach.channels.memory.entries import Entry, PlannedEdit
from unteach.channels.memory.planning.items import ReviewDecisions
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.tables.schema import ForeignKey
from unteach.recognition.names import is_name_like
from unteach.recognition.ownership import holds_anothers_record, is_part_of_the_name, own_names, party_of
from unteach.values import fields
from unteach.values.fields import plain
from unteach.values.links import pairs_in
from unteach.values.search import SubjectSearch

Children = list[tuple[ForeignKey, Entry]]
"""Rows that point to a row, each with its foreign key."""

_SERVED_NAMES = {who + end for who in fields.SERVED | {"client", "borrower"} for end in ("", "name")}


class SharedRecordRules:
    """The tests that stop a deletion from reaching other people's records."""

    def __init__(
        self, index: RecordIndex, search: SubjectSearch, decisions: ReviewDecisions, deletes: Callable[[Entry], bool]
    ) -> None:
        self._index, self._search, self._decisions, self._deletes = index, search, decisions, deletes

    def is_anothers(self, entry: Entry, parent: Entry) -> bool:
        """Whether somebody else owns or wrote it. Staff do not count: what they add is about the customer."""
        links = entry.links
        if owners := [owner for owner in links.owners if owner.kind not in fields.STAFF]:
            return not self._search.owning_record(links) and set(owners) != set(parent.links.owners)
        return bool(links.speaker and links.role != "assistant" and links.speaker != parent.links.speaker)

    def rows_staying_under(self, edit: PlannedEdit) -> Children:
        """The surviving rows that point to a record with a name of its own, such as a team."""
        entry, table = edit.entry, edit.entry.collection.table
        names = own_names(entry.value) if table and not (table.is_of_people or edit.is_decided) else []
        if not names or any(map(self._search.find, names)) or self._decisions.erases(entry):
            return []
        return [(reference, child) for reference, child in self._index.children(entry) if not self._deletes(child)]

    def is_used_by_others(self, edit: PlannedEdit, staying: Children) -> bool:
        return any(self.is_anothers(child, edit.entry) or child.collection.table_is_of_people for _, child in staying)

    def may_be_anothers_too(self, edit: PlannedEdit, staying: Children) -> bool:
        """True of a joint account, a course with students, a dependant, or another's invoice."""
        entry = edit.entry
        is_decided = edit.is_decided or self._decisions.erases(entry)
        if not edit.is_theirs or is_decided or entry.collection.table_is_of_people:
            return False
        return (
            self._is_held_jointly(entry)
            or any(map(self._describes_another, (entry, *self._people_pointed_to(entry))))
            or self._is_for_another_in_a_trace(entry)
            or holds_anothers_record(entry.collection.fields_of(entry), self._search)
            or is_referred_to(staying)
        )

    def _people_pointed_to(self, entry: Entry) -> Iterator[Entry]:
        """The people under the subject's account, such as dependants, that the row points to."""
        for reference in entry.collection.table.references if entry.collection.table else ():
            parent = (found := self._index.parent_collection(entry, reference)) and found.table
            if parent and not parent.is_of_people and _has_a_birth_date(parent.values):
                parents = self._index.parents(entry, reference)
                yield from (p for p in parents if self._search.owning_record(p.links) and not self._decisions.erases(p))

    def _is_for_another_in_a_trace(self, entry: Entry) -> bool:
        """Whether a span has another's address. One batch job's trace serves many people."""
        kinds = {thread.kind for thread in entry.links.threads}
        if entry.links.owners or kinds != {"trace"} or self._search.find(entry.text):
            return False
        record = dict(pairs_in(entry.value)) if isinstance(entry.value, str) else entry.fields
        addresses = (str(value) for name, value in record.items() if party_of(name) in ("contact", "addressee"))
        return any("@" in each and not fields.SERVICE_ADDRESS.search(each) for each in addresses)

    def _is_held_jointly(self, entry: Entry) -> bool:
        if not entry.collection.table or entry.links.threads or fields.is_message(entry.value):
            return False
        children = [child for reference, child in self._index.children(entry) if reference.relation == "owns"]
        members = [child for child in children if child.links.owners and not has_text(child)]
        others = [child for child in members if self.is_anothers(child, entry)]
        is_among_them = {c.collection for c in members if c not in others} & {c.collection for c in others}
        has_only_a_title = "title" in map(plain, entry.value) and not has_text(entry)
        is_a_thing = own_names(entry.value) or has_only_a_title
        is_assigned = is_a_thing and any(map(self._is_assigned_to_another, children))
        return bool((others and not has_text(entry) and (is_among_them or has_only_a_title)) or is_assigned)

    def _is_assigned_to_another(self, entry: Entry) -> bool:
        assigned = (str(value) for name, value in entry.fields.items() if plain(name).startswith("assign") and value)
        return any(value not in self._search.ids for value in assigned)

    def _describes_another(self, entry: Entry) -> bool:
        record = entry.collection.fields_of(entry)
        names = [value for name, value in record.items() if plain(name) in _SERVED_NAMES and _is_a_full_name(value)]
        if _has_a_birth_date(record):
            names += own_names(record)
        return bool(names) and not any(is_part_of_the_name(name, self._search) for name in names)


def is_referred_to(staying: Children) -> bool:
    return any(reference.relation == "refers" for reference, _ in staying)


def _is_a_full_name(value: object) -> bool:
    return isinstance(value, str) and " " in value and is_name_like(value)


def _has_a_birth_date(names: Iterable[object]) -> bool:
    return any("birth" in plain(name) or plain(name) == "dob" for name in names)


def has_text(entry: Entry) -> bool:
    return any(fields.role_of(name) == "body" and value for name, value in entry.value.items())
