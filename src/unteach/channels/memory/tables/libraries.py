"""Recognises a library's tables by their columns, since most libraries let their names be changed."""

from collections.abc import Sequence
from typing import Any

from unteach.channels.memory.entries import Entry, RecordFilter
from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.tables import langgraph, mem0
from unteach.channels.memory.tables.rows import TableRows, loaded
from unteach.channels.memory.tables.schema import Database, Row, Table
from unteach.recognition.eraser import RecordEraser
from unteach.recognition.text_eraser import UncertainFinding
from unteach.values.owners import ids_in_key
from unteach.values.removed import Removed

STEP_COLUMNS = {"episode", "number", "world", "state", "action", "aimed", "reached", "reward"}
MESSAGE_COLUMNS = {"session_id", "message_data"}


class EpisodeSteps(TableRows):
    """The steps of an agent's episodes. An edited step could not be recalled, so it is deleted whole."""

    library = "Unteach episodes"

    def cut_cells(self, entry: Entry, record: dict[str, Any], eraser: RecordEraser) -> Any:
        return record if (new := eraser.fields(record)) is record else Removed(new)


class AgentsSdkSessions(TableRows):
    """The OpenAI Agents SDK's sessions. It records no user, so the session's id is taken for its owner's."""

    library = "OpenAI Agents SDK sessions"

    def key_ids(self, row: Row) -> Sequence[str]:
        session = str(row[self.table.places["session_id"]])
        return [session, *ids_in_key(session)]

    def must_read(self, rows: Sequence[Row], wanted: RecordFilter) -> set[int]:
        compacted = {at for at, row in enumerate(rows) if _is_compaction(self.table.record(row).get("message_data"))}
        return super().must_read(rows, wanted) | compacted

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        item = loaded(entry.value.get("message_data"))
        return {**(item if isinstance(item, dict) else {}), **entry.value}

    def cut_cells(self, entry: Entry, record: dict[str, Any], eraser: RecordEraser) -> Any:
        """Compaction replaces a session's history with a text that only OpenAI can read."""
        subjects = frozenset(n for n, subject in enumerate(eraser.search.subjects) if not subject.only_owned)
        if subjects and eraser.search.is_about_people and _is_compaction(record.get("message_data")):
            why = "This session's history was compacted into encrypted text, which may mention the subject."
            eraser.doubts.append(UncertainFinding("unread", subjects, why))
        return super().cut_cells(entry, record, eraser)


def _is_compaction(cell: object) -> bool:
    item = loaded(cell) if '"compaction"' in str(cell) else None
    return isinstance(item, dict) and item.get("type") == "compaction"


def collections_of(store: str, kind: str, database: Database, context: ScanContext, scan: StoreScan) -> list[TableRows]:
    """A reader for each table of a database. `kind` is the kind of store, as plans show it."""
    scan.kind = scan.kind if scan.is_read else kind
    has_sessions = any(table.places.keys() >= MESSAGE_COLUMNS for table in database.tables)

    def chosen(table: Table) -> type[TableRows]:
        names = table.places.keys()
        by_columns: list[tuple[bool, type[TableRows]]] = [
            (names >= langgraph.CHECKPOINT_COLUMNS, langgraph.LangGraphCheckpoints),
            (names >= langgraph.STORE_COLUMNS, langgraph.LangGraphItems),
            (names >= mem0.HISTORY_COLUMNS, mem0.Mem0History),
            (names >= mem0.MESSAGE_COLUMNS, mem0.Mem0Messages),
            (table.name == "points" and table.values.keys() == mem0.POINT_COLUMNS, mem0.QdrantPoints),
            (names >= STEP_COLUMNS, EpisodeSteps),
            (has_sessions and "session_id" in names, AgentsSdkSessions),
        ]
        return next((reader for fits, reader in by_columns if fits), TableRows)

    for table in database.tables:
        langgraph.check_version(database, table)
    found = [chosen(table)(store, table, database, context, scan, mem0.note_memories) for table in database.tables]
    libraries = ", ".join(sorted({each.library for each in found} - {""}))
    if libraries and not scan.kind.startswith(libraries):
        scan.kind = f"{libraries} on {scan.kind}"
    scan.could_hold_vectors |= "Qdrant" in libraries or any(table.vectors for table in database.tables)
    return found
