"""Where a tool lives outside the weights: in stored examples, in the instructions and in the toolbox."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from unteach.agent.description import Agent
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import CombinedToolbox
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import FOR_A_TOOL, ScanDescriber
from unteach.channels.memory.store_scan import ScanContext
from unteach.channels.memory.stores.backend import StoreBackend, name_of
from unteach.channels.memory.stores.detect import open_instructions, open_stores, sent_to_embedders
from unteach.channels.protocol import Channel, ChannelChange, ChannelScan, Finding, Plan, Scan
from unteach.channels.tools import ToolsChannel
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError, suggestion
from unteach.core.target import ChannelName, Subject, Tool
from unteach.core.work import WorkFolder
from unteach.data.rows import read_text
from unteach.ledger.requests import requests_in_force
from unteach.match.matcher import Match
from unteach.match.tools import mentions, places, same_tool
from unteach.models.syntax import parse_any
from unteach.values.phrase_search import PhraseSearch
from unteach.values.search import SubjectSearch

Names = Callable[[str], object]

_FENCE = r"^[ ]*```.*?(?:^[ ]*```[^\n]*\n?|\Z)"
# A line runs on where a long one was wrapped. A word with an underscore or a colon begins an entry of its own.
_WRAPPED = r"(?<=[^\n]{60})(?<![.!?:])(?<![.!?:]\r)\n(?=[^\W\d_]++(?![_:(]))"
_BLOCK = re.compile(
    rf"(?P<fence>{_FENCE})|(?P<heading>^[ ]*\#+[ ][^\n]*\n?)|(?P<row>^[ ]*\|[^\n]*\n?)"
    r"|(?P<item>^(?P<indent>[ ]*)(?:[-*+•]|\d+[.)])[ ][^\n]*\n?(?:(?P=indent)[ \t]+(?![-*+•\s]|\d+[.)])[^\n]*\n?)*)"
    rf"|(?:[^\n]|{_WRAPPED})+\n?|\n",
    re.M | re.S,
)
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])(?<!\b\w\.\w\.)(?<!\b(?:Dr|Mr|Ms|St|vs)\.)(?<!\bMrs\.)\s+(?=\S)")
_JOINED = r"(?:,? (?:and|or|&) |[,/] ?| / )"
_ENTRY = re.compile(r"\W*([\w.-]+)\W*(?:\([^)]*\))?\W*[:\u2013\u2014-] ")
_BEFORE, _AFTER, _LONGEST_CALL = 40, 12, 2_000
_NAMES = ("name", "tool", "tool_name")
_ARGUMENTS = {"arguments", "args", "input", "parameters", "tool_input"}
_OF_A_CALL = {*_NAMES, *_ARGUMENTS, "function", "type", "id", "call_id", "tool_call_id", "index", "status", "error"}
_WRAPPING = re.compile(r"\A\W*(?:example|call|action|assistant)\w* ?\d*: |\A\s*(?:[-*] |```\w*|`)|`+\s*\Z", re.I)
MISSPELT = "No tool is named"


def without_tools(text: str, names_one: Names) -> str:
    """Markdown without the sections, list items, rows and sentences that name a tool."""
    kept, dropped_depth, dropped_indent = [], 0, None
    for block in _BLOCK.finditer(text):
        if dropped_indent is not None and block["item"] and len(block["indent"]) > dropped_indent:
            continue  # a step's own steps go with it
        depth = block[0].split()[0].count("#") if block["heading"] else 0
        dropped_depth = 0 if 0 < depth <= dropped_depth else dropped_depth
        rest = block[0]
        if not dropped_depth and names_one(rest):
            rest = _shared_heading(rest, names_one) if depth else _left_of(block, names_one)
            dropped_depth = 0 if rest else depth
        dropped_indent = len(block["indent"]) if block["item"] and not rest else None
        kept.append("" if dropped_depth else rest)
    left = "".join(kept)
    return text if left == text else re.sub(r"(\r?\n)(?:\r?\n){2,}", r"\1\1", left)


def _shared_heading(heading: str, names_one: Names) -> str:
    """A heading that lists other things too loses only the name, and keeps its section. Any other gives nothing."""
    for word in filter(names_one, re.findall(r"[\w.`-]+", heading)):
        heading = re.sub(rf"{_JOINED}{re.escape(word)}|{re.escape(word)}{_JOINED}", "", heading)
    return "" if names_one(heading) else heading


def _left_of(block: re.Match[str], names_one: Names) -> str:
    """What stays of a block. An entry that opens with the tool goes whole, or it would seem to be about the next."""
    text = block[0]
    sentences = [text[a:b] for a, b in pairwise([0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)])]
    is_entry = block["item"] or ((label := _ENTRY.match(text)) and names_one(label[0]))
    if block["fence"] or block["row"] or (is_entry and names_one(sentences[0])):
        return ""
    left = "".join(sentence for sentence in sentences if not names_one(sentence)).rstrip()
    return left and left + text[len(text.rstrip()) :]


class ToolCallSearch(SubjectSearch):
    """Finds calls to tools in stored text. It matches no person's name, so it renames no file and seeks no residue."""

    is_about_people = False

    def __init__(self, names: Sequence[str], forgotten: Sequence[Subject] = ()) -> None:
        """`forgotten` are masked in what is reported."""
        super().__init__([])
        self._names, self._forgotten = names, SubjectSearch(forgotten)
        self.subjects = [Subject(f"tool {number}") for number in range(len(names))]

    def find(self, text: str) -> list[Match]:
        return sorted(
            Match(*span, number, True) if (span := _whole_call(text, start, name)) else Match(start, end, number, False)
            for number, name in enumerate(self._names)
            for start, end in places(text, name)
            if mentions(text[max(start - _BEFORE, 0) : end + _AFTER], name)
        )

    def acts_on(self, match: Match) -> bool:
        return match.full

    def called_by(self, record: Mapping[Any, Any]) -> set[int]:
        """The tools that a record is a call to. A record with other fields, such as a ticket, is history and stays."""
        call = record["function"] if isinstance(record.get("function"), dict) else record
        filled = {key for key, value in record.items() if value not in (None, "")}
        if filled - _OF_A_CALL and not re.search(r"function$|call$|tool_use$", str(record.get("type"))):
            return set()
        called = [call[key] for key in _NAMES if isinstance(call.get(key), str)] if _ARGUMENTS & {*call} else []
        return {number for number, name in enumerate(self._names) if any(same_tool(each, name) for each in called)}

    def candidates(self, texts: Sequence[str]) -> set[int]:
        return {at for at, text in enumerate(texts) if any(places(text, name) for name in self._names)}

    def mask(self, text: str) -> str:
        return self._forgotten.mask(text)


