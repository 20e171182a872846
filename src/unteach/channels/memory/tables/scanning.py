"""One pass over a table: a quick search of each batch, and a close look at the few rows that it picks out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from unteach.channels.memory.survey import Survey
from unteach.channels.memory.tables.rules import Rules
from unteach.channels.memory.tables.schema import Change, Database, Key, Row
from unteach.core import progress
from unteach.values import halves
from unteach.values.blobs import MEDIA, searchable
from unteach.values.cutter import ENCRYPTED, Cutter
from unteach.values.errors import UnreadableError
from unteach.values.fields import role_of

_BATCH_CHARACTERS = 2_000_000
_MOST_BATCH_ROWS = 4_000
_MOST_OWNERS_COMPARED = 100_000
_MOST_THREADS_TO_LIST = 200
_MEM0_MEMORY = re.compile(r'"hash": ?"[0-9a-f]{32}"')


class TableScan:
    def __init__(self, database: Database, rules: Rules, survey: Survey) -> None:
        self._database, self._rules, self._survey = database, rules, survey
        self._table, self._errand = rules.table, rules.errand
        self.changes: dict[Key, Change] = {}
        self.digest = 0
        self._threads: dict[Any, bool] = {}
        """Each thread with a change, and whether that took a tool call away."""
        self._unreadable: Counter[str] = Counter()
        self._first_unreadable: dict[str, str] = {}
        self._has_media = False
        self._seen_owners: set[str] = set()

    def run(self) -> None:
        rows, size = iter(self._database.rows(self._table)), 16
        while batch := list(islice(rows, size)):
            characters = self._batch(batch)
            size = min(max(len(batch) * _BATCH_CHARACTERS // max(characters, 1), 1), 2 * size, _MOST_BATCH_ROWS)
            self.digest += sum(map(hash, batch))
            self._survey.records += len(batch)
            progress.advance("Records read", self._survey.records, 0)
        self._reread_threads()
        for cause, count in self._unreadable.items():
            more = f" So do {count - 1:,} more rows." if count > 1 else ""
            self._survey.left.append(f"{self._first_unreadable[cause]} holds a value that {cause}.{more}")
        if self._has_media:
            self._survey.limits.append(f"The images, sound or video in {self._table.name}.")

    def _batch(self, rows: Sequence[Row]) -> int:
        search, picked, possible, characters = self._errand.search, self._rules.singled_out(rows), set(), 0
        picked |= self._owned(rows) if search.owners else set()
        for name, texts in self._texts(rows, picked):
            picked |= search.candidates(texts)
            whole = "".join(texts)
            characters += len(whole)
            self._has_media |= MEDIA in whole
            if ENCRYPTED in whole:
                picked |= {at for at, text in enumerate(texts) if ENCRYPTED in text}
            self._rules.has_entities |= '"linked_memory_ids"' in whole
            if '"hash"' in whole and _MEM0_MEMORY.search(whole):
                self._note_memories(rows)
            if self._errand.is_first_scan and self._survey.has_room_for("possible") and role_of(name) != "bookkeeping":
                possible |= search.possible.candidates(texts)
        explained = {at for at in sorted(picked) if self._look_closely(rows[at])}
        for at in sorted(possible - explained):
            if self._survey.has_room_for("possible"):
                self._survey.saw(
                    "possible", self._table.name, self._rules.where(rows[at]), (), self._rules.excerpt(rows[at])
                )
        return characters

    def _note_memories(self, rows: Sequence[Row]) -> None:
        for row in rows:
            with suppress(UnreadableError):  # the close look names the row
                self._survey.mem0_memories.add(str(self._rules.id_and_payload(row)[0]))

    def _owned(self, rows: Sequence[Row]) -> set[int]:
        search, owners = self._errand.search, set(self._rules.owners_in(rows))
        if self._errand.is_first_scan and len(self._seen_owners) < _MOST_OWNERS_COMPARED:
            self._survey.nearly_owning |= search.nearly_owning(new := owners - self._seen_owners)
            self._seen_owners |= new
        theirs = owners & search.owners.keys()
        return (
            {at for at, row in enumerate(rows) if not theirs.isdisjoint(self._rules.owners(row))} if theirs else set()
        )

    def _look_closely(self, row: Row) -> bool:
        cutter, name = Cutter(self._errand.search), self._table.name
        change = self._decide(row, cutter)
        if change and cutter.named and (self._rules.owner_columns or self._rules.library) and self._rules.owners(row):
            self._survey.under_an_owner |= cutter.named
            self._survey.introduced |= cutter.introduced
        if cutter.spared and not _deletes(change):
            self._survey.saw("namesake", name, self._rules.where(row), cutter.spared, cutter.excerpt)
        for place, text in cutter.neighbours if change and not _deletes(change) else ():
            self._survey.saw_neighbour(name, f"{self._rules.where(row)}, {place}", text)
        return bool(change or cutter.spared)

    def _texts(self, rows: Sequence[Row], picked: set[int]) -> Iterator[tuple[str, Sequence[str]]]:
        """Each column as text. Columns of one type, which most are, never meet a Python loop."""
        columns, names = list(zip(*rows, strict=True)), {}
        for name in self._table.values:
            cells: Sequence[Any] = columns[self._table.places[name]]
            kinds = set(map(type, cells))
            if kinds & {str, bytes} or (int in kinds and self._errand.search.has_numbers):
                texts = cells if kinds == {str} else list(self._as_text(cells, picked))
                names[name] = texts
                yield name, texts
        for pair in halves.pairs(names):
            yield "id", list(map(" ".join, zip(names[pair.first], names[pair.last], strict=True)))

    def _as_text(self, cells: Sequence[Any], picked: set[int]) -> Iterable[str]:
        for at, cell in enumerate(cells):
            try:
                yield searchable(cell) if isinstance(cell, bytes) else "" if cell is None else str(cell)
            except UnreadableError:
                picked.add(at)  # it is no obstacle if the row goes anyway
                yield ""

    def _decide(self, row: Row, cutter: Cutter) -> Change | None:
        try:
            change = self._rules.decide(row, cutter)
        except UnreadableError as error:
            self._unreadable[str(error)] += 1
            self._first_unreadable.setdefault(str(error), self._rules.where(row))
            return None
        if change:
            self.changes[self._key(row)] = change
            if self._rules.thread and not change.is_theirs:
                thread = row[self._table.places[self._rules.thread]]
                self._threads[thread] = self._threads.get(thread, False) or bool(cutter.dropped_calls)
        return change

    def _reread_threads(self) -> None:
        """In order this time: a dropped call takes its result with it, and the rows beside a cut are listed."""
        listed = set(islice(self._threads, _MOST_THREADS_TO_LIST if self._errand.is_first_scan else 0))
        wanted = listed | {
            thread for thread, has_calls in self._threads.items() if has_calls or self._rules.rereads_threads
        }
        if not wanted or self._rules.thread is None:
            return
        place, dropped = self._table.places[self._rules.thread], defaultdict[Any, set[str]](set)
        recent: dict[Any, list[Row]] = defaultdict(list)
        for row in self._database.rows(self._table, in_order=True):
            if (thread := row[place]) not in wanted:
                continue
            if self._threads[thread] and (dropped[thread] or self._key(row) in self.changes):
                self._decide(row, Cutter(self._errand.search, dropped[thread]))
            earlier = recent[thread]
            if earlier and self._goes(row) and self._rules.goes_with_next(earlier[-1]):
                self.changes.setdefault(self._key(earlier[-1]), Change("derived", earlier.pop(), frozenset()))
            if earlier and thread in listed and self._goes(row) != self._goes(earlier[-1]):
                beside = earlier[-1] if self._goes(row) else row
                self._survey.saw_neighbour(self._table.name, self._rules.where(beside), self._rules.excerpt(beside))
            recent[thread] = [*earlier[-1:], row]

    def _key(self, row: Row) -> Key:
        return self._table.cells(row, self._table.key)

    def _goes(self, row: Row) -> bool:
        return _deletes(self.changes.get(self._key(row)))


def _deletes(change: Change | None) -> bool:
    return change is not None and change.values is None
