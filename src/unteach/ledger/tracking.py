"""Matches what a scan lists against the ledger's open items: which are new, which are the same, and which are gone."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

from unteach.core.open_items import Decision, OpenItem
from unteach.ledger.identities import Related
from unteach.ledger.items import StoredItem

Numbers = frozenset[int]


class Tracker:
    """For the subjects of one run. Many entries share one set of requests, so each set is worked out once."""

    def __init__(self, own: Sequence[str], related: Sequence[Related]) -> None:
        """`own` is each subject's request, or a stand-in while they have none."""
        self._own, self._related, self._all = own, related, frozenset(range(len(own)))
        self._heirs: dict[tuple[str, bool], set[int]] = {}
        for number, each in enumerate(related):
            for is_open, requests in ((True, each.possible), (False, each.certain)):
                for request in (own[number], *requests):
                    self._heirs.setdefault((request, is_open), set()).add(number)
        self._numbers, self._regrouped = cache(self._numbers_of), cache(self._regroup)
        self._in_order = cache(lambda numbers: tuple(sorted(numbers)))

    def subjects(self, entry: StoredItem) -> tuple[int, ...]:
        """The places of those that it concerns."""
        return self._in_order(self._numbers(entry.requests, entry.is_open))

    def known(self, entries: Iterable[StoredItem], erasing: Collection[str]) -> list[OpenItem]:
        """What a channel is to look for again: one item for each key and decision."""
        items: dict[tuple[str, Decision | None], OpenItem] = {}
        for entry in entries:
            if subjects := self.subjects(entry):
                decision = "erase" if entry.id in erasing else entry.item.decision
                item = entry.item.model_copy(update={"subjects": subjects, "decision": decision})
                items[item.key, decision] = _joined(item, items.get((item.key, decision)))
        return list(items.values())

    def updated(
        self, entries: Iterable[StoredItem], listed: Iterable[OpenItem], read_whole: Collection[str], source: str
    ) -> list[StoredItem]:
        """An open entry that is not listed loses this run's requests, but only if its store was read whole."""
        found: dict[str, OpenItem] = {}
        for each in listed:
            found[each.key] = _joined(each, found.get(each.key))
        seen = {key: frozenset(each.subjects) or self._all for key, each in found.items()}
        found = {key: each.model_copy(update={"subjects": (), "decision": None}) for key, each in found.items()}
        result, new, equal = list[StoredItem](), dict(seen), dict[str, int]()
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
            if numbers and key in equal:  # the same doubt takes one decision, however many requests share it
                entry = result[equal[key]]
                result[equal[key]] = replace(entry, requests=self._regrouped(entry.requests, numbers, Numbers())[0])
            elif numbers:
                result.append(
                    StoredItem(found[key], self._regrouped(frozenset(), numbers, Numbers())[0], source=source)
                )
        return result

    def _numbers_of(self, requests: frozenset[str], is_open: bool) -> Numbers:
        return frozenset(number for request in requests for number in self._heirs.get((request, is_open), ()))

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
