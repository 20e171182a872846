"""What one pass over the stores looks for. It picks a few records from a batch far faster than they can be read."""

from collections import defaultdict
from collections.abc import Collection as Many
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from unteach.channels.memory.entries import Collection
from unteach.match.name_parts import NamePart
from unteach.recognition import english
from unteach.values.links import Link
from unteach.values.phrase_search import PhraseSearch
from unteach.values.search import IdSearch, Search

Cells = dict[tuple[str, ...], set[tuple[str, ...]]]
"""For some columns of a table, the values that they must have together."""


@dataclass
class RecordFilter:
    names: Search | None = None
    values: set[str] = field(default_factory=set)
    """Ids, wherever a field holds one."""
    cells: dict[Collection, Cells] = field(default_factory=dict)
    phrases: dict[Collection, set[str]] = field(default_factory=dict)
    places: dict[Collection, set[Link]] = field(default_factory=dict)
    """Those of earlier runs' open items."""
    streams: dict[Collection, Search] = field(default_factory=dict)
    """Collections whose messages give no thread, so that every part of a name in them is of interest."""
    room_for_first_names: int = 0
    """A bare first name is only listed, so a sample of them is enough."""

    def __bool__(self) -> bool:
        return bool(self.names or self.values or self.cells or self.phrases or self.places or self.streams)

    def look_for(self, collection: Collection, passages: Sequence[str], place: Link | None) -> None:
        if passages:
            self.phrases.setdefault(collection, set()).update(passages)
        elif place:
            self.places.setdefault(collection, set()).add(place)

    def reads_text(self, collection: Collection) -> bool:
        return bool(self.names or collection in self.streams or collection in self.phrases)

    def concerns(self, collection: Collection) -> bool:
        return bool(self.values or collection in self.cells or collection in self.places or self.reads_text(collection))

    def has_a_value_in(self, raw: bytes) -> bool:
        return bool(self._ids.starts_in(raw))

    def pick(self, collection: Collection, columns: Sequence[Sequence[str]]) -> set[int]:
        """Each column has a text for each record of the batch."""
        picked, phrases = set[int](), PhraseSearch(self.phrases[collection]) if collection in self.phrases else None
        parts: dict[int, set[NamePart]] = defaultdict(set)
        people = self.names or self.streams.get(collection)
        for texts in columns:
            picked |= self._ids.in_each(texts)
            picked |= phrases.candidates(texts) if phrases else set()
            if people:
                named, hinted = people.sift(texts, english.BEFORE_A_SURNAME)
                picked |= named
                for at, found in hinted.items():
                    parts[at] |= found
        return picked | {at for at in sorted(parts.keys() - picked) if self._is_telling(collection, parts[at])}

    def _is_telling(self, collection: Collection, parts: Many[NamePart]) -> bool:
        if collection in self.streams or any(part.is_free and part.is_surname for part in parts):
            return True
        if not all(part.is_surname for part in parts) and self.room_for_first_names > 0:
            self.room_for_first_names -= 1
            return True
        return False

    @cached_property
    def _ids(self) -> IdSearch:
        return IdSearch(self.values)
