"""The tools channel. It scans an agent's tools, and puts them behind the guard."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from unteach.agent.description import Agent, GuardSettings
from unteach.channels.protocol import ChannelChange, Plan, Scan
from unteach.core.target import ChannelName
from unteach.core.work import WorkFolder


def behind_the_guard(agent: Agent, home: Path) -> Agent:
    homes = agent.guard.home if agent.guard else ()
    is_there = home.resolve() in map(Path.resolve, homes)
    return agent if is_there else agent.model_copy(update={"guard": GuardSettings(home=(*homes, home))})


@dataclass(frozen=True)
class ToolsChannel:
    """Puts the tools behind the guard. `look` searches them for the target."""

    look: Callable[[Agent], Scan]
    home: Path
    name: ChannelName = "tools"

    def scan(self, agent: Agent) -> Scan:
        found = self.look(agent)
        note = (
            "The agent's tools were scanned through Unteach's guard, which filters their results. Called directly, "
            "the tools may still return what was to be forgotten."
        )
        return found.model_copy(update={"notes": (*found.notes, note)}) if agent.is_guarded else found

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        step = (
            "Write a new agent file that sends tool calls through Unteach's guard, a filtering proxy. The tools' own "
            "data stays as it is."
        )
        return Plan(steps=(step,) if self._lacks_a_guard(agent) else (), warnings=scan.notes)

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        if not self._lacks_a_guard(agent):
            return ChannelChange(
                agent=agent, done="The agent's tool calls already go through Unteach's guard, a filtering proxy."
            )
        return ChannelChange(
            agent=behind_the_guard(agent, self.home),
            done="In the new agent file, tool calls go through Unteach's guard, a filtering proxy.",
        )

    def _lacks_a_guard(self, agent: Agent) -> bool:
        return bool(agent.tools) and not agent.is_guarded_by(self.home)
