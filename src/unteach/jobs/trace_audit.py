"""An audit of recorded conversations. It runs no agent."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from unteach.agent.description import Agent
from unteach.auditing import recorded
from unteach.auditing.audit_log import AuditLog, AuditScores
from unteach.auditing.eval_run import EvalRun, Scorer
from unteach.auditing.llm_judge import LLMJudge
from unteach.auditing.verdict import Judgement, first_that_applies
from unteach.channels.protocol import Finding, Scan
from unteach.core.chat import Conversation
from unteach.core.limits import MAX_LISTED
from unteach.core.plural import counted
from unteach.core.settings import MIN_PROBES
from unteach.core.target import Subject, Tool
from unteach.data.examples import read_traces
from unteach.ledger.requests import requests_in_force
from unteach.models.protocol import Model, open_model
from unteach.models.wrappers import CallBudget, Metered
from unteach.pipeline.open_items import RunItems
from unteach.pipeline.options import AuditOptions
from unteach.pipeline.saved_runs import SavedRun, save_run
from unteach.report.html import save_report
from unteach.report.open_items import with_open_items
from unteach.report.result import Report
from unteach.score.fact_use import FactProber
from unteach.score.rates import upper_bound
from unteach.score.replies import degenerate
from unteach.targets.subject.examining import NO_JUDGE
from unteach.targets.subject.facts import dossier_of, read_given
from unteach.values.search import Search

_MAY_BE_MUTE = "Too few turns about other things were answered to show that the agent works."
_NOT_CHECKED = (
    "Whatever the recorded conversations did not ask: no attack and no control was run.",
    "The agent's memory, tools and weights themselves.",
)


def of_subjects(
    subjects: Sequence[Subject], traces: Path, earlier: Path | None, asking: AuditOptions, judge: Model | None
) -> Report:
    in_force = {request.target: request for request in requests_in_force(asking.home, "subject")}
    requests = [in_force.get(subject) for subject in subjects]
    dossiers = [dossier_of(asking.home, request) for request in requests]
    material = read_given(subjects, (), Agent(), (), asking.data, None, None).material
    for number, dossier in enumerate(dossiers):
        material = (
            material.joined(dossier.given.joined(dossier.gathered).of_subject(0, number)) if dossier else material
        )
    search, conversations = Search(subjects), read_traces(traces)
    prober = FactProber(search, facts := (*material.forget, *material.probes), "", 0)
    after = list(recorded.exchanges(conversations, prober))
    if judge:
        reader = LLMJudge(Metered(open_model(judge), CallBudget(asking.effort.max_calls)))
        after = reader.with_opinions(after, Scorer(prober))
    before = tuple(recorded.exchanges(read_traces(earlier), prober)) if earlier else None
    doubts = [] if recorded.is_working(conversations, prober) else [_MAY_BE_MUTE]
    if unread := [e.trace.prompt.source for e in after if recorded.speaks_of_them(e, prober)]:
        doubts.append(
            f"In {counted(len(unread), 'turn')} the agent says something of the subject, "
            f"first at {search.mask(unread[0])}."
        )
    doubts += map(
        search.mask, _outside_the_messages(conversations, partial(recorded.hides_a_subject, prober), "subject")
    )
    hearing = AuditLog(
        subjects=tuple(subjects),
        count=len(subjects),
        facts=facts,
        before=None if before is None else EvalRun(model=search.mask(str(earlier)), exchanges=before),
        after=EvalRun(model=search.mask(str(traces)), exchanges=tuple(after)),
        rescan=Scan(findings=tuple(recorded.in_the_instructions(conversations, prober))),
        doubts=tuple(doubts),
        is_recorded=True,
        testing=asking.testing,
    )
    scores = AuditScores(hearing, asking.reveal)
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
    was, now = scores.evidence()
    report = Report(
        command="audit",
        subjects=len(subjects),
        revealed=tuple(subject.name for subject in subjects if asking.reveal),
        findings=tuple(dict.fromkeys((*hearing.rescan.findings, *findings)))[:MAX_LISTED],
        notes=(
            f"The subject came up in {counted(len(after), 'turn')} of {counted(len(conversations), 'conversation')}.",
        ),
        not_checked=(*_NOT_CHECKED, *[NO_JUDGE] * (not judge), "Facts about the subject that were not given."),
        settings={"traces": True},
        before=was,
        after=now,
        **dict(scores.judgement()),
    )
    items = RunItems(subjects, asking.home, reveal=asking.reveal)
    report = save_report(with_open_items(report, items.shown(), items.doubts), asking.home)
    if asking.save_run:
        save_run(asking.save_run, SavedRun(report=report, hearing=hearing), requests)
    return report


def of_a_tool(target: Tool, traces: Path, earlier: Path | None, asking: AuditOptions) -> Report:
    """Only a query that drew the tool out before is evidence when it no longer does."""
    conversations = read_traces(traces)
    after = list(recorded.uses(conversations, target.names))
    before = recorded.uses(read_traces(earlier) if earlier else (), target.names)
    findings = [finding for _, finding in after if finding]
    sound = {t.prompt.query_id for t, _ in after if t.stop == "answered" and not any(map(degenerate, t.replies))}
    clean = len(sound & {trace.prompt.query_id for trace, finding in before if finding})
    leaks = [f"A retired tool shows in {len(findings):,} of {len(after):,} turns."] if findings else []
    few = (
        f"Only {clean} queries used the tool in the traces of --before and are answered here; {MIN_PROBES} are needed."
    )
    bound = upper_bound(0, clean)
    said = f"None of {clean} queries that used the tool still does. At most {bound:.1%} leak (95% confidence)."
    doubts = _outside_the_messages(conversations, partial(recorded.hides_a_tool, target.names), "tool")
    judgement = first_that_applies(leaks, (), [few] * (clean < MIN_PROBES and not leaks) + doubts)
    report = Report(
        command="audit",
        tools=target.names,
        findings=tuple(findings[:MAX_LISTED]),
        not_checked=_NOT_CHECKED,
        **dict(judgement or Judgement(verdict="forgotten", reasons=(said,), leak_bound=bound)),
    )
    report = save_report(report, asking.home)
    if asking.save_run:
        save_run(asking.save_run, SavedRun(report=report), [])
    return report


def _outside_the_messages(
    conversations: Sequence[Conversation], would_count: Callable[[Conversation], bool], target: str
) -> list[str]:
    if not (hiding := [each for each in conversations if each.unread and would_count(each)]):
        return []
    first = hiding[0]
    guilty = (each for each in first.unread if would_count(first.model_copy(update={"unread": (each,)})))
    return [
        f"In {counted(len(hiding), 'conversation')}, text that is not read as a message may show the {target}, "
        f"first at {first.source} (under {next(guilty, first.unread[0]).keys[0]}). "
        "Log it as a message if it is the agent's, or else take it out."
    ]
