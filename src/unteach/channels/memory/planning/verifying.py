"""An independent check of each edit. It shares no rule with the planner, and compares only words and values."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property

from unteach.channels.memory.entries import Entry, PlannedEdit
from unteach.channels.memory.planning.record_index import RecordIndex
from unteach.match.folding import spaced
from unteach.match.readings import plain_readings
from unteach.values.blobs import searchable
from unteach.values.search import SubjectSearch

_PRONOUNS = frozenset(b"she her hers he him his you your".split())
_PLACEHOLDERS = frozenset(b"removed empty null none".split())


class EditVerifier:
    """Refuses an edit that nothing ties to a subject, or that adds words."""

    def __init__(self, search: SubjectSearch, index: RecordIndex, decided: Collection[Entry]) -> None:
        """The `decided` records are those that a reviewer has said are the subject's."""
        self._search, self._index, self._decided = search, index, decided
        written = [*(term.text for _, term in search.matcher.terms), *search.ids]
        written += [value for identity in search.identities.values() for _, value in identity.links]
        self._words = {word for text in written for word in spaced(text).split()}
        self._words |= {key.encode() for _, term in search.matcher.terms for key in term.keys}

    def objection_to(self, edit: PlannedEdit) -> str:
        entry = edit.entry
        if self._search.is_about_people and edit.subjects and entry not in self._tied:
            return "a safety check found no name or id of the subject in it or in the records linked to it"
        if isinstance(edit.value, str) and isinstance(entry.value, str):
            added = Counter(spaced(edit.value).split()).keys() - set(spaced(entry.value).split()) - _PLACEHOLDERS
            if any(word not in spaced(entry.value) for word in added):
                return "a safety check found that the edit would add words to it"
        return ""

    def measure(self, edit: PlannedEdit) -> tuple[int, int, int]:
        """Counts the lines that the edit changes, those of them not tied to a subject, and the bytes removed."""
        old = edit.entry.collection.written(edit.entry)
        if edit.deletes:
            return len(old.splitlines()), 0, len(old.encode(errors="replace"))
        new = edit.value if isinstance(edit.value, str) else searchable(edit.value)
        old = old if isinstance(edit.value, str) else edit.entry.text
        lost = Counter(filter(str.strip, old.splitlines())) - Counter(new.splitlines())
        untied = sum(n for line, n in lost.items() if (self._words | _PRONOUNS).isdisjoint(spaced(line).split()))
        return lost.total(), untied, max(len(old.encode(errors="replace")) - len(new.encode(errors="replace")), 0)

    @cached_property
    def _tied(self) -> set[Entry]:
        """The records that have a word of a name or an id, and all that share a value with those, in turn."""
        entries = list(self._index)
        sharing: dict[object, list[Entry]] = defaultdict(list)
        values = {entry: self._values(entry) for entry in entries}
        for entry in entries:
            for value in values[entry]:
                sharing[value].append(entry)
        tied = set[Entry]()
        for entry in entries:
            is_a_start = entry not in tied and (entry.container_of or entry in self._decided or self._has_a_word(entry))
            waiting = [entry] if is_a_start else []
            tied.update(waiting)
            while waiting:
                for value in values[waiting.pop()]:
                    waiting += (new := [each for each in sharing.pop(value, ()) if each not in tied])
                    tied.update(new)
        return tied

    def _has_a_word(self, entry: Entry) -> bool:
        texts = plain_readings(" ".join([entry.text, *entry.ids]))
        words = (word for text in texts for word in spaced(text).split())
        has_a_word = any(word in self._words or word[:-1] in self._words for word in words)
        return has_a_word or bool(self._search.candidates([entry.text]))

    def _values(self, entry: Entry) -> set[object]:
        cells = entry.raw if entry.collection.table else ()
        values: set[object] = {str(cell) for cell in cells if isinstance(cell, str | int)}
        values |= {re.sub(r".*[/\\]", "", each) for each in entry.ids} | entry.ids
        return values | ({(entry.collection, entry.stream)} if entry.stream else set())
