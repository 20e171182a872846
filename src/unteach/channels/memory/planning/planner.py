"""Plans an erasure across all the stores: it reads, resolves and classifies until no link leads anywhere new."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from unteach.channels.memory.entries import Collection, Entry, PlannedEdit, RecordFilter
from unteach.channels.memory.planning.cascade import DeletionCascade
from unteach.channels.memory.planning.classifying import RecordClassifier
from unteach.channels.memory.planning.items import ReviewDecisions
from unteach.channels.memory.planning.reading import RecordGroupReader
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.planning.resolving import PersonResolver, ResolvedSubject
from unteach.channels.memory.planning.undecided import Suspects
from unteach.channels.memory.planning.verifying import EditVerifier
from unteach.channels.memory.store_scan import Kind, ScanContext, StoreScan, attempt
from unteach.channels.memory.stores.backend import StoreBackend, name_of
from unteach.channels.memory.tables import mem0
from unteach.channels.memory.tables.relations import check_overrides
from unteach.core import progress
from unteach.core.open_items import OpenItem, SubjectIdentity
from unteach.values.owners import is_unique
from unteach.values.search import SubjectSearch

_MOST_LINKS_KEPT = 5_000
_FIRST_NAMES_LISTED = 100
_LONGEST_CHAIN = 16
_RELATIONS = {
    "owns": "makes a row part of the {} row that it points to, so both are deleted",
    "refers": "only refers to {}, so the row stays",
    "exclusive": "points to a row of {} that is deleted too if no other row uses it",
    "unclear": "points to {} for no clear reason, so its rows are left for review",
}


@dataclass
class ErasurePlan:
    """The scan of each store with its edits, who the subjects turned out to be, and the open items."""

    search: SubjectSearch
    """The search, with all that was learnt about the subjects."""
    scans: list[StoreScan]
    people: list[ResolvedSubject]
    identities: dict[int, SubjectIdentity]
    items: list[OpenItem]
    stamps: list[object]


class ErasurePlanner:
    """Makes one `ErasurePlan`."""

    def __init__(self, stores: Sequence[StoreBackend], context: ScanContext) -> None:
        self._stores, self._context, self._index = stores, context, RecordIndex()
        self._scans = [StoreScan("unread") for _ in stores]
        self._by_name = dict(zip(map(name_of, stores), self._scans, strict=True))
        self._decisions = ReviewDecisions(context.known, are_new=context.is_first_scan)
        self._searches: dict[object, RecordGroupReader] = {}

    def run(self) -> ErasurePlan:
        context, stamps = self._context, [store.stamp() for store in self._stores]
        people = [
            ResolvedSubject(context.identities.get(number, SubjectIdentity()))
            for number in range(len(context.search.subjects))
        ]
        resolver, suspects = PersonResolver(self._index, context.search, self._decisions), Suspects()
        searched = self._reader(people, suspects).search
        self._index.wanted.names = searched
        self._index.wanted.room_for_first_names = _FIRST_NAMES_LISTED if context.is_first_scan else 0
        for link in (link for person in people for link in person.identity.links):
            self._index.holding(link[1])
        while True:
            self._fetch(self._index.take_wanted())
            if context.search.is_about_people:
                people = resolver.resolve(dict(context.identities))
            reader = self._reader(people, suspects)
            cascade = DeletionCascade(self._index, reader.search, self._decisions)
            decided = RecordClassifier(cascade, reader, people, suspects).run()
            self._want_what_was_learnt(reader.search, searched)
            if not self._index.wanted and decided.undecided.suspects.keys() <= suspects.keys():
                break
            suspects = decided.undecided.suspects
        self._check_overrides()
        context, identities = replace(context, search=reader.search), _identities(people, decided)
        _tally(decided, self._by_name, context)
        for store, scan in zip(self._stores, self._scans, strict=True):
            if scan.is_read:
                attempt(partial(store.check, context, scan), scan)
        if context.search.is_about_people:
            mem0.check_is_whole(self._scans, context)
        items = list(cascade.items.by_key.values())
        return ErasurePlan(reader.search, self._scans, people, identities, items, stamps)

    def _check_overrides(self) -> None:
        """Checks `links`. The databases of a folder share them, so a key need be in only one."""
        overrides = {name_of(store): store.links for store in self._stores}
        unread = {name for name, scan in self._by_name.items() if not scan.is_read}
        for links in filter(None, overrides.values()):
            if unread.isdisjoint(sharing := {name for name in overrides if overrides[name] == links}):
                check_overrides([c.table for c in self._index.collections if c.table and c.store in sharing], links)

    def _reader(self, people: Sequence[ResolvedSubject], suspects: Suspects) -> RecordGroupReader:
        given = self._context.search
        identities = {n: person.identity for n, person in enumerate(people) if person.identity != SubjectIdentity()}
        with_namesakes = {number for number, person in enumerate(people) if person.has_a_namesake}
        with_namesakes |= {
            number
            for owner, subjects in suspects.items()
            for number in subjects
            if given.subjects[number].user_ids and owner.value not in people[number].identity.user_ids
        }
        key = tuple(identities.items()), frozenset(with_namesakes)
        if key not in self._searches:
            search = SubjectSearch(given.subjects, identities, with_namesakes) if any(key) else given
            self._searches[key] = RecordGroupReader(search, self._decisions)
        return self._searches[key]

    def _want_what_was_learnt(self, search: SubjectSearch, searched: SubjectSearch) -> None:
        for value in search.ids - searched.ids:
            self._index.holding(value)
        known = {text for identity in searched.identities.values() for text in identity.identifiers}
        texts = (text for identity in search.identities.values() for text in identity.identifiers)
        learnt = [("text", text) for text in texts if text not in known]
        learnt += [("owner", each) for each in search.owners.keys() - searched.owners.keys()]
        if [each for each in learnt if self._index.is_new(each)]:  # a list, so that every one is marked as asked
            self._index.wanted.names = search
            self._context = replace(self._context, learnt=search)

    def _fetch(self, wanted: RecordFilter) -> None:
        for number, (store, scan) in enumerate(zip(self._stores, self._scans, strict=True), 1):
            is_first = not scan.is_read
            own = [each for each in self._index.collections if each.store == name_of(store)]
            if (scan.failures and is_first) or not (is_first or any(map(wanted.concerns, own))):
                continue
            progress.stage(f"Scanning store {number} of {len(self._stores)}")
            found: dict[Collection, list[Entry]] = {}

            def visit(collections: Sequence[Collection], found: dict[Collection, list[Entry]] = found) -> None:
                found.clear()
                found.update({each: list(each.select(wanted)) if wanted.concerns(each) else [] for each in collections})

            if attempt(partial(store.read, self._context, scan, visit), scan):
                scan.is_read = True
                scan.records = scan.records or sum(each.count for each in found)
                for collection, entries in found.items():
                    self._index.collections.setdefault(collection, collection)
                    self._index.add(entries)


def _identities(people: Sequence[ResolvedSubject], decided: RecordClassifier) -> dict[int, SubjectIdentity]:
    """Each subject's identity, with the ids of their threads and records, by which a later run finds copies."""
    links: dict[int, set[tuple[str, str]]] = {n: set(person.identity.links) for n, person in enumerate(people)}
    subjects_threads = decided.threads.with_subjects.keys() - decided.threads.shared
    for entry, edit in decided.cascade.edits.items():
        if edit.is_theirs and edit.deletes:
            own = [each for each in entry.links.threads if each in subjects_threads]
            if entry.links.id and not entry.links.threads and not entry.collection.holds_files:
                own.append(entry.place)
            for subject in edit.subjects:
                links[subject].update((kind, value) for kind, value in own if is_unique(value))
    return {
        number: person.identity.model_copy(update={"links": tuple(sorted(links[number]))[:_MOST_LINKS_KEPT]})
        for number, person in enumerate(people)
    }


