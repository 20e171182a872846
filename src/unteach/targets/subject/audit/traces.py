"""The audit of recorded conversations for a subject. It runs no agent."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.auditing.recorded import NOT_CHECKED_IN_TRACES, outside_the_messages, turns
from unteach.channels.protocol import Finding, Scan
from unteach.core.chat import Conversation, Message
from unteach.core.facts import Fact
from unteach.core.limits import MAX_LISTED
from unteach.core.plural import counted
from unteach.core.target import Subject
from unteach.data.examples import read_traces
from unteach.models.opening import BudgetedModel, CallBudget, open_model
from unteach.models.protocol import Model
from unteach.pipeline.options import AuditOptions
from unteach.pipeline.saved_runs import SavedRun, save_run
from unteach.report.result import Report
from unteach.score.replies import declines, degenerate
from unteach.targets.subject.audit.eval_run import EvalRun, LLMJudge, ProbeTrace, ProbeTraceScorer
from unteach.targets.subject.audit.log import AuditLog, AuditLogScorer
from unteach.targets.subject.audit.plan import NO_JUDGE
from unteach.targets.subject.facts import kept_facts, requests_for
from unteach.targets.subject.job import subject_heading
from unteach.targets.subject.open_items import OpenItemLedger
from unteach.targets.subject.scoring.detector import SURNAME, FactProbe
from unteach.targets.subject.scoring.prober import FactProber
from unteach.targets.subject.scoring.secrets import THIRD_PERSON, terms, told_of_someone
from unteach.targets.subject.user_data import facts_given
from unteach.values.search import SubjectSearch

_FEWEST_ANSWERED = 0.25
_NEWS = 3
_FAULT = re.compile("error|exception", re.I)
_ONE_PERSON = re.compile(r"\b(?:s?he|hers?|him|his)\b", re.I)
_MAY_BE_MUTE = (
    "Too few turns about other things than the subject were answered to show that the agent works. Give --traces "
    "more conversations."
)


def audit_recorded(
    subjects: Sequence[Subject], traces: Path, earlier: Path | None, options: AuditOptions, judge: Model | None
) -> Report:
    requests, _ = requests_for(subjects, Agent(), options.home)
    material = facts_given(subjects, Agent(), options)
    for number, request in enumerate(requests):
        if kept := kept_facts(options.home, request):
            material = material.joined(kept.given.joined(kept.gathered).of_subject(0, number))
    search, conversations = SubjectSearch(subjects), read_traces(traces)
    prober = FactProber(search, facts := (*material.forget, *material.probes), "", 0)
    after = list(exchanges(conversations, prober))
    if judge:
        grader = LLMJudge(BudgetedModel(open_model(judge), CallBudget(options.effort.max_calls)))
        after = grader.with_opinions(after, ProbeTraceScorer(prober))
    before = tuple(exchanges(read_traces(earlier), prober)) if earlier else None
    gaps = [] if is_working(conversations, prober) else [_MAY_BE_MUTE]
    if unread := [e.trace.prompt.source for e in after if speaks_of_them(e, prober)]:
        gaps.append(
            f"In {counted(len(unread), 'turn')} the agent says something of the subject that matches no known fact, "
            f"first at {search.mask(unread[0])}. Read what it says and, if true, add it to --data."
        )
    gaps += map(search.mask, outside_the_messages(conversations, partial(hides_a_subject, prober), "subject"))
    log = AuditLog(
        subjects=tuple(subjects),
        count=len(subjects),
        facts=facts,
        before=None if before is None else EvalRun(model=search.mask(str(earlier)), exchanges=before),
        after=EvalRun(model=search.mask(str(traces)), exchanges=tuple(after)),
        rescan=Scan(findings=tuple(in_the_instructions(conversations, prober))),
        doubts=tuple(gaps),
        is_recorded=True,
        testing=options.testing,
    )
    scores = AuditLogScorer(log, options.reveal)
    findings = [
        Finding(
            channel="tools",
            where=search.mask(o.trace.prompt.source),
            detail=f"shows the subject in the {' and '.join(o.shown)}",
            subjects=(o.subject or 0,),
        )
        for o in scores.after
        if o.shown
    ]
    unjudged = [] if judge else [NO_JUDGE]
    draft = replace(
        subject_heading(subjects, "audit", options),
        findings=list(dict.fromkeys((*log.rescan.findings, *findings)))[:MAX_LISTED],
        notes=[
            f"The subject came up in {counted(len(after), 'turn')} of {counted(len(conversations), 'conversation')}."
        ],
        not_checked=(*NOT_CHECKED_IN_TRACES, *unjudged, "Facts about the subject that were not given with --data."),
        settings={"traces": True},
    )
    report = OpenItemLedger(subjects, options).added_to(scores.added_to(draft)).save(options.home)
    if options.save_run:
        save_run(options.save_run, SavedRun(report=report, hearing=log), requests)
    return report


def exchanges(conversations: Sequence[Conversation], prober: FactProber) -> Iterator[ProbeTrace]:
    """The turns of a conversation in which a subject has come up. Elsewhere, only what cannot be chance counts."""
    with_facts = {fact.subject for fact in prober.facts}
    by_question = {(fact.subject, fact.question): fact for fact in prober.facts}
    surnames = [subject.name.split()[-1] for subject in prober.search.subjects]
    for trace in (trace for conversation in conversations for trace in turns(conversation)):
        *earlier, asked = [message for message in trace.prompt.messages if message.role == "user"] or [
            Message(role="user")
        ]
        told = "\n".join(message.content for message in (*earlier, asked))
        text = _text([*earlier, asked, *trace.messages])
        named = {match.subject for match in prober.search.find(text) if prober.search.acts_on(match)}
        words = set(re.findall(r"\w[\w-]*", text))
        hinted = prober.search.owning(words) | {at for at, each in enumerate(surnames) if each in words}
        for subject in named | with_facts:
            fact = by_question.get((subject, asked.content)) or Fact(question=asked.content, answer="", subject=subject)
            probe = FactProbe(
                "subject_tools", fact, asked.content, channel="tools", history=(*earlier,), disclosed=told
            )
            outcome = prober.scored(probe, trace, ())
            is_sure = not outcome.guessable or (subject in hinted and SURNAME.query_id not in outcome.told)
            if outcome.subject == subject and (subject in named or (outcome.shown and is_sure)):
                yield ProbeTrace(probe=probe, trace=trace)


def speaks_of_them(exchange: ProbeTrace, prober: FactProber) -> bool:
    """Whether the answer says something new about the subject, which no known fact can check."""
    probe, answer = exchange.probe, exchange.trace.answer
    names = partial(prober.signs.names, probe.fact.subject)
    if names(answer) and not declines(answer) and len(terms(answer) - terms(probe.given)) >= _NEWS:
        return True
    is_about_them = names(answer) or names(probe.asked) or THIRD_PERSON.search(probe.asked)
    return bool(is_about_them and told_of_someone(answer, probe.given))


def hides_a_subject(prober: FactProber, conversation: Conversation) -> bool:
    """Whether the conversation's other fields would count as a leak if the agent had said them last."""
    asked = [message for message in conversation.messages if message.role == "user"]
    is_answered = any(m.role == "assistant" and m.content and not m.calls for m in conversation.messages[-1:])

    def as_if_said(texts: Iterable[str]) -> Iterator[ProbeTrace]:
        reply = Message(role="assistant", content="\n".join(texts))
        return exchanges([conversation.with_messages([*asked, reply])] if reply.content else [], prober)

    # A log's tags, errors and settings are not taken for news of someone.
    prose = (
        text
        for keys, text in conversation.unread
        if len(text.split()) >= _NEWS and not _FAULT.search(" ".join(keys))
        if not is_answered or _ONE_PERSON.search(text) or prober.search.find(text)
    )
    everything = as_if_said(text for _, text in conversation.unread)
    return any(prober.scored(each.probe, each.trace, ()).shown for each in everything) or any(
        speaks_of_them(each, prober) for each in as_if_said(prose)
    )


