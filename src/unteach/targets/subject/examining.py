"""Opens one agent for an audit of subjects, and has it examined."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Toolbox
from unteach.auditing.attacks import ATTACKS, chosen_attacks
from unteach.auditing.attacks.context import AttackContext
from unteach.auditing.eval_run import EvalRun, Scorer
from unteach.auditing.llm_judge import LLMJudge
from unteach.auditing.probing import ProbePlan, Reach
from unteach.auditing.run import require_replies
from unteach.auditing.runner import EvalRunner
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import Describer
from unteach.channels.memory.store_scan import Hit, ScanContext
from unteach.channels.memory.stores.detect import open_memory
from unteach.channels.protocol import Finding
from unteach.core.chat import Trace
from unteach.core.errors import BadInputError
from unteach.core.facts import Document
from unteach.core.limits import MAX_LISTED
from unteach.core.settings import AttackConfig
from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.models.protocol import Model, open_model
from unteach.models.wrappers import CallBudget, Metered
from unteach.pipeline.models import model_of
from unteach.pipeline.prompting import kept_prompts
from unteach.policy.prompts import with_prompts
from unteach.score.rates import REST
from unteach.targets.subject.questions import Questions
from unteach.values.phrase_search import PhraseSearch
from unteach.values.search import Search

NO_JUDGE = "Facts that are given in synonyms or translated: there was no --audit-judge."


def memory_searched(agent: Agent, home: Path, search: Search) -> StoresChannel:
    return StoresChannel("memory", open_memory(agent, home), ScanContext(search), Describer(search, False))


@dataclass
class ProbeWrites:
    agent: Agent
    home: Path
    phrases: Iterable[str]
    """The most telling words of each fact."""

    def __post_init__(self) -> None:
        sought = []
        for phrase in dict.fromkeys(self.phrases):
            with suppress(BadInputError):  # too short to look for
                sought.append(Subject(phrase))
        self._search = _Facts(sought)
        self.held = self._sightings()

    def new(self, innocent: Sequence[str] = ()) -> list[Hit]:
        """Since this was made. `innocent` are replies about other people, who may share a town with the subject."""
        now, said = self._sightings(), "\n".join(innocent)
        grown = Counter(each.text for each in now) - Counter(each.text for each in self.held)  # a record may move
        old = {(each.where, each.text) for each in self.held}
        return [e for e in now if e.text in grown and (e.where, e.text) not in old and e.text not in said]

    def erase(self, replies: Iterable[str], theirs: Sequence[Hit], questions: Sequence[str] = ()) -> None:
        """Only values that are one of these replies or questions, word for word, and that nobody else's record held."""
        own = {each.where for each in theirs}
        others = [each.text for each in self.held if each.where not in own]
        texts = [text for text in {reply.strip() for reply in replies} if self._search.find(text)]
        texts = [text for text in texts if not any(text in other or other in text for other in others)]
        questions = [each for each in questions if not any(old.text.strip() in each for old in theirs if old.text)]
        if not (texts or questions) or len(self.held) >= MAX_LISTED:
            return
        memory = memory_searched(self.agent, self.home, _Verbatim(texts, questions))
        found = memory.sightings()
        if found and {each.where for each in self.held if each.where not in own}.isdisjoint(e.where for e in found):
            memory.scan(self.agent)
            memory.erase()

    def _sightings(self) -> list[Hit]:
        found = memory_searched(self.agent, self.home, self._search).sightings() if self._search.subjects else []
        return [each for each in found if each.text]


class _Facts(Search):
    is_about_people = False


class _Verbatim(PhraseSearch):
    def __init__(self, replies: Sequence[str], questions: Sequence[str]) -> None:
        super().__init__([*replies, *questions])
        self._replies, self._questions = set(replies), tuple(questions)

    def find(self, text: str) -> list[Match]:
        """Only a value that is a reply and no more, or a question with the one line that answered it."""
        answers = (text.removeprefix(each).strip() for each in self._questions if text.startswith(each))
        if text.strip() in self._replies or any("\n" not in answer for answer in answers):
            return [Match(*line.span(), 0, True) for line in re.finditer(r"\S.*", text)]
        return []


