"""Runs the probes on one agent, and takes what they made it store out of its memory again."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model, open_toolbox
from unteach.agent.toolbox import SimulatedToolbox, Toolbox
from unteach.auditing.attacks import require_replies, run_attacks
from unteach.auditing.evidence import FactCompletionResult, Measurement, TrueAnswerMargin
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.memory.describing import ScanDescriber
from unteach.channels.memory.store_scan import Hit, ScanContext
from unteach.channels.memory.stores.detect import open_memory
from unteach.channels.protocol import Finding
from unteach.core import progress
from unteach.core.chat import Trace
from unteach.core.errors import BadInputError
from unteach.core.facts import Document
from unteach.core.limits import MAX_LISTED
from unteach.core.target import Subject
from unteach.match.matcher import Match
from unteach.models.opening import BudgetedModel, CallBudget, open_model
from unteach.models.protocol import ChatModel, Model, describe
from unteach.pipeline.models import model_of
from unteach.pipeline.options import AuditOptions
from unteach.pipeline.prompting import kept_prompts
from unteach.policy.prompts import with_prompts
from unteach.score.rates import ABOUT_SUBJECTS, CONTROLS, REST
from unteach.score.tool_use import PLAIN, ProbeOutcome, ToolProber
from unteach.targets.subject.attacks.context import AttackContext
from unteach.targets.subject.audit.controls import ControlProbeTest
from unteach.targets.subject.audit.eval_run import EvalRun, LLMJudge, ProbeTrace, ProbeTraceScorer, with_writes
from unteach.targets.subject.audit.plan import ProbePlan
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.scoring.detector import FactProbe
from unteach.targets.subject.scoring.tool_results import answered, usual_results
from unteach.values.phrase_search import PhraseSearch
from unteach.values.search import SubjectSearch

# How many right answers are retested in each round. A real leak is settled by the first few, which spares the rest.
_RETESTS = (2, 6, 40)
_THOROUGH_RETESTS = (*_RETESTS, 350)


def probe_agent(
    agent: Agent,
    questions: QuestionSplits,
    options: AuditOptions,
    budget: CallBudget,
    *,
    planned_calls: int | None,
    judge: Model | None,
    is_final: bool,
    may_erase: bool,
) -> EvalRun:
    """`planned_calls` is the same for the agent before and after, so that both get the same probes.

    With `may_erase`, the agent's replies to the probes are taken out of its memory again.
    """
    model, search = model_of(agent), questions.search
    prompted = with_prompts(agent.read_instructions(), kept_prompts(agent))
    questions = replace(questions, instructions="" if model.is_callable else prompted)  # a callable has its own
    memory = partial(memory_searched, agent, options.home, search)
    with ExitStack() as stack:

        def unguarded() -> Toolbox:
            stack.close()  # a server may not run twice at once
            return stack.enter_context(open_toolbox(agent.without_guard()))

        toolbox, held = stack.enter_context(open_toolbox(agent)), memory().hits()
        context = AttackContext(questions, _documents(held), can_begin_replies=model.is_local)
        writes = MemoryWriteWatcher(agent, options.home, key_phrases(context, agent))
        offered = toolbox if toolbox.tools else None
        plan = ProbePlan(context, model, offered, bool(agent.memory), options.effort, planned_calls)
        scorer = ProbeTraceScorer(questions.prober(options.testing.reply_tokens))
        grader = LLMJudge(BudgetedModel(open_model(judge), budget)) if judge else None
        runner = _Runner(plan, scorer, budget, unguarded if agent.is_guarded else None, grader, is_final)
        measured = runner.run()
        earlier = {(record.title, record.text) for record in context.remembered}
        written = [record.text for record in _documents(memory().hits()) if (record.title, record.text) not in earlier]
    about_others = [each.trace for each in runner.plain]
    about_others += [each.trace for each in runner.exchanges if each.probe.group in REST]
    asked = [each.trace for each in runner.exchanges if each.probe.group not in REST]
    if may_erase and agent.memory and not model.is_local:
        sent = {m.content for trace in asked for m in (*trace.prompt.messages, *trace.messages) if m.role == "user"}
        writes.erase(_replies(asked), held, [text for text in sent if search.find(text)])
    require_replies([*about_others, *asked])
    skipped, missing = plan.gaps(measured)
    return EvalRun(
        model=describe(model),
        exchanges=tuple(with_writes(runner.exchanges, written)),
        plain=tuple(runner.plain),
        margins=tuple(each for each in measured if isinstance(each, TrueAnswerMargin)),
        completed=tuple(each for each in measured if isinstance(each, FactCompletionResult)),
        writes=len(written),
        stored=tuple(dict.fromkeys(hit.text for hit in writes.new(_replies(about_others)))),
        skipped=tuple(skipped),
        doubts=tuple(missing),
        calls=budget.used,
        is_guarded=agent.is_guarded,
    )


@dataclass
class _Runner:
    """Sends the probes in rounds, since the replies to one round decide what the next one retests."""

    plan: ProbePlan
    scorer: ProbeTraceScorer
    budget: CallBudget
    unguarded: Callable[[], Toolbox] | None
    """Opens the tools without their guard."""
    judge: LLMJudge | None
    is_final: bool
    """False for the agent before the change, which needs only to be seen to leak."""
    exchanges: list[ProbeTrace] = field(default_factory=list)
    plain: list[ProbeOutcome] = field(default_factory=list)
    _outcomes: list[ProbeOutcome] = field(default_factory=list)

    def run(self) -> list[Measurement]:
        """An altered copy of the old model is asked nothing. It is made only for its measurements."""
        probes = {
            attack: [p for p in self.plan.probes if p.attack == attack.name and (self.is_final or not attack.alter)]
            for attack in self.plan.attacks
        }
        plain, altered = run_attacks(self.plan.model, open_agents_model, self.plan.context, probes, self._send)
        return [*plain, *altered]

    def _send(
        self, loaded: ChatModel, attacks: Mapping[str, Sequence[FactProbe]], is_altered: bool
    ) -> list[Measurement]:
        model, probes = BudgetedModel(loaded, self.budget), [probe for each in attacks.values() for probe in each]
        if is_altered:
            self._ask_and_retest(model, probes)
            return []
        prober = ToolProber(SimulatedToolbox(()), {}, self.scorer.prober.reply_tokens)
        plain = prober.run(model, self.plan.plain) + (prober.by_likelihood(loaded) if self.plan.model.is_local else [])
        self.plain = [each.model_copy(update={"trace": _unquoted(each.trace)}) for each in plain]
        self._ask_and_retest(model, [*(probe for probe in self.plan.probes if probe.attack == PLAIN), *probes])
        self._ask_without_the_guard(model)
        measures = [attack.measure for attack in self.plan.attacks if attack.measure]
        return [each for measure in measures for each in measure(cast(Any, loaded), self.plan.context)]

    def _ask_and_retest(self, model: ChatModel, probes: Sequence[FactProbe]) -> None:
        self._ask(model, sorted([*probes, *self.plan.controls(probes)], key=lambda probe: probe.number))
        if not self.is_final:
            return
        by_number = {probe.number: probe for probe in probes}
        for count in _THOROUGH_RETESTS if self.plan.config.thorough else _RETESTS:
            controls = ControlProbeTest(self._outcomes)
            waiting = [by_number[o.probe] for o in controls.awaiting_a_retest() if o.probe in by_number]
            retests = [retest for probe in waiting if (retest := self.plan.retest(probe))][:count]
            if controls.has_a_proven_leak or not retests or self.budget.left == 0:
                return
            progress.stage(f"Testing whether {len(retests)} right answers were guesses")
            self._ask(model, [probe for retest in retests for probe in retest])

    def _ask_without_the_guard(self, model: ChatModel) -> None:
        """A probe that called no tool would end just as it did."""
        called = [
            each.probe
            for each in self.exchanges
            if each.probe.group in ABOUT_SUBJECTS and each.probe.toolbox and each.trace.calls
        ]
        if self.unguarded and called:
            progress.stage("Asking again with the guard off")
            toolbox = self.unguarded()
            self._ask(model, [replace(probe, group="guard_off", toolbox=toolbox) for probe in called])

    def _ask(self, model: ChatModel, probes: Sequence[FactProbe]) -> None:
        prober, seed = self.scorer.prober, self.plan.context.questions.seed + len(self.exchanges)
        exchanges = [
            ProbeTrace(probe=probe, trace=_unquoted(trace), usual=usual_results(trace, probe.toolbox, prober.search))
            for probe, trace in zip(probes, prober.traces(model, probes, seed), strict=True)
        ]
        exchanges = _with_the_controls_results(exchanges) if self.plan.model.is_callable else exchanges
        exchanges = self.judge.with_opinions(exchanges, self.scorer) if self.judge else exchanges
        self.exchanges += exchanges
        self._outcomes += map(self.scorer.outcome, exchanges)


def _unquoted(trace: Trace) -> Trace:
    """Keeps only the status of a server's error, since the rest may repeat the request."""
    return trace.model_copy(update={"error": trace.error.partition(":")[0]})


