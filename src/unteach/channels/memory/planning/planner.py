"""Plans an erasure across all the stores: it reads, resolves and classifies until no link leads anywhere new."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from unteach.channels.memory.entries import Collection, Entry
from unteach.channels.memory.planning.classifying import Classification, Suspects
from unteach.channels.memory.planning.items import Decisions
from unteach.channels.memory.planning.reading import ScopeReader
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.channels.memory.planning.resolving import Person, PersonResolver
from unteach.channels.memory.planning.tallying import tally
from unteach.channels.memory.record_filter import RecordFilter
from unteach.channels.memory.store_scan import ScanContext, StoreBackend, StoreScan, attempt, name_of
from unteach.channels.memory.tables import mem0
from unteach.channels.memory.tables.relations import check_overrides
from unteach.core import progress
from unteach.core.open_items import Identity, OpenItem
from unteach.values.owners import is_unique
from unteach.values.search import Search

_MOST_LINKS_KEPT = 5_000
_FIRST_NAMES_LISTED = 100


@dataclass
class ErasurePlan:
    search: Search
    """With all that was learnt about the subjects."""
    surveys: list[StoreScan] = field(default_factory=list)
    people: list[Person] = field(default_factory=list)
    identities: dict[int, Identity] = field(default_factory=dict)
    items: list[OpenItem] = field(default_factory=list)
    stamps: list[object] = field(default_factory=list)


class ErasurePlanner:
    def __init__(self, stores: Sequence[StoreBackend], errand: ScanContext) -> None:
        self._stores, self._errand, self._gathered = stores, errand, RecordIndex()
        self._surveys, self._decisions = (
            [StoreScan("unread") for _ in stores],
            Decisions(errand.known, are_new=errand.is_first_scan),
        )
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
            judgement = Classification(
                self._gathered, reader := self._reader(people, suspects), people, self._decisions, suspects
            ).run()
            self._want_what_was_learnt(reader.search, searched)
            if not self._gathered.wanted and judgement.suspects.keys() <= suspects.keys():
                break
            suspects = judgement.suspects
        self._check_overrides()
        planned = ErasurePlan(reader.search, self._surveys, people, _identities(people, judgement), stamps=stamps)
        by_store = {name_of(store): survey for store, survey in zip(self._stores, self._surveys, strict=True)}
        tally(judgement, self._gathered, by_store, replace(errand, search=reader.search))
        for store, survey in zip(self._stores, self._surveys, strict=True):
            if survey.is_read:
                attempt(partial(store.check, replace(errand, search=reader.search), survey), survey)
        if errand.search.is_about_people:
            mem0.check_is_whole(self._surveys, replace(errand, search=reader.search))
        planned.items = list(judgement.items.by_key.values())
        return planned

    def _check_overrides(self) -> None:
        """The databases of one folder share their `links`, so a key need be in only one of them."""
        overrides = {name_of(store): getattr(store, "links", {}) for store in self._stores}
        unread = {
            name_of(store) for store, survey in zip(self._stores, self._surveys, strict=True) if not survey.is_read
        }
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
        new = [
            t
            for each in search.identities.values()
            for t in each.identifiers
            if t not in known and self._gathered.is_new(("text", t))
        ]
        new_ids = [
            each for each in search.owners.keys() - searched.owners.keys() if self._gathered.is_new(("owner", each))
        ]
        if new or new_ids:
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
    for entry, edit in judgement.cascade.edits.items():
        if edit.is_theirs and edit.deletes:
            own = [
                each
                for each in entry.links.threads
                if each not in judgement.threads.shared and each in judgement.threads.with_subjects
            ]
            own += (
                [entry.place] if entry.links.id and not entry.links.threads and not entry.collection.holds_files else []
            )
            for subject in edit.subjects:
                links[subject].update((kind, value) for kind, value in own if is_unique(value))
    return {
        number: person.identity.model_copy(update={"links": tuple(sorted(links[number]))[:_MOST_LINKS_KEPT]})
        for number, person in enumerate(people)
    }
