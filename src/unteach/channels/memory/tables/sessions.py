"""The OpenAI Agents SDK's sessions."""

from unteach.channels.memory.survey import Errand
from unteach.channels.memory.tables.rules import Rules, loaded
from unteach.channels.memory.tables.schema import Database, Row, Table
from unteach.channels.memory.values.calls import is_reasoning

MESSAGE_COLUMNS = {"session_id", "message_data"}


class SessionRules(Rules):
    """The SDK records no user, so a session belongs to the user whose id is the session's."""

    library = "OpenAI Agents SDK sessions"

    def __init__(self, table: Table, database: Database, errand: Errand) -> None:
        super().__init__(table, database, errand)
        self.owner_columns = self.owner_columns or ["session_id"]
        self.rereads_threads = "message_data" in table.places

    def goes_with_next(self, row: Row) -> bool:
        return self.rereads_threads and is_reasoning(loaded(row[self.table.places["message_data"]]))