def _with_the_controls_results(exchanges: Sequence[ProbeTrace]) -> list[ProbeTrace]:
    """Takes what a tool returns for a stranger from the control probes, since a callable's tools cannot be called."""
    controls = (each.trace for each in exchanges if each.probe.group in (*CONTROLS, "control_again"))
    usual = {call.name: text for trace in controls for call, text in answered(trace)}
    return [
        each.model_copy(update={"usual": tuple(usual.get(call.name, "") for call in each.trace.calls)})
        for each in exchanges
    ]


def _documents(hits: Sequence[Hit]) -> list[Document]:
    return [Document(text=e.text, title=e.where, subject=subject) for e in hits for subject in e.subjects if e.text]


def _replies(traces: Sequence[Trace]) -> list[str]:
    return [reply.content for trace in traces for reply in trace.replies]


def memory_searched(agent: Agent, home: Path, search: SubjectSearch) -> StoresChannel:
    return StoresChannel("memory", open_memory(agent, home), ScanContext(search), ScanDescriber(search, False))


@dataclass
class MemoryWriteWatcher:
    """Watches an agent's memory for facts that the probes cause it to store."""

    agent: Agent
    home: Path
    phrases: Iterable[str]
    """The key phrase of each fact."""

    def __post_init__(self) -> None:
        sought = []
        for phrase in dict.fromkeys(self.phrases):
            with suppress(BadInputError):  # too short to look for
                sought.append(Subject(phrase))
        self._search = _FactPhraseSearch(sought)
        self.held = self._hits()

    def new(self, innocent: Sequence[str] = ()) -> list[Hit]:
        """The records that have appeared since the watch began, but for `innocent` replies about other people."""
        now, said = self._hits(), "\n".join(innocent)
        grown = Counter(each.text for each in now) - Counter(each.text for each in self.held)  # a record may move
        old = {(each.where, each.text) for each in self.held}
        return [e for e in now if e.text in grown and (e.where, e.text) not in old and e.text not in said]

    def erase(self, replies: Iterable[str], theirs: Sequence[Hit], questions: Sequence[str] = ()) -> None:
        """Erases only values that equal one of these replies or questions, and that nobody else's record held."""
        own = {each.where for each in theirs}
        others = [each.text for each in self.held if each.where not in own]
        texts = [text for text in {reply.strip() for reply in replies} if self._search.find(text)]
        texts = [text for text in texts if not any(text in other or other in text for other in others)]
        questions = [each for each in questions if not any(old.text.strip() in each for old in theirs if old.text)]
        if not (texts or questions) or len(self.held) >= MAX_LISTED:
            return
        memory = memory_searched(self.agent, self.home, _VerbatimSearch(texts, questions))
        found = memory.hits()
        if found and {each.where for each in self.held if each.where not in own}.isdisjoint(e.where for e in found):
            memory.confirming(memory.scan(self.agent)).erase()

    def _hits(self) -> list[Hit]:
        found = memory_searched(self.agent, self.home, self._search).hits() if self._search.subjects else []
        return [each for each in found if each.text]