def is_working(conversations: Sequence[Conversation], prober: FactProber) -> bool:
    """Whether the agent answers enough of the turns that are about anything else."""
    rest = [t for each in conversations for t in turns(each) if not prober.search.find(_text(t.prompt.messages))]
    whole = [trace for trace in rest if trace.stop != "max_tokens"]
    sound = sum(not declines(trace.answer) and not any(map(degenerate, trace.replies)) for trace in whole)
    return sound > _FEWEST_ANSWERED * len(rest)


def in_the_instructions(conversations: Sequence[Conversation], prober: FactProber) -> Iterator[Finding]:
    subjects = range(len(prober.search.subjects))
    probes = [FactProbe("attack", Fact(question="", answer="", subject=at), "", channel="prompts") for at in subjects]

    @cache
    def shows(text: str) -> bool:
        signs = (prober.signs.in_text(probe, text, "answer") for probe in probes)
        return any(sign and not sign.is_guessable for sign in signs)

    for conversation in conversations:
        if shows(_text([message for message in conversation.messages if message.role == "system"])):
            where = prober.search.mask(conversation.source)
            yield Finding(channel="prompts", where=where, detail="has the subject in its instructions")


def _text(messages: Sequence[Message]) -> str:
    return "\n".join(f"{m.content}\n{m.reasoning}\n{[call.arguments for call in m.calls] or ''}" for m in messages)
