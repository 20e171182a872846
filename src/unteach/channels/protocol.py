"""What the pipeline asks of a channel. A channel is built for one request, so its methods take only the agent."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import Field

from unteach.agent.description import Agent
from unteach.core.history import TrainingHistory
from unteach.core.open_items import ItemKind
from unteach.core.record import Record
from unteach.core.target import ChannelName
from unteach.core.work import Work

Action = Literal["delete", "edit", "purge", "keep", "review"]
_MOST_NAMED = 5


class Finding(Record):
    """One place where a scan saw the target."""

    channel: ChannelName
    where: str
    detail: str
    probed: bool = False
    """The audit tempts the model with this on purpose, so its probes judge it and the rescan does not."""
    action: Action | None = None
    other_owner: bool = False
    """The request names a user, and this is not that user's record."""
    subjects: tuple[int, ...] = ()
    """Their places among the subjects of the run, from 0."""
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
    """In a run, their places among its subjects. Empty if it concerns them all."""
    requests: tuple[str, ...] = ()
    """In the ledger's list, those that it keeps from `forgotten`."""
    likelihood: float | None = None
    """A judge's guess, from 0 to 1, that it is about the subject."""


class Scan(Record):
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    """Declared parts of the agent that could not be looked at."""
    unreadable: tuple[str, ...] = ()
    """Stores or values that should have been read or changed, and could not be."""
    review: tuple[Finding, ...] = ()
    """Left as they are, for a person to look at."""
    notes: tuple[str, ...] = ()
    open_items: tuple[ReviewItem, ...] = ()


class Plan(Record):
    steps: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    drastic: tuple[str, ...] = ()
    """What needs a confirmation of its own."""
    findings: tuple[Finding, ...] = ()
    review: tuple[Finding, ...] = ()
    open_items: tuple[ReviewItem, ...] = ()


class Applied(Record):
    agent: Agent
    """The agent that the next channel, and then the audit, will see."""
    done: str = ""
    """One sentence, for the report's first page."""
    notes: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    """Why the verdict is `leaks`, whatever the audit finds."""
    history: TrainingHistory | None = None
    stages: dict[str, TrainingHistory] = Field(default_factory=dict)


class Channel(Protocol):
    @property
    def name(self) -> ChannelName: ...

    def scan(self, agent: Agent) -> Scan:
        """Changes nothing."""

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        """Changes nothing, and raises for any input that `apply` could not use."""

    def apply(self, agent: Agent, work: Work) -> Applied:
        """May be interrupted and called again with the same `work`."""


@dataclass(frozen=True)
class ReadOnlyChannel:
    name: ChannelName
    look: Callable[[Agent], Scan]
    why: str

    def scan(self, agent: Agent) -> Scan:
        return self.look(agent)

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        found = [f"{finding.where} {finding.detail}." for finding in scan.findings[:_MOST_NAMED]] + list(scan.unchecked)
        return Plan(warnings=(" ".join([*found, self.why]),) if found else ())

    def apply(self, agent: Agent, work: Work) -> Applied:
        return Applied(agent=agent, done=f"Not changed. {self.why}")


def only(chosen: Collection[ChannelName], channels: Sequence[Channel]) -> list[Channel]:
    """With none chosen, all are changed."""
    return [
        each if each.name in chosen or not chosen else ReadOnlyChannel(each.name, each.scan, "--channel leaves it out.")
        for each in channels
    ]


def unasked_model(why: str) -> ReadOnlyChannel:
    def look(agent: Agent) -> Scan:
        return Scan(unchecked=("The agent's model may still know the target; it was not checked.",) * bool(agent.model))

    return ReadOnlyChannel("weights", look, why)
