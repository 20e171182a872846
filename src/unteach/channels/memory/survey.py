"""What one look at a store found, and what a store must be able to do."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from unteach.channels.memory.stores.locks import Place
from unteach.core.limits import MAX_LISTED
from unteach.core.open_items import Identity, OpenItem
from unteach.values.errors import UnreadableError
from unteach.values.search import Search

Kind = Literal["owned", "about", "edited", "derived", "detached", "residue", "namesake", "neighbour", "possible"]
DELETED: tuple[Kind, ...] = ("owned", "about", "derived")
FOR_REVIEW: tuple[Kind, ...] = ("namesake", "neighbour", "possible")

_EXCERPT, _LONGEST_TEXT = 200, 2_000
_LARGE_STORE = 500


class Sighting(NamedTuple):
    kind: Kind
    where: str
    subjects: Collection[int]
    text: str

    @property
    def excerpt(self) -> str:
        return " ".join(self.text[: 2 * _EXCERPT].split())[:_EXCERPT]


@dataclass
class Survey:
    kind: str
    """Of store, for example "LangGraph checkpointer"."""
    records: int = 0
    sightings: list[Sighting] = field(default_factory=list)
    """The first of each kind. The counts go on."""
    counts: Counter[Kind] = field(default_factory=Counter)
    parts: Counter[tuple[Kind, str, frozenset[int]]] = field(default_factory=Counter)
    """By kind, table and subjects."""
    nearly_owning: set[int] = field(default_factory=set)
    under_an_owner: set[int] = field(default_factory=set)
    """The subjects who are named in a record that has an owner."""
    introduced: set[int] = field(default_factory=set)
    """Those of them whose name that owner gives as their own."""
    follows_links: bool = False
    """Whether what goes here depends on what other stores, or other tables, turn out to lose."""
    gives_links: bool = False
    mem0_memories: set[str] = field(default_factory=set)
    """The ids of those that it holds."""
    mem0_histories: set[str] = field(default_factory=set)
    """The ids of the memories whose history it holds, and that were never deleted."""
    could_hold_vectors: bool = False
    unsearchable: int = 0
    left: list[str] = field(default_factory=list)
    """What could not be read or changed. The job is not finished while there is any."""
    unchecked: list[str] = field(default_factory=list)
    """Where the subject may well be, out of reach. It makes the verdict inconclusive."""
    limits: list[str] = field(default_factory=list)
    """What this kind of store never lets us check."""
    notes: list[str] = field(default_factory=list)
    work: Any = None
    """The store's own record of what to change."""
    _neighbours: set[str] = field(default_factory=set)

    def saw(self, kind: Kind, part: str, where: str, subjects: Collection[int] = (), text: str = "") -> None:
        if self.has_room_for(kind):
            self.sightings.append(Sighting(kind, where, subjects, text[:_LONGEST_TEXT]))
        self.counts[kind] += 1
        self.parts[kind, part, frozenset(subjects)] += 1

    def saw_neighbour(self, part: str, where: str, text: str) -> None:
        # Each checkpoint of a thread would list the same message again.
        if text.strip() and self.has_room_for("neighbour") and text not in self._neighbours:
            self._neighbours.add(text)
            self.saw("neighbour", part, where, (), text)

    def saw_definitions(self, search: Search, definitions: Mapping[str, str]) -> None:
        # Not for one-word names, which may well be the names of columns.
        for name, text in definitions.items():
            if any(search.acts_on(match) and match.full for match in search.find(text)):
                self.left.append(f"The definition of the {name} names the subject. Change it yourself.")

    def saw_triggers(self, names: Sequence[str]) -> None:
        if names:
            self.notes.append(
                f"Triggers do not fire for these changes ({', '.join(names)}). Counts that they keep may go stale."
            )

    @property
    def takes_most(self) -> bool:
        return self.records >= _LARGE_STORE and 2 * sum(self.counts[kind] for kind in DELETED) > self.records

    def has_room_for(self, kind: Kind) -> bool:
        return self.counts[kind] < MAX_LISTED

    def subjects(self, *kinds: Kind) -> set[int]:
        return {subject for kind, _, subjects in self.parts if kind in kinds for subject in subjects}

    def absorb(self, other: "Survey") -> None:
        self.sightings += [sighting for sighting in other.sightings if self.has_room_for(sighting.kind)]
        self.counts += other.counts
        self.parts += other.parts
        for name in ("left", "unchecked", "limits", "notes"):
            getattr(self, name).extend(getattr(other, name))


@dataclass
class Links:
    """What the stores of one run tell each other. mem0 keeps a memory in one store, and its history in another."""

    erased_ids: dict[str, frozenset[int]] = field(default_factory=dict)
    thread_owners: dict[str, str] = field(default_factory=dict)
    """From an application's table of threads, for checkpoints and sessions that record no user."""

    def __len__(self) -> int:
        return len(self.erased_ids) + len(self.thread_owners)


@dataclass(frozen=True)
class Errand:
    search: Search
    links: Links = field(default_factory=Links)
    orphans: Literal["erase", "keep"] | None = None
    """What to do with the history of deleted mem0 memories, whose owner is no longer recorded."""
    is_first_scan: bool = True
    reveal: bool = False
    known: Sequence[OpenItem] = ()
    """The ledger's items for these subjects: open, kept, or to be erased now. One for each key and decision."""
    identities: Mapping[int, Identity] = field(default_factory=dict)
    """What earlier runs resolved."""

    def allowed(self, now: Survey, planned: Survey) -> Survey:
        """A store may change between the plan and the lock, but not into one that needed its own confirmation."""
        if now.takes_most and not planned.takes_most:
            raise UnreadableError("changed after the plan, and would now lose most of its records")
        return now


class Store(Protocol):
    @property
    def label(self) -> str:
        """Without credentials."""

    @property
    def skip(self) -> Sequence[str]:
        """Tables, columns or files that the user has ruled out."""

    @property
    def place(self) -> Place:
        """What `holding` locks, so that one run at a time holds the store."""

    def survey(self, errand: Errand) -> Survey:
        """Changes no byte."""

    def recover(self) -> None:
        """Finishes or undoes a write that was interrupted."""

    def erase(self, errand: Errand, planned: Survey) -> Survey:
        """Removes what is there now, purges the files, and gives what it removed. A kill loses no bystander."""
