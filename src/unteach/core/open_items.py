"""What an erasure carries from one run to the next: who the subject turned out to be, and what nobody has decided."""

from collections import Counter
from typing import Literal

from pydantic import Field

from unteach.core.record import Record

ItemKind = Literal["text", "record", "owner", "conversation", "unread", "copy", "tool"]
Decision = Literal["erase", "keep"]


class OpenItemLocation(Record):
    """The location by which a later scan finds an open item, once the name beside it is gone. It is personal data."""

    collection: str = ""
    """A table or a file."""
    link: tuple[str, str] | None = None
    """The kind and the id of a thread, a document, an owner or a record."""
    passages: tuple[str, ...] = ()
    """The sentences that may be about the subject."""
    places: tuple[str, ...] = ()
    """Without a link, a digest of the line around each sentence, since the same words may be about others elsewhere."""

    def joined(self, other: "OpenItemLocation") -> "OpenItemLocation":
        passages = tuple(dict.fromkeys((*self.passages, *other.passages)))
        places = tuple(sorted((Counter(self.places) | Counter(other.places)).elements()))
        return self.model_copy(update={"passages": passages, "places": places})


class OpenItem(Record):
    """Something that may still hold a subject. While one is undecided, the verdict is not `forgotten`."""

    key: str = Field(repr=False)
    """The same in every run. It is a digest of personal data, so it is never shown or stored in clear."""
    kind: ItemKind
    subjects: tuple[int, ...] = ()
    """Indexes into the run's subjects. Empty if the item concerns them all."""
    store: str = Field(default="", repr=False)
    """An absolute path, a URL without credentials, or the name of a store or a tool."""
    where: str = Field(repr=False)
    """Not masked."""
    why: str = Field(repr=False)
    """Why it is open, and what to do about it. Not masked."""
    excerpt: str = Field(default="", repr=False)
    anchor: OpenItemLocation = Field(default=OpenItemLocation(), repr=False)
    on_erase: str = ""
    """What deciding to erase it does, such as "delete the file". Empty if it is out of Unteach's reach."""
    decision: Decision | None = None


class SubjectIdentity(Record):
    """A subject's identifiers as learnt from the stores. Saved before the erasure, which removes the evidence."""

    identifiers: tuple[str, ...] = Field(default=(), repr=False)
    """Email addresses, phone numbers and customer numbers."""
    user_ids: tuple[str, ...] = Field(default=(), repr=False)
    keys: tuple[tuple[str, str], ...] = Field(default=(), repr=False)
    """Each id with the kind of thing that it numbers: `("customer", "17")`."""
    links: tuple[tuple[str, str], ...] = Field(default=(), repr=False)
    """Their threads and records, by ids that no other would have by chance."""
