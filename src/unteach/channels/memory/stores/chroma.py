"""A Chroma folder.

Chroma only marks a deleted vector, and keeps its text in a queue. So each collection gets a new, empty vector segment
and a queue of its surviving vectors, in the same transaction as the deletes. Chroma builds the index from that queue
when it next opens the collection, and the old index folder is removed.
"""

import json
import re
import shutil
import sqlite3
import struct
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations, groupby
from pathlib import Path
from typing import Any, NamedTuple

from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.stores.chroma_vectors import ADD, ChromaVectors
from unteach.channels.memory.stores.locks import identity, open_files, wait_until
from unteach.channels.memory.stores.sqlite import SqliteDatabase, SqliteStore
from unteach.channels.memory.tables.schema import Changes, Column, Key, Row, RowChange, Table
from unteach.core.errors import UnreadableError
from unteach.values.links import owners_of
from unteach.values.owners import is_count
from unteach.values.search import SubjectSearch

CHROMA_FILE = "chroma.sqlite3"
_VERSIONS = {"embeddings_queue": (2, 2), "metadb": (4, 6), "sysdb": (9, 10)}
_SEGMENT = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SEGMENT_FILES = ("header.bin", "data_level0.bin", "length.bin", "link_lists.bin", "index_metadata.pickle")
_DOCUMENT = "chroma:document"
_VALUE_COLUMNS = "string_value, int_value, float_value, bool_value"
_COLUMNS = (
    Column("rowid", kind="locator"),
    Column("id", nullable=False),
    Column("document", nullable=False),
    Column("metadata", nullable=False, kind="json"),
    Column("collection", nullable=False, kind="container"),
    Column("embedding", nullable=False, kind="vector"),
)
_FAR_AWAY = 1e6


def is_segment(folder: Path) -> bool:
    """Whether a folder is one of Chroma's vector indexes. Other programs also name folders by UUID."""
    is_named_so = folder.is_dir() and bool(_SEGMENT.fullmatch(folder.name))
    return is_named_so and all(file.name in _SEGMENT_FILES for file in folder.iterdir())


class ChromaCollection(NamedTuple):
    """One collection, as Chroma's system tables describe it."""

    id: str
    name: str
    dimension: int | None
    records_segment: str
    vector_segment: str
    settings: str
    containers: tuple[str, ...]
    """The names of its tenant, its database and itself. Each may be one user's."""


