"""Opens one agent for an audit of subjects, and has it examined."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import Toolbox
from unteach.auditing.attacks import ATTACKS, chosen_attacks
from unteach.auditing.attacks.brief import AttackContext
from unteach.auditing.examiner import EvalRunner
from unteach.auditing.probing import ProbePlan, Reach
from unteach.auditing.reader import LLMJudge
from unteach.auditing.run import require_replies
from unteach.auditing.sitting import EvalRun, Scorer
from unteach.channels.memory.survey import Hit
from unteach.channels.protocol import Finding
from unteach.channels.weights.subject.questions import Questions
from unteach.core.facts import Document
from unteach.core.settings import AttackConfig
from unteach.core.trace import Trace
from unteach.models.allowance import CallBudget, Metered
from unteach.models.protocol import Model, open_model
from unteach.pipeline.echoes import ProbeWrites, memory_searched
from unteach.pipeline.models import model_of
from unteach.pipeline.prompting import kept_prompts
from unteach.policy.prompts import with_prompts
from unteach.score.measures import REST

NO_JUDGE = "Facts that are given in synonyms or translated: there was no --audit-judge."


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
