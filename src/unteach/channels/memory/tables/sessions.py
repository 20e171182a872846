"""The OpenAI Agents SDK's sessions."""

from collections.abc import Mapping

from unteach.channels.memory.survey import Errand, Survey
from unteach.channels.memory.tables.rules import Rules, loaded
from unteach.channels.memory.tables.schema import Changes, Database, Row, Table
from unteach.values.calls import is_reasoning
from unteach.values.owners import ids_in_key

MESSAGE_COLUMNS = {"session_id", "message_data"}


class SessionRules(Rules):
    """The SDK records no user, so a session belongs to the user whose id is the session's."""

    library = "OpenAI Agents SDK sessions"
    follows_links = True

    def __init__(self, table: Table, database: Database, errand: Errand) -> None:
        super().__init__(table, database, errand)
        self.rereads_threads = "message_data" in table.places

    def owners(self, row: Row) -> list[str]:
        session = str(row[self.table.places["session_id"]])
        if self.owner_columns:
            return super().owners(row)
        return [self.errand.links.thread_owners.get(session, session), *ids_in_key(session)]

    def goes_with_next(self, row: Row) -> bool:
        return self.rereads_threads and is_reasoning(loaded(row[self.table.places["message_data"]]))


def note_compacted(database: Database, rules: Mapping[Table, Rules], changes: Changes, survey: Survey) -> None:
    """Compaction replaces a session's history with a text that only OpenAI can read."""
    for table, its_rules in rules.items():
        if not table.places.keys() >= MESSAGE_COLUMNS or all(each.only_owned for each in its_rules.search.subjects):
            continue
        place = table.places["message_data"]
        compacted = (row for row in database.rows(table) if _is_compaction(row[place]))
        if left := [row for row in compacted if table.cells(row, table.key) not in changes[table]]:
            survey.unchecked.append(
                f"{its_rules.where(left[0])} is a compacted history, which is encrypted and may tell of the subject. "
                f"Clear each session that has one ({len(left):,} in all)."
            )


def _is_compaction(cell: object) -> bool:
    item = loaded(cell) if '"compaction"' in str(cell) else None
    return isinstance(item, dict) and item.get("type") == "compaction"
