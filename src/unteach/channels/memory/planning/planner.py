"""Plans an erasure across all the stores: it reads, resolves and classifies until no link leads anywhere new."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from unteach.channels.memory.entries import Collection, Edit, Entry, RecordFilter
from unteach.channels.memory.planning.cascade import Cascade
from unteach.channels.memory.planning.classifying import Classification
from unteach.channels.memory.planning.items import Decisions
from unteach.channels.memory.planning.reading import ScopeReader
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.planning.resolving import Person, PersonResolver
from unteach.channels.memory.planning.undecided import Suspects
from unteach.channels.memory.planning.verifying import Verifier
from unteach.channels.memory.store_scan import Kind, ScanContext, StoreBackend, StoreScan, attempt, name_of
from unteach.channels.memory.tables import mem0
from unteach.channels.memory.tables.relations import check_overrides
from unteach.core import progress
from unteach.core.open_items import Identity, OpenItem
from unteach.values.owners import is_unique
from unteach.values.search import Search

_MOST_LINKS_KEPT = 5_000
_FIRST_NAMES_LISTED = 100
_LONGEST_CHAIN = 16
_RELATIONS = {
    "owns": "is part of its {}",
    "refers": "only refers to its {}",
    "exclusive": "has its {} to itself",
    "unclear": "may or may not be part of its {}",
}


@dataclass
class ErasurePlan:
    search: Search
    """With all that was learnt about the subjects."""
    surveys: list[StoreScan]
    people: list[Person]
    identities: dict[int, Identity]
    items: list[OpenItem]
    stamps: list[object]


class ErasurePlanner:
    def __init__(self, stores: Sequence[StoreBackend], errand: ScanContext) -> None:
        self._stores, self._errand, self._gathered = stores, errand, RecordIndex()
        self._surveys = [StoreScan("unread") for _ in stores]
        self._by_name = dict(zip(map(name_of, stores), self._surveys, strict=True))
        self._decisions = Decisions(errand.known, are_new=errand.is_first_scan)
        self._searches: dict[object, ScopeReader] = {}

    def run(self) -> ErasurePlan:
        errand, stamps = self._errand, [store.stamp() for store in self._stores]
        people = [Person(errand.identities.get(number, Identity())) for number in range(len(errand.search.subjects))]
        resolver, suspects = PersonResolver(self._gathered, errand.search, self._decisions), Suspects()
        searched = self._reader(people, suspects).search
        self._gathered.wanted.names = searched
        self._gathered.wanted.room_for_first_names = _FIRST_NAMES_LISTED if errand.is_first_scan else 0
        for link in (link for person in people for link in person.identity.links):
            self._gathered.holding(link[1])
        while True:
            self._fetch(self._gathered.take_wanted())
            if errand.search.is_about_people:
                people = resolver.resolve(dict(errand.identities))
            reader = self._reader(people, suspects)
            cascade = Cascade(self._gathered, reader.search, self._decisions)
            judgement = Classification(cascade, reader, people, suspects).run()
            self._want_what_was_learnt(reader.search, searched)
            if not self._gathered.wanted and judgement.undecided.suspects.keys() <= suspects.keys():
                break
            suspects = judgement.undecided.suspects
        self._check_overrides()
        errand, identities = replace(errand, search=reader.search), _identities(people, judgement)
        _tally(judgement, self._by_name, errand)
        for store, survey in zip(self._stores, self._surveys, strict=True):
            if survey.is_read:
                attempt(partial(store.check, errand, survey), survey)
        if errand.search.is_about_people:
            mem0.check_is_whole(self._surveys, errand)
        items = list(cascade.items.by_key.values())
        return ErasurePlan(reader.search, self._surveys, people, identities, items, stamps)

    def _check_overrides(self) -> None:
        """The databases of one folder share their `links`, so a key need be in only one of them."""
        overrides = {name_of(store): store.links for store in self._stores}
        unread = {name for name, survey in self._by_name.items() if not survey.is_read}
        for links in filter(None, overrides.values()):
            if unread.isdisjoint(sharing := {name for name in overrides if overrides[name] == links}):
                check_overrides([c.table for c in self._gathered.collections if c.table and c.store in sharing], links)

    def _reader(self, people: Sequence[Person], suspects: Suspects) -> ScopeReader:
        given = self._errand.search
        identities = {n: person.identity for n, person in enumerate(people) if person.identity != Identity()}
        with_namesakes = {number for number, person in enumerate(people) if person.has_a_namesake}
        with_namesakes |= {
            number
            for owner, subjects in suspects.items()
            for number in subjects
            if given.subjects[number].user_ids and owner.value not in people[number].identity.user_ids
        }
        key = tuple(identities.items()), frozenset(with_namesakes)
        if key not in self._searches:
            search = Search(given.subjects, identities, with_namesakes) if any(key) else given
            self._searches[key] = ScopeReader(search, self._decisions)
        return self._searches[key]

    def _want_what_was_learnt(self, search: Search, searched: Search) -> None:
        for value in search.ids - searched.ids:
            self._gathered.holding(value)
        known = {text for identity in searched.identities.values() for text in identity.identifiers}
        texts = (text for identity in search.identities.values() for text in identity.identifiers)
        learnt = [("text", text) for text in texts if text not in known]
        learnt += [("owner", each) for each in search.owners.keys() - searched.owners.keys()]
        if [each for each in learnt if self._gathered.is_new(each)]:  # a list, so that every one is marked as asked
            self._gathered.wanted.names = search
            self._errand = replace(self._errand, learnt=search)

    def _fetch(self, sieve: RecordFilter) -> None:
        for number, (store, survey) in enumerate(zip(self._stores, self._surveys, strict=True), 1):
            is_first = not survey.is_read
            own = [each for each in self._gathered.collections if each.store == name_of(store)]
            if (survey.left and is_first) or not (is_first or any(map(sieve.concerns, own))):
                continue
            progress.stage(f"Scanning store {number} of {len(self._stores)}")
            found: dict[Collection, list[Entry]] = {}

            def visit(collections: Sequence[Collection], found: dict[Collection, list[Entry]] = found) -> None:
                found.clear()
                found.update({each: list(each.select(sieve)) if sieve.concerns(each) else [] for each in collections})

            if attempt(partial(store.read, self._errand, survey, visit), survey):
                survey.is_read = True
                survey.records = survey.records or sum(each.count for each in found)
                for collection, entries in found.items():
                    self._gathered.collections.setdefault(collection, collection)
                    self._gathered.add(entries)


def _identities(people: Sequence[Person], judgement: Classification) -> dict[int, Identity]:
    """With the threads and records that are theirs alone, so that a later run finds what this one does not reach."""
    links: dict[int, set[tuple[str, str]]] = {n: set(person.identity.links) for n, person in enumerate(people)}
    subjects_threads = judgement.threads.with_subjects.keys() - judgement.threads.shared
    for entry, edit in judgement.cascade.edits.items():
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


def _tally(judgement: Classification, surveys: Mapping[str, StoreScan], errand: ScanContext) -> None:
    """Writes the verified edits, and their counts, into the scan of each store."""
    edits, gathered = judgement.cascade.edits, judgement.cascade.gathered
    whole_files = {(e.collection.store, e.key) for e in edits if edits[e].deletes and e.collection.holds_files}
    verifier = Verifier(errand.search, gathered, {entry for entry, edit in edits.items() if edit.is_decided})
    for entry in gathered:
        edit, survey = edits.get(entry), surveys[entry.collection.store]
        if edit is None or (entry.collection.store, entry.collection.name) in whole_files:
            continue
        if problem := verifier.objection_to(edit):
            survey.left.append(f"{entry.where} was not changed: {problem}. Please report this as a bug in Unteach.")
            continue
        edit.sources = list(_sources(edit, edits))
        survey.edits.append(edit)
        if entry.links.owners and not edit.is_theirs:
            survey.under_an_owner |= edit.subjects
        where, text = (entry.where, edit.excerpt or entry.excerpt) if survey.has_room_for(edit.kind) else ("", "")
        kind: Kind = "emptied" if edit.is_theirs and not edit.deletes else edit.kind
        survey.saw(kind, entry.collection.part, where, edit.subjects, text)
        lines, untied, size = verifier.measure(edit)
        survey.lines += lines
        survey.untied_lines += untied
        survey.bytes += size
    _tally_what_stays(judgement, surveys, errand)
    _tally_the_cuts(judgement, surveys, errand)
    for store, table, reference in sorted(judgement.settling.followed, key=str):
        said = _RELATIONS[reference.relation].format(reference.parent)
        surveys[store].relations.append(f"{table}.{', '.join(reference.columns)}: a row {said} ({reference.relation})")


def _tally_what_stays(judgement: Classification, surveys: Mapping[str, StoreScan], errand: ScanContext) -> None:
    for entry, subjects in judgement.cascade.frozen.items():
        surveys[entry.collection.store].undecided |= subjects
    for edit in judgement.settling.unchanged:
        surveys[edit.entry.collection.store].undecided.update(m.subject for m in errand.search.find(edit.entry.text))
    for entry in dict.fromkeys(judgement.undecided.namesakes):
        survey, subjects = surveys[entry.collection.store], judgement.cascade.frozen[entry]
        survey.saw("namesake", entry.collection.part, entry.where, subjects, entry.excerpt)


def _tally_the_cuts(judgement: Classification, surveys: Mapping[str, StoreScan], errand: ScanContext) -> None:
    faults, first = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], str]()
    is_listing = errand.is_first_scan and errand.search.is_about_people
    for cut in judgement.cuts:
        entry, survey = cut.entry, surveys[cut.entry.collection.store]
        if judgement.cascade.goes(entry):
            continue
        survey.undecided.update(subject for doubt in cut.doubts for subject in doubt.subjects)
        if cut.fault:
            faults[key := (entry.collection.store, entry.collection.name, cut.fault)] += 1
            first.setdefault(key, entry.where)
        elif cut.spared:
            survey.saw("namesake", entry.collection.part, entry.where, cut.spared, cut.excerpt)
        elif is_listing and entry not in judgement.cascade.edits and errand.search.parts.in_each([entry.text]):
            survey.saw("possible", entry.collection.part, entry.where, (), entry.excerpt)
    for key, count in faults.items():
        more = f" So do {count - 1:,} more records." if count > 1 else ""
        surveys[key[0]].left.append(f"{first[key]} holds a value that {key[2]}.{more}")


def _sources(edit: Edit, edits: Mapping[Entry, Edit]) -> Iterator[Entry]:
    seen, source = {edit.entry}, edit.because
    while source and source not in seen and len(seen) < _LONGEST_CHAIN:
        yield source
        seen.add(source)
        source = edits[source].because if source in edits else None
