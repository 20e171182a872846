"""The memory channel for a behaviour: the agent's stored episodes."""

from collections import Counter
from dataclasses import dataclass

from unteach.agent.file import Agent
from unteach.channels.protocol import Applied, Finding, Plan, Scan
from unteach.core.behaviour import Rule
from unteach.core.plural import counted
from unteach.core.target import ChannelName
from unteach.envs.playing import store
from unteach.envs.playing.memory import Memories
from unteach.ledger.requests import Treated
from unteach.storage.work import Work


@dataclass
class EpisodesChannel:
    rule: Rule
    done: tuple[Treated, ...] = ()
    name: ChannelName = "memory"

    def scan(self, agent: Agent) -> Scan:
        path = agent.environment.memory if agent.environment else None
        steps = Counter[str]()
        for each in memories_of(agent, self.rule.world).experiences:
            steps[each.place] += len(each.doomed(self.rule))
        findings = (
            Finding(
                channel="memory", where=f"{path}, {place}", detail=f"holds {counted(n, 'step')} of it", action="delete"
            )
            for place, n in sorted(steps.items())
            if n
        )
        unchecked = [f"{each.describe()} is not searched for a behaviour." for each in agent.memory]
        if path and self.rule.world and not path.exists():
            unchecked.append(f"{path} does not exist, so no episode was checked. Mend the path, or run `unteach play`.")
        return Scan(findings=tuple(findings), unchecked=tuple(unchecked))

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        steps = ("Erase those steps from the stored episodes, and write the file anew.",) if scan.findings else ()
        return Plan(steps=steps, findings=scan.findings, warnings=scan.unchecked)

    def apply(self, agent: Agent, work: Work) -> Applied:
        path = agent.environment.memory if agent.environment else None
        if not (path and path.exists() and self.rule.world):
            return Applied(agent=agent, done="Not changed.")
        total = sum(len(each.steps) for each in memories_of(agent, self.rule.world).experiences)
        erased = store.erase(path, self.rule)
        self.done = (
            Treated(store=path.name, kind="episodes", records=total, counts={"about": erased} if erased else {}),
        )
        return Applied(agent=agent, done=f"Erased: {erased:,} of {counted(total, 'stored step')}.")


def memories_of(agent: Agent, world: str) -> Memories:
    return store.load(agent.environment.memory if agent.environment else None, world)
