"""Finds the open items of earlier runs again, although the name that led to them is erased, and applies decisions."""

from collections.abc import Sequence
from pathlib import Path

from unteach.channels.memory.entries import Collection, Entry, PlannedEdit
from unteach.channels.memory.planning.cascade import DeletionCascade
from unteach.channels.memory.planning.items import has_changed
from unteach.core.errors import UnreadableError
from unteach.core.open_items import OpenItem
from unteach.recognition.eraser import RecordEraser
from unteach.values.blobs import text_of
from unteach.values.links import Link
from unteach.values.phrase_search import PhraseSearch
from unteach.values.removed import Removed

_CHANGED = "The record has changed since it was listed, and its id may have been reused. Review it again."
_UNPLACED = (
    "The sentences of this open item now appear in several places, or the text around them has changed, so Unteach "
    "cannot tell which to erase. Remove those about the subject by hand, then close the item with `unteach review "
    "keep`."
)
_MOVED = "Not removed: sentences listed for another file are now in this one. Erase them if they are about the subject."


class OpenItemCarryOver:
    """Deletes what a reviewer decided to erase, and lists again the earlier items that still apply."""

    def __init__(self, cascade: DeletionCascade) -> None:
        self._index, self._cascade, self._items = cascade.index, cascade, cascade.items
        self._everyone, self._is_first_scan = frozenset(range(len(cascade.search.subjects))), cascade.decisions.are_new
        self._known = [item for item in cascade.decisions.known if item.decision != "keep" and item.kind != "tool"]

    def delete_what_was_decided(self) -> None:
        for item in self._known:
            if item.decision == "erase" and item.on_erase and item.kind in ("record", "conversation", "unread"):
                for entry in (each for each in self._entries(item) if not has_changed(item, each)):
                    subjects = frozenset(item.subjects) or self._everyone
                    self._cascade.delete(PlannedEdit("about", entry, subjects, is_theirs=True, is_decided=True))

    def list_again(self) -> None:
        for item in self._known:
            left = [entry for entry in self._entries(item) if not (self._cascade.deletes(entry) or _is_emptied(entry))]
            if item.kind == "unread" and item.decision is None:
                continue  # the reader meets it again, or can now read it
            if item.kind == "text":
                self._look_in_other_files(item)
                phrases = PhraseSearch(item.anchor.passages, item.anchor.places)
                if self._is_unplaced(item, left, phrases):
                    self._items.merge(item.model_copy(update={"decision": None, "why": _UNPLACED, "on_erase": ""}))
                    continue
                left = [entry for entry in left if self._still_holds(entry, phrases, item)]
            if changed := next((entry for entry in left if has_changed(item, entry)), None):
                why = f"{item.why.removesuffix(_CHANGED).rstrip()} {_CHANGED}" if self._is_first_scan else item.why
                self._items.add("record", changed, item.subjects, why=why, can_erase=bool(item.on_erase))
            elif left or self._is_still_there(item):
                self._items.merge(item.model_copy(update={"decision": None}))

    def _is_unplaced(self, item: OpenItem, entries: Sequence[Entry], phrases: PhraseSearch) -> bool:
        """Whether its sentences are in the collection, and it cannot be told which of them were listed."""
        is_erasing = item.decision == "erase"
        if not item.anchor.places or (is_erasing and not self._is_first_scan):
            return False
        listed, anywhere = item.model_copy(update={"decision": None}), PhraseSearch(item.anchor.passages)
        holding = [entry for entry in entries if self._still_holds(entry, anywhere, listed)]
        placed = (entry for entry in holding if self._still_holds(entry, phrases, listed))
        count = sum(max(len(phrases.find(entry.value)), 1) if isinstance(entry.value, str) else 1 for entry in placed)
        has_strays = count < len(item.anchor.places) and any(
            len(anywhere.find(e.text)) > len(phrases.find(e.text)) for e in holding if isinstance(e.value, str)
        )
        return (bool(holding) and not count) or has_strays or (is_erasing and count > len(item.anchor.places))

    def _look_in_other_files(self, item: OpenItem) -> None:
        """Looks for an item's sentences in other files, in case its file was renamed or rotated."""
        index, own = self._index, Collection(item.store, item.anchor.collection, "")
        if not own.name or own in index.wanted.phrases or index.collections.get(own, own).table:
            return
        still_there = "\n".join(entry.text for entry in self._entries(item))
        if not (missing := tuple(each for each in item.anchor.passages if each not in still_there)):
            return
        others = (each for each in index.collections if each.store == own.store and each != own)
        files = [each for each in others if not (each.table or each.holds_files)]
        if index.is_new((item.key, "moved", missing)):
            for file in files:
                index.wanted.look_for(file, missing, None)
        entries = [e for file in files for e in index.entries.get(file, {}).values() if not e.links.scope]
        undecided = item.model_copy(update={"decision": None})
        for entry in (entries[at] for at in sorted(PhraseSearch(missing).candidates([each.text for each in entries]))):
            for passage in () if self._cascade.deletes(entry) else missing:
                if self._still_holds(entry, PhraseSearch([passage]), undecided):
                    block = text_of(entry.value)
                    self._items.add("text", entry, item.subjects, passage=passage, block=block, why=_MOVED)

    def _is_still_there(self, item: OpenItem) -> bool:
        """Checks a file outside the stores, or a conversation known only by its table or file."""
        stores = {each.store for each in self._index.collections}
        if item.anchor.link and item.anchor.link[0] == "path":
            return item.store in stores and Path(item.anchor.link[1]).exists()
        is_unnamed = item.kind == "conversation" and not item.anchor.link and item.decision is None
        return is_unnamed and bool((collection := self._collection_of(item)) and collection.count)

    def _collection_of(self, item: OpenItem) -> Collection | None:
        return self._index.collections.get(Collection(item.store, item.anchor.collection, ""))

    def _entries(self, item: OpenItem) -> Sequence[Entry]:
        anchor = item.anchor
        link = Link(*anchor.link) if anchor.link else None
        if item.kind == "copy":
            return []
        if link and not anchor.collection:
            in_scope = self._index.in_scope(link)
            return [each for each in in_scope if item.kind == "owner" or each.collection.store == item.store]
        if (collection := self._collection_of(item)) is None:
            return []
        if self._index.is_new((item.key, anchor.passages)):
            self._index.wanted.look_for(collection, anchor.passages, link)
        found = list(self._index.entries.get(collection, {}).values())
        if link:
            return [entry for entry in found if entry.place == link]
        return [entry for entry in found if item.kind == "text" or entry.collection.holds_messages(entry)]

    def _still_holds(self, entry: Entry, phrases: PhraseSearch, item: OpenItem) -> bool:
        old = self._cascade.value_of(entry)
        try:
            new = entry.collection.cut(entry, old, RecordEraser.of(phrases))
        except UnreadableError:
            return True
        if new is old or item.decision != "erase":
            return new is not old
        subjects = frozenset(item.subjects) or self._everyone
        if isinstance(new, Removed):
            self._cascade.delete(PlannedEdit("about", entry, subjects, rest=new.rest, is_decided=True))
            self._cascade.run()
        else:
            self._cascade.edits[entry] = PlannedEdit("edited", entry, subjects, new, is_decided=True)
        return False


def _is_emptied(entry: Entry) -> bool:
    """Whether a row has nothing left but the keys that other rows need."""
    table = entry.collection.table
    others = [column for name, column in table.values.items() if name not in table.linking] if table else []
    return bool(others) and all(column.is_blank(entry.value[column.name]) for column in others)
