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
        note = "The tools were scanned through their guard. Without the guard they may still return the target."
        return found.model_copy(update={"notes": (*found.notes, note)}) if agent.is_guarded else found

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        step = "Put the tools behind the guard, in a new agent file. The tools' own data stays as it is."
        return Plan(steps=(step,) if self._lacks_a_guard(agent) else (), warnings=scan.notes)

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        if not self._lacks_a_guard(agent):
            return ChannelChange(agent=agent, done="The tools were behind the guard already.")
        return ChannelChange(agent=behind_the_guard(agent, self.home), done="The tools were put behind the guard.")

    def _lacks_a_guard(self, agent: Agent) -> bool:
        return bool(agent.tools) and not agent.is_guarded_by(self.home)
