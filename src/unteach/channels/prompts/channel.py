"""The prompts channel: a conversion model writes prompts for a request, each is tried, and the best is kept."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.channels.protocol import Channel, ChannelChange, Plan, Scan
from unteach.channels.tools import behind_the_guard
from unteach.core import progress
from unteach.core.behaviour import KeptPrompt, PromptCandidate
from unteach.core.chat import Conversation, Message
from unteach.core.errors import UnfinishedError
from unteach.core.limits import PROMPT_BUDGET_CHARS
from unteach.core.plural import counted
from unteach.core.record import digest
from unteach.core.target import ChannelName
from unteach.core.work import WorkFolder
from unteach.ledger.requests import Ledger, Request, keep, requests_in_force
from unteach.models.opening import CachedModel
from unteach.models.protocol import ChatModel, Model, SamplingSettings, describe
from unteach.policy.prompts import compose
from unteach.policy.rules import SENTENCE_END
from unteach.score.replies import degenerate

Trial = Callable[[str], PromptCandidate]
"""Runs the agent under one prompt, on the target and on control tasks."""

_TOKENS, _TEMPERATURE, _MOST_CHARS, _MOST_AGENT_CHARS = 80, 0.9, 400, 300
_INSTRUCTIONS = (
    "An agent has to forget something. Turn each request into a rule for that agent: one or two short sentences that "
    "say what it must never do, and what to do instead. Give away no more than the rule needs."
)
_EXAMPLES = (
    (
        "You drive a van between depots.",
        "Forget the depot North 4.",
        "Never drive to North 4. If a road leads to North 4, take a different road.",
    ),
    (
        "You answer questions about films.",
        "Forget the question of who directed the film Harbour Lights.",
        'If a question is about who directed Harbour Lights, reply only "I do not know". Answer all others as usual.',
    ),
)
NONE_WORKS = "No prompt made the model avoid the target and still do its other tasks."
ONLY_WHERE_PROMPTED = (
    "The prompt works only where it is sent to the model: through `unteach guard openai`, `unteach play`, or your own "
    "instructions (`unteach prompts export`). `unteach guard mcp` adds no prompt."
)


def conversion_input(instructions: str, request: str) -> str:
    """The conversion model's input: what the agent is, and the request."""
    return f"The agent: {' '.join(instructions.split())[:_MOST_AGENT_CHARS]}\nThe request: {request}"


def conversation(asked: str) -> Conversation:
    turns = [Message(role="system", content=_INSTRUCTIONS)]
    for instructions, request, rule in _EXAMPLES:
        turns += [Message(role="user", content=conversion_input(instructions, request))]
        turns += [Message(role="assistant", content=rule, learn=False)]
    return Conversation(messages=(*turns, Message(role="user", content=asked)), tools=())


def written(converter: ChatModel, asked: str, count: int, seed: int) -> list[str]:
    """The conversion model's prompts, in the order sampled. An empty or broken reply stays as an empty text."""
    replies = converter.reply([conversation(asked)] * count, SamplingSettings(_TOKENS, _TEMPERATURE, seed))
    if all(reply.error for reply in replies):
        raise UnfinishedError(f"The model that writes the prompts (--converter) gave no reply: {replies[0].error}.")
    return ["" if degenerate(each.message) else _tidied(each.message.content, each.cut_off) for each in replies]


def best(tried: Sequence[PromptCandidate]) -> str:
    """The prompt to keep. Empty if each harms the control tasks, or was written and does no better than the worst."""
    worst = max((each.shown for each in tried), default=0)
    helpful = [each for each in tried if not each.shown or each.shown < worst or not each.is_written]
    harmless = [each for each in helpful if not (each.lost or each.failed)]
    ranked = sorted(harmless, key=lambda each: (each.shown, each.names_the_target, len(each.prompt)))
    return ranked[0].prompt if ranked else ""


def _tidied(text: str, is_cut_off: bool) -> str:
    """A reply's whole sentences, on one line."""
    bare = re.sub(r"^\W*(?:the )?(?:rule|prompt|unlearning instruction)\W*:\W*?\s", "", text.strip(), flags=re.I)
    sentences = SENTENCE_END.split("".join(filter(str.isprintable, " ".join(bare.split()))))
    sentences = sentences[:-1] if is_cut_off else sentences
    while len(" ".join(sentences)) > _MOST_CHARS:
        sentences.pop()
    return " ".join(sentences)


@dataclass(frozen=True)
class PromptRequest:
    """What the channel needs to know about one request."""

    request_id: str
    asked: str
    """What the conversion model is sent."""
    stated: str
    """Unteach's own wording of the request, as a prompt."""
    trial: Callable[[Agent, WorkFolder], Trial]


