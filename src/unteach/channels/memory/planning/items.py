"""Builds open items, one for each thread, document, owner or record, and looks up earlier decisions on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from unteach.channels.memory.entries import Entry
from unteach.core.open_items import ItemKind, OpenItem, OpenItemLocation
from unteach.core.record import digest
from unteach.values.links import Link
from unteach.values.owners import is_count
from unteach.values.phrase_search import place_of

_WHY: dict[ItemKind, str] = {
    "text": "Not removed: some sentences here may be about the subject, or about someone else. Erase them if they are "
    "about the subject.",
    "record": "Not deleted: this record names the subject, but may belong to someone else. Erase it if it is the "
    "subject's.",
    "owner": "Not deleted: these records belong to a user with the subject's name. Erase them if that user is the "
    "subject.",
    "conversation": "Not deleted: the subject spoke or was addressed in this conversation, so its remaining messages "
    "may hold their data. Erase it if they do.",
}
_ON_ERASE: dict[ItemKind, str] = {
    "text": "remove those sentences",
    "record": "delete the record",
    "owner": "delete all of this user's records",
    "conversation": "delete the whole conversation, including other people's messages",
    "unread": "delete the whole file or record",
}
_LONGEST_EXCERPT, _MOST_SHOWN = 400, 50


def anchor_of(entry: Entry, kind: ItemKind, link: Link | None = None) -> OpenItemLocation:
    """How a later run finds the item again. A record without an id is found by its text, or by the passages listed."""
    if link := link or (entry.links.scope if kind in ("text", "conversation") else None):
        return OpenItemLocation(link=link)
    is_by_passage = kind in ("text", "conversation") and not entry.links.id
    return OpenItemLocation(collection=entry.collection.name, link=None if is_by_passage else entry.place)


def key_of(store: str, kind: ItemKind, anchor: OpenItemLocation) -> str:
    """The item's identity across runs. A conversation and its uncertain sentences are one item."""
    kind = "text" if kind == "conversation" else kind
    return digest("" if kind == "owner" else store, kind, anchor.collection, anchor.link)


def has_changed(item: OpenItem, entry: Entry) -> bool:
    """Whether the listed record has changed. A table may give a deleted row's number to the next row."""
    is_comparable = _is_by_number(entry, item.kind, item.anchor) and not item.anchor.passages
    return is_comparable and item.excerpt != _excerpt_of(entry, item.kind, item.anchor)


def _is_covered_by(item: OpenItem, kind: ItemKind, subjects: Iterable[int], passage: str) -> bool:
    return kind in (item.kind, "text") and passage in ("", *item.anchor.passages) and {*subjects} <= {*item.subjects}


def _listed(passages: Sequence[str]) -> str:
    """The passages to show to a reviewer, with a count of any more, since one decision covers them all."""
    more = [f"({len(passages) - _MOST_SHOWN:,} more passages)"] if len(passages) > _MOST_SHOWN else []
    return "\n".join([*(each[:_LONGEST_EXCERPT] for each in passages[:_MOST_SHOWN]), *more])


def _is_by_number(entry: Entry, kind: ItemKind, anchor: OpenItemLocation) -> bool:
    return kind == "record" and anchor.link == entry.place and is_count(entry.links.id)


def _excerpt_of(entry: Entry, kind: ItemKind, anchor: OpenItemLocation) -> str:
    """The record's excerpt; or all its fields, if they are needed to tell it from a later record."""
    return (entry.text if _is_by_number(entry, kind, anchor) else entry.excerpt)[:_LONGEST_EXCERPT]


@dataclass
class OpenItemCollector:
    """Collects open items, and merges those with the same key."""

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

    def drop_those_on(self, removed: Iterable[Entry]) -> None:
        """Drops the items on deleted records. One link may raise a doubt that another settles."""
        for entry in removed if self.by_key else ():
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


class ReviewDecisions:
    """The open items of earlier runs, with the decisions that the ledger holds on them."""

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