def _tally(decided: RecordClassifier, scans: Mapping[str, StoreScan], context: ScanContext) -> None:
    """Writes the verified edits, and their counts, into the scan of each store."""
    edits, index = decided.cascade.edits, decided.cascade.index
    whole_files = {(e.collection.store, e.key) for e in edits if edits[e].deletes and e.collection.holds_files}
    verifier = EditVerifier(context.search, index, {entry for entry, edit in edits.items() if edit.is_decided})
    for entry in index:
        edit, scan = edits.get(entry), scans[entry.collection.store]
        if edit is None or (entry.collection.store, entry.collection.name) in whole_files:
            continue
        if problem := verifier.objection_to(edit):
            scan.failures.append(f"{entry.where} was not changed: {problem}. Please report this as a bug in Unteach.")
            continue
        edit.sources = list(_sources(edit, edits))
        scan.edits.append(edit)
        if entry.links.owners and not edit.is_theirs:
            scan.under_an_owner |= edit.subjects
        where, text = (entry.where, edit.excerpt or entry.excerpt) if scan.has_room_for(edit.kind) else ("", "")
        kind: Kind = "emptied" if edit.is_theirs and not edit.deletes else edit.kind
        scan.add_hit(kind, entry.collection.part, where, edit.subjects, text)
        lines, untied, size = verifier.measure(edit)
        scan.lines += lines
        scan.untied_lines += untied
        scan.bytes += size
    _tally_what_stays(decided, scans, context)
    _tally_the_cuts(decided, scans, context)
    for store, table, reference in sorted(decided.repair.followed, key=str):
        said = _RELATIONS[reference.relation].format(reference.parent)
        scans[store].relations.append(f"{table}.{', '.join(reference.columns)} {said} ({reference.relation})")


