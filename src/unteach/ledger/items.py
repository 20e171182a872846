"""What the ledger keeps between runs for a subject: the learnt identity, the open items and their decisions."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations, count
from typing import NamedTuple, Self

from pydantic import Field

from unteach.core.open_items import Decision, OpenItem, OpenItemLocation, SubjectIdentity
from unteach.core.record import Record, digest
from unteach.core.target import Subject
from unteach.ledger.chain import OPEN_ITEMS, HashChain, read_document, write_document

Numbers = frozenset[int]


class StoredIdentities(Record):
    """The sealed document of each request's `SubjectIdentity`."""

    by_request: dict[str, SubjectIdentity] = Field(default_factory=dict)


class RelatedRequests(NamedTuple):
    """The requests for a subject's name, leaving out those whose user ids show them to be for somebody else."""

    possible: frozenset[str]
    """All of these requests. The subject inherits their open items."""
    certain: frozenset[str]
    """The requests that cannot be for a known namesake. Only these pass on decisions and an identity."""
    covered: frozenset[str]
    """The requests with no alias or id that the subject lacks, so that this subject's scan covers theirs."""


def related(subjects: Sequence[Subject], in_force: Mapping[str, Subject]) -> list[RelatedRequests]:
    by_name: dict[str, dict[str, Subject]] = {}
    for request_id, subject in in_force.items():
        by_name.setdefault(folded(subject.name), {})[request_id] = subject
    return [_related(subject, by_name.get(folded(subject.name), {})) for subject in subjects]


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def joined_identity(identities: Iterable[SubjectIdentity]) -> SubjectIdentity:
    parts = list(identities)
    values = {name: [value for part in parts for value in getattr(part, name)] for name in SubjectIdentity.model_fields}
    return SubjectIdentity.model_validate({name: tuple(dict.fromkeys(each)) for name, each in values.items()})


def _related(subject: Subject, same_name: Mapping[str, Subject]) -> RelatedRequests:
    own, names = set(subject.user_ids), set(map(folded, subject.names))
    ids = {request_id: set(other.user_ids) for request_id, other in same_name.items()}
    has_namesakes = any(one.isdisjoint(two) for one, two in combinations(filter(None, (own, *ids.values())), 2))
    possible = {request_id for request_id, theirs in ids.items() if own & theirs or not (own and theirs)}
    certain = {each for each in possible if not has_namesakes or own & ids[each] or own == ids[each]}
    covered = {each for each in possible if ids[each] <= own and names.issuperset(map(folded, same_name[each].names))}
    return RelatedRequests(frozenset(possible), frozenset(certain), frozenset(covered))


@dataclass(frozen=True)
class StoredOpenItem:
    """An open item in the ledger, with the requests that it belongs to."""

    item: OpenItem
    """Without `subjects`, which are numbered anew in each run."""
    requests: frozenset[str]
    id: str = ""
    """Given when it is first stored."""
    source: str = field(default="", repr=False)
    """What is needed to open its store again."""
    kept_passages: frozenset[str] | None = field(default=None, repr=False)
    """The digests of the passages that somebody decided to keep. None if nobody has."""

    @property
    def is_open(self) -> bool:
        return self.item.decision is None

    def kept(self) -> Self:
        """The item after a decision to keep it, stripped to what is needed to recognise it in a later scan."""
        item, anchor = self.item, OpenItemLocation(collection=self.item.anchor.collection, link=self.item.anchor.link)
        bare = OpenItem(
            key=item.key, kind=item.kind, store=item.store, where="", why="", anchor=anchor, decision="keep"
        )
        digests = frozenset(map(digest, item.anchor.passages)).union(self.kept_passages or ())
        return replace(self, item=bare, source="", kept_passages=digests)

    def seen_as(self, item: OpenItem, source: str) -> Self:
        """The item as a new scan found it. A kept item reopens if it has a passage that nobody has decided on."""
        now = replace(self, item=item, source=source)
        is_decided = self.kept_passages is not None and self.kept_passages.issuperset(map(digest, item.anchor.passages))
        return now.kept() if is_decided else now


@dataclass
class StoredOpenItems:
    """All open and decided items of a ledger."""

    entries: list[StoredOpenItem] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict, repr=False)
    """The free text of each decision, by the number of its receipt."""


class _Row(Record):
    id: str
    item: OpenItem
    group: int
    source: int
    kept_passages: tuple[str, ...] | None = None


