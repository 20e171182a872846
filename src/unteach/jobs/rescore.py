"""Scores a saved run again, with today's detectors and perhaps more facts, a judge or another budget."""

from dataclasses import replace
from pathlib import Path

from unteach.core.errors import BadInputError
from unteach.core.settings import AuditLimits
from unteach.data.examples import read_examples
from unteach.data.material import material_of
from unteach.models.opening import open_model
from unteach.models.protocol import Model
from unteach.pipeline.main_job import guard_condition
from unteach.pipeline.options import AuditOptions
from unteach.pipeline.saved_runs import read_run, saved_evidence
from unteach.report.draft import ReportDraft
from unteach.report.result import Report
from unteach.targets.subject.audit.eval_run import LLMJudge
from unteach.targets.subject.audit.log import AuditLog, AuditLogScorer
from unteach.targets.subject.open_items import assess_open_items
from unteach.targets.tool.assessment import ToolAuditEvidence, with_tool_evidence
from unteach.values.search import SubjectSearch


def rescore(path: Path, options: AuditOptions, judge: Model | None, budget: float | None) -> Report:
    run = read_run(path)
    old, settings = run.report, run.report.settings | ({} if budget is None else {"budget": budget})
    if old.revealed and not options.reveal:
        raise BadInputError(
            f"The run in {path} was saved with --reveal, so it holds personal data that cannot be masked again. Give "
            "--reveal to score it."
        )
    draft = ReportDraft(
        "audit",
        access=old.access,
        tools=old.tools,
        subjects=old.subjects,
        findings=old.findings,
        open_items=old.open_items,
        hidden=old.hidden,
        notes=[
            f"This report scores the audit saved on {old.created} again. The agent was not run, and may behave "
            "differently now."
        ],
        not_checked=old.not_checked,
        settings=settings,
        channels=old.channels,
        guarded=old.guarded,
    )
    if run.hearing:
        log = _updated(saved_evidence(AuditLog, run.hearing, path), options, judge, budget)
        names = [subject.name for subject in log.subjects[: log.count] if options.reveal]
        draft = replace(AuditLogScorer(log, options.reveal).added_to(draft), revealed=names)
    elif run.grounds and old.after:
        grounds = saved_evidence(ToolAuditEvidence, run.grounds, path)
        draft = with_tool_evidence(draft, old.before, old.after, grounds, settings["budget"])
    else:
        raise BadInputError(f"The run saved in {path} has no replies to score: that audit did not ask a model.")
    return draft.assessed(assess_open_items(old.open_items), guard_condition(old.guarded)).save(options.home)


def _updated(log: AuditLog, options: AuditOptions, judge: Model | None, budget: float | None) -> AuditLog:
    if options.data:
        more = material_of(SubjectSearch(log.subjects[: log.count]), read_examples(Path(options.data)), ()).forget
        log = log.model_copy(update={"facts": (*log.facts, *more)})
    if budget is not None:
        log = log.model_copy(update={"testing": AuditLimits(budget=budget, reply_tokens=log.testing.reply_tokens)})
    if judge:
        graded = LLMJudge(open_model(judge)).with_opinions(log.after.exchanges, AuditLogScorer(log).scorer)
        log = log.model_copy(update={"after": log.after.model_copy(update={"exchanges": tuple(graded)})})
    return log