def _tally_what_stays(decided: RecordClassifier, scans: Mapping[str, StoreScan], context: ScanContext) -> None:
    for entry, subjects in decided.cascade.frozen.items():
        scans[entry.collection.store].undecided |= subjects
    for edit in decided.repair.unchanged:
        scans[edit.entry.collection.store].undecided.update(m.subject for m in context.search.find(edit.entry.text))
    for entry in dict.fromkeys(decided.undecided.namesakes):
        scan, subjects = scans[entry.collection.store], decided.cascade.frozen[entry]
        scan.add_hit("namesake", entry.collection.part, entry.where, subjects, entry.excerpt)


def _tally_the_cuts(decided: RecordClassifier, scans: Mapping[str, StoreScan], context: ScanContext) -> None:
    faults, first = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], str]()
    is_listing = context.is_first_scan and context.search.is_about_people
    for cut in decided.cuts:
        entry, scan = cut.entry, scans[cut.entry.collection.store]
        if decided.cascade.deletes(entry):
            continue
        scan.undecided.update(subject for doubt in cut.doubts for subject in doubt.subjects)
        if cut.fault:
            faults[key := (entry.collection.store, entry.collection.name, cut.fault)] += 1
            first.setdefault(key, entry.where)
        elif cut.spared:
            scan.add_hit("namesake", entry.collection.part, entry.where, cut.spared, cut.excerpt)
        elif is_listing and entry not in decided.cascade.edits and context.search.parts.in_each([entry.text]):
            scan.add_hit("possible", entry.collection.part, entry.where, (), entry.excerpt)
    for key, count in faults.items():
        more = f" The same is true of {count - 1:,} more records." if count > 1 else ""
        scans[key[0]].failures.append(f"{first[key]} was not erased: it holds a value that {key[2]}.{more}")


def _sources(edit: PlannedEdit, edits: Mapping[Entry, PlannedEdit]) -> Iterator[Entry]:
    seen, source = {edit.entry}, edit.because
    while source and source not in seen and len(seen) < _LONGEST_CHAIN:
        yield source
        seen.add(source)
        source = edits[source].because if source in edits else None
