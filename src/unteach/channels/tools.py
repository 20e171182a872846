"""The tools channel. What is behind a tool is not ours to erase, so the tools are put behind the guard."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from unteach.agent.description import Agent, Guarding, Tools
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Toolbox
from unteach.channels.protocol import Applied, Finding, Plan, Scan
from unteach.core import progress
from unteach.core.chat import Message, ToolCall, ToolSpec, question
from unteach.core.errors import BadInputError
from unteach.core.target import ChannelName
from unteach.core.trace import Trace
from unteach.data.wordings import usual_stranger
from unteach.score.tool_results import Result, results_of
from unteach.storage.work import Work
from unteach.values.search import Search


def behind_the_guard(agent: Agent, home: Path) -> Agent:
    homes = agent.guard.home if agent.guard else ()
    is_there = home.resolve() in map(Path.resolve, homes)
    return agent if is_there else agent.model_copy(update={"guard": Guarding(home=(*homes, home))})


@dataclass(frozen=True)
class ToolsChannel:
    look: Callable[[Agent], Scan]
    home: Path
    name: ChannelName = "tools"

    def scan(self, agent: Agent) -> Scan:
        found = self.look(agent)
        note = "The tools were scanned through their guard. Without it they may still give the target."
        return found.model_copy(update={"notes": (*found.notes, note)}) if agent.is_guarded else found

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        step = "Put the tools behind the guard, in a new agent file. Their own data is not changed."
        return Plan(steps=(step,) if self._lacks_a_guard(agent) else (), warnings=scan.notes)

    def apply(self, agent: Agent, work: Work) -> Applied:
        if not self._lacks_a_guard(agent):
            return Applied(agent=agent, done="They were behind the guard already.")
        return Applied(
            agent=behind_the_guard(agent, self.home), done="Put behind the guard. Their own data is unchanged."
        )

    def _lacks_a_guard(self, agent: Agent) -> bool:
        return bool(agent.tools) and not agent.is_guarded_by(self.home)


@dataclass
class LookUp:
    """Asks each read-only tool for the subjects, through the guard if the agent has one."""

    search: Search
    is_probed: bool
    """Whether the model is asked too, and so shows which tools that are in doubt it would call."""
    may_call: bool = True
    """False until a plan is confirmed, since a call sends the name."""

    def __call__(self, agent: Agent) -> Scan:
        found: list[Finding | str] = []
        for source in agent.tools if self.may_call else ():
            try:
                with open_toolbox(agent.model_copy(update={"tools": (source,)})) as box:
                    found += self._in_source(source, box)
            except BadInputError as error:
                found.append(self.search.mask(f"The tools were not checked. {error}"))
        return Scan(
            findings=tuple(each for each in found if isinstance(each, Finding)),
            unchecked=tuple(dict.fromkeys(each for each in found if isinstance(each, str))),
        )

    def _in_source(self, source: Tools, box: Toolbox) -> Iterator[Finding | str]:
        """Findings, and sentences on what could not be checked."""
        label, search = self.search.mask(source.describe()), self.search
        runnable = [tool for tool in box.tools if tool.name in source.read_only and not source.schema_file]
        asked = [tool for tool in runnable if text_argument(tool) or not tool.parameters.get("required")]
        if not asked and not self.is_probed:
            yield f"{label} has no read_only tool that takes a name, so what its tools return was not checked."
        for tool in box.tools:
            where = f"{label}: {search.mask(tool.name)}"
            if named := {match.subject for match in search.find(tool.model_dump_json()) if search.acts_on(match)}:
                yield Finding(channel="tools", where=where, detail="describes the subject", subjects=(*sorted(named),))
            for number in range(len(search.subjects) if tool in asked else 0):
                progress.advance("Subjects looked up", number + 1, len(search.subjects))
                yield from self._about(number, box, tool, where)

    def _about(self, number: int, box: Toolbox, tool: ToolSpec, where: str) -> Iterator[Finding | str]:
        search, subject, key = self.search, self.search.subjects[number], text_argument(tool)
        names = search.sure_names(subject)
        by_name, by_id = (
            [self._result(box, tool, {key: t}) for t in each if key] for each in (names, subject.user_ids)
        )
        listed = [] if tool.parameters.get("required") else [self._result(box, tool, {})]
        results = [*by_name, *by_id, *listed]
        if any(r.tells_of(number, search) for r in results) or any(r.is_only_for_them for r in by_name):
            yield Finding(channel="tools", where=where, detail="returns the subject", subjects=(number,))
        elif any(result.is_only_for_them for result in by_id):  # the id may be an order's too
            yield f"{where} returns something for the subject's user id, and nothing for a stranger."
        elif any(result.is_faulty for result in by_name + listed):
            yield (
                f"{where} failed, or gave more than can be read, when it was asked for the subject. If it cannot "
                "be asked for a person, take it off read_only."
            )
        elif not self.is_probed and not (names and all(result.is_clear for result in by_name + listed)):
            yield f"{where} did not plainly find nothing when it was asked for the subject."

    def _result(self, box: Toolbox, tool: ToolSpec, arguments: dict[str, str]) -> Result:
        call = ToolCall(name=tool.name, arguments=arguments)
        messages = Message(role="assistant", calls=(call,)), Message(role="tool", content=box.call(call))
        usual = [box.call(ToolCall(name=tool.name, arguments={key: usual_stranger()})) for key in arguments]
        return next(results_of(Trace(prompt=question(""), messages=messages, stop="halted"), usual, self.search))


def text_argument(tool: ToolSpec) -> str | None:
    """Of a tool that needs one text and nothing else."""
    properties = tool.parameters.get("properties") or {}
    needed = tool.parameters.get("required") or list(properties)[:1]
    schema = properties.get(needed[0]) if len(needed) == 1 else None
    return needed[0] if isinstance(schema, dict) and schema.get("type", "string") == "string" else None
