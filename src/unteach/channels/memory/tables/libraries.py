"""Recognises a library's tables by their columns, since most libraries let their names be changed."""

from unteach.channels.memory.survey import Errand, Survey
from unteach.channels.memory.tables import episodes, langgraph, mem0, sessions
from unteach.channels.memory.tables.rules import Rules
from unteach.channels.memory.tables.schema import Database, Table


def rules_for(database: Database, errand: Errand, survey: Survey) -> dict[Table, Rules]:
    def has(table: Table, names: set[str]) -> bool:
        return names <= table.places.keys()

    for table in database.tables:
        langgraph.check_version(database, table)
    checkpoints = [table for table in database.tables if has(table, langgraph.CHECKPOINT_COLUMNS | {"type"})]
    owners = langgraph.thread_owners(database, checkpoints, errand, survey)
    has_sessions = any(has(table, sessions.MESSAGE_COLUMNS) for table in database.tables)

    def chosen(table: Table) -> Rules:
        if table in checkpoints:
            return langgraph.CheckpointRules(table, database, errand, owners)
        if has(table, mem0.HISTORY_COLUMNS):
            return mem0.HistoryRules(table, database, errand, survey)
        by_columns: list[tuple[bool, type[Rules]]] = [
            (has(table, langgraph.STORE_COLUMNS), langgraph.StoreRules),
            (has(table, mem0.MESSAGE_COLUMNS), mem0.MessageRules),
            (table.name == "points" and table.values.keys() == mem0.POINT_COLUMNS, mem0.PointRules),
            (has(table, episodes.STEP_COLUMNS), episodes.StepRules),
            (has_sessions and has(table, {"session_id"}), sessions.SessionRules),
        ]
        return next((rules for fits, rules in by_columns if fits), Rules)(table, database, errand)

    return {table: chosen(table) for table in database.tables}
