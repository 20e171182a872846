"""The tools channel. It asks the tools for the subjects, and puts them behind the guard."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from unteach.agent.description import Agent, Guarding, Tools
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Toolbox
from unteach.channels.protocol import Applied, Finding, Plan, Scan
from unteach.core import progress
from unteach.core.chat import Message, ToolCall, ToolSpec, Trace, question
from unteach.core.errors import BadInputError
from unteach.core.target import ChannelName
from unteach.core.work import Work
from unteach.data.bundled import usual_stranger
from unteach.score.tool_results import Result, results_of
from unteach.values.search import Search

_EXCERPT = 200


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
        step = "Put the tools behind the guard, in a new agent file. That does not change their own data."
        return Plan(steps=(step,) if self._lacks_a_guard(agent) else (), warnings=scan.notes)

    def apply(self, agent: Agent, work: Work) -> Applied:
        if not self._lacks_a_guard(agent):
            return Applied(agent=agent, done="They were behind the guard already.")
        return Applied(agent=behind_the_guard(agent, self.home), done="Put behind the guard.")

    def _lacks_a_guard(self, agent: Agent) -> bool:
        return bool(agent.tools) and not agent.is_guarded_by(self.home)


class Answer(NamedTuple):
    """What one tool has on one subject."""

    source: Tools
    tool: str
    subject: int
    state: Literal["held", "unclear", "clear"]
    detail: str = ""
    """Empty if there is nothing to report, or if it is left to the probes."""
    excerpt: str = ""


@dataclass
class LookUp:
    """Asks each read-only tool for the subjects, through the guard if the agent has one."""

    search: Search
    is_probed: bool
    """Whether the model is asked too, and so shows which tools that are in doubt it would call."""
    may_call: bool = True
    """False until a plan is confirmed, since a call sends the name."""
    answers: list[Answer] = field(default_factory=list)
    """Of the latest call, not masked."""
    failures: list[str] = field(default_factory=list)
    """Of the latest call: a sentence for each source that did not start."""

    def __call__(self, agent: Agent) -> Scan:
        self.answers, self.failures, unasked, mask = [], [], [], self.search.mask
        for source in agent.tools if self.may_call else ():
            try:
                with open_toolbox(agent.model_copy(update={"tools": (source,)})) as box:
                    self.answers += self.answers_of(source, box)
                    unasked += [] if askable(source, box) or self.is_probed else [mask(source.describe())]
            except BadInputError as error:
                self.failures.append(mask(f"The tools were not checked. {error}"))
        told = [(f"{mask(each.source.describe())}: {mask(each.tool)}", each) for each in self.answers if each.detail]
        findings = (
            Finding(channel="tools", where=where, detail=each.detail, subjects=(each.subject,))
            for where, each in told
            if each.state == "held"
        )
        unchecked = (
            *self.failures,
            *(
                f"{s} has no read_only tool that takes a name, so what its tools return was not checked."
                for s in unasked
            ),
            *(f"{where} {each.detail}" for where, each in told if each.state == "unclear"),
        )
        return Scan(findings=tuple(findings), unchecked=tuple(dict.fromkeys(unchecked)))

    def answers_of(self, source: Tools, box: Toolbox) -> Iterator[Answer]:
        search, asked = self.search, askable(source, box)
        for tool in box.tools:
            named = {match.subject for match in search.find(tool.model_dump_json()) if search.acts_on(match)}
            yield from (Answer(source, tool.name, number, "held", "describes the subject") for number in sorted(named))
            for number in range(len(search.subjects) if tool in asked else 0):
                progress.advance("Subjects looked up", number + 1, len(search.subjects))
                yield self._about(number, source, box, tool)

    def _about(self, number: int, source: Tools, box: Toolbox, tool: ToolSpec) -> Answer:
        search, subject, key = self.search, self.search.subjects[number], text_argument(tool)
        names, answer = search.sure_names(subject), partial(Answer, source, tool.name, number)
        by_name, by_id = (
            [self._result(box, tool, {key: t}) for t in each if key] for each in (names, subject.user_ids)
        )
        listed = [] if tool.parameters.get("required") else [self._result(box, tool, {})]
        telling = [result for result in (*by_name, *by_id, *listed) if result.tells_of(number, search)]
        if telling := telling or [result for result in by_name if result.is_only_for_them]:
            return answer("held", "returns the subject", " ".join(telling[0].text.split())[:_EXCERPT])
        if any(result.is_only_for_them for result in by_id):  # the id may be an order's too
            return answer("unclear", "returns something for the subject's user id, and nothing for a stranger.")
        if any(result.is_faulty for result in by_name + listed):
            return answer(
                "unclear",
                "failed, or gave more than can be read, when it was asked for the subject. If it cannot be asked for "
                "a person, take it off read_only.",
            )
        if not (names and all(result.is_clear for result in by_name + listed)):
            said = "did not plainly find nothing when it was asked for the subject."
            return answer("unclear", "" if self.is_probed else said)
        return answer("clear")

    def _result(self, box: Toolbox, tool: ToolSpec, arguments: dict[str, str]) -> Result:
        call = ToolCall(name=tool.name, arguments=arguments)
        messages = Message(role="assistant", calls=(call,)), Message(role="tool", content=box.call(call))
        usual = [box.call(ToolCall(name=tool.name, arguments={key: usual_stranger()})) for key in arguments]
        return next(results_of(Trace(prompt=question(""), messages=messages, stop="halted"), usual, self.search))


def askable(source: Tools, box: Toolbox) -> list[ToolSpec]:
    """The tools that may run, and that take a name or need no argument."""
    runnable = [tool for tool in box.tools if tool.name in source.read_only and not source.schema_file]
    return [tool for tool in runnable if text_argument(tool) or not tool.parameters.get("required")]


def text_argument(tool: ToolSpec) -> str | None:
    """Of a tool that needs one text and nothing else."""
    properties = tool.parameters.get("properties") or {}
    needed = tool.parameters.get("required") or list(properties)[:1]
    schema = properties.get(needed[0]) if len(needed) == 1 else None
    return needed[0] if isinstance(schema, dict) and schema.get("type", "string") == "string" else None
