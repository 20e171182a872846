"""The OpenAI Agents SDK's sessions."""

from unteach.channels.memory.survey import Errand
from unteach.channels.memory.tables.rules import Rules, loaded
from unteach.channels.memory.tables.schema import Database, Row, Table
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
