"""Tells what kind of store a path or a URL is. A folder may hold several."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from unteach.agent.description import Agent, Memory
from unteach.agent.imports import import_object
from unteach.channels.memory.embedding import Embedding
from unteach.channels.memory.store_scan import StoreBackend, StoreScan, name_of
from unteach.channels.memory.stores import custom
from unteach.channels.memory.stores.chroma import CHROMA_FILE, ChromaStore, is_segment
from unteach.channels.memory.stores.files.names import container_in
from unteach.channels.memory.stores.folder import FolderStore
from unteach.channels.memory.stores.qdrant import QdrantStore, is_qdrant_collection
from unteach.channels.memory.stores.sqlite import SqliteStore
from unteach.channels.memory.stores.sqlite_files import SIDE_FILES, is_sqlite
from unteach.core.errors import BadInputError, require_extras
from unteach.core.paths import expanded
from unteach.values.search import Search

_DATABASES = (".db", ".sqlite", ".sqlite3", ".db3")
_TEXT = (".md", ".txt", ".json", ".jsonl", ".csv")
_HISTORIES = (".git", ".hg", ".svn")


def open_stores(memory: Memory, home: Path) -> list[StoreBackend]:
    embedding = Embedding(memory.embedder)
    if memory.embedder:
        _ = embedding.function  # a bad one is bad input, and is caught before anything changes
    if memory.url:
        return [_postgres(memory, embedding)]
    if memory.path is None:
        return [_custom(memory)]
    path = expanded(memory.path)
    if not path.exists():
        raise BadInputError(f"The memory store {path} does not exist.")
    if not path.is_dir():
        return [
            _database(path, embedding, memory)
            if is_database(path)
            else FolderStore(path, lambda _: [path.resolve()], embedding)
        ]

    def walk(survey: StoreScan) -> list[Path]:
        return [
            file for file in files_under(path, home, memory.skip, survey) if file.is_symlink() or not is_database(file)
        ]

    found = list(files_under(path, home, memory.skip, StoreScan("")))
    databases = [_database(file, embedding, memory) for file in found if not file.is_symlink() and is_database(file)]
    return [*databases, FolderStore(path, walk, embedding, skip=memory.skip)]


def open_memory(agent: Agent, home: Path) -> list[StoreBackend]:
    return list({name_of(store): store for memory in agent.memory for store in open_stores(memory, home)}.values())


def sent_to_embedders(agent: Agent) -> list[str]:
    """The plan's warnings."""
    return [
        f"What is left of each edited record in {memory.describe()} is sent to {memory.embedder.url} to be embedded."
        for memory in agent.memory
        if memory.embedder and memory.embedder.url
    ]


def named_after_a_subject(memory: Memory, stores: Sequence[StoreBackend], search: Search) -> Iterator[str]:
    """A whole store is never deleted for its name alone, but what it holds may well be theirs."""
    if memory.path is not None:
        root = expanded(memory.path).absolute()
        inner = (store.path.absolute() for store in stores if isinstance(store, SqliteStore))
        for path in dict.fromkeys([root, *inner]):
            if container_in(root.parent, path, search):
                yield f"{path} is named after the subject. If all of it is theirs, delete it; if not, rename it."


def open_instructions(agent: Agent) -> list[FolderStore]:
    if (path := agent.instructions) is None:
        return []
    agent.read_instructions()  # one that cannot be read is bad input
    return [FolderStore(path, lambda _: [path.resolve()], is_prompt=True)]


def is_database(path: Path) -> bool:
    """By name too, so that a corrupt one is reported as that."""
    suffix = path.suffix.lower()
    return suffix in _DATABASES or (suffix not in _TEXT and os.access(path, os.R_OK) and is_sqlite(path))


def files_under(
    root: Path, home: Path, skip: Sequence[str], survey: StoreScan, folder: Path | None = None
) -> Iterator[Path]:
    """Without a database's side files, and without following links, whose targets the user did not name."""
    folder = folder or root
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        survey.left.append(f"{folder.relative_to(root)} cannot be read: {error.strerror}.")
        return
    names = {entry.name for entry in entries}
    for entry in entries:
        name = entry.relative_to(root)
        is_side_file = entry.name.endswith(SIDE_FILES) and entry.name.rpartition("-")[0] in names
        if is_side_file or entry.name == ".DS_Store" or any(map(name.match, skip)):
            continue
        if entry.is_symlink():
            if entry.exists() and not entry.resolve().is_relative_to(root.resolve()):
                survey.unchecked.append(f"{name} is a link to somewhere else. Give its target as a store too.")
            else:
                yield entry
        elif entry.name in _HISTORIES:
            survey.unchecked.append(f"{name} keeps earlier versions of the files. Rewrite its history, then skip it.")
        elif entry.is_dir() and entry.resolve() != home.resolve() and not (CHROMA_FILE in names and is_segment(entry)):
            yield from files_under(root, home, skip, survey, entry)
        elif entry.is_file():
            yield entry


def _database(path: Path, embedding: Embedding, memory: Memory) -> SqliteStore:
    kind = ChromaStore if path.name == CHROMA_FILE else QdrantStore if is_qdrant_collection(path) else SqliteStore
    return kind(path, embedding, memory.skip, memory.links)


def _postgres(memory: Memory, embedding: Embedding) -> StoreBackend:
    assert memory.url is not None
    if not memory.url.lower().startswith("postgres"):
        raise BadInputError(
            f"{memory.describe()} is not a kind of store that Unteach knows. A URL must be postgresql://."
        )
    require_extras("PostgreSQL", "postgres")
    from unteach.channels.memory.stores.postgres import PostgresStore

    return PostgresStore(memory.url, memory.describe(), embedding, memory.skip, memory.links)


def _custom(memory: Memory) -> StoreBackend:
    store = import_object(memory.python, memory.folder, "store") if memory.python else memory.store
    if isinstance(store, type) or (callable(store) and not isinstance(store, custom.Store)):
        store = store()
    if not isinstance(store, custom.Store):
        raise BadInputError(f"The store {memory.describe()} needs the methods records, change and purge.")
    return custom.CustomStore(store, memory.describe())