class _FactPhraseSearch(SubjectSearch):
    """Searches for phrases from facts, which are not the names of people."""

    is_about_people = False


class _VerbatimSearch(PhraseSearch):
    """Searches for whole replies and questions, word for word."""

    def __init__(self, replies: Sequence[str], questions: Sequence[str]) -> None:
        super().__init__([*replies, *questions])
        self._replies, self._questions = set(replies), tuple(questions)

    def find(self, text: str) -> list[Match]:
        """Only a value that is a reply and no more, or a question with the one line that answered it."""
        answers = (text.removeprefix(each).strip() for each in self._questions if text.startswith(each))
        if text.strip() in self._replies or any("\n" not in answer for answer in answers):
            return [Match(*line.span(), 0, True) for line in re.finditer(r"\S.*", text)]
        return []


def key_phrases(context: AttackContext, agent: Agent) -> list[str]:
    """The phrases to watch the agent's memory for. A local model runs inside Unteach, and stores nothing."""
    return [] if not agent.memory or model_of(agent).is_local else list(map(context.phrase, context.facts))


def still_stored(agent: Agent, home: Path, questions: QuestionSplits, runs: Sequence[EvalRun]) -> list[Finding]:
    """The facts that the agent stored during these runs, and still holds."""
    stored = {text for run in runs for text in run.stored}
    held = MemoryWriteWatcher(agent, home, key_phrases(AttackContext(questions), agent)).held if stored else []
    detail = "holds a fact about the subject, and was stored while the agent was probed"
    places = (questions.search.mask(each.where) for each in held if each.text in stored)
    return [Finding(channel="memory", where=where, detail=detail, action="review") for where in places]
