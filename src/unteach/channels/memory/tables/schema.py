"""Tables, rows and changes: all that erasure needs to know of a database."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol

from unteach.channels.memory.survey import Kind
from unteach.values.fields import OWNER_FIELDS, USER_FIELDS, is_vector_name, owner_fields, plain

Row = tuple[Any, ...]
Key = tuple[Any, ...]

_PEOPLE = {"user", "owner"}
_ALSO_USERS = {"username", "createdby", "authorid", "senderid"}


@dataclass(frozen=True)
class Column:
    name: str
    nullable: bool = True
    kind: Literal["value", "json", "vector", "terms", "locator", "container"] = "value"
    """`terms` is the row's own text index, and `container` names its collection. A `locator` is never searched."""
    is_unique: bool = False


@dataclass(frozen=True)
class Reference:
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    on_delete: Literal["cascade", "set null", "unstated"] = "unstated"


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    """What a change finds its row by."""
    primary: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()
    is_text_index: bool = False
    """A full-text table with its own copy of the text, which often mirrors another table."""

    @cached_property
    def places(self) -> dict[str, int]:
        return {column.name: place for place, column in enumerate(self.columns)}

    @cached_property
    def values(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns if column.kind in ("value", "json")}

    @cached_property
    def vectors(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "vector"]

    @cached_property
    def linking(self) -> set[str]:
        return {*self.primary, *(name for reference in self.references for name in reference.columns)}

    def cells(self, row: Row, names: Iterable[str]) -> tuple[Any, ...]:
        return tuple([row[self.places[name]] for name in names])

    def record(self, row: Row) -> dict[str, Any]:
        return {name: row[self.places[name]] for name in self.values}


@dataclass
class Change:
    kind: Kind
    row: Row
    subjects: frozenset[int]
    values: dict[str, Any] | None = None
    """The new cells of a row that stays."""
    rest: dict[str, Any] = field(default_factory=dict)
    """For a row to delete: its new cells, should other people's rows turn out to need it."""
    is_theirs: bool = False
    excerpt: str = ""
    embed: str | None = None
    """The text that the row's vectors must now stand for."""


Changes = dict[Table, dict[Key, Change]]


class Database(Protocol):
    @property
    def tables(self) -> Sequence[Table]: ...

    def rows(self, table: Table, *, in_order: bool = False) -> Iterable[Row]:
        """With `in_order`, as they were written, as far as that is known."""

    def change(self, changes: Changes) -> Mapping[Table, set[Key]]:
        """Gives the keys that the edited rows have afterwards."""


def column_named(name: str, *, nullable: bool, is_unique: bool) -> Column:
    return Column(name, nullable, "vector" if is_vector_name(name) else "value", is_unique)


def bare_name(table: str) -> str:
    """`app.Messages` is `message`."""
    name = plain(table.rpartition(".")[2])
    return (
        "person"
        if name == "people"
        else name.removesuffix("ies") + "y"
        if name.endswith("ies")
        else name.removesuffix("s")
    )


def with_implied_references(tables: Sequence[Table]) -> list[Table]:
    """Many schemas declare no foreign keys, and let `messages.thread_id` speak for itself."""
    parents = {
        (table.name.rpartition(".")[0], f"{bare_name(table.name)}id"): table
        for table in tables
        if len(table.primary) == 1 and plain(table.primary[0]) in ("id", f"{bare_name(table.name)}id")
    }

    def implied(table: Table) -> Iterable[Reference]:
        declared = {name for reference in table.references for name in reference.columns}
        for name in table.values.keys() - declared:
            if (parent := parents.get((table.name.rpartition(".")[0], plain(name)))) and parent is not table:
                yield Reference((name,), parent.name, parent.primary)

    return [replace(table, references=(*table.references, *implied(table))) for table in tables]


def owner_columns(table: Table, tables: Sequence[Table]) -> list[str]:
    """Where a database has users, a customer 17 or a patient 17 is somebody other than user 17."""
    has_users = any(
        bare_name(each.name) in _PEOPLE or USER_FIELDS.intersection(map(plain, each.values)) for each in tables
    )
    counted = USER_FIELDS if has_users else OWNER_FIELDS
    pointing = (ref for other in tables for ref in other.references if ref.parent == table.name)
    is_pointed_at = any(ref.parent_columns == table.primary and plain(ref.columns[0]) in counted for ref in pointing)
    is_of_users = len(table.primary) == 1 and (bare_name(table.name) in _PEOPLE or is_pointed_at)
    own = [name for name in owner_fields(table.values) if plain(name) in counted or plain(name) in _ALSO_USERS]
    return [*table.primary, *own] if is_of_users else own
