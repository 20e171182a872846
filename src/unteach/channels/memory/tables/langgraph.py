"""LangGraph's checkpointer and store, on SQLite and on PostgreSQL."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

from unteach.channels.memory.entries import Entry, RecordFilter
from unteach.channels.memory.tables.rows import TableRows, loaded, owners_by_key
from unteach.channels.memory.tables.schema import Database, Row, Table
from unteach.core.errors import UnreadableError
from unteach.recognition.eraser import RecordEraser, cut_channels
from unteach.values import fields, json_text
from unteach.values.blobs import decode
from unteach.values.links import RecordLinks, links_of, thread_link
from unteach.values.owners import ids_in_item, ids_in_thread
from unteach.values.packed import unwrapped
from unteach.values.removed import Removed

CHECKPOINT_COLUMNS = {"thread_id", "checkpoint_ns", "type"}
STORE_COLUMNS = {"prefix", "key", "value"}
_READABLE = (None, "msgpack", "json", "null", "empty", "bytes", "bytearray", "pickle")
_LATEST_VERSIONS = {"checkpoint_migrations": 9, "store_migrations": 4, "vector_migrations": 2}


def check_version(database: Database, table: Table) -> None:
    if (latest := _LATEST_VERSIONS.get(table.name.rpartition(".")[2])) is not None and "v" in table.places:
        found = max((row[table.places["v"]] for row in database.rows(table)), default=0)
        if found > latest:
            raise UnreadableError(f"has schema version {found} in {table.name}, and Unteach supports up to {latest}")


def _channels(record: dict[str, Any]) -> dict[str, Any]:
    """The channel values of a write that may give an owner, or of a checkpoint: a run may be saved with no writes."""
    if fields.owner_rank(record.get("channel")) and record["type"] == "msgpack":
        return {record["channel"]: decode(record.get("value") or record["blob"]).value}
    checkpoint = record.get("checkpoint") if record["type"] in _READABLE else None
    with suppress(UnreadableError):  # the scan meets the same fault, and names the row
        checkpoint = decode(checkpoint).value if isinstance(checkpoint, bytes) else checkpoint
    checkpoint = loaded(checkpoint) if isinstance(checkpoint, str) else checkpoint
    values = checkpoint.get("channel_values") if isinstance(checkpoint, dict) else None
    return values if isinstance(values, dict) else {}


def _texts_in(value: Any) -> Iterator[str]:
    """The texts of a state, without its ids and names of channels."""
    if isinstance(value := unwrapped(value), dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif isinstance(value, str) and " " in value:
        yield value


class LangGraphCheckpoints(TableRows):
    """LangGraph's checkpoints. They form a chain, so in another person's thread they are only edited."""

    library = "LangGraph checkpointer"
    is_a_chain = True

    @property
    def repeats_history(self) -> bool:  # type: ignore[override]
        return "task_id" not in self.table.places

    def key_ids(self, row: Row) -> Sequence[str]:
        return ids_in_thread(row[self.table.places["thread_id"]])

    def links(self, row: Row) -> RecordLinks:
        """A thread's user is in its metadata or its state."""
        record = self.table.record(row)
        found = links_of(loaded(record.get("metadata")))
        if not found.owners:
            found = links_of({name: value for name, value in _channels(record).items() if fields.owner_rank(name)})
        return RecordLinks(found.owners, found.served, threads=(thread_link("thread", str(record["thread_id"])),))

    def order(self, row: Row, number: int) -> Any:
        """LangGraph writes from several threads, so its rows are not in order, while their keys are."""
        key = self.table.cells(row, self.table.primary)
        return tuple(f"{cell:020}" if isinstance(cell, int) else str(cell) for cell in key)

    def must_read(self, rows: Sequence[Row], wanted: RecordFilter) -> set[int]:
        kind, channel = self.table.places["type"], self.table.places.get("channel")
        unreadable = {at for at, row in enumerate(rows) if row[kind] not in _READABLE}
        picked = super().must_read(rows, wanted) | unreadable
        if channel is not None and wanted.names:
            owner_writes = (at for at, row in enumerate(rows) if fields.owner_rank(row[channel]))
            picked |= {at for at in owner_writes if wanted.names.owning_record(self.links(rows[at]))}
        return picked

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        return {}

    def holds_messages(self, entry: Entry) -> bool:
        return True

    def excerpt(self, entry: Entry) -> str:
        """The text of the messages, which a thread's first checkpoints do not hold yet."""
        with suppress(UnreadableError):
            cells = (entry.value.get(name) for name in ("checkpoint", "value", "blob"))
            values = (decode(cell).value if isinstance(cell, bytes) else cell for cell in cells if cell)
            return " ".join(said for value in values for said in _texts_in(value))
        return ""

    def where(self, entry: Entry) -> str:
        return f"{super().where(entry)}, thread {self.shown(entry.value['thread_id'])}"

    def cut_cells(self, entry: Entry, record: dict[str, Any], eraser: RecordEraser) -> Any:
        new = self._cut_record(record, eraser)
        if new == record:
            return record
        return new | {"type": "empty"} if "blob" in new and new["blob"] in (None, b"") else new

    def _cut_record(self, record: dict[str, Any], eraser: RecordEraser) -> dict[str, Any]:
        if record["type"] not in _READABLE:
            raise UnreadableError(f"is serialised as {record['type']!r}, which cannot be decoded")
        if "checkpoint" in record:
            return record | {name: self._cut_state(record[name], eraser) for name in ("checkpoint", "metadata")}
        name = "value" if "value" in record else "blob"
        if record[name] is None:
            return record
        if record["type"] == "pickle" and eraser.value(record[name]) is not record[name]:
            raise UnreadableError("names the subject and is pickled, so it cannot be edited")
        return record | {name: self._cut_state(record[name], eraser, record["channel"], "task_id" in record)}

    def _cut_state(self, cell: Any, eraser: RecordEraser, channel: str = "", is_a_write: bool = False) -> Any:
        if not cell:
            return cell
        value, encode = decode(cell) if isinstance(cell, bytes) else (cell, str)
        text = value if isinstance(value, str) and value.startswith("{") and not channel else None
        value = value if text is None else json_text.parse(text)
        # Some channels rebuild their list from the writes, so a lone removed message must leave no empty one.
        is_lone = is_a_write and isinstance(inner := unwrapped(value), dict) and fields.is_message(inner)
        state = {channel: [value] if is_lone else value} if channel else value
        if not isinstance(state, dict):
            raise UnreadableError("is not a checkpoint that can be decoded")
        new = cut_channels(state, eraser)
        if new is state:
            return cell
        if encode is None:
            raise UnreadableError("names the subject and is pickled, so it cannot be edited")
        if is_lone and new.get(channel):
            return encode(new[channel][0])
        return encode(json_text.write_like(new, text) if text else new.get(channel) if channel else new)


