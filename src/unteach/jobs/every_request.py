"""The two commands on every request in force: `audit` with no target, and `requests replay`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.auditing.attacks import attack_name
from unteach.auditing.verdict import Assessment
from unteach.channels.protocol import Channel, Plan, joined
from unteach.core import progress
from unteach.core.behaviour import Behaviour
from unteach.core.chat import Conversation
from unteach.core.errors import BadInputError, UnfinishedError, suggestion
from unteach.core.settings import Access, AttackConfig
from unteach.core.target import Subject
from unteach.data.examples import read_examples
from unteach.ledger.requests import Ledger, Request, requests_in_force
from unteach.pipeline import main_job
from unteach.pipeline.main_job import Job
from unteach.pipeline.options import AuditOptions, ForgetOptions, Targets
from unteach.report.draft import ReportDraft
from unteach.report.result import Report, ReportPart
from unteach.targets.behaviour.episodes import EpisodesChannel
from unteach.targets.subject.attacks import ATTACKS
from unteach.targets.subject.job import SubjectJob
from unteach.targets.tool.attacks import TOOL_ATTACKS

Audit = Callable[[Targets, AuditOptions], Report]


def audit_every_request(audit: Audit, options: AuditOptions) -> Report:
    """`--data` goes to the tools that it calls or, if it calls none of them, to the subjects."""
    in_force = requests_in_force(options.home)
    subjects, tools = ([each for each in in_force if each.kind == kind] for kind in ("subject", "tool"))
    others = [each for each in in_force if each.kind not in ("subject", "tool")]
    if not in_force:
        raise BadInputError(
            f"The ledger in {options.home} has no active request to audit. Name a subject, tool or behaviour to "
            "audit, or give another ledger's folder with --home."
        )
    if problems := Ledger(options.home).verify():  # an older copy lacks the newest requests
        raise BadInputError(f"The ledger in {options.home} cannot be audited. {problems[0]}")
    if options.save_run and len(tools) + len(others) + bool(subjects) > 1:
        raise BadInputError(
            "--save-run can save only one audit, and the ledger's requests need several. Name the subject or tool to "
            "audit."
        )
    examples = read_examples(Path(options.data)) if options.data else []
    called = {name for example in examples if isinstance(example, Conversation) for name in example.called}
    with_data = [request for request in tools if called & {*request.target.names}]
    cap = options.effort.max_calls and max(
        options.effort.max_calls // max(len(with_data) + len(others) + bool(subjects), 1), 1
    )
    usable = [*(ATTACKS if subjects else ()), *(TOOL_ATTACKS if with_data else ())]
    if idle := next((name for name in map(attack_name, options.effort.attacks) if name not in usable), None):
        raise BadInputError(
            f"No request in force has the attack {idle!r}; attacks on a tool need --data.{suggestion(idle, usable)}"
        )
    if options.effort.own_attacks and not usable:
        raise BadInputError(
            "Your custom attack has nothing to run against: it needs an active request to forget a subject, or one "
            "to forget a tool together with --data."
        )
    options, runs = replace(options, is_one_of_many=True), []
    if subjects:
        own = replace(options, data=None, retain=None) if with_data else options
        own = replace(own, effort=_narrowed(options.effort, ATTACKS, cap))
        runs.append((subjects, audit([request.target for request in subjects], own)))
    for request in tools:
        own = replace(options, effort=_narrowed(options.effort, TOOL_ATTACKS, cap))
        own = own if request in with_data else replace(options, data=None, effort=AttackConfig())
        runs.append(([request], audit(request.target, own)))
    for request in others:
        own = replace(options, effort=_narrowed(options.effort, (), cap))
        if isinstance(request.target, Behaviour) and (rule := request.target.rule):
            data = options.data if called & {call.tool for call in rule.calls} else None
            own = replace(options, data=data, retain=None, effort=AttackConfig(max_calls=cap))
        runs.append(([request], audit(request.target, own)))
    return _summary(runs, options.effort.access).save(options.home)


def _summary(runs: Sequence[tuple[Sequence[Request], Report]], access: Access) -> ReportDraft:
    reports, parts, assessments = [report for _, report in runs], [], []
    for requests, report in runs:
        assert report.verdict and report.report
        ids, reasons = tuple(each.id for each in requests), [f"{report.about}: {line}" for line in report.reasons]
        parts.append(ReportPart(about=report.about, requests=ids, verdict=report.verdict, report=report.report))
        assessments.append(Assessment.of_part(report.verdict, reasons, waits_for_review=report.waits_for_review))
    return ReportDraft(
        "audit",
        Assessment().merge(*assessments),
        access=access,
        tools=[name for report in reports for name in report.tools],
        subjects=sum(report.subjects for report in reports),
        revealed=[name for report in reports for name in report.revealed],
        requests=[name for part in parts for name in part.requests],
        findings=[finding for report in reports for finding in report.findings],
        open_items=[item for report in reports for item in report.open_items],
        hidden=[tool for report in reports for tool in report.hidden],
        not_checked=list(dict.fromkeys(line for report in reports for line in report.not_checked)),
        parts=parts,
    )


def _narrowed(effort: AttackConfig, known: Collection[str], cap: int | None) -> AttackConfig:
    """Keeps only the named attacks that one kind of target has."""
    attacks = tuple(name for name in effort.attacks if attack_name(name) in known)
    return effort.model_copy(update={"max_calls": cap, "attacks": attacks})


@dataclass(frozen=True, kw_only=True)
class _EpisodesJob(Job):
    """Erases behaviours from the stored episodes, and does not test the agent."""

    episodes: EpisodesChannel

    def channels(self) -> Sequence[Channel]:
        return [self.episodes]


def replay(agent: Agent, options: AuditOptions, changes: ForgetOptions) -> Report:
    if problems := (ledger := Ledger(options.home)).verify():  # an older copy lacks the requests that a restore undid
        raise UnfinishedError(f"The ledger in {ledger.home} cannot be replayed. {problems[0]}")
    in_force = [request for request in ledger.requests() if request.in_force]
    targets, reports = [request.target for request in in_force], []
    rules = {each: each.rule for each in targets if isinstance(each, Behaviour) and each.rule and each.rule.world}
    if rules and agent.environment and agent.environment.memory:
        job = _EpisodesJob(
            heading=ReportDraft("replay", behaviours=len(rules)),
            targets=list(rules),
            agent=Agent(environment=agent.environment),
            options=options,
            changes=changes,
            episodes=EpisodesChannel(list(rules.values())),
        )
        reports.append(main_job.forget(job))
    if subjects := [each for each in targets if isinstance(each, Subject)]:
        reports.append(SubjectJob.open(subjects, agent, "replay", options, changes).erase())
    if not reports:
        raise BadInputError(
            f"Nothing to replay: the ledger in {ledger.home} has no active request to forget a subject, and none that "
            "applies to this agent's stored episodes."
        )
    if left := [each.id for each in in_force if not isinstance(each.target, Subject | Behaviour)]:
        progress.stage(
            f"Not replayed, since only subjects and behaviours are: {', '.join(left)}. Test them with `unteach audit`."
        )
    return reports[0] if len(reports) == 1 else _together(*reports)


def _together(episodes: Report, subjects: Report) -> Report:
    """One result for both runs. Each keeps its own saved report and receipt."""
    both, heading = (episodes, subjects), ReportDraft("replay", subjects=subjects.subjects, revealed=subjects.revealed)
    if not subjects.verdict:
        return replace(heading, plan=joined(Plan, [episodes.plan, subjects.plan])).build()
    return replace(
        heading.assessed(
            *(Assessment.of_part(r.verdict, r.reasons, waits_for_review=r.waits_for_review) for r in both)
        ),
        behaviours=episodes.behaviours,
        requests=episodes.requests + subjects.requests,
        plan=subjects.plan,
        findings=episodes.findings + subjects.findings,
        open_items=subjects.open_items,
        hidden=subjects.hidden,
        stores=episodes.stores + subjects.stores,
        notes=(*subjects.notes, f"The report on the episodes: {episodes.report}"),
        not_checked=episodes.not_checked + subjects.not_checked,
        channels=subjects.channels,
        guarded=subjects.guarded,
    ).build(subjects.report, subjects.receipt)
