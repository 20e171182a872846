"""What a store is asked for (a filter), what it gives (records with their links), and what it gets back (edits)."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from unteach.channels.memory.tables.schema import Table
from unteach.core.errors import UnreadableError
from unteach.core.record import digest
from unteach.match.name_parts import NamePart
from unteach.recognition import english
from unteach.recognition.eraser import RecordEraser
from unteach.values.blobs import searchable, text_of
from unteach.values.fields import is_message
from unteach.values.links import ROLES, Link, RecordLinks, as_an_id, flattened
from unteach.values.phrase_search import PhraseSearch
from unteach.values.search import IdSearch, SubjectSearch

Subjects = frozenset[int]
EditKind = Literal["owned", "about", "derived", "edited", "detached"]

STREAM = "stream"
"""The kind of scope for messages that give no thread: the table, the file or the list that holds them."""
FOLLOWING = 8
"""How many messages are read after one that is picked, where nothing says which thread they are in."""
_LONGEST_ID = 300
_ID_IN_A_TEXT = re.compile(r"(?<![\w\-])[A-Za-z][\w\-]{0,60}\d[\w\-]{0,60}(?![\w\-])")
_ID_IN_A_URL = re.compile(r"/[a-z]+s/\d+")
_MESSAGE = re.compile(r'"(?:role|speaker|from)\\?":|^[\W\d]*(?:[AP]M\W+)?\w[\w ]{0,30}[:>] |^<v ', re.M)
Cells = dict[tuple[str, ...], set[tuple[str, ...]]]
"""For some columns of a table, the values that they must have together."""


class StoreChangedError(UnreadableError):
    """A record changed between the plan and the erasure, so the plan must be made again."""

    def __init__(self) -> None:
        super().__init__("kept changing while it was being erased. Pause the programs that write to it, then rerun")


@dataclass(eq=False)
class Entry:
    """One record of a store, as it was read."""

    collection: "Collection"
    key: Hashable
    """Finds the record in its collection, for as long as the collection does not change."""
    value: Any
    links: RecordLinks
    raw: Any = None
    order: Any = 0
    """Sorts the records of one collection as they were written."""
    key_ids: Sequence[str] = ()
    """Possible ids of its owner, from its key or its namespace."""
    container_of: Subjects = frozenset()
    """The subjects who own the file, folder or collection that holds it."""
    stream: Link | None = None
    continues: Hashable | None = None
    """The key of the line above it, for the indented lines of a log."""
    own_kind: str = ""
    """Set where a file holds several kinds of record."""
    is_an_orphan: bool = False
    """Whether it was derived from a record that no longer exists."""

    @property
    def kind(self) -> str:
        return self.own_kind or self.collection.kind

    @cached_property
    def text(self) -> str:
        """All its content as one text, for a quick search."""
        try:
            return self.value if isinstance(self.value, str) else searchable(self.value)
        except UnreadableError:
            return ""

    @cached_property
    def fields(self) -> dict[Any, Any]:
        """Its fields, with those of its metadata."""
        return dict(reversed(list(flattened(self.collection.fields_of(self)))))

    @cached_property
    def ids(self) -> set[str]:
        return self.collection.ids_in(self)

    @cached_property
    def place(self) -> Link:
        """Identifies the record in a later run."""
        return Link("record", self.links.id or digest(self.text))

    @property
    def where(self) -> str:
        return self.collection.where(self)

    @property
    def excerpt(self) -> str:
        return self.collection.excerpt(self)


@dataclass
class PlannedEdit:
    """The planned deletion or rewriting of one record."""

    kind: EditKind
    entry: Entry
    subjects: Subjects
    value: Any = None
    """What the record becomes. None if it is deleted."""
    rest: Any = None
    """What the record becomes instead of being deleted, if other people's records need it."""
    is_theirs: bool = False
    because: Entry | None = None
    """The record whose link led here. It is deleted after this one."""
    excerpt: str = ""
    is_decided: bool = False
    """Whether a reviewer decided it, on an open item."""
    sources: Sequence[Entry] = ()
    """All the records whose links led here, the nearest first."""

    @property
    def deletes(self) -> bool:
        return self.value is None

    @property
    def depth(self) -> int:
        return len(self.sources)


