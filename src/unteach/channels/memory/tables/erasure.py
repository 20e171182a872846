"""Plans the changes to a database, makes them, and checks that no other row changed."""

from collections.abc import Mapping
from dataclasses import dataclass

from unteach.channels.memory.embedding import Embedding
from unteach.channels.memory.survey import Errand, Survey
from unteach.channels.memory.tables.cascade import Cascade
from unteach.channels.memory.tables.libraries import rules_for
from unteach.channels.memory.tables.mem0 import follow_entities, note_erased_memories
from unteach.channels.memory.tables.rules import Rules
from unteach.channels.memory.tables.scanning import TableScan
from unteach.channels.memory.tables.schema import Change, Changes, Database, Key, Table, bare_name
from unteach.channels.memory.tables.sessions import note_compacted
from unteach.values.errors import UnreadableError
from unteach.values.fields import THREAD_FIELDS


@dataclass
class Planned:
    changes: Changes
    digests: dict[str, int]
    """For each table, the sum of its rows' hashes: it changes when any row does, whatever their order."""


def survey_tables(database: Database, errand: Errand, survey: Survey) -> Survey:
    rules, planned = rules_for(database, errand, survey), Planned({}, {})
    for table in database.tables:
        (scan := TableScan(database, rules[table], survey)).run()
        planned.changes[table], planned.digests[table.name] = scan.changes, scan.digest
    Cascade(database, rules, planned.changes, survey).run()
    note_erased_memories(rules, planned.changes, errand)
    noted = _note_owned_threads(rules, planned.changes, errand)
    survey.gives_links = noted or bool(survey.mem0_memories)
    survey.follows_links = any(each.follows_links for each in rules.values())
    follow_entities(database, rules, planned.changes, errand)
    note_compacted(database, rules, planned.changes, survey)
    for table, changes in planned.changes.items():
        for change in changes.values():
            where = rules[table].where(change.row) if survey.has_room_for(change.kind) else ""
            survey.saw(change.kind, table.name, where, change.subjects, change.excerpt)
    if libraries := sorted({each.library for each in rules.values()} - {""}):
        survey.kind = f"{', '.join(libraries)} on {survey.kind}"
    survey.could_hold_vectors |= "Qdrant" in libraries or any(table.vectors for table in database.tables)
    survey.work = planned
    return survey


def _note_owned_threads(rules: Mapping[Table, Rules], changes: Changes, errand: Errand) -> bool:
    owned = {
        str(table.cells(change.row, table.primary)[0]): errand.search.subjects[min(change.subjects)].user_ids[0]
        for table, rows in changes.items()
        if len(table.primary) == 1 and f"{bare_name(table.name)}id" in THREAD_FIELDS and not rules[table].library
        for change in rows.values()
        if change.kind == "owned" and errand.search.subjects[min(change.subjects)].user_ids
    }
    errand.links.thread_owners |= owned
    return bool(owned)


def embed_ahead(planned: Survey, embedding: Embedding) -> None:
    """So that no lock is held while a model or a server is waited for."""
    changes = planned.work.changes.values() if planned.work else ()
    embedding.prepare([change.embed for each in changes for change in each.values() if change.embed])


def erase_tables(database: Database, errand: Errand, planned: Survey, blank: Survey, embedding: Embedding) -> Survey:
    """The caller holds the write lock, and rolls back if this raises."""
    digests = {table.name: _digest(database, table) for table in database.tables}
    is_current = planned.work is not None and digests == planned.work.digests
    survey = planned if is_current else errand.allowed(survey_tables(database, errand, blank), planned)
    by_name = {table.name: table for table in database.tables}
    changes: Changes = {by_name[table.name]: rows for table, rows in survey.work.changes.items() if rows}
    if not changes:
        return survey
    for table, rows in changes.items():
        for change in rows.values():
            if change.embed is not None:
                _renew_vectors(table, change, embedding, survey)
    edited = database.change(changes)
    for table in database.tables:
        expected = digests[table.name] - sum(hash(change.row) for change in changes.get(table, {}).values())
        if _digest(database, table, edited) != expected:
            raise UnreadableError(
                f"did not change as planned in {table.name}, perhaps through a trigger, so nothing was changed"
            )
    return survey


def _digest(database: Database, table: Table, edited: Mapping[Table, set[Key]] | None = None) -> int:
    rows, skipped = database.rows(table), (edited or {}).get(table)
    return sum(map(hash, (row for row in rows if table.cells(row, table.key) not in skipped) if skipped else rows))


def _renew_vectors(table: Table, change: Change, embedding: Embedding, survey: Survey) -> None:
    old = {column: change.row[table.places[column.name]] for column in table.vectors}
    if change.embed and embedding.is_given:
        new = {column.name: embedding.like(cell, change.embed) for column, cell in old.items() if cell is not None}
        change.values = (change.values or {}) | new
        return
    survey.unsearchable += 1
    if change.values is not None:
        change.values |= {
            column.name: None if column.nullable else embedding.zeros_like(cell) for column, cell in old.items()
        }
