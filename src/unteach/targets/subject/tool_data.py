"""The data behind the tools: an open item while it holds a subject, and erased by a tool that the user names.

The erasing tool is never given a name, which a namesake shares. It gets a user id or an email address from the request,
and only one that the source's own records show to be the subject's: in another system the id may be someone else's.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unteach.agent.description import Agent, Eraser, Tools
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Toolbox
from unteach.channels.protocol import Channel, ChannelChange, ChannelScan, OpenItemUpdate, Plan, Scan
from unteach.core.chat import ToolCall
from unteach.core.errors import BadInputError, suggestion
from unteach.core.open_items import OpenItem
from unteach.core.plural import counted
from unteach.core.record import digest
from unteach.core.target import ChannelName, Subject
from unteach.core.work import WorkFolder
from unteach.ledger.items import folded
from unteach.match.matcher import SubjectMatcher, is_only_about
from unteach.models.syntax import json_at
from unteach.targets.subject.tool_lookup import ToolDataFinding, ToolLookUp, askable, text_argument

_VALUES = {"user_id": "user id", "email": "email address"}
_EMAIL = re.compile(r"[^\s@%*]+@[^\s@%*]+\.\w+")
_WHOLE_NAME = re.compile(r"(?:full|display|customer|contact|user)?name")
_SPLIT_NAMES = ("firstname", "lastname"), ("givenname", "familyname"), ("firstname", "surname")
_WHAT_TO_DO = (
    "Delete the subject's data in the tool's own system, or set `erase` or `hiding_is_enough` for this source in the "
    "agent file. Then run `unteach forget` again."
)


class EraseAttempt(NamedTuple):
    """The result of trying to erase one subject through a source's erasing tool."""

    calls: int
    said: str
    """For the open item, if the subject is still there afterwards."""


def erasing_step(source: Tools) -> str:
    assert source.erase is not None
    value = _VALUES[source.erase.by]
    return (
        f"Call {source.erase.tool} of {source.describe()} with the subject's {value} as {source.erase.argument}, if "
        f"its records show that {value} with their name. That erasure cannot be undone. Then search that source for "
        "the subject, without the guard."
    )


def check_erasing_tool(source: Tools) -> None:
    """Checks that the erasing tool exists and takes the one argument that it is given. Calls nothing."""
    if (eraser := source.erase) is None:
        return
    try:
        with open_toolbox(Agent(tools=(source,))) as box:
            tools = {tool.name: tool.parameters for tool in box.tools}
    except BadInputError:  # the scan reports a source that does not start
        return
    if eraser.tool not in tools:
        hint = suggestion(eraser.tool, tools)
        raise BadInputError(f"erase names {eraser.tool!r}, which {source.describe()} lacks.{hint}")
    if eraser.argument not in (arguments := tools[eraser.tool].get("properties") or {}):
        hint = suggestion(eraser.argument, arguments)
        raise BadInputError(f"The erasing tool {eraser.tool} has no argument {eraser.argument!r}.{hint}")
    if others := [name for name in tools[eraser.tool].get("required") or () if name != eraser.argument]:
        raise BadInputError(
            f"The erasing tool {eraser.tool} also needs {others[0]!r}, but Unteach gives it one argument only. "
            "Name another tool under `erase` in the agent file."
        )


def erase_through(source: Tools, look_up: ToolLookUp) -> Iterator[tuple[int, EraseAttempt]]:
    """Calls the erasing tool for each subject whom the unguarded source holds or may hold."""
    assert source.erase is not None
    with ExitStack() as stack:
        try:
            box = stack.enter_context(_with_the_erasing_tool(source, source.erase))
        except BadInputError:  # the last scan reports it
            return
        for number in sorted({each.subject for each in look_up.answers_of(source, box) if each.state != "clear"}):
            yield number, _erase(look_up.search.subjects[number], source, source.erase, box)


def _with_the_erasing_tool(source: Tools, eraser: Eraser) -> AbstractContextManager[Toolbox]:
    """The only place where a tool that is not read-only may run."""
    allowed = source.model_copy(update={"read_only": (*source.read_only, eraser.tool), "erase": None})
    return open_toolbox(Agent(tools=(allowed,)))


