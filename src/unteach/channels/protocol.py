"""What the pipeline asks of a channel. A channel is built for one request, so its methods take only the agent."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Protocol, TypeVar

from pydantic import Field, GetPydanticSchema

from unteach.agent.description import Agent
from unteach.core.history import TrainingHistory
from unteach.core.open_items import ItemKind, OpenItem, SubjectIdentity
from unteach.core.record import Record
from unteach.core.target import ChannelName
from unteach.core.work import WorkFolder
from unteach.ledger.requests import StoreSummary

Action = Literal["delete", "edit", "purge", "keep", "review"]
Part = TypeVar("Part", bound=Record)
UNCHECKED = GetPydanticSchema(lambda _, schema_of: schema_of(Any))
"""Marks a field that holds a live object, which pydantic is not to validate or copy."""
_MOST_NAMED = 5


class Finding(Record):
    """One place where a scan saw the target."""

    channel: ChannelName
    where: str
    detail: str
    probed: bool = False
    """The audit offers this tool to the model on purpose, so the probes judge it and the rescan does not."""
    action: Action | None = None
    other_owner: bool = False
    """Whether the request gives a user id, and the record belongs to another user."""
    subjects: tuple[int, ...] = ()
    """Indexes into the run's list of subjects."""
    excerpt: str = ""


class ReviewItem(Record):
    """An open item as it is shown: masked, and with no excerpt, unless it is revealed."""

    id: str | None
    """None until a `forget` has recorded it."""
    kind: ItemKind
    where: str
    why: str
    on_erase: str = ""
    """What `unteach review erase` would do. Empty if it is out of reach."""
    excerpt: str = ""
    subjects: tuple[int, ...] = ()
    """Indexes into the run's list of subjects. Empty if the item concerns all of them."""
    requests: tuple[str, ...] = ()
    """In `review list`, the requests that this item keeps from `forgotten`."""
    likelihood: float | None = None
    """A judge's guess, from 0 to 1, that it is about the subject."""

    @property
    def described(self) -> str:
        return f"{self.where}: {self.why}"


class Scan(Record):
    """Where a target was found, and what could not be looked at."""

    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    """Declared parts of the agent that could not be looked at."""
    unreadable: tuple[str, ...] = ()
    """Stores or values that should have been read or changed, and could not be."""
    review: tuple[Finding, ...] = ()
    """Left as they are, for a person to look at."""
    notes: tuple[str, ...] = ()
    open_items: tuple[ReviewItem, ...] = ()


@dataclass(frozen=True)
class OpenItemUpdate:
    """What one scan has for the ledger. None of it is masked."""

    items: Sequence[OpenItem] = ()
    """The open items that the scan found, whatever has been decided about them."""
    read_whole: Collection[str] = ()
    """The `OpenItem.store` of each store that was read without fault. Only there can an item be seen to be gone."""
    identities: Mapping[int, SubjectIdentity] = field(default_factory=dict)


class ChannelScan(Scan):
    """A scan with the details that the job needs, and that users are not shown."""

    listing: Annotated[OpenItemUpdate, UNCHECKED] = OpenItemUpdate()
    found: tuple[StoreSummary, ...] = ()
    """What an erasure would change in each store."""
    changed: tuple[StoreSummary, ...] = ()
    """What this channel has changed in each store."""
    hidden: tuple[str, ...] = ()
    """A masked sentence for each tool that still holds a subject, where hiding is enough."""


class Plan(Record):
    """What a run will do. It is shown for confirmation before anything changes."""

    steps: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    drastic: tuple[str, ...] = ()
    """Deletions so large that they need a confirmation of their own."""
    findings: tuple[Finding, ...] = ()
    review: tuple[Finding, ...] = ()
    open_items: tuple[ReviewItem, ...] = ()


class ChannelChange(Record):
    """What one channel did."""

    agent: Agent
    """The agent that the next channel, and then the audit, will see."""
    done: str = ""
    """One sentence, for the report's first page."""
    notes: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    """Leaks that the channel itself found, such as a prompt search in which every prompt failed."""
    history: TrainingHistory | None = None
    stages: dict[str, TrainingHistory] = Field(default_factory=dict)


class Channel(Protocol):
    """One place where a target can live: the weights, memory, tools or prompts."""

    @property
    def name(self) -> ChannelName: ...

    def scan(self, agent: Agent) -> Scan:
        """Changes nothing and keeps nothing. After `apply`, it also reports what that changed or could not change."""

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        """Changes nothing, and raises for any input that `apply` could not use."""

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        """May be interrupted and called again with the same `work`."""


@dataclass(frozen=True)
class ReadOnlyChannel:
    """A channel that is scanned and left unchanged. `why` gives the reason."""

    name: ChannelName
    look: Callable[[Agent], Scan]
    why: str

    def scan(self, agent: Agent) -> Scan:
        return self.look(agent)

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        found = [f"{finding.where} {finding.detail}." for finding in scan.findings[:_MOST_NAMED]] + list(scan.unchecked)
        return Plan(warnings=(" ".join([*found, self.why]),) if found else ())

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        return ChannelChange(agent=agent, done=f"Not changed. {self.why}")


def joined(kind: type[Part], parts: Collection[Part]) -> Part:
    """Several scans as one, or several plans as one."""
    return kind(**{name: tuple(item for part in parts for item in getattr(part, name)) for name in kind.model_fields})


def only(chosen: Collection[ChannelName], channels: Sequence[Channel]) -> list[Channel]:
    """Makes the channels that were not chosen read-only. With none chosen, all are changed."""
    return [
        each
        if each.name in chosen or not chosen
        else ReadOnlyChannel(each.name, each.scan, "This part of the agent was not selected with --channel.")
        for each in channels
    ]


def unasked_model(why: str) -> ReadOnlyChannel:
    """The weights channel of a run that neither trains nor probes the model."""

    def look(agent: Agent) -> Scan:
        unchecked = ("The agent's model was not tested, and may still know what was to be forgotten.",)
        return Scan(unchecked=unchecked if agent.model else ())

    return ReadOnlyChannel("weights", look, why)
