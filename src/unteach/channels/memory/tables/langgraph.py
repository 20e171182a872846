"""LangGraph's checkpointer and store, on SQLite and on PostgreSQL."""

import json
from collections import defaultdict
from contextlib import suppress
from functools import reduce
from typing import Any

from unteach.channels.memory.survey import Errand, Survey
from unteach.channels.memory.tables.rules import Rules, loaded
from unteach.channels.memory.tables.schema import Change, Database, Row, Table
from unteach.values import fields, json_text
from unteach.values.blobs import decode
from unteach.values.cutter import Cutter, Gone
from unteach.values.errors import UnreadableError
from unteach.values.packed import unwrapped
from unteach.values.states import cut_channels, ids_in_item, ids_in_thread

CHECKPOINT_COLUMNS = {"thread_id", "checkpoint_ns"}
STORE_COLUMNS = {"prefix", "key", "value"}
_READABLE = (None, "msgpack", "json", "null", "empty", "bytes", "bytearray", "pickle")
_LATEST_VERSIONS = {"checkpoint_migrations": 9, "store_migrations": 4, "vector_migrations": 2}


def check_version(database: Database, table: Table) -> None:
    if (latest := _LATEST_VERSIONS.get(table.name.rpartition(".")[2])) is not None and "v" in table.places:
        found = max((row[table.places["v"]] for row in database.rows(table)), default=0)
        if found > latest:
            raise UnreadableError(f"has schema version {found} in {table.name}; this Unteach knows up to {latest}")


def thread_owners(database: Database, tables: list[Table], errand: Errand, survey: Survey) -> dict[str, list[str]]:
    """A thread's user is in its metadata or its state. A thread that several users wrote in belongs to none."""
    owners: dict[str, set[str]] = defaultdict(set)
    for table in tables if errand.search.owners else ():
        for row in database.rows(table):
            record = table.record(row)
            if isinstance(metadata := loaded(record.get("metadata")), dict):
                owners[record["thread_id"]].update(fields.owners_of(metadata))
            for channel, value in _channels(record).items():
                owners[record["thread_id"]].update(fields.owners_of({channel: value}))
    shared = {thread for thread, ids in owners.items() if len({bool(errand.search.owning([each])) for each in ids}) > 1}
    survey.unchecked += [
        f"The thread {thread} has messages from the subject and from other users, which cannot be told apart."
        for thread in sorted(shared)
    ]
    return {thread: [""] if thread in shared else sorted(ids) for thread, ids in owners.items() if ids}


def _channels(record: dict[str, Any]) -> dict[str, Any]:
    """A write's, if it could be an owner; or a checkpoint's, since a run saved only at its end has no writes."""
    if fields.plain(record.get("channel")) in fields.OWNER_FIELDS and record["type"] == "msgpack":
        return {record["channel"]: decode(record.get("value") or record["blob"]).value}
    checkpoint = record.get("checkpoint") if record["type"] in _READABLE else None
    with suppress(UnreadableError):  # the scan meets the same fault, and names the row
        checkpoint = decode(checkpoint).value if isinstance(checkpoint, bytes) else checkpoint
    checkpoint = loaded(checkpoint) if isinstance(checkpoint, str) else checkpoint
    values = checkpoint.get("channel_values") if isinstance(checkpoint, dict) else None
    return values if isinstance(values, dict) else {}


class CheckpointRules(Rules):
    """Checkpoints form a chain, so in another's thread every one stays, and only its contents change."""

    library = "LangGraph checkpointer"
    follows_links = True

    def __init__(self, table: Table, database: Database, errand: Errand, owners: dict[str, list[str]]) -> None:
        super().__init__(table, database, errand)
        self._owners = owners

    def owners(self, row: Row) -> list[str]:
        thread = row[self.table.places["thread_id"]]
        linked = self.errand.links.thread_owners.get(thread)
        return self._owners.get(thread) or ([linked] if linked else ids_in_thread(thread))

    def singled_out(self, rows: Any) -> set[int]:
        kind = self.table.places["type"]
        return super().singled_out(rows) | {at for at, row in enumerate(rows) if row[kind] not in _READABLE}

    def where(self, row: Row) -> str:
        return f"{super().where(row)}, thread {self.shown(row[self.table.places['thread_id']])}"

    def decide(self, row: Row, cutter: Cutter) -> Change | None:
        change = super().decide(row, cutter)
        if change and change.values and "blob" in change.values and change.values["blob"] is None:
            change.values["type"] = "empty"
        return change

    def cut(self, record: dict[str, Any], cutter: Cutter) -> Any:
        if record["type"] not in _READABLE:
            raise UnreadableError(f"is serialised as {record['type']!r}, which cannot be decoded")
        if "checkpoint" in record:
            return record | {name: self._cut_state(record[name], cutter) for name in ("checkpoint", "metadata")}
        name = "value" if "value" in record else "blob"
        if record[name] is None:
            return record
        if record["type"] == "pickle" and cutter.value(record[name]) is not record[name]:
            raise UnreadableError("names the subject and is pickled, so it cannot be edited")
        return record | {name: self._cut_state(record[name], cutter, record["channel"], "task_id" in record)}

    def _cut_state(self, cell: Any, cutter: Cutter, channel: str = "", is_a_write: bool = False) -> Any:
        if not cell:
            return cell
        value, encode = decode(cell) if isinstance(cell, bytes) else (cell, str)
        text = value if isinstance(value, str) and value.startswith("{") and not channel else None
        value = value if text is None else json_text.parse(text)
        # Some channels rebuild their list from the writes, so a lone message that goes must leave no shell.
        is_lone = is_a_write and isinstance(inner := unwrapped(value), dict) and fields.is_message(inner)
        state = {channel: [value] if is_lone else value} if channel else value
        if not isinstance(state, dict):
            raise UnreadableError("is not a checkpoint that can be decoded")
        new = cut_channels(state, cutter)
        if new is state:
            return cell
        if encode is None:
            raise UnreadableError("names the subject and is pickled, so it cannot be edited")
        if is_lone and new.get(channel):
            return encode(new[channel][0])
        return encode(json_text.write_like(new, text) if text else new.get(channel) if channel else new)


class StoreRules(Rules):
    library = "LangGraph store"

    def owners(self, row: Row) -> list[str]:
        prefix, key = self.table.cells(row, ("prefix", "key"))
        return ids_in_item(str(prefix).split("."), key)

    def cut(self, record: dict[str, Any], cutter: Cutter) -> Any:
        if cutter.mentions(record["prefix"]) or cutter.mentions(record["key"]):
            return Gone({}, is_theirs=True)
        new = cutter.value(record["value"])
        return Gone({}, is_theirs=True) if isinstance(new, Gone) else record | {"value": new}

    def text_to_embed(self, record: dict[str, Any], vector_row: dict[str, Any]) -> str | None:
        path, value = vector_row["field_name"], loaded(record["value"])
        try:
            found = value if path == "$" else reduce(lambda item, name: item[name], path.split("."), value)
        except (LookupError, TypeError):
            return None
        return (found if isinstance(found, str) else json.dumps(found, sort_keys=True, ensure_ascii=False)) or None
