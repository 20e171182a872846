"""The OpenAI Agents SDK's sessions."""

from collections.abc import Sequence
from typing import Any

from unteach.channels.memory.entries import Entry
from unteach.channels.memory.sieve import RecordFilter
from unteach.channels.memory.tables.rows import Rows, loaded
from unteach.channels.memory.tables.schema import Row
from unteach.recognition.cutter import Doubt, RecordEraser
from unteach.values.owners import ids_in_key

MESSAGE_COLUMNS = {"session_id", "message_data"}


class Sessions(Rows):
    """The SDK records no user, so a session belongs to the user whose id is the session's."""

    library = "OpenAI Agents SDK sessions"

    def key_ids(self, row: Row) -> Sequence[str]:
        session = str(row[self.table.places["session_id"]])
        return [session, *ids_in_key(session)]

    def singled_out(self, rows: Sequence[Row], sieve: RecordFilter) -> set[int]:
        compacted = {at for at, row in enumerate(rows) if _is_compaction(self.table.record(row).get("message_data"))}
        return super().singled_out(rows, sieve) | compacted

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        item = loaded(entry.value.get("message_data"))
        return {**(item if isinstance(item, dict) else {}), **entry.value}

    def cut_cells(self, entry: Entry, record: dict[str, Any], cutter: RecordEraser) -> Any:
        """Compaction replaces a session's history with a text that only OpenAI can read."""
        subjects = frozenset(n for n, subject in enumerate(cutter.search.subjects) if not subject.only_owned)
        if subjects and cutter.search.is_about_people and _is_compaction(record.get("message_data")):
            cutter.doubts.append(
                Doubt("unread", subjects, "It is a compacted history, which is encrypted and may tell of the subject.")
            )
        return super().cut_cells(entry, record, cutter)


def _is_compaction(cell: object) -> bool:
    item = loaded(cell) if '"compaction"' in str(cell) else None
    return isinstance(item, dict) and item.get("type") == "compaction"
