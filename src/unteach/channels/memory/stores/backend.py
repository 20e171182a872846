"""`StoreBackend`, the base class of stores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from unteach.channels.memory.embedding import CachingEmbedder
from unteach.channels.memory.entries import Collection
from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.stores.locks import Place
from unteach.channels.memory.tables.schema import Relation

Visit = Callable[[Sequence[Collection]], None]


@dataclass(frozen=True, eq=False)
class StoreBackend(ABC):
    """The base class of stores. A store reads records and applies edits; the planner decides whose the records are."""

    location: str = field(repr=False)
    """A path, or a URL with its credentials."""
    label: str
    """The location as plans and reports show it, without credentials."""
    embedding: CachingEmbedder = field(default_factory=CachingEmbedder)
    skip: Sequence[str] = ()
    """Tables, columns or files that the user has ruled out."""
    links: Mapping[str, Relation] = field(default_factory=dict)
    """The user's own classification of foreign keys, by `table.column`."""

    @cached_property
    def path(self) -> Path:
        return Path(self.location)

    @property
    def place(self) -> Place:
        """What `holding` locks, so that only one run at a time uses the store."""
        return self.path if self.location and "://" not in self.location else None

    def stamp(self) -> object:
        """A value that differs once the store has changed. With None, the plan is made again before erasing."""
        return None

    def recover(self) -> None:  # noqa: B027 - a server recovers by itself
        """Finishes or undoes a write that was interrupted."""

    @abstractmethod
    def read(self, context: ScanContext, scan: StoreScan, visit: Visit) -> None:
        """Calls `visit` with the store's collections, again if the store changed meanwhile. Changes no byte."""

    @abstractmethod
    def check(self, context: ScanContext, scan: StoreScan) -> None:
        """Looks for the subjects outside the records: in the store's bytes, indexes and schema."""

    @abstractmethod
    def erase(self, context: ScanContext, scan: StoreScan) -> None:
        """Applies `scan.edits` and purges the store, so that a kill at any point loses nobody else's data.

        Raises `StoreChangedError` if a record is no longer as it was read.
        """


def name_of(store: StoreBackend) -> str:
    """The store's identity, which is the same from whatever folder a command is run."""
    return str(store.place.resolve()) if isinstance(store.place, Path) else store.label
