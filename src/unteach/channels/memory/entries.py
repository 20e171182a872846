"""What every store gives, and what it is given back: records with their links, and the edits to them."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from unteach.core.errors import UnreadableError
from unteach.core.record import digest
from unteach.recognition.eraser import RecordEraser, text_of
from unteach.values.blobs import searchable
from unteach.values.fields import is_message
from unteach.values.links import ROLES, Link, Links, as_an_id, flattened

if TYPE_CHECKING:
    from unteach.channels.memory.record_filter import RecordFilter
    from unteach.channels.memory.tables.schema import Table

Subjects = frozenset[int]
EditKind = Literal["owned", "about", "derived", "edited", "detached"]

STREAM = "stream"
"""The scope of messages that give no thread: the table, the file or the list that they stand in."""
_LONGEST_ID = 300
_ID_IN_A_TEXT = re.compile(r"(?<![\w\-])[A-Za-z][\w\-]{0,60}\d[\w\-]{0,60}(?![\w\-])")
_ID_IN_A_URL = re.compile(r"/[a-z]+s/\d+")
_TALK = re.compile(r'"(?:role|speaker|from)\\?":|^[\W\d]*(?:[AP]M\W+)?\w[\w ]{0,30}[:>] |^<v ', re.M)


class StaleError(UnreadableError):
    def __init__(self) -> None:
        super().__init__("kept changing while it was being erased")


@dataclass(eq=False)
class Entry:
    """One record, as it was read."""

    collection: "Collection"
    key: Hashable
    """Finds it in its collection, for as long as that does not change."""
    value: Any
    links: Links
    raw: Any = None
    order: Any = 0
    """Sorts the records of one collection as they were written."""
    key_ids: Sequence[str] = ()
    """What may be its owner's id, in its key or its namespace."""
    container_of: Subjects = frozenset()
    """The subjects whose own file, folder or collection it is in."""
    stream: Link | None = None
    goes_on_from: Hashable | None = None
    """The key of the line above it, for the indented lines of a log."""
    own_kind: str = ""
    """Set where a file holds several kinds of record."""
    is_an_orphan: bool = False
    """It was derived from a record that is already gone."""

    @property
    def kind(self) -> str:
        return self.own_kind or self.collection.kind

    @cached_property
    def text(self) -> str:
        """All that it says, for a quick search."""
        try:
            return self.value if isinstance(self.value, str) else searchable(self.value)
        except UnreadableError:
            return ""

    @cached_property
    def fields(self) -> dict[Any, Any]:
        """With those of its metadata."""
        return dict(reversed(list(flattened(self.collection.fields_of(self)))))

    @cached_property
    def ids(self) -> set[str]:
        return self.collection.ids_in(self)

    @cached_property
    def place(self) -> Link:
        """Finds it again in a later run."""
        return Link("record", self.links.id or digest(self.text))

    @property
    def where(self) -> str:
        return self.collection.where(self)

    @property
    def excerpt(self) -> str:
        return self.collection.excerpt(self)


@dataclass
class Edit:
    kind: EditKind
    entry: Entry
    subjects: Subjects
    value: Any = None
    """What the record becomes. None if it is deleted."""
    rest: Any = None
    """What it becomes instead of being deleted, should other people's records need it."""
    is_theirs: bool = False
    because: Entry | None = None
    """The record whose link led here. It must outlast this one."""
    excerpt: str = ""
    is_decided: bool = False
    """By a person, for an open item."""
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
    """A table, or a file. It says how its records are linked and written, and never whose they are."""

    store: str
    name: str
    kind: str
    """What it holds one of, such as "customer"."""
    count: int = 0
    """Of its records, as of the last reading."""
    table: "Table | None" = None

    is_a_chain = False
    """Each record of a thread needs the one before, so only a whole thread can go."""
    repeats_history = False
    """Each record holds all the messages so far."""
    holds_files = False
    is_editable = True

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

    def select(self, sieve: "RecordFilter") -> Iterator[Entry]:
        """At least the records that the sieve picks."""
        raise NotImplementedError

    def cut(self, entry: Entry, value: Any, cutter: RecordEraser) -> Any:
        return cutter.record(value, entry.links) if isinstance(value, dict) else cutter.value(value)

    def fields_of(self, entry: Entry) -> dict[Any, Any]:
        return entry.value if isinstance(entry.value, dict) else {}

    def is_copied_by_id(self, entry: Entry) -> bool:
        """Whether another record with its id is a copy of it, such as its vector."""
        return True

    def ids_in(self, entry: Entry) -> set[str]:
        """All that another record may be linked to it by."""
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
        """Whether it only stands for another record: its vector, its hash, or its place in an index."""
        return self.is_a_vector(entry)

    def holds_talk(self, entry: Entry) -> bool:
        """Whether it is a turn of a conversation, or holds some."""
        is_a_pair = isinstance(entry.value, list) and len(entry.value) == 2 and str(entry.value[0]) in ROLES
        return (
            bool(entry.links.role) or is_a_pair or is_message(self.fields_of(entry)) or bool(_TALK.search(entry.text))
        )

    def written(self, entry: Entry) -> str:
        """As nearly as may be, what it takes up in the store."""
        return entry.text

    def where(self, entry: Entry) -> str:
        return self.name

    def excerpt(self, entry: Entry) -> str:
        try:
            return text_of(entry.value)
        except UnreadableError:
            return ""
