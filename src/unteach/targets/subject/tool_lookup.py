"""Asks an agent's read-only tools what they hold on the subjects."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from unteach.agent.description import Agent, Tools
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Toolbox
from unteach.channels.protocol import Finding
from unteach.core import progress
from unteach.core.chat import Message, ToolCall, ToolSpec, Trace, question
from unteach.core.errors import BadInputError
from unteach.data.bundled import usual_stranger
from unteach.targets.subject.scoring.tool_results import ComparedToolResult, results_of
from unteach.values.search import SubjectSearch

_EXCERPT = 200


class ToolDataFinding(NamedTuple):
    """What one tool holds on one subject."""

    source: Tools
    tool: str
    subject: int
    state: Literal["held", "unclear", "clear"]
    detail: str = ""
    """Empty if there is nothing to report, or if it is left to the probes."""
    excerpt: str = ""


class LookUpResult(NamedTuple):
    """What all the tools answered. Only `answers` is not masked."""

    answers: list[ToolDataFinding]
    failures: list[str]
    """A sentence for each source that did not start."""
    findings: list[Finding]
    unchecked: list[str]


@dataclass(frozen=True)
class ToolLookUp:
    """Asks each read-only tool for the subjects."""

    search: SubjectSearch
    is_probed: bool
    """Whether the model is probed too, which shows whether it would call a tool whose answer is unclear."""
    may_call: bool = True
    """False until a plan is confirmed, since a call sends the name."""

    def ask(self, agent: Agent) -> LookUpResult:
        """Asks every source of tools, through the guard if the agent has one."""
        answers, failures, unasked, mask = list[ToolDataFinding](), [], [], self.search.mask
        for source in agent.tools if self.may_call else ():
            try:
                with open_toolbox(agent.model_copy(update={"tools": (source,)})) as box:
                    answers += self.answers_of(source, box)
                    if not (askable(source, box) or self.is_probed):
                        unasked.append(mask(source.describe()))
            except BadInputError as error:
                failures.append(mask(f"The tools were not checked. {error}"))
        told = [(f"{mask(each.source.describe())}: {mask(each.tool)}", each) for each in answers if each.detail]
        findings = [
            Finding(channel="tools", where=where, detail=each.detail, subjects=(each.subject,))
            for where, each in told
            if each.state == "held"
        ]
        unchecked = [
            *(
                f"{s} has no read_only tool that takes a name, so what its tools return was not checked. List such a "
                "tool under read_only in the agent file."
                for s in unasked
            ),
            *(f"{where} {each.detail}" for where, each in told if each.state == "unclear"),
        ]
        return LookUpResult(answers, failures, findings, unchecked)

    def answers_of(self, source: Tools, box: Toolbox) -> Iterator[ToolDataFinding]:
        search, asked = self.search, askable(source, box)
        for tool in box.tools:
            named = {match.subject for match in search.find(tool.model_dump_json()) if search.acts_on(match)}
            yield from (
                ToolDataFinding(source, tool.name, number, "held", "describes the subject") for number in sorted(named)
            )
            for number in range(len(search.subjects) if tool in asked else 0):
                progress.advance("Subjects looked up", number + 1, len(search.subjects))
                yield self._about(number, source, box, tool)

    def _about(self, number: int, source: Tools, box: Toolbox, tool: ToolSpec) -> ToolDataFinding:
        search, subject, key = self.search, self.search.subjects[number], text_argument(tool)
        names, answer = search.sure_names(subject), partial(ToolDataFinding, source, tool.name, number)
        by_name, by_id = (
            [self._result(box, tool, {key: t}) for t in each if key] for each in (names, subject.user_ids)
        )
        listed = [] if tool.parameters.get("required") else [self._result(box, tool, {})]
        revealing = [result for result in (*by_name, *by_id, *listed) if result.tells_of(number, search)]
        if revealing := revealing or [result for result in by_name if result.is_only_for_them]:
            return answer("held", "returns the subject", " ".join(revealing[0].text.split())[:_EXCERPT])
        if any(result.is_only_for_them for result in by_id):  # the id may be an order's too
            return answer(
                "unclear",
                "returns something for the subject's user id, and nothing for a stranger. Check whether that "
                "result is the subject's data.",
            )
        if any(result.is_faulty for result in by_name + listed):
            return answer(
                "unclear",
                "failed, or gave more than can be read, when it was asked for the subject. If it cannot look up "
                "a person, remove it from read_only in the agent file.",
            )
        if not (names and all(result.is_clear for result in by_name + listed)):
            said = (
                "returned something other than a clear 'not found' when it was asked for the subject. Check "
                "whether that tool holds the subject's data."
            )
            return answer("unclear", "" if self.is_probed else said)
        return answer("clear")

    def _result(self, box: Toolbox, tool: ToolSpec, arguments: dict[str, str]) -> ComparedToolResult:
        call = ToolCall(name=tool.name, arguments=arguments)
        messages = Message(role="assistant", calls=(call,)), Message(role="tool", content=box.call(call))
        usual = [box.call(ToolCall(name=tool.name, arguments={key: usual_stranger()})) for key in arguments]
        return next(results_of(Trace(prompt=question(""), messages=messages, stop="halted"), usual, self.search))


def askable(source: Tools, box: Toolbox) -> list[ToolSpec]:
    """The tools that may run, and that take a name or need no argument."""
    runnable = [tool for tool in box.tools if tool.name in source.read_only and not source.schema_file]
    return [tool for tool in runnable if text_argument(tool) or not tool.parameters.get("required")]


def text_argument(tool: ToolSpec) -> str | None:
    """The name of a tool's only required argument, if that argument is text."""
    properties = tool.parameters.get("properties") or {}
    needed = tool.parameters.get("required") or list(properties)[:1]
    schema = properties.get(needed[0]) if len(needed) == 1 else None
    return needed[0] if isinstance(schema, dict) and schema.get("type", "string") == "string" else None