class ChromaDatabase(SqliteDatabase):
    """Shows each collection as a table, beside the table of the collections' own metadata."""

    def __init__(self, connection: sqlite3.Connection, folder: Path, skip: Sequence[str]) -> None:
        super().__init__(connection, skip, {})
        self._folder = folder
        for part, version in connection.execute("SELECT dir, max(version) FROM migrations GROUP BY dir"):
            oldest, newest = _VERSIONS.get(part, (0, 0))
            if not oldest <= version <= newest:
                known = f"Unteach supports {oldest} to {newest}"
                raise UnreadableError(f"has Chroma's schema version {version} for {part}, and {known}")
        listed = connection.execute("""
            SELECT c.id, c.name, c.dimension, m.id, v.id, d.tenant_id, d.name, c.* FROM collections c
            LEFT JOIN databases d ON d.id = c.database_id
            JOIN segments m ON m.collection = c.id AND m.scope = 'METADATA'
            JOIN segments v ON v.collection = c.id AND v.scope = 'VECTOR' ORDER BY c.id""").fetchall()
        names = [row[1] for row in listed]
        self.collections = {
            row[1] if names.count(row[1]) == 1 else f"{row[1]} ({row[0]})": ChromaCollection._make(
                [*row[:5], str(row[7:]), tuple(filter(None, (*row[5:7], row[1])))]
            )
            for row in listed
        }
        if any(each.rpartition(".")[0] in names and each not in names for each in skip):
            raise UnreadableError("is a Chroma store, of which `skip` can name only whole collections")
        self._skipped = {each.id for name, each in self.collections.items() if name in skip or each.name in skip}
        self._has_arrays = "table embedding_metadata_array" in self.schema.definitions
        self._metadata_tables = ["embedding_metadata", *(["embedding_metadata_array"] if self._has_arrays else [])]
        own = [replace(table, references=()) for table in self.tables if table.name == "collection_metadata"]
        self.tables = [*(Table(name, _COLUMNS, ("rowid",), ("id",)) for name in self.in_reach), *own]
        self._new_vectors: dict[int, bytes] = {}

    @property
    def in_reach(self) -> dict[str, ChromaCollection]:
        """The collections not skipped. A skipped one's index is rebuilt too, since all share one queue."""
        return {name: each for name, each in self.collections.items() if each.id not in self._skipped}

    def rows(self, table: Table) -> Iterable[Row]:
        if table.columns is _COLUMNS:
            return self._records(self.collections[table.name])
        return (row for row in super().rows(table) if row[table.places["collection_id"]] not in self._skipped)

    def owners_of(self, collection: ChromaCollection) -> list[str]:
        query = "SELECT key, coalesce(str_value, int_value) FROM collection_metadata WHERE collection_id = ?"
        return owners_of(dict(self.connection.execute(query, [collection.id])))

    def _records(self, collection: ChromaCollection) -> Iterator[Row]:
        arrays: dict[int, dict[str, list[Any]]] = {}
        query = f"SELECT id, key, {_VALUE_COLUMNS} FROM embedding_metadata_array ORDER BY rowid"
        for rowid, key, *cells in self.select(query) if self._has_arrays else ():
            arrays.setdefault(rowid, {}).setdefault(key, []).append(_value(cells))
        cells_of = self.select(
            f"SELECT e.id, embedding_id, key, {_VALUE_COLUMNS} FROM embeddings e "
            "LEFT JOIN embedding_metadata m USING (id) WHERE +segment_id = ? ORDER BY e.id, key",
            collection.records_segment,
        )
        stand_in = bytes(4 * (collection.dimension or 0))
        for (rowid, name), group in groupby(cells_of, lambda row: row[:2]):
            metadata = {row[2]: _value(row[3:]) for row in group if row[2] is not None} | arrays.get(rowid, {})
            document = metadata.pop(_DOCUMENT, None)
            yield rowid, name, document, json.dumps(metadata, ensure_ascii=False), collection.containers, stand_in

    def change(self, changes: Changes) -> Mapping[Table, set[Key]]:
        edited = dict(super().change({table: rows for table, rows in changes.items() if table.columns is not _COLUMNS}))
        for table, rows in changes.items():
            if table.columns is _COLUMNS:
                edited[table] = {key for key, change in rows.items() if change.values is not None}
                for (rowid,), change in rows.items():
                    self._rewrite(table, rowid, change)
        return edited

    def _rewrite(self, table: Table, rowid: int, change: RowChange) -> None:
        execute = self.connection.execute
        for name in self._metadata_tables:
            execute(f"DELETE FROM {name} WHERE id = ?", [rowid])
        execute("DELETE FROM embedding_fulltext_search WHERE rowid = ?", [rowid])
        if change.values is None:
            execute("DELETE FROM embeddings WHERE id = ?", [rowid])
            return
        record = table.record(change.row) | change.values
        for key, value in (json.loads(record["metadata"]) | {_DOCUMENT: record["document"]}).items():
            name = "embedding_metadata_array" if isinstance(value, list) else "embedding_metadata"
            for item in value if isinstance(value, list) else [] if value is None else [value]:
                cells = [item if type(item) is kind else None for kind in (str, int, float, bool)]
                insert = f"INSERT INTO {name} (id, key, {_VALUE_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
                execute(insert, [rowid, key, *cells])
        if (document := record["document"]) is not None:
            execute("INSERT INTO embedding_fulltext_search (rowid, string_value) VALUES (?, ?)", [rowid, document])
        if "embedding" in record:
            self._new_vectors[rowid] = record["embedding"]

    def drop(self, collection: ChromaCollection) -> None:
        id_columns = {"collection_metadata": "collection_id", "segments": "collection", "collections": "id"}
        for table, column in id_columns.items():
            self.connection.execute(f"DELETE FROM {table} WHERE {column} = ?", [collection.id])
        self.collections = {name: each for name, each in self.collections.items() if each is not collection}

    def unused_names(self) -> list[str]:
        """The names of the databases and tenants that hold no collection."""
        names = {name for (name,) in self.connection.execute("SELECT name FROM databases UNION SELECT id FROM tenants")}
        return sorted(names.difference(*(each.containers[:-1] for each in self.collections.values())))

    def drop_empty_containers(self, is_theirs: Callable[[str], object]) -> None:
        execute = self.connection.execute
        empty = "SELECT id, tenant_id, name FROM databases WHERE id NOT IN (SELECT database_id FROM collections)"
        for database, tenant, name in execute(empty).fetchall():
            if is_theirs(tenant) or is_theirs(name):
                execute("DELETE FROM databases WHERE id = ?", [database])
        for (tenant,) in execute("SELECT id FROM tenants WHERE id NOT IN (SELECT tenant_id FROM databases)").fetchall():
            if is_theirs(tenant):
                execute("DELETE FROM tenants WHERE id = ?", [tenant])

    def forget_keys(self, names_a_subject: Callable[[str], object]) -> None:
        """Removes metadata keys from each collection's schema, which lists every key it has ever seen."""
        if "schema_str" in self.schema.definitions["table collections"]:
            for collection, text in self.connection.execute("SELECT id, schema_str FROM collections").fetchall():
                schema = json.loads(text or "{}")
                if collection not in self._skipped and (
                    removed := list(filter(names_a_subject, schema.get("keys", ())))
                ):
                    schema["keys"] = {key: value for key, value in schema["keys"].items() if key not in removed}
                    update = "UPDATE collections SET schema_str = ? WHERE id = ?"
                    self.connection.execute(update, [json.dumps(schema), collection])

    def requeue(self) -> None:
        execute = self.connection.execute
        done = dict(execute("SELECT segment_id, seq_id FROM max_seq_id"))
        (old_end,) = execute("SELECT coalesce(max(seq_id), 0) FROM embeddings_queue").fetchone()
        execute("DELETE FROM max_seq_id")
        position = max(old_end, 0, *map(_number, done.values()))
        for collection in self.collections.values():
            vectors, topic = self._vectors(collection, done), f"persistent://default/default/{collection.id}"
            start, query = position, "SELECT id, embedding_id FROM embeddings WHERE segment_id = ? ORDER BY id"
            for rowid, name in execute(query, [collection.records_segment]).fetchall():
                position += 1
                vector = self._new_vectors.get(rowid) or vectors[name]
                if rowid in self._new_vectors and not any(vector) and not self._is(collection, "cosine|ip"):
                    vector = struct.pack("<f", _FAR_AWAY) + vector[4:]  # by distance, zero is near to everything
                execute(
                    "INSERT INTO embeddings_queue (seq_id, operation, topic, id, vector, encoding) "
                    "VALUES (?, ?, ?, ?, ?, 'FLOAT32')",
                    [position, ADD, topic, name, vector],
                )
            if position > start:
                execute("INSERT INTO max_seq_id VALUES (?, ?)", [collection.records_segment, position])
            new_and_old = [str(uuid.uuid4()), collection.vector_segment]
            execute("UPDATE segments SET id = ? WHERE id = ?", new_and_old)
            execute("UPDATE segment_metadata SET segment_id = ? WHERE segment_id = ?", new_and_old)
        execute("DELETE FROM embeddings_queue WHERE seq_id <= ?", [old_end])
        self._drop_orphans()

    def _vectors(self, collection: ChromaCollection, done: Mapping[str, Any]) -> ChromaVectors:
        query = "SELECT operation, id, vector FROM embeddings_queue WHERE topic LIKE ? AND seq_id > ? ORDER BY seq_id"
        records, vectors = (
            self.connection.execute(query, [f"%/{collection.id}", _number(done.get(segment, 0))])
            for segment in (collection.records_segment, collection.vector_segment)
        )
        if records.fetchone():
            raise UnreadableError("has writes that Chroma has not yet applied. Open each collection once in Chroma")
        return ChromaVectors(
            self._folder / collection.vector_segment, vectors, normalised=self._is(collection, "cosine")
        )

    def _is(self, collection: ChromaCollection, space: str) -> bool:
        query = "SELECT str_value FROM collection_metadata WHERE collection_id = ? AND key = 'hnsw:space'"
        stated = re.search(r'"space": ?"(\w+)"', collection.settings)
        found = stated[1] if stated else (self.connection.execute(query, [collection.id]).fetchone() or ["l2"])[0]
        return found in space.split("|")

    def _drop_orphans(self) -> None:
        """Some versions of Chroma leave the rows of a deleted collection."""
        execute = self.connection.execute
        execute("DELETE FROM embeddings WHERE segment_id NOT IN (SELECT id FROM segments)")
        for name in self._metadata_tables:
            execute(f"DELETE FROM {name} WHERE id NOT IN (SELECT id FROM embeddings)")
        execute("DELETE FROM embedding_fulltext_search WHERE rowid NOT IN (SELECT id FROM embeddings)")