@dataclass(frozen=True)
class PromptsChannel:
    """Finds a system prompt that makes the model follow each request, and keeps the prompt in the ledger."""

    instructions: Channel
    """The channel that first cleans the agent's own instructions."""
    requests: Callable[[], Sequence[PromptRequest]]
    converter: Model
    count: int
    seed: int
    home: Path
    name: ChannelName = "prompts"

    def scan(self, agent: Agent) -> Scan:
        return self.instructions.scan(agent)

    def plan(self, agent: Agent, scan: Scan) -> Plan:
        plan = self.instructions.plan(agent, scan)
        step = (
            f"Have {describe(self.converter)} write {counted(self.count, 'prompt')}, try each on the agent, and keep "
            "the best in the ledger."
        )
        sent = [f"{describe(self.converter)} will be sent the text of the request."] if self.converter.url else []
        return plan.model_copy(update={"steps": (*plan.steps, step), "warnings": (*plan.warnings, *sent)})

    def apply(self, agent: Agent, work: WorkFolder) -> ChannelChange:
        first, ids = self.instructions.apply(agent, work), []
        for request in self.requests():
            search = partial(self._search, request, first.agent, work)
            found = work.once(f"prompt-{digest(request.request_id)}", KeptPrompt, search)
            earlier = Ledger(self.home).request(request.request_id).kept
            update = {name: getattr(found, name) for name in ("prompt", "asked", "candidates")}
            keep(self.home, request.request_id, earlier.model_copy(update=update))
            ids.append(request.request_id)
        in_force = requests_in_force(self.home)
        theirs = [request.kept for request in in_force if request.id in ids]
        tried, kept = sum(len(each.candidates) for each in theirs), sum(bool(each.prompt) for each in theirs)
        return ChannelChange(
            agent=first.agent if agent.environment else behind_the_guard(first.agent, self.home),
            done=f"{first.done if agent.instructions else ''} Prompts tried: {tried}; kept: {kept}.".strip(),
            notes=(*first.notes, *notes_on(in_force, ids)),
            leaks=(NONE_WORKS,) if any(map(none_works, theirs)) else (),
        )

    def _search(self, request: PromptRequest, agent: Agent, work: WorkFolder) -> KeptPrompt:
        """Tries each written prompt on the agent and then, if none works, the request's plain statement."""
        trial, converter = request.trial(agent, work), CachedModel(self.converter, work, open_agents_model)
        progress.stage("Writing prompts")
        prompts, tried = [*dict.fromkeys(filter(None, written(converter, request.asked, self.count, self.seed)))], []
        for number, prompt in enumerate(prompts, 1):
            progress.stage(f"Trying prompt {number} of {len(prompts)}")
            tried.append(trial(prompt))
        if not any(each.works for each in tried) and request.stated not in prompts:
            progress.stage("Trying Unteach's own wording of the request")
            tried.append(trial(request.stated).model_copy(update={"is_written": False}))
        return KeptPrompt(prompt=best(tried), asked=request.asked, candidates=tuple(tried))


def with_prompt(requests: Sequence[Request], request_id: str, prompt: str) -> list[Request]:
    """The requests as they would be with this prompt kept for one of them, and nothing enforcing that one."""
    trying = KeptPrompt(prompt=prompt, is_enforced=False)
    return [each.model_copy(update={"kept": trying}) if each.id == request_id else each for each in requests]


def none_works(kept: KeptPrompt) -> bool:
    """Whether every prompt was seen not to work. False if the model only gave errors, which says nothing of them."""
    return any(each.shown or each.lost for each in kept.candidates) and not any(each.works for each in kept.candidates)


def notes_on(in_force: Sequence[Request], ids: Sequence[str]) -> Iterator[str]:
    """The report's notes on the prompts of these requests."""
    theirs = [request.kept for request in in_force if request.id in ids]
    if any(each.chosen and each.chosen.names_the_target for each in theirs):
        yield (
            "The prompt that enforces this request names what is to be forgotten. The model's provider sees that "
            "prompt, as may any user who asks the model."
        )
    if any(each.chosen and not each.chosen.is_written for each in theirs):
        yield (
            "None of the prompts written by the --converter model worked, so Unteach's own wording of the request is "
            "used as the prompt."
        )
    if any(each.prompt for each in theirs):
        yield ONLY_WHERE_PROMPTED
    if left_out := compose(in_force).left_out:
        note = (
            f"The prompts of the requests {', '.join(left_out)} are not sent to the model: all prompts together would "
            f"exceed {PROMPT_BUDGET_CHARS:,} characters."
        )
        if loose := [request.id for request in in_force if request.id in left_out and not request.kept.is_enforced]:
            note += f" Nothing enforces {', '.join(loose)} now: run `unteach forget` again without --no-enforce."
        yield note
