"""Channels that are looked at, but left for the user to change. For a tool: the toolbox, instructions and memory."""

from collections.abc import Callable
from dataclasses import dataclass

from unteach.agent.file import Agent
from unteach.agent.toolbox import Combined
from unteach.channels.protocol import Applied, Channel, ChannelName, Finding, Plan, Scan
from unteach.core.errors import suggestion
from unteach.core.target import Tool
from unteach.data.text import read_text
from unteach.match.tool_names import mentions
from unteach.storage.work import Work


@dataclass(frozen=True)
class Watched:
    name: ChannelName
    look: Callable[[Agent], Scan]
    advice: str

    def scan(self, agent: Agent) -> Scan:
        return self.look(agent)

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        found = [f"{finding.where} {finding.detail}." for finding in scan.findings] + list(scan.unchecked)
        return Plan(warnings=(" ".join([*found, self.advice]),) if found else ())

    def apply(self, agent: Agent, work: Work) -> Applied:
        return Applied(agent=agent)


def watched_channels(target: Tool, toolbox: Combined) -> list[Channel]:
    return [
        Watched("memory", _memory, "The verdict can be no better than inconclusive."),
        Watched(
            "tools",
            lambda agent: _tools(agent, target, toolbox),
            "A tool runs for whoever calls it, so remove it there too, or put `unteach guard mcp` in front of it.",
        ),
        Watched("prompts", lambda agent: _prompts(agent, target), "Edit that first, or the verdict will be leaks."),
    ]


def _memory(agent: Agent) -> Scan:
    unchecked = (f"The memory store {store.describe()} cannot be scanned for a tool." for store in agent.memory)
    return Scan(unchecked=tuple(unchecked))


def _tools(agent: Agent, target: Tool, toolbox: Combined) -> Scan:
    findings = [
        Finding(channel="tools", where=source.describe(), detail=f"offers {tool.name}", probed=True)
        for source, box in zip(agent.tools, toolbox.boxes, strict=True)
        for tool in box.tools
        if tool.name in target.names
    ]
    offered = [tool.name for tool in toolbox.tools]
    hints = {name: suggestion(name, offered) for name in target.names if name not in offered}
    notes = tuple(f"No tool is named {name!r}.{hint}" for name, hint in hints.items() if hint)
    return Scan(findings=tuple(findings), notes=notes)


def _prompts(agent: Agent, target: Tool) -> Scan:
    lines = read_text(agent.instructions).split("\n") if agent.instructions else []
    findings = [
        Finding(channel="prompts", where=f"{agent.instructions}, line {number}", detail=f"names {name}")
        for number, line in enumerate(lines, 1)
        for name in target.names
        if mentions(line, name)
    ]
    return Scan(findings=tuple(findings))
