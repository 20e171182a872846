"""Tables, rows and changes: all that erasure needs to know of a database."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Protocol

from unteach.values.fields import is_key_name, kind_of, owner_rank, person_kind, plain, says_something, thread_kind

Row = tuple[Any, ...]
Key = tuple[Any, ...]
Relation = Literal["owns", "refers", "exclusive", "unclear"]
"""The parent `owns` the row; the row only `refers` to it; or the parent is `exclusive` to it, as an address is."""


@dataclass(frozen=True)
class Column:
    name: str
    nullable: bool = True
    kind: Literal["value", "json", "vector", "terms", "locator", "container"] = "value"
    """`terms` is the row's own text index, and `container` names its collection. A `locator` is never searched."""
    is_unique: bool = False
    blank: Any = None
    """The placeholder for a column that cannot be NULL, and whose type has no empty text."""

    def is_blank(self, cell: Any) -> bool:
        """Whether it holds no more than an erasure leaves."""
        is_a_stand_in = cell in ("", b"", 0, "null") or str(cell).startswith(("[removed ", self.blank or "[removed "))
        return cell is None or (is_a_stand_in and not self.nullable)


@dataclass(frozen=True)
class ForeignKey:
    """A foreign key, declared or implied by a column's name."""

    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    on_delete: Literal["cascade", "set null", "unstated"] = "unstated"
    is_declared: bool = True
    relation: Relation = "refers"
    is_of_the_owner: bool = False
    """Whether it points to the person who owns the row."""


@dataclass(frozen=True, eq=False)
class Table:
    """A table's columns and keys, whatever the database."""

    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    """The columns by which a change finds its row."""
    primary: tuple[str, ...] = ()
    references: tuple[ForeignKey, ...] = ()
    is_text_index: bool = False
    """A full-text table with its own copy of the text, which often mirrors another table."""
    is_of_people: bool = False

    @cached_property
    def kind(self) -> str:
        return kind_of(self.name)

    @cached_property
    def is_only_vectors(self) -> bool:
        others = self.values.keys() - self.linking
        return bool(self.vectors and self.references) and not any(says_something(name, "text") for name in others)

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
    def foreign(self) -> set[str]:
        return {name for reference in self.references for name in reference.columns} & self.values.keys()

    @cached_property
    def linking(self) -> set[str]:
        return {*self.primary, *self.foreign}

    def cells(self, row: Row, names: Iterable[str]) -> tuple[Any, ...]:
        return tuple([row[self.places[name]] for name in names])

    def record(self, row: Row) -> dict[str, Any]:
        return {name: row[self.places[name]] for name in self.values}


@dataclass
class RowChange:
    """The deletion of one row, or its update if there are `values`."""

    row: Row
    values: dict[str, Any] | None = None
    """The new cells of a row that stays."""
    has_new_text: bool = False


Changes = dict[Table, dict[Key, RowChange]]


class Database(Protocol):
    """What `erase_tables` needs of a database."""

    @property
    def tables(self) -> Sequence[Table]: ...

    def rows(self, table: Table) -> Iterable[Row]: ...

    def change(self, changes: Changes) -> Mapping[Table, set[Key]]:
        """Deletes and updates the rows. Gives the keys that the edited rows have afterwards."""


def link_of(table: Table, row: Row, names: tuple[str, ...]) -> tuple[str, ...] | None:
    """The row's cells in a key, as text, since SQLite takes 17 and '17' for the same key. None if any is NULL."""
    cells = table.cells(row, names)
    return None if None in cells else tuple(map(str, cells))


def _names_of_its_key(table: Table, tables: Sequence[Table]) -> set[str]:
    """The names that other tables may give to this table's key. Leading columns, as a tenant's, keep theirs."""
    own, kinds = plain(table.primary[-1]) if table.primary else "", {person_kind(table.name), table.kind}
    if own == "id" or own.removesuffix("id") in kinds:
        return {f"{kind}id" for kind in kinds}
    is_alone = sum(len(each.primary) == 1 and plain(each.primary[0]) == own for each in tables) == 1
    is_anothers = any(own == f"{kind}id" for each in tables for kind in (person_kind(each.name), each.kind))
    is_its_own = is_alone and not (is_anothers or owner_rank(own) or thread_kind(own))
    return {own} if len(table.primary) == 1 and is_key_name(own) and is_its_own else set()


def with_implied_references(tables: Sequence[Table]) -> list[Table]:
    """Adds the foreign keys that column names imply, such as `messages.thread_id`."""
    parents = {
        (table.name.rpartition(".")[0], name): table
        for table in sorted(tables, key=lambda table: -len(table.name))  # `users` before `old_users`
        for name in _names_of_its_key(table, tables)
    }

    def implied(table: Table) -> Iterable[ForeignKey]:
        declared = {name for reference in table.references for name in reference.columns}
        for name in (name for name in table.values if name not in declared):
            parent = parents.get((table.name.rpartition(".")[0], plain(name)))
            if not parent or parent is table or not table.values.keys() >= set(parent.primary[:-1]):
                continue
            is_typed = any(plain(other) == plain(name).removesuffix("id") + "type" for other in table.values)
            is_a_reference = (name,) != table.primary or parent.kind == plain(name)[:-2]
            if is_a_reference and not (is_typed and parent.kind == "owner"):
                yield ForeignKey((*parent.primary[:-1], name), parent.name, parent.primary, is_declared=False)

    return [replace(table, references=(*table.references, *implied(table))) for table in tables]
