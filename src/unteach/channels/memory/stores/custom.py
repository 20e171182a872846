"""`Store`, the public protocol of three methods, and the adapter that makes a `StoreBackend` of one."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from unteach.channels.memory.store_scan import ScanContext, StoreScan
from unteach.channels.memory.stores.backend import StoreBackend, Visit, name_of
from unteach.channels.memory.stores.raw import chunks_of, search_bytes
from unteach.channels.memory.stores.sqlite_files import SIDE_FILES
from unteach.channels.memory.tables.erasure import changes_for, erase_tables
from unteach.channels.memory.tables.libraries import collections_of
from unteach.channels.memory.tables.schema import Changes, Column, Key, Row, Table
from unteach.core.errors import UnreadableError

_COLUMNS = Column("id", nullable=False), Column("owner"), Column("value", nullable=False, kind="json")
_TABLE = Table("records", _COLUMNS, ("id",), ("id",))


class StoreRecord(NamedTuple):
    """One record of a `Store`."""

    id: str | int
    value: Any
    """Text, or JSON values."""
    owner: str | None = None


@runtime_checkable
class Store(Protocol):
    """A memory store of your own. Unteach decides what to erase, and checks the result through `records`."""

    def records(self) -> Iterable[StoreRecord]:
        """Every record, not one page of them."""

    def change(self, delete: Sequence[str | int], replace: Mapping[str | int, Any]) -> None:
        """Deletes and rewrites records, with whatever was derived from them, in one transaction if possible."""

    def purge(self) -> None:
        """Removes what deleting leaves behind. Raises if it cannot."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StoreAdapter(StoreBackend):
    """Shows a `Store` to the planner as a database with one table."""

    store: Store
    kind: str = "your own store"
    is_a_file: bool = False
    tables: Sequence[Table] = (_TABLE,)

    def rows(self, table: Table) -> Iterator[Row]:
        with _explained("be read"):
            for record in self.store.records():
                yield record.id, record.owner, json.dumps(record.value, ensure_ascii=False)

    def change(self, changes: Changes) -> Mapping[Table, set[Key]]:
        rows = changes[_TABLE]
        # An owner who is only named, and not the subject, has no field of its own to be taken out of.
        replace = {
            key: json.loads(change.values["value"])
            for (key,), change in rows.items()
            if change.values and "value" in change.values
        }
        with _explained("be changed"):
            self.store.change([key for (key,) in rows if key not in replace], replace)
        return {_TABLE: {(key,) for key in replace}}

    def read(self, context: ScanContext, scan: StoreScan, visit: Visit) -> None:
        scan.could_hold_vectors = True
        visit(collections_of(name_of(self), self.kind, self, context, scan))

    def check(self, context: ScanContext, scan: StoreScan) -> None:
        scan.limits.append("Any data that the store holds but does not return from its records() method.")
        if self.is_a_file:  # it may be a SQLite file, and a folder's walk leaves out the side files of those
            files = (Path(f"{self.path}{suffix}") for suffix in ("", *SIDE_FILES))
            search_bytes(context.search, ((each.name, chunks_of(each)) for each in files if each.exists()), scan)

    def erase(self, context: ScanContext, scan: StoreScan) -> None:
        erase_tables(self, changes_for(scan, self.embedding))
        with _explained("be purged"):
            self.store.purge()


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - the user's code may raise anything, and may quote a record
        raise UnreadableError(f"could not {what}: it raised {type(error).__name__}") from None