def _value(cells: Any) -> Any:
    return bool(cells[3]) if cells[3] is not None else next((cell for cell in cells if cell is not None), None)


def _number(position: int | bytes) -> int:
    return int.from_bytes(position) if isinstance(position, bytes) else position


def _hints_at_a_subject(name: str, search: SubjectSearch) -> bool:
    """Whether it holds a subject's name, or their id in any spelling, as in `tenant_U-17`."""
    words = re.findall(r"[^\W_]+", name)
    runs = {"".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2)}
    ids = [name, *(run for run in runs if not is_count(run))]
    return bool(search.owning(ids) or search.nearly_owning(ids) or search.find_sure(name))


class ChromaStore(SqliteStore):
    kind = "Chroma"

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.name == CHROMA_FILE

    def opened(self, connection: sqlite3.Connection) -> ChromaDatabase:
        return ChromaDatabase(connection, self.path.parent, self.skip)

    @contextmanager
    def held(self) -> Iterator[None]:
        if not wait_until(lambda: identity(self.path) not in open_files()):
            raise UnreadableError("is open in a program that keeps its index in memory. Stop that program first")
        yield

    def files(self) -> list[Path]:
        segments = filter(is_segment, self.path.parent.iterdir())
        return [*super().files(), *(file for folder in segments for file in folder.glob("*.pickle"))]

    def check_schema(self, database: SqliteDatabase, context: ScanContext, scan: StoreScan) -> None:
        assert isinstance(database, ChromaDatabase)
        search = context.search
        scan.notes.append("Chroma rebuilds its vector indexes when it next opens the store.")
        for collection in database.in_reach.values():
            if search.collection_of(collection.containers):
                continue
            if search.find_sure(collection.name):
                scan.failures.append(
                    f"The collection {collection.name} is named after the subject. Rename it, then rerun."
                )
            is_hinted = any(_hints_at_a_subject(space, search) for space in collection.containers[:-1])
            if is_hinted or search.owning(database.owners_of(collection)):  # others' records may be in it
                scan.unchecked.append(
                    f"The owner, database or tenant of the collection {collection.name} may be the subject. "
                    "Delete it if all its records are theirs, and otherwise move them."
                )
        scan.unchecked += [
            f"The empty database or tenant {name} may be named after the subject. Delete it if so."
            for name in database.unused_names()
            if _hints_at_a_subject(name, search) and not search.container_of(name)
        ]

    def finish(self, database: SqliteDatabase, context: ScanContext, changes: Changes) -> None:
        assert isinstance(database, ChromaDatabase)
        if identity(self.path) in open_files(others_only=True):
            raise UnreadableError("was opened by another program meanwhile, so nothing was changed")
        for collection in database.in_reach.values():
            if context.search.collection_of(collection.containers):
                database.drop(collection)
        database.drop_empty_containers(context.search.container_of)
        database.forget_keys(context.search.find_sure)
        database.requeue()

    def purge(self, database: SqliteDatabase) -> None:
        alive = {name for (name,) in database.connection.execute("SELECT id FROM segments")}
        for folder in filter(is_segment, list(self.path.parent.iterdir())):
            if folder.name not in alive:
                shutil.rmtree(folder)
        super().purge(database)
