"""mem0's history database, and the points of a local Qdrant, in which mem0 keeps its memories by default."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl

from unteach.channels.memory.survey import Errand, Survey
from unteach.channels.memory.tables.rules import Rules
from unteach.channels.memory.tables.schema import Change, Changes, Database, Row, Table
from unteach.values.blobs import decode
from unteach.values.cutter import Cutter, Gone, text_of
from unteach.values.errors import UnreadableError

HISTORY_COLUMNS = {"memory_id", "old_memory", "new_memory", "is_deleted"}
MESSAGE_COLUMNS = {"session_scope", "content"}
POINT_COLUMNS = {"id", "point"}
_UUID = re.compile(r"[0-9a-f\-]{36}")


class MessageRules(Rules):
    """The last messages of each scope, which the next `add()` sends to the LLM again."""

    library = "mem0 history"

    def owners(self, row: Row) -> list[str]:
        scope = str(row[self.table.places["session_scope"]]).replace("+", "%2B")
        return [value for name, value in parse_qsl(scope) if name == "user_id"]


class HistoryRules(Rules):
    """History has no owner column. Its rows follow their memory, which is in another store."""

    library = "mem0 history"
    follows_links = True

    def __init__(self, table: Table, database: Database, errand: Errand, survey: Survey) -> None:
        super().__init__(table, database, errand)
        self._gone = dict(errand.links.erased_ids)
        events = {table.cells(row, ("memory_id", "is_deleted")) for row in database.rows(table)}
        deleted = {memory for memory, is_deleted in events if is_deleted}
        survey.mem0_histories |= {memory for memory, _ in events} - deleted - self._gone.keys()
        orphans = deleted - self._gone.keys()
        for record in map(table.record, database.rows(table)) if orphans else ():
            if record["memory_id"] in orphans:
                (cutter := Cutter(self.search)).fields(record)
                if cutter.named:
                    self._gone[record["memory_id"]] = frozenset(cutter.named)
        orphans -= self._gone.keys()
        if orphans and errand.orphans == "erase":
            self._gone |= dict.fromkeys(orphans, frozenset())
        elif orphans:
            said = (
                f"History holds the text of {len(orphans)} deleted memories, and mem0 no longer records whose "
                "they were."
            )
            is_in_doubt = self.search.owners and errand.orphans is None
            (survey.unchecked if is_in_doubt else survey.limits).append(
                f"{said} Give --orphans erase or --orphans keep." if is_in_doubt else said
            )

    def singled_out(self, rows: Sequence[Row]) -> set[int]:
        place = self.table.places["memory_id"]
        return {at for at, row in enumerate(rows) if row[place] in self._gone}

    def decide(self, row: Row, cutter: Cutter) -> Change | None:
        record = self.table.record(row)
        if (subjects := self._gone.get(record["memory_id"])) is not None:
            return Change("derived", row, subjects, excerpt=self.excerpt(row))
        if cutter.fields(record) is record:
            return None
        return Change("about", row, frozenset(cutter.named), excerpt=cutter.excerpt)


class PointRules(Rules):
    """A point is a pickle, which is read but never rewritten, so it stays or goes whole."""

    library = "Qdrant"

    def cut(self, record: dict[str, Any], cutter: Cutter) -> Any:
        payload = self._point(record["point"]).get("payload") or {}
        new = cutter.record(payload)
        return record if new is payload else Gone({}, is_theirs=True)

    def id_and_payload(self, row: Row) -> tuple[Any, Any]:
        point = self._point(row[self.table.places["point"]])
        return point.get("id"), point.get("payload")

    def excerpt(self, row: Row) -> str:
        return text_of(self.id_and_payload(row)[1])

    def _point(self, raw: Any) -> dict[str, Any]:
        point = decode(raw).value if isinstance(raw, bytes) else None
        if not isinstance(point, dict) or "payload" not in point:
            raise UnreadableError("is not a point that can be decoded")
        return point


def note_erased_memories(rules: Mapping[Table, Rules], changes: Changes, errand: Errand) -> None:
    for table, rows in changes.items():
        for change in rows.values() if "id" in table.places else ():
            if change.values is None and _UUID.fullmatch(found := str(rules[table].id_and_payload(change.row)[0])):
                errand.links.erased_ids[found] = change.subjects


def follow_entities(database: Database, rules: Mapping[Table, Rules], changes: Changes, errand: Errand) -> None:
    """mem0 indexes what a memory speaks of ("diabetes"). An entity goes with the last memory that it came from."""
    erased = errand.links.erased_ids
    for table in database.tables if erased else ():
        if rules[table].has_entities:
            for row in database.rows(table):
                linked = (rules[table].id_and_payload(row)[1] or {}).get("linked_memory_ids")
                if linked and all(each in erased for each in linked):
                    changes[table].setdefault(table.cells(row, table.key), Change("derived", row, erased[linked[0]]))
