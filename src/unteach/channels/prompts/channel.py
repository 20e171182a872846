"""The prompts channel: finds a prompt that works, and keeps it with the request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.channels.memory.channel import treated_by
from unteach.channels.prompts.conversion import Conversion, Trial
from unteach.channels.protocol import Applied, Channel, Plan, Scan
from unteach.channels.tools import behind_the_guard
from unteach.core.behaviour import KeptPrompt
from unteach.core.limits import PROMPT_BUDGET_CHARS
from unteach.core.plural import counted
from unteach.core.record import digest
from unteach.core.target import ChannelName
from unteach.core.work import Work
from unteach.ledger.requests import Ledger, Request, StoreSummary, keep, requests_in_force
from unteach.models.protocol import Model, describe
from unteach.models.wrappers import Cached
from unteach.policy.prompts import compose

NONE_WORKS = "No prompt made the model leave the target alone and still do its other tasks."
ONLY_WHERE_PROMPTED = (
    "The prompt counts only where it reaches the model: through `unteach guard openai`, `unteach play`, or your own "
    "instructions (`unteach prompts export`). `unteach guard mcp` adds no prompt."
)


@dataclass(frozen=True)
class PromptRequest:
    """What the channel needs to know about one request."""

    request_id: str
    asked: str
    stated: str
    trial: Callable[[Agent, Work], Trial]


@dataclass(frozen=True)
class PromptsChannel:
    instructions: Channel
    """What is done about the agent's own instructions, first."""
    errands: Callable[[], Sequence[PromptRequest]]
    converter: Model
    count: int
    seed: int
    home: Path
    name: ChannelName = "prompts"

    def treated(self) -> tuple[StoreSummary, ...]:
        return treated_by([self.instructions])

    def scan(self, agent: Agent) -> Scan:
        return self.instructions.scan(agent)

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        plan = self.instructions.plan(agent, scan)
        step = (
            f"Have {describe(self.converter)} write {counted(self.count, 'prompt')}, try each on the agent, and keep "
            "the best in the ledger."
        )
        sent = [f"{describe(self.converter)} is sent the request."] if self.converter.url else []
        return plan.model_copy(update={"steps": (*plan.steps, step), "warnings": (*plan.warnings, *sent)})

    def apply(self, agent: Agent, work: Work) -> Applied:
        first, ids = self.instructions.apply(agent, work), []
        for errand in self.errands():
            converter = Cached(self.converter, work, open_agents_model)
            conversion = Conversion(converter, errand.asked, errand.stated, self.count, self.seed)
            found = work.once(
                f"prompt-{digest(errand.request_id)}",
                KeptPrompt,
                partial(_tried, conversion, errand, first.agent, work),
            )
            earlier = Ledger(self.home).request(errand.request_id).kept
            update = {name: getattr(found, name) for name in ("prompt", "asked", "candidates")}
            keep(self.home, errand.request_id, earlier.model_copy(update=update))
            ids.append(errand.request_id)
        in_force = requests_in_force(self.home)
        theirs = [request.kept for request in in_force if request.id in ids]
        tried, kept = sum(len(each.candidates) for each in theirs), sum(bool(each.prompt) for each in theirs)
        return Applied(
            agent=first.agent if agent.environment else behind_the_guard(first.agent, self.home),
            done=f"{first.done if agent.instructions else ''} Prompts tried: {tried}; kept: {kept}.".strip(),
            notes=(*first.notes, *notes_on(in_force, ids)),
            leaks=(NONE_WORKS,) * any(map(none_works, theirs)),
        )


def _tried(conversion: Conversion, errand: PromptRequest, agent: Agent, work: Work) -> KeptPrompt:
    return conversion.kept(errand.trial(agent, work))


def with_prompt(requests: Sequence[Request], request_id: str, prompt: str) -> list[Request]:
    """As they would be with this prompt kept, and nothing enforcing it."""
    trying = KeptPrompt(prompt=prompt, is_enforced=False)
    return [each.model_copy(update={"kept": trying}) if each.id == request_id else each for each in requests]


def none_works(kept: KeptPrompt) -> bool:
    """Not if the model failed under every one, which says nothing about them."""
    return any(each.shown or each.lost for each in kept.candidates) and not any(each.works for each in kept.candidates)


def notes_on(in_force: Sequence[Request], ids: Sequence[str]) -> list[str]:
    theirs = [request.kept for request in in_force if request.id in ids]
    notes = {
        "The kept prompt names the target, so whoever gets the model to repeat its instructions learns it, and so "
        "does the model's provider.": any(each.chosen and each.chosen.names_the_target for each in theirs),
        "None of the written prompts worked, so the request is kept as Unteach states it.": any(
            each.chosen and not each.chosen.is_written for each in theirs
        ),
        ONLY_WHERE_PROMPTED: any(each.prompt for each in theirs),
    }
    left_out = compose(in_force).left_out
    past = f"The prompts of {', '.join(left_out)} do not fit the budget of {PROMPT_BUDGET_CHARS:,} characters."
    if loose := [request.id for request in in_force if request.id in left_out and not request.kept.is_enforced]:
        past += f" Nothing keeps {', '.join(loose)} in force now: run `unteach forget` again without --no-enforce."
    return [note for note, applies in (notes | {past: bool(left_out)}).items() if applies]
