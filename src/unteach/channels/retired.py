"""Where a tool lives outside the weights: in stored examples, in the instructions and in the toolbox."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Combined
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import FOR_A_TOOL, Describer
from unteach.channels.memory.stores.detect import open_instructions, open_stores, sent_to_embedders
from unteach.channels.memory.survey import ScanContext, StoreBackend, name_of
from unteach.channels.protocol import Applied, Channel, Finding, Plan, Scan
from unteach.channels.tools import ToolsChannel
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError, suggestion
from unteach.core.target import ChannelName, Tool
from unteach.data.text import read_text
from unteach.ledger.requests import StoreSummary, requests_in_force
from unteach.match.tool_names import mentions
from unteach.storage.work import Work
from unteach.values.instructions import without_tools
from unteach.values.phrase_search import PhraseSearch
from unteach.values.tool_search import ToolSearch

MISSPELT = "No tool is named"


def channels_of(target: Tool, agent: Agent, home: Path, opened: Combined | None = None) -> list[Channel]:
    """`opened` is the agent's toolbox, where the job has it open: a server may not run twice at once."""
    search = ToolSearch(target.names, [request.target for request in requests_in_force(home, "subject")])
    stores, doubts = dict[str, StoreBackend](), list[str]()
    for memory in agent.memory:
        try:
            stores |= {name_of(store): store for store in open_stores(memory, home)}
        except BadInputError as error:  # where a model is trained, the stores may well be out of reach
            doubts.append(search.mask(f"A store was not scanned. {error}"))
    # The records are other people's, so their text is not shown.
    describer, errand = Describer(search, False, FOR_A_TOOL), ScanContext(search, orphans="keep")
    examples = StoresChannel("memory", list(stores.values()), errand, describer, sent_to_embedders(agent), doubts)
    files = [replace(file, first_cut=partial(without, target)) for file in open_instructions(agent)]
    prompt = StoresChannel("prompts", files, ScanContext(PhraseSearch([])), describer)
    return [examples, _Instructions(target, prompt), ToolsChannel(lambda each: _offered(each, target, opened), home)]


def without(target: Tool, instructions: str) -> str:
    """The instructions as they will be."""
    return without_tools(instructions, lambda text: any(mentions(text, name) for name in target.names))


def _misspelt(target: Tool, offered: Sequence[ToolSpec]) -> list[str]:
    names = [tool.name for tool in offered]
    hints = {name: suggestion(name, names) for name in target.names if name not in names}
    return [f"{MISSPELT} {name!r}.{hint}" for name, hint in hints.items() if hint]


@dataclass
class _Instructions:
    target: Tool
    file: StoresChannel
    was_cut: bool = False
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
        self.was_cut = old != agent.read_instructions()
        return Applied(agent=agent, done="What named it was cut.") if self.was_cut else applied

    def treated(self) -> list[StoreSummary]:
        return [each.model_copy(update={"counts": {"edited": 1}}) for each in self.file.treated() if self.was_cut]


def _offered(agent: Agent, target: Tool, opened: Combined | None) -> Scan:
    try:
        with nullcontext(opened) if opened else open_toolbox(agent) as toolbox:
            listed = [(source, box.tools) for source, box in zip(agent.tools, toolbox.boxes, strict=True)]
    except BadInputError as error:
        return Scan(unchecked=(f"The tools were not checked. {error}",))
    findings = [
        Finding(channel="tools", where=source.describe(), detail=f"offers {tool.name}", probed=True)
        for source, tools in listed
        for tool in tools
        if tool.name in target.names and not (opened and agent.is_guarded)
    ]
    notes = [] if agent.is_guarded else _misspelt(target, [tool for _, tools in listed for tool in tools])
    return Scan(findings=tuple(findings), notes=tuple(notes))
