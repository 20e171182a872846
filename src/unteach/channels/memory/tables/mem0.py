"""mem0's history database, and the points of a local Qdrant, in which mem0 keeps its memories by default."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from unteach.channels.memory.entries import Entry, RecordFilter
from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.tables.rows import TableRows
from unteach.channels.memory.tables.schema import Row
from unteach.core.errors import UnreadableError
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.text_eraser import UncertainFinding
from unteach.values import fields
from unteach.values.blobs import decode, text_of
from unteach.values.links import NO_LINKS, Link, RecordLinks, links_of
from unteach.values.removed import Removed

HISTORY_COLUMNS = {"memory_id", "old_memory", "new_memory", "is_deleted"}
MESSAGE_COLUMNS = {"session_scope", "content"}
POINT_COLUMNS = {"id", "point"}
HISTORY = "mem0 history"
_MEMORY = re.compile(r'"hash": ?"[0-9a-f]{32}"')


@dataclass
class MemoryIds:
    """The ids of the mem0 memories in one store: those held, and those with a history there, live or deleted."""

    held: set[str] = field(default_factory=set)
    live: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)


def note_memories(table: TableRows, rows: Sequence[Row], text: str) -> None:
    """mem0 can keep its memories in any vector store, where they are known by their `hash`."""
    if '"hash"' in text and _MEMORY.search(text):
        held = table.scan.library_state(MemoryIds).held
        for row in rows:
            with suppress(UnreadableError):  # the planner meets the same fault, and names the row
                held.add(table.entry(row, 0).links.id)


class Mem0Messages(TableRows):
    """mem0's last messages of each scope, which the next `add()` sends to the LLM again."""

    library = HISTORY

    def key_ids(self, row: Row) -> Sequence[str]:
        scope = str(row[self.table.places["session_scope"]]).replace("+", "%2B")
        return [value for name, value in parse_qsl(scope) if name == "user_id"]

    def links(self, row: Row) -> RecordLinks:
        return replace(super().links(row), owners=tuple(Link(fields.USER, each) for each in self.key_ids(row)))


class Mem0History(TableRows):
    """mem0's history. It has no owner column, so its rows follow their memory, which is in another store."""

    library = HISTORY

    @cached_property
    def _ids(self) -> MemoryIds:
        return self.scan.library_state(MemoryIds)

    def select(self, wanted: RecordFilter) -> Iterator[Entry]:
        if wanted.names:
            events = {self.table.cells(row, ("memory_id", "is_deleted")) for row in self.database.rows(self.table)}
            self._ids.deleted |= {memory for memory, is_deleted in events if is_deleted}
            self._ids.live |= {memory for memory, _ in events} - self._ids.deleted
        return super().select(wanted)

    def must_read(self, rows: Sequence[Row], wanted: RecordFilter) -> set[int]:
        place = self.table.places["memory_id"]
        return {at for at, row in enumerate(rows) if self._is_erased_orphan(row[place])}

    def _is_erased_orphan(self, memory: str) -> bool:
        return self.context.orphans == "erase" and memory in self._ids.deleted

    def links(self, row: Row) -> RecordLinks:
        return RecordLinks(id=str(row[self.table.places["memory_id"]]))

    def is_copied_by_id(self, entry: Entry) -> bool:
        """Only for a deleted memory: a live one may no longer say what an earlier version did."""
        return entry.links.id in self._ids.deleted

    def cut_cells(self, entry: Entry, record: dict[str, Any], eraser: RecordEraser) -> Any:
        if self._is_erased_orphan(entry.links.id):
            return Removed(record)
        new = eraser.fields(record)
        return Removed(new) if new is not record and not (new["old_memory"] or new["new_memory"]) else new


class QdrantPoints(TableRows):
    """Qdrant's points. Each is a pickle, which is never rewritten, so it is kept or deleted whole."""

    library = "Qdrant"

    def key_ids(self, row: Row) -> Sequence[str]:
        return ()

    def links(self, row: Row) -> RecordLinks:
        try:
            point = self._point(row[self.table.places["point"]])
        except UnreadableError:
            return NO_LINKS
        return replace(links_of(point["payload"]), id=str(point.get("id")))

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        return self._point(entry.value["point"])["payload"] or {} if entry.links.id else {}

    def cut_cells(self, entry: Entry, record: dict[str, Any], eraser: RecordEraser) -> Any:
        payload = self._point(record["point"])["payload"] or {}
        new = eraser.record(payload, entry.links)
        if new is payload:
            return record
        if isinstance(new, Removed) or eraser.is_decided or not eraser.search.is_about_people:
            return Removed(record, isinstance(new, Removed) and new.is_theirs)
        eraser.doubts.append(UncertainFinding("record", frozenset(eraser.named)))  # the rest of it is somebody else's
        return record

    def excerpt(self, entry: Entry) -> str:
        return text_of(self.fields_of(entry))

    def _point(self, raw: Any) -> dict[str, Any]:
        point = decode(raw).value if isinstance(raw, bytes) else None
        if not isinstance(point, dict) or "payload" not in point:
            raise UnreadableError("is not a Qdrant point that can be decoded")
        return point


def check_is_whole(scans: Sequence[StoreScan], context: ScanContext) -> None:
    """Reports a mem0 vector store given without its history database, or the reverse, and unowned history."""
    histories = [scan for scan in scans if HISTORY in scan.kind]
    memories = [scan for scan in scans if scan.library_state(MemoryIds).held]
    if memories and not histories:
        memories[0].unchecked.append("mem0 also keeps a history database, by default ~/.mem0/history.db. Give it too.")
    if histories and not memories and not any(scan.could_hold_vectors for scan in scans):
        histories[0].unchecked.append("mem0 keeps the memories in a vector store, by default /tmp/qdrant. Give it too.")
        return
    is_undecided = bool(context.search.owners) and context.orphans != "keep"
    for history in histories:
        ids, lines = history.library_state(MemoryIds), history.unchecked if is_undecided else history.limits
        erased = {edit.entry.links.id for edit in history.edits if edit.deletes}
        if orphans := ids.deleted - erased:
            said = f"mem0's history holds the text of {len(orphans)} deleted memories, and no longer records whose"
            lines.append(f"{said} they were." + (" Give --orphans erase or --orphans keep." if is_undecided else ""))
        lost = ids.live.difference(erased, *(scan.library_state(MemoryIds).held for scan in memories))
        # They are never erased unseen, since their store may only have been left out.
        if lost and context.search.owners:
            said = f"mem0's history holds the text of {len(lost):,} memories that are in none of the stores given."
            said += " They may be the subject's, and are not erased."
            advice = " Give their vector store, which says whose they are, or --orphans keep." if is_undecided else ""
            lines.append(said + advice)