class LangGraphItems(TableRows):
    """The items of LangGraph's long-term store, whose namespace may give their owner."""

    library = "LangGraph store"

    def key_ids(self, row: Row) -> Sequence[str]:
        prefix, key = self.table.cells(row, ("prefix", "key"))
        return ids_in_item(str(prefix).split("."), key)

    def links(self, row: Row) -> RecordLinks:
        prefix, key, value = self.table.cells(row, ("prefix", "key", "value"))
        own = links_of(loaded(value))
        return replace(own, owners=own.owners or owners_by_key(str(prefix).split(".")), id=f"{prefix}/{key}")

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        value = loaded(entry.value["value"])
        return value if isinstance(value, dict) else {}

    def cut_cells(self, entry: Entry, record: dict[str, Any], eraser: RecordEraser) -> Any:
        if eraser.mentions(record["prefix"]) or eraser.mentions(record["key"]):
            return Removed({}, is_theirs=True)
        if (new := eraser.value(record["value"])) is record["value"]:
            return record
        return Removed({}) if isinstance(new, Removed) else record | {"value": new}

    def text_to_embed(self, record: dict[str, Any], vector_row: dict[str, Any]) -> str | None:
        path, value = vector_row["field_name"], loaded(record["value"])
        try:
            found = value if path == "$" else reduce(lambda item, name: item[name], path.split("."), value)
        except (LookupError, TypeError):
            return None
        return (found if isinstance(found, str) else json.dumps(found, sort_keys=True, ensure_ascii=False)) or None