def _erase(subject: Subject, source: Tools, eraser: Eraser, box: Toolbox) -> EraseAttempt:
    kind, emails = _VALUES[eraser.by], [name for name in subject.names if _EMAIL.fullmatch(name)]
    given = subject.user_ids if eraser.by == "user_id" else () if subject.only_owned else emails
    if not given:
        option = "--user-id" if eraser.by == "user_id" else "--alias"
        return EraseAttempt(
            0,
            f"The erasing tool {eraser.tool} was not called, since the request has no {kind}. Give one with {option}.",
        )
    results = _results(source, box, [*subject.names, *given])
    values = [value for each in given if (value := _confirmed(each, subject, eraser, results)) is not None]
    if not values:
        field = f" under {eraser.field or eraser.argument!r}" if eraser.by == "user_id" else ""
        return EraseAttempt(
            0,
            f"The erasing tool {eraser.tool} was not called, since the records do not show that {kind}{field} with "
            "the subject's name alone. Check the request and the agent file. If the records are a namesake's, keep "
            "the open item with `unteach review keep`.",
        )
    replies = [box.call(ToolCall(name=eraser.tool, arguments={eraser.argument: value})) for value in values]
    if any(reply.startswith("Error") for reply in replies):
        return EraseAttempt(
            len(values), f"The erasing tool {eraser.tool} failed. Fix that, then run `unteach forget` again."
        )
    return EraseAttempt(
        len(values),
        f"The erasing tool {eraser.tool} was called. Delete the remaining data yourself or, if it is a "
        "namesake's, keep the open item with `unteach review keep`.",
    )


def _results(source: Tools, box: Toolbox, queries: Sequence[str]) -> list[tuple[str, str]]:
    """Each query, with what a read-only tool gives for it."""
    results = []
    for tool in askable(source, box):
        key = text_argument(tool)
        calls = {query: {key: query} for query in queries} if key else {"": {}}
        results += [(query, box.call(ToolCall(name=tool.name, arguments=each))) for query, each in calls.items()]
    return results


def _confirmed(value: str, subject: Subject, eraser: Eraser, results: Sequence[tuple[str, str]]) -> object:
    """The value as the source's records have it, if they show it to be the subject's and nobody else's."""
    matcher, field = SubjectMatcher([Subject(subject.name)]), eraser.field or eraser.argument
    records = [record for _, text in results for record in _records(text)]
    if eraser.by == "user_id":
        holders = [(record, record[field]) for record in records if field in record and str(record[field]) == value]
    else:
        holders = [(r, each) for r in records for each in r.values() if str(each).casefold() == value.casefold()]
    named = [(names, held) for record, held in holders if (names := _names_in(record))]
    if named:
        is_theirs = all(any(is_only_about(name, matcher.find(name)) for name in names) for names, _ in named)
        return named[0][1] if is_theirs else None
    if eraser.by == "user_id":  # in plain text, an id cannot be told from any other number
        return None
    answers = (re.sub(re.escape(value), "", text, flags=re.I) for query, text in results if query == value)
    return value if any(map(matcher.find, answers)) else None


def _names_in(record: dict[str, Any]) -> list[str]:
    """The names of the person whom a record is about, and not those of a manager or a friend that it mentions."""
    fields = {re.sub(r"[\W_]", "", key).casefold(): value for key, value in record.items() if isinstance(value, str)}
    whole = [value for key, value in fields.items() if _WHOLE_NAME.fullmatch(key)]
    return whole + [f"{fields[first]} {fields[last]}" for first, last in _SPLIT_NAMES if {first, last} <= fields.keys()]


def _records(text: str) -> Iterator[dict[str, Any]]:
    """Every JSON object in a result, at any depth."""
    for brace in re.finditer(r'\{\s*"', text):
        if isinstance(value := json_at(text, brace.start())[0], dict):
            yield value