class _Document(Record):
    """The stored form of the items. Thousands may share the same requests and stores, so rows refer to those."""

    rows: tuple[_Row, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()
    sources: tuple[str, ...] = ()
    reasons: dict[int, str] = Field(default_factory=dict)


def read_items(chain: HashChain) -> StoredOpenItems:
    document = read_document(chain, OPEN_ITEMS, _Document)
    groups = list(map(frozenset, document.groups))
    entries = []
    for row in document.rows:
        kept = None if row.kept_passages is None else frozenset(row.kept_passages)
        entries.append(StoredOpenItem(row.item, groups[row.group], row.id, document.sources[row.source], kept))
    return StoredOpenItems(entries, dict(document.reasons))


def write_items(chain: HashChain, items: StoredOpenItems) -> None:
    """Saves the items, and gives each new one its id. An item with no request left is destroyed."""
    taken, groups, sources = {entry.id for entry in items.entries}, dict[frozenset[str], int](), dict[str, int]()

    def new_id(entry: StoredOpenItem) -> str:
        ids = (f"o-{chain.key.sign(f'item {entry.item.key} {min(entry.requests)} {n}')[:8]}" for n in count())
        taken.add(free := next(each for each in ids if each not in taken))
        return free

    items.entries = [each if each.id else replace(each, id=new_id(each)) for each in items.entries if each.requests]
    rows = tuple(
        _Row(
            id=entry.id,
            item=entry.item,
            group=groups.setdefault(entry.requests, len(groups)),
            source=sources.setdefault(entry.source, len(sources)),
            kept_passages=None if entry.kept_passages is None else tuple(sorted(entry.kept_passages)),
        )
        for entry in items.entries
    )
    listed = tuple(tuple(sorted(group)) for group in groups)
    write_document(chain, OPEN_ITEMS, _Document(rows=rows, groups=listed, sources=(*sources,), reasons=items.reasons))


class OpenItemTracker:
    """Matches the open items that one run finds to those in the ledger."""

    def __init__(self, own: Sequence[str], related: Sequence[RelatedRequests]) -> None:
        """`own` has each subject's request id, or a placeholder. Results are cached, since items share requests."""
        self._own, self._related, self._all = own, related, frozenset(range(len(own)))
        self._subjects_of: dict[tuple[str, bool], set[int]] = {}
        for number, each in enumerate(related):
            for is_open, requests in ((True, each.possible), (False, each.certain)):
                for request in (own[number], *requests):
                    self._subjects_of.setdefault((request, is_open), set()).add(number)
        self._numbers, self._regrouped = cache(self._numbers_of), cache(self._regroup)
        self._in_order = cache(lambda numbers: tuple(sorted(numbers)))

    def subjects(self, entry: StoredOpenItem) -> tuple[int, ...]:
        """The indexes of the run's subjects that the item concerns."""
        return self._in_order(self._numbers(entry.requests, entry.is_open))

    def known(self, entries: Iterable[StoredOpenItem], erasing: Collection[str]) -> list[OpenItem]:
        """What a channel is to look for again: one item for each key and decision."""
        items: dict[tuple[str, Decision | None], OpenItem] = {}
        for entry in entries:
            if subjects := self.subjects(entry):
                decision = "erase" if entry.id in erasing else entry.item.decision
                item = entry.item.model_copy(update={"subjects": subjects, "decision": decision})
                items[item.key, decision] = _joined(item, items.get((item.key, decision)))
        return list(items.values())

    def updated(
        self, entries: Iterable[StoredOpenItem], listed: Iterable[OpenItem], read_whole: Collection[str], source: str
    ) -> list[StoredOpenItem]:
        """The entries after a scan. An open one that was not found again closes only if its store was read whole."""
        found: dict[str, OpenItem] = {}
        for each in listed:
            found[each.key] = _joined(each, found.get(each.key))
        seen = {key: frozenset(each.subjects) or self._all for key, each in found.items()}
        found = {key: each.model_copy(update={"subjects": (), "decision": None}) for key, each in found.items()}
        result, new, equal = list[StoredOpenItem](), dict(seen), dict[str, int]()
        for entry in entries:
            key, theirs = entry.item.key, self._numbers(entry.requests, entry.is_open)
            here = theirs & seen.get(key, Numbers())
            gone = theirs - here if entry.is_open and entry.item.store in read_whole else Numbers()
            requests, is_shared = self._regrouped(entry.requests, theirs, gone)
            if here:
                new[key] -= here
                # This run did not look for the passages of other requests, so they stay.
                item = _joined(found[key], entry.item) if is_shared and entry.is_open else found[key]
                entry = entry.seen_as(item, source)
            if requests:
                if entry.item == found.get(key) and entry.kept_passages is None:
                    equal[key] = len(result)
                result.append(replace(entry, requests=requests))
        for key, numbers in new.items():
            if numbers and key in equal:  # the same item takes one decision, however many requests share it
                entry = result[equal[key]]
                result[equal[key]] = replace(entry, requests=self._regrouped(entry.requests, numbers, Numbers())[0])
            elif numbers:
                requests, _ = self._regrouped(frozenset(), numbers, Numbers())
                result.append(StoredOpenItem(found[key], requests, source=source))
        return result

    def _numbers_of(self, requests: frozenset[str], is_open: bool) -> Numbers:
        return frozenset(number for request in requests for number in self._subjects_of.get((request, is_open), ()))

    def _regroup(self, requests: frozenset[str], theirs: Numbers, gone: Numbers) -> tuple[frozenset[str], bool]:
        """An entry's requests after this run, and whether some of them are beyond what the run looked for."""
        staying = theirs - gone
        if not theirs:
            return requests, True
        left = requests - self._covered(gone)
        return left | {self._own[number] for number in staying}, not left <= self._covered(staying)

    def _covered(self, numbers: Numbers) -> set[str]:
        return {request for number in numbers for request in (self._own[number], *self._related[number].covered)}


def _joined(item: OpenItem, other: OpenItem | None) -> OpenItem:
    if other is None:
        return item
    subjects = tuple(sorted({*item.subjects, *other.subjects})) if item.subjects and other.subjects else ()
    return item.model_copy(update={"subjects": subjects, "anchor": item.anchor.joined(other.anchor)})
