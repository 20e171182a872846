"""A channel that is looked at and not changed: it is out of reach, or the user has ruled it out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from unteach.agent.description import Agent
from unteach.channels.protocol import Applied, Channel, Plan, Scan
from unteach.core.target import ChannelName
from unteach.storage.work import Work

_MOST_NAMED = 5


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
