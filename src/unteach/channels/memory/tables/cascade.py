"""Follows a deletion to the rows that hang from it, and stops at those that are somebody else's."""

from collections.abc import Iterator, Mapping
from typing import Literal

from unteach.channels.memory.survey import Survey
from unteach.channels.memory.tables.rules import Rules
from unteach.channels.memory.tables.schema import Change, Changes, Database, Key, Reference, Row, Table, bare_name
from unteach.values import fields
from unteach.values.cutter import Cutter

Fate = Literal["delete", "detach", "stay"]

_SHORTEST_COPY = 24


class Cascade:
    def __init__(self, database: Database, rules: Mapping[Table, Rules], changes: Changes, survey: Survey) -> None:
        self._database, self._rules, self._changes, self._survey = database, rules, changes, survey

    def run(self) -> None:
        waiting = [(table, dict(changes)) for table, changes in self._changes.items()]
        while waiting:
            table, changes = waiting.pop()
            waiting += self._follow(table, {key: change for key, change in changes.items() if change.values is None})
        for table in self._database.tables:
            self._follow_edits(table)
            self._drop_orphan_vectors(table)
        for table in filter(lambda table: table.is_text_index, self._database.tables):
            self._drop_copies(table)

    def _children(self, table: Table, changes: Mapping[Key, Change]) -> Iterator[tuple[Change, Table, Reference, Row]]:
        for child in self._database.tables if changes else ():
            for reference in (each for each in child.references if each.parent == table.name):
                parents = {_link(table, change.row, reference.parent_columns): change for change in changes.values()}
                parents.pop(None, None)
                for row in self._database.rows(child):
                    if parent := parents.get(_link(child, row, reference.columns)):
                        yield parent, child, reference, row

    def _follow(self, table: Table, deleted: Mapping[Key, Change]) -> list[tuple[Table, dict[Key, Change]]]:
        fates = [
            (parent, child, reference, row, self._fate(table, parent, child, reference, row))
            for parent, child, reference, row in self._children(table, deleted)
        ]
        # A reply that goes too does not hold its parent back, unless it turns out to be held back itself.
        while needed := [
            p for p, child, _, row, fate in fates if fate == "stay" and p.values is None and not self._goes(child, row)
        ]:
            for parent in needed:
                self._keep_emptied(table, parent)
        further: dict[Table, dict[Key, Change]] = {}
        for parent, child, reference, row, fate in fates:
            key, changes = child.cells(row, child.key), self._changes.setdefault(child, {})
            if self._goes(child, row) or fate == "stay" or (parent.values is not None and not parent.is_theirs):
                continue
            if fate == "delete":
                changes[key] = Change(
                    "derived", row, parent.subjects, is_theirs=parent.is_theirs, excerpt=self._rules[child].excerpt(row)
                )
                further.setdefault(child, {})[key] = changes[key]
            else:
                change = changes.setdefault(key, Change("detached", row, parent.subjects, {}))
                change.values = (change.values or {}) | dict.fromkeys(reference.columns)
                self._survey.saw_neighbour(child.name, self._rules[child].where(row), self._rules[child].excerpt(row))
        return list(further.items())

    def _goes(self, table: Table, row: Row) -> bool:
        change = self._changes.get(table, {}).get(table.cells(row, table.key))
        return change is not None and change.values is None

    def _fate(self, table: Table, parent: Change, child: Table, reference: Reference, row: Row) -> Fate:
        record, column = child.record(row), fields.plain(reference.columns[0])
        can_detach = all(name in child.values and child.values[name].nullable for name in reference.columns)
        is_owner = column in fields.OWNER_FIELDS
        # `customer_id` says whose a row is. `referred_by` only points.
        belongs = (
            is_owner
            or reference.columns == reference.parent_columns
            or column.removesuffix("id") in bare_name(table.name)
        )
        is_link = not any(fields.says_something(name, record[name]) for name in record.keys() - child.linking)
        owners = set(self._rules[child].owners(row)) - set(map(str, child.cells(row, reference.columns)))
        is_anothers = child is table or bool(owners - set(self._rules[table].owners(parent.row)))
        only_points = not belongs and (is_anothers or reference.on_delete != "cascade")
        is_loose = reference.on_delete == "set null" or child is table or only_points
        if can_detach and is_loose and not (is_owner and parent.is_theirs):
            return "detach"
        if is_link and child is not table:
            return "delete"
        if is_anothers and not (
            is_owner and parent.is_theirs and reference.columns[0] in self._rules[child].owner_columns
        ):
            return "stay"
        if parent.is_theirs or parent.kind == "derived":
            return "delete" if belongs or reference.on_delete == "cascade" else "stay"
        return "delete" if reference.on_delete == "cascade" and not fields.is_message(record) else "stay"

    def _keep_emptied(self, table: Table, change: Change) -> None:
        if change.values is not None:
            return
        rules, record = self._rules[table], table.record(change.row)
        blank = {
            name: rules.fitted(name, "" if isinstance(value, str) else None)
            for name, value in record.items()
            if fields.says_something(name, value) or fields.role_of(name) in ("name", "wrapper")
        }
        new = (blank if change.is_theirs or not change.rest else {}) | change.rest
        change.kind, change.values = (
            "edited",
            {name: new[name] for name in new.keys() - table.linking if new[name] != record[name]},
        )
        cutter, rest = Cutter(rules.search), record | change.values
        if any(isinstance(value, str) and cutter.mentions(value) for value in rest.values()):
            self._survey.left.append(
                f"{rules.where(change.row)} names the subject in a key that other people's rows need."
            )
        if not change.values:
            self._changes[table].pop(table.cells(change.row, table.key), None)

    def _follow_edits(self, table: Table) -> None:
        """A vector still stands for the old text, whether it is in the edited row or in one that hangs from it."""
        rules, changes = self._rules[table], self._changes.get(table, {})
        edited = {key: change for key, change in changes.items() if change.kind == "edited" and change.values}
        for change in edited.values() if table.vectors else ():
            old = table.record(change.row)
            text = rules.text_to_embed(old | (change.values or {}), old)
            if text != rules.text_to_embed(old, old):
                change.embed = text or ""
        has_vector_children = any(_is_only_vectors(child) for child in self._database.tables)
        for parent, child, _, row in self._children(table, edited if has_vector_children else {}):
            if _is_only_vectors(child):
                text = rules.text_to_embed(table.record(parent.row) | (parent.values or {}), child.record(row))
                change = Change("derived", row, parent.subjects, embed=text or "")
                self._changes.setdefault(child, {}).setdefault(child.cells(row, child.key), change)

    def _drop_orphan_vectors(self, table: Table) -> None:
        """Deleting with foreign keys off, as LangGraph's store does, leaves the vectors of what was deleted."""
        for reference in table.references if _is_only_vectors(table) else ():
            parent = next((each for each in self._database.tables if each.name == reference.parent), None)
            if parent and reference.on_delete == "cascade":
                alive = {None, *(_link(parent, row, reference.parent_columns) for row in self._database.rows(parent))}
                for row in self._database.rows(table):
                    if _link(table, row, reference.columns) not in alive:
                        self._changes.setdefault(table, {}).setdefault(
                            table.cells(row, table.key), Change("derived", row, frozenset())
                        )

    def _drop_copies(self, index: Table) -> None:
        """A full-text table often repeats another's text, without the column that says whose it is."""
        by_id: dict[str, list[tuple[Change, str]]] = {}
        for table, changes in self._changes.items():
            for key, change in changes.items() if not table.is_text_index else ():
                if change.values is None and (text := fields.body_of(table.record(change.row))):
                    for each in {*key, *table.cells(change.row, table.primary)}:
                        by_id.setdefault(str(each), []).append((change, text))
        for row in self._database.rows(index) if by_id else ():
            for change, text in (found for cell in row for found in by_id.get(str(cell), ())):
                if text in row or (len(text) >= _SHORTEST_COPY and any(text in str(cell) for cell in row)):
                    self._changes.setdefault(index, {})[index.cells(row, index.key)] = Change(
                        "derived", row, change.subjects
                    )


def _link(table: Table, row: Row, names: tuple[str, ...]) -> tuple[str, ...] | None:
    """As text, since SQLite takes 17 and '17' for the same key."""
    cells = table.cells(row, names)
    return None if None in cells else tuple(map(str, cells))


def _is_only_vectors(table: Table) -> bool:
    others = table.values.keys() - table.linking
    return bool(table.vectors and table.references) and not any(fields.says_something(name, "text") for name in others)
