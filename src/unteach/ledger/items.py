"""The open items and the decisions on them, as the ledger stores them."""

from dataclasses import dataclass, field, replace
from itertools import count
from typing import Self

from pydantic import Field

from unteach.core.open_items import Anchor, OpenItem
from unteach.core.record import Record, digest
from unteach.ledger.chain import Chain
from unteach.ledger.documents import OPEN_ITEMS, read_document, write_document


@dataclass(frozen=True)
class StoredItem:
    item: OpenItem
    """Without `subjects`, which are numbered anew in each run."""
    requests: frozenset[str]
    id: str = ""
    """Given when it is first stored."""
    source: str = field(default="", repr=False)
    """What is needed to open its store again."""
    kept_passages: frozenset[str] | None = field(default=None, repr=False)
    """The digests of those that somebody decided to keep. None if nobody has."""

    @property
    def is_open(self) -> bool:
        return self.item.decision is None

    def kept(self) -> Self:
        """With no more than what stops it from coming back."""
        item, anchor = self.item, Anchor(collection=self.item.anchor.collection, link=self.item.anchor.link)
        bare = OpenItem(
            key=item.key, kind=item.kind, store=item.store, where="", why="", anchor=anchor, decision="keep"
        )
        digests = frozenset(map(digest, item.anchor.passages)).union(self.kept_passages or ())
        return replace(self, item=bare, source="", kept_passages=digests)

    def seen_as(self, item: OpenItem, source: str) -> Self:
        """A kept item opens again if it has a passage that nobody has decided on."""
        now = replace(self, item=item, source=source)
        is_decided = self.kept_passages is not None and self.kept_passages.issuperset(map(digest, item.anchor.passages))
        return now.kept() if is_decided else now


@dataclass
class StoredItems:
    entries: list[StoredItem] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict, repr=False)
    """The free text of each decision, by the number of its receipt."""


class _Row(Record):
    id: str
    item: OpenItem
    group: int
    source: int
    kept_passages: tuple[str, ...] | None = None


class _Document(Record):
    """One run may give thousands of items the same thousand requests and the same stores, so those are stored once."""

    rows: tuple[_Row, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()
    sources: tuple[str, ...] = ()
    reasons: dict[int, str] = Field(default_factory=dict)


def read_items(chain: Chain) -> StoredItems:
    document = read_document(chain, OPEN_ITEMS, _Document)
    groups = list(map(frozenset, document.groups))
    entries = [
        StoredItem(
            row.item,
            groups[row.group],
            row.id,
            document.sources[row.source],
            None if row.kept_passages is None else frozenset(row.kept_passages),
        )
        for row in document.rows
    ]
    return StoredItems(entries, dict(document.reasons))


def write_items(chain: Chain, items: StoredItems) -> None:
    """Gives each new entry its id. One that no request is left for is destroyed."""
    taken, groups, sources = {entry.id for entry in items.entries}, dict[frozenset[str], int](), dict[str, int]()

    def new_id(entry: StoredItem) -> str:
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