@dataclass(eq=False)
class Collection:
    """A table or a file. It says how its records are linked and written, and never whose they are."""

    store: str
    name: str
    kind: str
    """What each of its records is, such as "customer"."""
    count: int = 0
    """The number of its records at the last reading."""
    table: Table | None = None

    is_a_chain = False
    """Whether each record of a thread needs the one before, so that only whole threads can be deleted."""
    repeats_history = False
    """Whether each record holds all the messages so far."""
    holds_files = False
    is_editable = True
    has_record_ids = True
    """False where a record's id is only the name of its file."""

    def __hash__(self) -> int:
        return hash((self.store, self.name))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Collection) and (self.store, self.name) == (other.store, other.name)

    @property
    def part(self) -> str:
        """What a plan counts its records under."""
        return self.name

    @property
    def table_is_of_people(self) -> bool:
        return bool(self.table and self.table.is_of_people)

    def select(self, wanted: "RecordFilter") -> Iterator[Entry]:
        """Gives at least the records that the filter picks."""
        raise NotImplementedError

    def cut(self, entry: Entry, value: Any, eraser: RecordEraser) -> Any:
        return eraser.record(value, entry.links) if isinstance(value, dict) else eraser.value(value)

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        return entry.value if isinstance(entry.value, dict) else {}

    def is_copied_by_id(self, entry: Entry) -> bool:
        """Whether another record with its id is a copy of it, such as its vector."""
        return self.has_record_ids

    def ids_in(self, entry: Entry) -> set[str]:
        """Every value by which another record may be linked to this one."""
        links = entry.links
        scopes = (*links.owners, *links.served, *links.threads, *filter(None, [links.document]))
        cells = (each for value in entry.fields.values() for each in (value if isinstance(value, list) else [value]))
        cells = (as_an_id(each) if isinstance(each, dict) else each for each in cells)
        texts = {str(each) for each in cells if isinstance(each, str | int) and len(str(each)) <= _LONGEST_ID}
        names = {re.split(r"[/\\]", text)[-1] for text in texts if "." in text}
        names |= {text[: text.rfind(":") + 1] for text in texts if text == entry.fields.get("key")}
        names |= set(_ID_IN_A_TEXT.findall(entry.value)) if isinstance(entry.value, str) else set()
        names |= set(_ID_IN_A_URL.findall(entry.text))
        return {links.id, *entry.key_ids, *(link.value.rpartition("\0")[2] for link in scopes), *texts, *names} - {""}

    def is_a_vector(self, entry: Entry) -> bool:
        return False

    def is_an_index(self, entry: Entry) -> bool:
        """Whether the record only stands for another: it is a vector, a hash or an entry of an index."""
        return self.is_a_vector(entry)

    def holds_messages(self, entry: Entry) -> bool:
        """Whether the record is a message, or holds messages."""
        is_a_turn = entry.links.role or is_a_turn_pair(entry.value) or is_message(self.fields_of(entry))
        return bool(is_a_turn or _MESSAGE.search(entry.text))

    def written(self, entry: Entry) -> str:
        """The record's text as the store holds it, for measuring an edit."""
        return entry.text

    def where(self, entry: Entry) -> str:
        return self.name

    def excerpt(self, entry: Entry) -> str:
        try:
            return text_of(entry.value)
        except UnreadableError:
            return ""


@dataclass
class RecordFilter:
    """What one pass over the stores looks for. It picks records from a batch far faster than they can be parsed."""

    names: SubjectSearch | None = None
    values: set[str] = field(default_factory=set)
    """Ids, wherever a field holds one."""
    cells: dict[Collection, Cells] = field(default_factory=dict)
    phrases: dict[Collection, set[str]] = field(default_factory=dict)
    places: dict[Collection, set[Link]] = field(default_factory=dict)
    """The records of earlier runs' open items."""
    streams: dict[Collection, SubjectSearch] = field(default_factory=dict)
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
        """The positions of the records to read closely. Each column has a text for each record of the batch."""
        picked, phrases = set[int](), self._phrase_searches.get(collection)
        parts: dict[int, set[NamePart]] = defaultdict(set)
        people = self.names or self.streams.get(collection)
        for texts in columns:
            picked |= self._ids.in_each(texts)
            picked |= phrases.candidates(texts) if phrases else set()
            if people:
                named, hinted = people.prefilter(texts, english.BEFORE_A_SURNAME)
                picked |= named
                for at, found in hinted.items():
                    parts[at] |= found
        return picked | {at for at in sorted(parts.keys() - picked) if self._is_worth_reading(collection, parts[at])}

    def _is_worth_reading(self, collection: Collection, parts: set[NamePart]) -> bool:
        if collection in self.streams or any(part.is_free and part.is_surname for part in parts):
            return True
        if not all(part.is_surname for part in parts) and self.room_for_first_names > 0:
            self.room_for_first_names -= 1
            return True
        return False

    @cached_property
    def _ids(self) -> IdSearch:
        return IdSearch(self.values)

    @cached_property
    def _phrase_searches(self) -> dict[Collection, PhraseSearch]:
        return {collection: PhraseSearch(phrases) for collection, phrases in self.phrases.items()}


def with_followers(picked: Iterable[int], count: int) -> set[int]:
    """The picked places, and the `FOLLOWING` places after each, among `count` records."""
    return {later for at in picked for later in range(at, min(at + FOLLOWING + 1, count))}


def is_a_turn_pair(value: object) -> bool:
    """A message written as `["user", "Hello"]`."""
    return isinstance(value, list) and len(value) == 2 and str(value[0]) in ROLES
