"""The data behind the tools. A guard only hides it, so a tool that still holds a subject is an open item."""

from dataclasses import dataclass, field

from unteach.agent.description import Agent, Tools
from unteach.channels.protocol import Applied, Channel, Plan, Scan
from unteach.channels.tool_erasure import check_erasing_tool, erase_through, erasing_step
from unteach.channels.tools import Answer, LookUp
from unteach.core.open_items import Identity, OpenItem
from unteach.core.plural import counted
from unteach.core.record import digest
from unteach.core.target import ChannelName
from unteach.ledger.identities import folded
from unteach.storage.work import Work

_WHAT_TO_DO = (
    "Delete them there, or give this source `erase` or `hiding_is_enough` in the agent file, then run `unteach forget` "
    "again."
)


@dataclass
class ToolData:
    """Adds the tools' own data to the channel that guards them."""

    guarding: Channel
    look_up: LookUp
    """The one that `guarding` scans with."""
    name: ChannelName = "tools"
    open_items: list[OpenItem] = field(default_factory=list)
    read_whole: set[str] = field(default_factory=set)
    identities: dict[int, Identity] = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)
    """A masked sentence for each tool that holds a subject, where hiding is enough."""
    _attempts: dict[tuple[str, int], str] = field(default_factory=dict)
    """What came of the erasing tool, by source and subject."""

    def scan(self, agent: Agent) -> Scan:
        scan, unguarded = self.guarding.scan(agent), agent.without_guard()
        if agent.is_guarded:
            self.look_up(unguarded)
            scan = scan.model_copy(update={"unchecked": (*dict.fromkeys((*scan.unchecked, *self.look_up.failures)),)})
        answers = self.look_up.answers
        # With no guard, a doubt is the scan's own to report. A guard would take it out of sight.
        listed = [each for each in answers if each.state == "held" or (each.state == "unclear" and agent.is_guarded)]
        unsettled = {_store(each) for each in answers if each.state == "unclear" and not agent.is_guarded}
        self.open_items = [self._item(each) for each in listed if not each.source.hiding_is_enough]
        self.read_whole = set(map(_store, answers)) - unsettled
        places = {_where(each): each.state for each in listed if each.source.hiding_is_enough and agent.is_guarded}
        unasked = (s for s in unguarded.tools if s.hiding_is_enough and all(each.source != s for each in answers))
        places |= {source.describe(): "unclear" for source in unasked if agent.is_guarded}
        self.hidden = [
            f"{self.look_up.search.mask(where)} {'still holds' if state == 'held' else 'may still hold'} the subject: "
            "hidden, not erased."
            for where, state in places.items()
        ]
        return scan

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        plan, mask, sources = self.guarding.plan(agent, scan), self.look_up.search.mask, agent.without_guard().tools
        for source in sources:
            check_erasing_tool(source)
        steps = [mask(erasing_step(source)) for source in sources if source.erase]
        hiding = [
            mask(f"In {s.describe()} the subject will be hidden, not erased.") for s in sources if s.hiding_is_enough
        ]
        return plan.model_copy(update={"steps": (*steps, *plan.steps), "warnings": (*plan.warnings, *hiding)})

    def apply(self, agent: Agent, work: Work) -> Applied:
        calls = 0
        for source in (each for each in agent.without_guard().tools if each.erase):
            for number, attempt in erase_through(source, self.look_up):
                self._attempts[_source_name(source), number] = attempt.said
                calls += attempt.calls
        applied = self.guarding.apply(agent, work)
        done = f"Made {counted(calls, 'call')} to erase the subject. {applied.done}" if calls else applied.done
        return applied.model_copy(update={"done": done})

    def _item(self, answer: Answer) -> OpenItem:
        found = "Its own data holds the subject." if answer.state == "held" else "Its own data may hold the subject."
        advice = "`unteach forget` calls the erasing tool." if answer.source.erase else _WHAT_TO_DO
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


def _where(answer: Answer) -> str:
    return f"{answer.source.describe()}: {answer.tool}"


def _store(answer: Answer) -> str:
    return f"{_source_name(answer.source)}: {answer.tool}"


def _source_name(source: Tools) -> str:
    """Two servers may be described alike. The program is left out, since its path changes with the environment."""
    if source.url:
        return source.describe()
    return f"{source.describe()} {digest((source.command or ())[1:], source.folder.resolve())}"
