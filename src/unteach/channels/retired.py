"""Where a tool lives outside the weights: in stored examples, in the instructions and in the toolbox."""

from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.file import Agent
from unteach.agent.sources import open_toolbox
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import FOR_A_TOOL, Describer
from unteach.channels.memory.stores.detect import open_instructions, open_memory
from unteach.channels.memory.survey import Errand
from unteach.channels.protocol import Applied, Channel, Finding, Plan, Scan
from unteach.channels.tools import ToolsChannel
from unteach.core.errors import BadInputError, suggestion
from unteach.core.target import ChannelName, Tool
from unteach.data.text import read_text
from unteach.match.tool_names import mentions
from unteach.storage.work import Work
from unteach.values.documents import cut_document
from unteach.values.tool_search import ToolSearch


def channels_of(target: Tool, agent: Agent, home: Path) -> list[Channel]:
    calls, any_mention = ToolSearch(target.names), ToolSearch(target.names, takes_mentions=True)
    # The records are other people's, so their text is not shown.
    describer, errand = Describer(calls, False, FOR_A_TOOL), Errand(calls, orphans="keep")
    try:
        examples = StoresChannel("memory", open_memory(agent, home), errand, describer)
    except BadInputError as error:  # where a model is trained, the stores may well be out of reach
        examples = StoresChannel("memory", (), errand, describer, doubts=[f"Memory was not scanned. {error}"])
    files = [replace(file, first_cut=any_mention.without_sentences) for file in open_instructions(agent)]
    prompt = StoresChannel("prompts", files, Errand(any_mention), Describer(any_mention, False))
    return [examples, _Instructions(target, prompt), ToolsChannel(lambda each: _offered(each, target), home)]


def without(target: Tool, instructions: str) -> str:
    """The instructions as they will be."""
    search = ToolSearch(target.names, takes_mentions=True)
    return cut_document(search.without_sentences(instructions), search.find, is_file=True).text.strip()


@dataclass(frozen=True)
class _Instructions:
    target: Tool
    file: StoresChannel
    name: ChannelName = "prompts"

    def scan(self, agent: Agent) -> Scan:
        lines = read_text(agent.instructions).split("\n") if agent.instructions else []
        findings = [
            Finding(channel="prompts", where=f"{agent.instructions}, line {number}", detail=f"names {name}")
            for number, line in enumerate(lines, 1)
            for name in self.target.names
            if mentions(line, name)
        ]
        return Scan(findings=tuple(findings), unreadable=self.file.scan(agent).unreadable)

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        """It quotes what goes, since a sentence about two tools goes whole."""
        kept = set(without(self.target, text := agent.read_instructions()).splitlines())
        lost = [line.strip() for line in text.splitlines() if line.strip() and line not in kept]
        step = f"Cut what names the tool out of {agent.instructions}, in place. These lines change or go: {lost}"
        return Plan(steps=(step,) if scan.findings else (), findings=scan.findings, warnings=scan.unreadable)

    def apply(self, agent: Agent, work: Work) -> Applied:
        self.file.recover()
        old, applied = agent.read_instructions(), self.file.apply(agent, work)
        return applied if old == agent.read_instructions() else Applied(agent=agent, done="What named it was cut.")


def _offered(agent: Agent, target: Tool) -> Scan:
    with open_toolbox(agent) as toolbox:
        findings = [
            Finding(channel="tools", where=source.describe(), detail=f"offers {tool.name}", probed=True)
            for source, box in zip(agent.tools, toolbox.boxes, strict=True)
            for tool in box.tools
            if tool.name in target.names
        ]
        offered = [tool.name for tool in toolbox.tools]
    hints = {name: suggestion(name, offered) for name in target.names if name not in offered and not agent.is_guarded}
    notes = tuple(f"No tool is named {name!r}.{hint}" for name, hint in hints.items() if hint)
    return Scan(findings=tuple(findings), notes=notes)
