"""Turns what could not be told into open items, one for each thread, document, owner or record."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from unteach.channels.memory.entries import Entry
from unteach.core.open_items import Anchor, ItemKind, OpenItem
from unteach.core.record import digest
from unteach.values.links import Link
from unteach.values.owners import is_count
from unteach.values.phrase_search import place_of

_WHY: dict[ItemKind, str] = {
    "text": "Some text may be about the subject, and nothing shows that it is.",
    "record": "It names the subject, and nothing shows whether the rest of it is theirs.",
    "owner": "The owner of these records goes by the subject's name. If that is the subject, all of them must go.",
    "conversation": "The subject took part, or was spoken to. Other turns may be theirs, or repeat what they said.",
}
_ON_ERASE: dict[ItemKind, str] = {
    "text": "cut those sentences",
    "record": "delete the record",
    "owner": "delete all that this owner has",
    "conversation": "delete the whole conversation, with the other people's turns",
    "unread": "delete it",
}
_LONGEST_EXCERPT, _MOST_SHOWN = 400, 50


def anchor_of(entry: Entry, kind: ItemKind, link: Link | None = None) -> Anchor:
    """A record without an id is found again by its text, or by the passages in doubt."""
    if link := link or (entry.links.scope if kind in ("text", "conversation") else None):
        return Anchor(link=link)
    is_by_passage = kind in ("text", "conversation") and not entry.links.id
    return Anchor(collection=entry.collection.name, link=None if is_by_passage else entry.place)


def key_of(store: str, kind: ItemKind, anchor: Anchor) -> str:
    """A conversation's doubtful sentences are part of its one item."""
    kind = "text" if kind == "conversation" else kind
    return digest("" if kind == "owner" else store, kind, anchor.collection, anchor.link)


def has_changed(item: OpenItem, entry: Entry) -> bool:
    """A table gives a deleted row's number to the next, so that number alone does not show which record was listed."""
    is_comparable = _is_by_number(entry, item.kind, item.anchor) and not item.anchor.passages
    return is_comparable and item.excerpt != _excerpt_of(entry, item.kind, item.anchor)


def _is_covered_by(item: OpenItem, kind: ItemKind, subjects: Iterable[int], passage: str) -> bool:
    return kind in (item.kind, "text") and passage in ("", *item.anchor.passages) and {*subjects} <= {*item.subjects}


def _listed(passages: Sequence[str]) -> str:
    """A decision covers all the passages of an item, so the reviewer is shown them, or told how many more there are."""
    more = [f"({len(passages) - _MOST_SHOWN:,} more passages)"] if len(passages) > _MOST_SHOWN else []
    return "\n".join([*(each[:_LONGEST_EXCERPT] for each in passages[:_MOST_SHOWN]), *more])


def _is_by_number(entry: Entry, kind: ItemKind, anchor: Anchor) -> bool:
    return kind == "record" and anchor.link == entry.place and is_count(entry.links.id)


def _excerpt_of(entry: Entry, kind: ItemKind, anchor: Anchor) -> str:
    """Of all its fields, where it must tell the record from a later one."""
    return (entry.text if _is_by_number(entry, kind, anchor) else entry.excerpt)[:_LONGEST_EXCERPT]


@dataclass
class ItemCollector:
    by_key: dict[str, OpenItem] = field(default_factory=dict)

    def add(
        self,
        kind: ItemKind,
        entry: Entry,
        subjects: Iterable[int],
        *,
        passage: str = "",
        block: str = "",
        link: Link | None = None,
        why: str = "",
        can_erase: bool = True,
        on_erase: str = "",
    ) -> None:
        store, anchor = entry.collection.store, anchor_of(entry, kind, link)
        key = key_of(store, kind, anchor)
        item = self.by_key.get(key)
        places = item.anchor.places if item else ()
        if passage and not (anchor.link and (entry.links.threads or not isinstance(entry.value, str))):
            around = block if passage in block else passage
            places = (*places, place_of(around, start := around.index(passage), start + len(passage)))
        elif item and _is_covered_by(item, kind, subjects, passage):
            return
        self.merge(
            OpenItem(
                key=key,
                kind=kind,
                subjects=tuple(sorted(subjects)),
                store=store,
                where=entry.where,
                why=why or _WHY[kind],
                excerpt=passage[:_LONGEST_EXCERPT] or _excerpt_of(entry, kind, anchor),
                anchor=anchor.model_copy(update={"passages": (passage,) if passage else (), "places": places}),
                on_erase=(on_erase or _ON_ERASE[kind]) if can_erase else "",
            )
        )

    def drop_those_on(self, gone: Iterable[Entry]) -> None:
        """A record may come into doubt by one link, and turn out to be the subject's by another."""
        for entry in gone if self.by_key else ():
            for kind in ("record", "unread"):
                self.by_key.pop(key_of(entry.collection.store, kind, anchor_of(entry, kind)), None)

    def merge(self, item: OpenItem) -> None:
        if earlier := self.by_key.get(item.key):
            first = item if (item.kind, earlier.kind) == ("conversation", "text") else earlier
            anchor = earlier.anchor.joined(item.anchor)
            joint = {
                "subjects": tuple(sorted({*earlier.subjects, *item.subjects})),
                "anchor": anchor,
                "excerpt": _listed(anchor.passages) if first.kind == "text" and anchor.passages else first.excerpt,
            }
            item = first.model_copy(update=joint)
        self.by_key[item.key] = item


class Decisions:
    """What the ledger knows of the items of earlier runs."""

    def __init__(self, known: Sequence[OpenItem], *, are_new: bool) -> None:
        """`are_new` says that none has been carried out yet."""
        self.known, self.are_new = known, are_new
        self._by_key = {item.key: item for item in sorted(known, key=lambda item: item.decision == "erase")}

    def on(self, entry: Entry, kind: ItemKind, link: Link | None = None) -> OpenItem | None:
        if not self._by_key:
            return None
        return self._by_key.get(key_of(entry.collection.store, kind, anchor_of(entry, kind, link)))

    def erases(self, entry: Entry, kind: ItemKind = "record", link: Link | None = None) -> bool:
        item = self.on(entry, kind, link)
        return item is not None and item.decision == "erase" and item.kind == kind and not has_changed(item, entry)

    def owners_to_erase(self, subject: int) -> list[str]:
        erased = (item for item in self.known if item.kind == "owner" and item.decision == "erase")
        return [item.anchor.link[1] for item in erased if item.anchor.link and subject in (item.subjects or [subject])]