def _whole_call(text: str, at: int, name: str) -> tuple[int, int] | None:
    """The span of the paragraph around this place, if that paragraph is a well-formed call and nothing else."""
    before = re.split(r"\n\s*\n", text[max(at - _LONGEST_CALL, 0) : at])[-1]
    after = re.split(r"\n\s*\n", text[at : at + _LONGEST_CALL])[0]
    bare = _WRAPPING.sub("", _WRAPPING.sub("", before + after)).strip()
    read = (parse_any(form) for form in (bare, f"[{bare}]"))
    if any(m.calls and not m.content.strip("[] ") and all(same_tool(c.name, name) for c in m.calls) for m in read):
        return at - len(before.lstrip()), at + len(after.rstrip())
    return None


def channels_of(target: Tool, agent: Agent, home: Path, opened: CombinedToolbox | None = None) -> list[Channel]:
    """`opened` is the agent's toolbox, where the job has it open: a server may not run twice at once."""
    search = ToolCallSearch(target.names, [request.target for request in requests_in_force(home, "subject")])
    stores, unchecked = dict[str, StoreBackend](), list[str]()
    for memory in agent.memory:
        try:
            stores |= {name_of(store): store for store in open_stores(memory, home)}
        except BadInputError as error:  # where a model is trained, the stores may well be out of reach
            unchecked.append(search.mask(f"A store was not scanned. {error}"))
    # The records are other people's, so their text is not shown.
    describer, context = ScanDescriber(search, False, FOR_A_TOOL), ScanContext(search, orphans="keep")
    examples = StoresChannel("memory", list(stores.values()), context, describer, sent_to_embedders(agent), unchecked)
    files = [replace(file, first_cut=partial(without, target)) for file in open_instructions(agent)]
    prompt = StoresChannel("prompts", files, ScanContext(PhraseSearch([])), describer)
    return [
        examples,
        _InstructionsChannel(target, prompt),
        ToolsChannel(lambda each: _offered(each, target, opened), home),
    ]


def without(target: Tool, instructions: str) -> str:
    """The instructions as they will be once the tool is cut out."""
    return without_tools(instructions, lambda text: any(mentions(text, name) for name in target.names))


def _misspelt(target: Tool, offered: Sequence[ToolSpec]) -> list[str]:
    names = [tool.name for tool in offered]
    hints = {name: suggestion(name, names) for name in target.names if name not in names}
    return [f"{MISSPELT} {name!r}.{hint}" for name, hint in hints.items() if hint]


@dataclass
class _InstructionsChannel:
    """The prompts channel for a tool: it cuts what names the tool out of the instructions."""

    target: Tool
    file: StoresChannel
    name: ChannelName = "prompts"
    _was_cut: bool = False

    def scan(self, agent: Agent) -> Scan:
        lines = read_text(agent.instructions).split("\n") if agent.instructions else []
        findings = [
            Finding(channel="prompts", where=f"{agent.instructions}, line {number}", detail=f"names {name}")
            for number, line in enumerate(lines, 1)
            for name in self.target.names
            if mentions(line, name)
        ]
        of_file = self.file.scan(agent)
        changed = (each.model_copy(update={"counts": {"edited": 1}}) for each in of_file.changed if self._was_cut)
        return ChannelScan(findings=tuple(findings), unreadable=of_file.unreadable, changed=tuple(changed))

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        """Quotes the lines that will go, since a sentence about two tools goes whole."""
        kept = set(without(self.target, text := agent.read_instructions()).splitlines())
        lost = [line.strip() for line in text.splitlines() if line.strip() and line not in kept]
        step = (
            f"Cut the text that names the tool out of {agent.instructions}, in place. These lines change or go: {lost}"
        )
        return Plan(steps=(step,) if scan.findings else (), findings=scan.findings, warnings=scan.unreadable)

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        self.file.recover()
        self.file = self.file.confirming(self.file.scan(agent))  # the plan quoted every line that goes
        old, applied = agent.read_instructions(), self.file.apply(agent, work)
        self._was_cut = old != agent.read_instructions()
        return (
            ChannelChange(agent=agent, done="The text that named the tool was cut out of the agent's instructions.")
            if self._was_cut
            else applied
        )


def _offered(agent: Agent, target: Tool, opened: CombinedToolbox | None) -> Scan:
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
