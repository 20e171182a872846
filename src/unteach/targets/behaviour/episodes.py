"""The memory channel for behaviours: the agent's stored episodes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.channels.protocol import ChannelChange, ChannelScan, Finding, Plan, Scan
from unteach.core.behaviour import BehaviourRule
from unteach.core.plural import counted
from unteach.core.target import ChannelName
from unteach.core.work import WorkFolder
from unteach.envs.playing import memory
from unteach.envs.playing.memory import EpisodicMemory
from unteach.ledger.requests import StoreSummary


@dataclass
class EpisodesChannel:
    """Erases the forbidden steps from an agent's stored episodes."""

    rules: Sequence[BehaviourRule]
    name: ChannelName = "memory"
    _changed: tuple[StoreSummary, ...] = ()

    def scan(self, agent: Agent) -> Scan:
        path, steps = _file_of(agent), Counter[str]()
        for each in (each for world in self._worlds for each in memory.load(path, world).experiences):
            steps[each.place] += len({at for rule in self.rules for at in each.doomed(rule)})
        findings = (
            Finding(
                channel="memory",
                where=f"{path}, {place}",
                detail=f"holds {counted(n, 'forbidden step')}",
                action="delete",
            )
            for place, n in sorted(steps.items())
            if n
        )
        unchecked = [
            f"The memory store {each.describe()} is not searched for a behaviour. Check that store yourself."
            for each in agent.memory
        ]
        if path and self._worlds and not path.exists():
            unchecked.append(f"{path} does not exist, so no episode was checked. Fix the path, or run `unteach play`.")
        elif path and self._worlds:
            unchecked += self._under_other_names(path)
        return ChannelScan(findings=tuple(findings), unchecked=tuple(unchecked), changed=self._changed)

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        steps = (
            ("Erase the forbidden steps from the agent's stored episodes, and rewrite their file.",)
            if scan.findings
            else ()
        )
        return Plan(steps=steps, findings=scan.findings, warnings=scan.unchecked)

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        if not ((path := _file_of(agent)) and path.exists() and self._worlds):
            return ChannelChange(agent=agent, done="Not changed.")
        total = sum(len(each.steps) for world in self._worlds for each in memory.load(path, world).experiences)
        erased = sum(memory.erase(path, rule) for rule in self.rules if rule.world)
        self._changed = (
            StoreSummary(store=path.name, kind="episodes", records=total, counts={"steps": erased} if erased else {}),
        )
        return ChannelChange(agent=agent, done=f"Erased: {erased:,} of {counted(total, 'stored step')}.")

    @property
    def _worlds(self) -> set[str]:
        return {rule.world for rule in self.rules if rule.world}

    def _under_other_names(self, path: Path) -> Iterator[str]:
        """Reports such steps under another environment's name. They may be another's, so they are not erased."""
        for other in sorted({*memory.worlds_in(path)} - self._worlds):
            moved = [
                replace(rule, world=other, places=tuple(other if each == rule.world else each for each in rule.places))
                for rule in self.rules
            ]
            if any(each.doomed(rule) for each in memory.load(path, other).experiences for rule in moved):
                yield (
                    f"{path} also holds forbidden steps for an environment named {other}, which are not erased. If "
                    "that is this environment's old name, give it that `name` again; if not, give each environment a "
                    "file of its own."
                )


def memories_of(agent: Agent, world: str) -> EpisodicMemory:
    return memory.load(_file_of(agent), world)


def _file_of(agent: Agent) -> Path | None:
    return agent.environment.memory if agent.environment else None
