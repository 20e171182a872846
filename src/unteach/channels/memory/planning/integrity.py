"""Keeps the stores consistent after the deletions: no dangling reference, empty entry or stale vector."""

from collections.abc import Iterator
from typing import Any

from unteach.channels.memory.entries import Entry, PlannedEdit, Subjects
from unteach.channels.memory.planning.cascade import DeletionCascade
from unteach.channels.memory.tables.schema import ForeignKey, Table
from unteach.recognition import columns
from unteach.values import fields, json_text
from unteach.values.owners import is_unique


class IntegrityRepair:
    """Adds to the planned edits, and blanks a row instead of deleting it where other rows need its key."""

    def __init__(self, cascade: DeletionCascade) -> None:
        self._index, self._cascade, self._edits = cascade.index, cascade, cascade.edits
        self.followed: set[tuple[str, str, ForeignKey]] = set()
        """The store, the table and each foreign key that had a bearing."""
        self.unchanged: list[PlannedEdit] = []
        """Rows that keep nothing but the keys that others need."""

    def run(self) -> None:
        self._take_exclusive_parents()
        waiting = [edit for edit in self._edits.values() if edit.deletes]
        while waiting:
            if (edit := waiting.pop()).deletes and self._is_needed(edit):
                self._keep_its_keys(edit)
                waiting += (self._edits[each] for each in self._parents(edit.entry) if self._cascade.deletes(each))
        for edit in [edit for edit in self._edits.values() if edit.deletes or edit.is_theirs]:
            self._clear_references(edit)
        for edit in list(self._edits.values()):
            self._drop_vectors(edit)
        self._prune_ids()
        for entry in [entry for entry, edit in self._edits.items() if edit.value == entry.value and not edit.deletes]:
            self.unchanged.append(self._edits.pop(entry))

    def _take_exclusive_parents(self) -> None:
        for edit in [each for each in self._edits.values() if each.is_theirs and each.entry.collection.table]:
            for reference in (each for each in _table(edit.entry).references if each.relation == "exclusive"):
                for parent in self._index.parents(edit.entry, reference):
                    self._note(edit.entry, reference)
                    if all(self._cascade.deletes(child) for _, child in self._index.children(parent)):
                        self._edits[parent] = PlannedEdit(
                            "derived", parent, edit.subjects, is_theirs=True, because=edit.entry
                        )

    def _parents(self, entry: Entry) -> Iterator[Entry]:
        for reference in _table(entry).references:
            yield from self._index.parents(entry, reference)

    def _is_needed(self, edit: PlannedEdit) -> bool:
        staying = ((r, child) for r, child in self._index.children(edit.entry) if not self._cascade.deletes(child))
        return any(not self._can_be_cleared(reference, child, edit.entry) for reference, child in staying)

    def _can_be_cleared(self, reference: ForeignKey, child: Entry, parent: Entry) -> bool:
        """Whether the key can be set to NULL. A message without its thread is lost to its writer."""
        table = _table(child)
        is_a_persons = reference.relation == "owns" and _table(parent).is_of_people
        is_loose = is_a_persons or reference.relation in ("refers", "exclusive")
        return is_loose and all(name in table.values and table.values[name].nullable for name in reference.columns)

    def _keep_its_keys(self, edit: PlannedEdit) -> None:
        """Blanks all but the keys. A row that only mentioned the subject keeps its other content."""
        entry, table = edit.entry, _table(edit.entry)
        edit.kind = "edited"
        if not edit.is_theirs and edit.rest:
            edit.value = edit.rest | {name: entry.value[name] for name in table.linking & entry.value.keys()}
            return
        pointed_at = {name for reference, _ in self._index.children(entry) for name in reference.parent_columns}
        kept = {*table.primary, *pointed_at}
        kept |= {name for name in table.foreign if not (table.is_of_people and table.values[name].nullable)}
        kept |= set() if edit.is_theirs else set(filter(fields.owner_rank, entry.value))
        edit.value = {
            name: cell if name in kept or table.values[name].is_blank(cell) else None
            for name, cell in entry.value.items()
        }

    def _clear_references(self, parent: PlannedEdit) -> None:
        for reference, child in self._index.children(parent.entry):
            self._note(child, reference)
            is_stale = (parent.deletes or _table(parent.entry).is_of_people) and not self._cascade.deletes(child)
            if is_stale and self._can_be_cleared(reference, child, parent.entry):
                edit = self._edit_of(child, parent.subjects, parent.entry)
                edit.value = edit.value | dict.fromkeys(reference.columns)

    def _edit_of(self, entry: Entry, subjects: Subjects, because: Entry) -> PlannedEdit:
        return self._edits.setdefault(entry, PlannedEdit("detached", entry, subjects, entry.value, because=because))

    def _note(self, child: Entry, reference: ForeignKey) -> None:
        self.followed.add((child.collection.store, child.collection.name, reference))

    def _drop_vectors(self, edit: PlannedEdit) -> None:
        """Deletes the separately stored vectors of an edited record, which encode its old text."""
        if edit.kind != "edited":
            return
        entry, own_id = edit.entry, edit.entry.links.id
        has_vector_rows = any(each.table and each.table.is_only_vectors for each in self._index.collections)
        children = self._index.children(entry) if has_vector_rows else ()
        found = [child for _, child in children if _table(child).is_only_vectors]
        copies = self._index.holding(own_id) if is_unique(own_id) else ()
        found += [each for each in copies if each.links.id == own_id and each.collection.is_a_vector(each)]
        for vector in found:
            self._edits.setdefault(vector, PlannedEdit("derived", vector, edit.subjects, because=entry))

    def _prune_ids(self) -> None:
        """Removes deleted ids from the lists, maps and parent fields of files."""
        removed = {e.entry.links.id: e for e in self._edits.values() if e.deletes and is_unique(e.entry.links.id)}
        removed = {key: edit for key, edit in removed.items() if self._is_id_unused(edit.entry)}
        for key, edit in removed.items():
            for entry in self._index.holding(key):
                if entry.collection.table or entry.collection.holds_files or self._cascade.deletes(entry):
                    continue
                old = self._cascade.value_of(entry)
                if isinstance(old, dict | list) and (new := _pruned(old, removed)) != old:
                    self._edit_of(entry, edit.subjects, edit.entry).value = new

    def _is_id_unused(self, deleted: Entry) -> bool:
        """A vector may be deleted while the record with the same id stays."""
        key = deleted.links.id
        others = self._index.holding(key) if deleted.collection.is_a_vector(deleted) else ()
        return all(self._cascade.deletes(each) for each in others if each.links.id == key)


def _table(entry: Entry) -> Table:
    assert entry.collection.table is not None
    return entry.collection.table


def _pruned(value: Any, removed: dict[str, PlannedEdit]) -> Any:
    if isinstance(value, list):
        return [_pruned(item, removed) for item in value if not (isinstance(item, str) and item in removed)]
    if isinstance(value, dict):
        in_step = {name for table in columns.tables_in(value) for name in table}  # taking one out would shift the rest
        kept = {}
        for name, item in value.items():
            if name in removed or (isinstance(item, dict) and str(item.get("node_id")) in removed):
                continue
            if name not in in_step:
                item = (
                    _surviving_ancestor(name, item, removed)
                    if "parent" in fields.plain(name)
                    else _pruned(item, removed)
                )
            kept[name] = item
        return kept
    if isinstance(value, str) and value.startswith("{") and any(key in value for key in removed):
        try:
            return json_text.write_like(_pruned(json_text.parse(value), removed), value)
        except ValueError:
            return value
    return value


def _surviving_ancestor(name: Any, parent: Any, removed: dict[str, PlannedEdit]) -> Any:
    for _ in removed:
        if not (isinstance(parent, str) and parent in removed):
            break
        parent = removed[parent].entry.fields.get(name)
    return parent