@dataclass
class ToolDataChannel:
    """The tools channel for subjects: it checks and erases the tools' own data, and `guarding` adds the guard."""

    guarding: Channel
    look_up: ToolLookUp
    name: ChannelName = "tools"
    _attempts: dict[tuple[str, int], str] = field(default_factory=dict)
    """What happened when the erasing tool was called, by source and subject."""

    def scan(self, agent: Agent) -> ChannelScan:
        seen, unguarded = self.look_up.ask(agent), agent.without_guard()
        raw = self.look_up.ask(unguarded) if agent.is_guarded else seen
        answers = raw.answers
        # With no guard, the scan itself reports an unclear answer. A guard would hide it, so it becomes an open item.
        listed = [each for each in answers if each.state == "held" or (each.state == "unclear" and agent.is_guarded)]
        unsettled = {_store(each) for each in answers if each.state == "unclear" and not agent.is_guarded}
        items = [self._item(each) for each in listed if not each.source.hiding_is_enough]
        places = {_where(each): each.state for each in listed if each.source.hiding_is_enough and agent.is_guarded}
        unasked = (s for s in unguarded.tools if s.hiding_is_enough and all(each.source != s for each in answers))
        places |= {source.describe(): "unclear" for source in unasked if agent.is_guarded}
        hidden = (
            f"{self.look_up.search.mask(where)} {'still holds' if state == 'held' else 'may still hold'} the subject: "
            "hidden, not erased. The guard keeps that data from the agent."
            for where, state in places.items()
        )
        return ChannelScan(
            findings=tuple(seen.findings),
            unchecked=tuple(dict.fromkeys((*seen.failures, *seen.unchecked, *raw.failures))),
            notes=self.guarding.scan(agent).notes,
            listing=OpenItemUpdate(items, set(map(_store, answers)) - unsettled),
            hidden=tuple(hidden),
        )

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        plan, mask, sources = self.guarding.plan(agent, scan), self.look_up.search.mask, agent.without_guard().tools
        for source in sources:
            check_erasing_tool(source)
        steps = [mask(erasing_step(source)) for source in sources if source.erase]
        hiding = [
            mask(
                f"In {s.describe()} the subject will be hidden, not erased, since the agent file sets "
                "`hiding_is_enough` for that source."
            )
            for s in sources
            if s.hiding_is_enough
        ]
        return plan.model_copy(update={"steps": (*steps, *plan.steps), "warnings": (*plan.warnings, *hiding)})

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        calls = 0
        for source in (each for each in agent.without_guard().tools if each.erase):
            for number, attempt in erase_through(source, self.look_up):
                self._attempts[_source_name(source), number] = attempt.said
                calls += attempt.calls
        applied = self.guarding.apply(agent, work)
        done = f"Made {counted(calls, 'call')} to erase the subject. {applied.done}" if calls else applied.done
        return applied.model_copy(update={"done": done})

    def _item(self, answer: ToolDataFinding) -> OpenItem:
        found = (
            "The tool's own data holds the subject."
            if answer.state == "held"
            else "The tool's own data may hold the subject."
        )
        advice = (
            "Run `unteach forget`, which calls the erasing tool that the agent file names."
            if answer.source.erase
            else _WHAT_TO_DO
        )
        store, name = _store(answer), self.look_up.search.subjects[answer.subject].name
        return OpenItem(
            key=digest("tool", store, folded(name)),
            kind="tool",
            subjects=(answer.subject,),
            store=store,
            where=_where(answer),
            why=f"{found} {self._attempts.get((_source_name(answer.source), answer.subject), advice)}",
            excerpt=answer.excerpt,
        )


def _where(answer: ToolDataFinding) -> str:
    return f"{answer.source.describe()}: {answer.tool}"


def _store(answer: ToolDataFinding) -> str:
    return f"{_source_name(answer.source)}: {answer.tool}"


def _source_name(source: Tools) -> str:
    """Two servers may be described alike. The program is left out, since its path changes with the environment."""
    if source.url:
        return source.describe()
    return f"{source.describe()} {digest((source.command or ())[1:], source.folder.resolve())}"
