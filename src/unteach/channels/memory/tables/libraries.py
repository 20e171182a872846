"""Recognises a library's tables by their columns, since most libraries let their names be changed."""

from unteach.channels.memory.survey import ScanContext, StoreScan
from unteach.channels.memory.tables import episodes, langgraph, mem0, sessions
from unteach.channels.memory.tables.rows import Rows
from unteach.channels.memory.tables.schema import Database, Table


def collections_of(store: str, database: Database, errand: ScanContext, survey: StoreScan) -> list[Rows]:
    has_sessions = any(table.places.keys() >= sessions.MESSAGE_COLUMNS for table in database.tables)

    def chosen(table: Table) -> type[Rows]:
        names = table.places.keys()
        by_columns: list[tuple[bool, type[Rows]]] = [
            (names >= langgraph.CHECKPOINT_COLUMNS, langgraph.LangGraphCheckpoints),
            (names >= langgraph.STORE_COLUMNS, langgraph.LangGraphItems),
            (names >= mem0.HISTORY_COLUMNS, mem0.Mem0History),
            (names >= mem0.MESSAGE_COLUMNS, mem0.Mem0Messages),
            (table.name == "points" and table.values.keys() == mem0.POINT_COLUMNS, mem0.QdrantPoints),
            (names >= episodes.STEP_COLUMNS, episodes.EpisodeSteps),
            (has_sessions and "session_id" in names, sessions.Sessions),
        ]
        return next((kind for fits, kind in by_columns if fits), Rows)

    for table in database.tables:
        langgraph.check_version(database, table)
    found = [chosen(table)(store, table, database, errand, survey) for table in database.tables]
    libraries = ", ".join(sorted({each.library for each in found} - {""}))
    if libraries and not survey.kind.startswith(libraries):
        survey.kind = f"{libraries} on {survey.kind}"
    survey.could_hold_vectors |= "Qdrant" in libraries or any(table.vectors for table in database.tables)
    return found
