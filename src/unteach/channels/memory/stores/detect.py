"""The registry of built-in stores, and the opening of a path or a URL by it."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from unteach.agent.description import Agent, Memory
from unteach.agent.python_tools import import_object
from unteach.channels.memory.embedding import CachingEmbedder
from unteach.channels.memory.store_scan import StoreScan
from unteach.channels.memory.stores.backend import StoreBackend, name_of
from unteach.channels.memory.stores.chroma import CHROMA_FILE, is_segment
from unteach.channels.memory.stores.custom import Store, StoreAdapter
from unteach.channels.memory.stores.files.names import container_in
from unteach.channels.memory.stores.folder import FolderStore
from unteach.channels.memory.stores.sqlite_files import SIDE_FILES
from unteach.core.errors import BadInputError, require_extras
from unteach.core.paths import expanded
from unteach.values.search import SubjectSearch

_HISTORIES = (".git", ".hg", ".svn")
_PACKAGE = "unteach.channels.memory.stores"
_resolved = cache(resolve_name)


class StoreType(NamedTuple):
    """One kind of built-in store. The package's docstring says what its class must provide."""

    name: str
    reference: str
    """Its class, as `module:Class`. The module is imported only when it is needed."""
    schemes: tuple[str, ...] = ()
    """Those of its URLs. A type with none is a file, which its class `recognises`."""
    extra: str = ""
    """The optional part of the installation that it needs."""


STORE_TYPES = [
    StoreType("PostgreSQL", f"{_PACKAGE}.postgres:PostgresStore", ("postgresql", "postgres"), extra="postgres"),
    StoreType("Chroma", f"{_PACKAGE}.chroma:ChromaStore"),
    StoreType("Qdrant", f"{_PACKAGE}.qdrant:QdrantStore"),
    StoreType("SQLite", f"{_PACKAGE}.sqlite:SqliteStore"),
]
"""The registry. The first type that fits is used, so Chroma and Qdrant, whose files are SQLite's, come before it."""


def open_stores(memory: Memory, home: Path) -> list[StoreBackend]:
    """A folder gives one store for each database in it, and one for all its other files."""
    embedding = CachingEmbedder(memory.embedder)
    if memory.embedder:
        _ = embedding.function  # a bad one is bad input, and is caught before anything changes

    def opened(kind: StoreType, location: str, label: str) -> StoreBackend:
        if issubclass(store_class := _class_of(kind), StoreBackend):
            return store_class(location, label, embedding, memory.skip, memory.links)  # type: ignore[no-any-return]
        return StoreAdapter(location, label, store=store_class(location), kind=kind.name, is_a_file=not kind.schemes)

    if memory.url:
        return [opened(_type_of_url(memory.url, memory.describe()), memory.url, memory.describe())]
    if memory.path is None:
        return [_users_own(memory)]
    path = expanded(memory.path)
    if not path.exists():
        raise BadInputError(f"The memory store {path} does not exist.")
    if not path.is_dir():
        kind = _type_of_file(path)
        return [opened(kind, str(path), str(path)) if kind else FolderStore(str(path), str(path), embedding)]

    def walk(scan: StoreScan) -> list[Path]:
        files = files_under(path, home, memory.skip, scan)
        return [file for file in files if file.is_symlink() or not is_database(file)]

    files = (file for file in files_under(path, home, memory.skip, StoreScan("")) if not file.is_symlink())
    databases = [opened(kind, str(file), str(file)) for file in files if (kind := _type_of_file(file))]
    return [*databases, FolderStore(str(path), str(path), embedding, memory.skip, walk=walk)]


def _class_of(kind: StoreType) -> Any:
    if kind.extra:
        require_extras(kind.name, kind.extra)
    return _resolved(kind.reference)


def _type_of_url(url: str, label: str) -> StoreType:
    scheme = url.partition("://")[0].partition("+")[0].lower()  # SQLAlchemy adds a driver: `postgresql+psycopg`
    if found := next((kind for kind in STORE_TYPES if scheme in kind.schemes), None):
        return found
    known = " or ".join(f"{kind.schemes[0]}://" for kind in STORE_TYPES if kind.schemes)
    raise BadInputError(f"Unteach cannot open {label}. A store's URL must begin with {known}. Otherwise give a path.")


def _type_of_file(path: Path) -> StoreType | None:
    return next((kind for kind in STORE_TYPES if not kind.schemes and _class_of(kind).recognises(path)), None)


def open_memory(agent: Agent, home: Path) -> list[StoreBackend]:
    return list({name_of(store): store for memory in agent.memory for store in open_stores(memory, home)}.values())


def sent_to_embedders(agent: Agent) -> list[str]:
    """The plan's warnings about text that will be sent to an embedding server."""
    return [
        f"What is left of each edited record in {memory.describe()} is sent to {memory.embedder.url} to be embedded."
        for memory in agent.memory
        if memory.embedder and memory.embedder.url
    ]


def named_after_a_subject(memory: Memory, stores: Sequence[StoreBackend], search: SubjectSearch) -> Iterator[str]:
    """Warns of each store that is named after a subject. A whole store is never deleted for its name."""
    if memory.path is not None:
        root = expanded(memory.path).absolute()
        inner = (store.path.absolute() for store in stores if isinstance(store.place, Path))
        for path in dict.fromkeys([root, *inner]):
            if container_in(root.parent, path, search):
                yield f"{path} is named after the subject. If all of it is theirs, delete it; if not, rename it."


def open_instructions(agent: Agent) -> list[FolderStore]:
    if (path := agent.instructions) is None:
        return []
    agent.read_instructions()  # one that cannot be read is bad input
    return [FolderStore(str(path), str(path), is_prompt=True)]


def is_database(path: Path) -> bool:
    """Whether a file is a store by itself, and not one of a folder's plain files."""
    return _type_of_file(path) is not None


def files_under(
    root: Path, home: Path, skip: Sequence[str], scan: StoreScan, folder: Path | None = None
) -> Iterator[Path]:
    """The files in a folder, but for databases' side files. Links are not followed: the user did not name them."""
    folder = folder or root
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        scan.failures.append(f"{folder.relative_to(root)} cannot be read: {error.strerror}.")
        return
    names = {entry.name for entry in entries}
    for entry in entries:
        name = entry.relative_to(root)
        is_side_file = entry.name.endswith(SIDE_FILES) and entry.name.rpartition("-")[0] in names
        if is_side_file or entry.name == ".DS_Store" or any(map(name.match, skip)):
            continue
        if entry.is_symlink():
            if entry.exists() and not entry.resolve().is_relative_to(root.resolve()):
                scan.unchecked.append(f"{name} is a link to somewhere else. Give its target as a store too.")
            else:
                yield entry
        elif entry.name in _HISTORIES:
            scan.unchecked.append(f"{name} keeps earlier versions of the files. Rewrite its history, then skip it.")
        elif entry.is_dir() and entry.resolve() != home.resolve() and not (CHROMA_FILE in names and is_segment(entry)):
            yield from files_under(root, home, skip, scan, entry)
        elif entry.is_file():
            yield entry


def _users_own(memory: Memory) -> StoreBackend:
    store = import_object(memory.python, memory.folder, "store") if memory.python else memory.store
    if isinstance(store, type) or (callable(store) and not isinstance(store, Store)):
        store = store()
    if not isinstance(store, Store):
        raise BadInputError(f"The custom store {memory.describe()} needs the methods records, change and purge.")
    return StoreAdapter("", memory.describe(), store=store)