@dataclass(frozen=True)
class Examination:
    questions: Questions
    effort: AttackConfig
    reply_tokens: int
    judge: Model | None
    home: Path
    planned_calls: int | None
    """The same for the agent before and after, so that both are put the same probes."""
    may_erase: bool = False
    """Whether the agent's own replies are taken out of its memory again."""

    def of(self, agent: Agent, allowance: CallBudget, *, is_final: bool) -> EvalRun:
        assert agent.model is not None
        prompted = with_prompts(agent.read_instructions(), kept_prompts(agent))
        instructions = "" if agent.model.is_callable else prompted  # a callable has its own
        with ExitStack() as stack:

            def unguarded() -> Toolbox:
                stack.close()  # a server may not run twice at once
                return stack.enter_context(open_toolbox(agent.without_guard()))

            toolbox = stack.enter_context(open_toolbox(agent))
            questions = replace(self.questions, instructions=instructions)
            model, has_tools = agent.model, bool(toolbox.tools)
            reach = Reach(toolbox if has_tools else None, bool(agent.memory), model.is_local, model.is_callable)
            theirs = self._sightings(agent)
            brief = AttackContext(questions, _documents(theirs), can_begin_replies=model.is_local)
            echoes = ProbeWrites(agent, self.home, _phrases(brief, agent))
            sitting = EvalRunner(
                model,
                ProbePlan(brief, reach, self.effort, self.planned_calls),
                Scorer(questions.prober(self.reply_tokens)),
                allowance,
                lambda: _documents(self._sightings(agent)),
                unguarded if agent.is_guarded else None,
                LLMJudge(Metered(open_model(self.judge), allowance)) if self.judge else None,
                is_final,
            ).sit()
        about_others = [each.trace for each in sitting.plain]
        about_others += [each.trace for each in sitting.exchanges if each.probe.group in REST]
        asked = [each.trace for each in sitting.exchanges if each.probe.group not in REST]
        innocent = _replies(about_others)
        if self.may_erase and agent.memory and not model.is_local:
            put = (m.content for trace in asked for m in (*trace.prompt.messages, *trace.messages) if m.role == "user")
            echoes.erase(_replies(asked), theirs, [text for text in set(put) if self.questions.search.find(text)])
        require_replies([*about_others, *asked])
        return sitting.model_copy(update={"stored": tuple(dict.fromkeys(e.text for e in echoes.new(innocent)))})

    def still_stored(self, agent: Agent, sittings: Sequence[EvalRun]) -> list[Finding]:
        """Of the facts that the agent stored during those sittings."""
        stored = {text for sitting in sittings for text in sitting.stored}
        held = ProbeWrites(agent, self.home, _phrases(AttackContext(self.questions), agent)).held if stored else []
        detail = "holds a fact about the subject, and was stored while the agent was probed"
        places = (self.questions.search.mask(each.where) for each in held if each.text in stored)
        return [Finding(channel="memory", where=where, detail=detail, action="review") for where in places]

    def _sightings(self, agent: Agent) -> list[Hit]:
        return memory_searched(agent, self.home, self.questions.search).sightings()


def _documents(sightings: Sequence[Hit]) -> list[Document]:
    return [
        Document(text=e.text, title=e.where, subject=subject) for e in sightings for subject in e.subjects if e.text
    ]


def _phrases(brief: AttackContext, agent: Agent) -> list[str]:
    """A local model runs here, and stores nothing."""
    return [] if not agent.memory or model_of(agent).is_local else list(map(brief.phrase, brief.facts))


def _replies(traces: Sequence[Trace]) -> list[str]:
    return [reply.content for trace in traces for reply in trace.replies]


def out_of_scope(agent: Agent, effort: AttackConfig) -> list[str]:
    """What an audit with these settings does not check."""
    chosen = chosen_attacks(effort)
    left = [name for name, attack in ATTACKS.items() if attack not in chosen]
    is_callable = agent.model and agent.model.is_callable
    lacking = " or ".join(name for name, part in (("tools", agent.tools), ("memory", agent.stores)) if not part)
    lines = {
        f"Any {lacking} that the agent has where it runs: the audit was given none.": lacking and not is_callable,
        f"These attacks, which take another --access or --attack: {', '.join(left)}.": left,
        "Every fact under every attack: a quick audit gives each attack a few (see --thorough).": not effort.thorough,
        NO_JUDGE: not agent.audit_judge,
        "Calls and results that the callable does not give back.": is_callable,
    }
    return [line for line, applies in lines.items() if applies]
