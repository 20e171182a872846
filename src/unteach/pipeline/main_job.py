"""The main job, the same for every target and channel, and what it asks of each kind of target.

scan -> plan, confirm -> record -> audit before -> apply on each channel -> audit after -> rescan -> report, receipt
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from unteach.agent.description import Agent
from unteach.agent.file import save_agent, write_agent
from unteach.auditing.verdict import Assessment
from unteach.channels.protocol import Channel, ChannelChange, ChannelScan, Plan, Scan, joined
from unteach.core import progress
from unteach.core.atomic import publish
from unteach.core.errors import BadInputError, UnfinishedError, explained
from unteach.core.kinds import Target
from unteach.core.record import Record
from unteach.core.target import ChannelName
from unteach.core.work import WorkFolder, open_work
from unteach.ledger.requests import Request, StoreSummary, add_receipt, record_requests
from unteach.models.protocol import folder_of
from unteach.pipeline.models import model_of
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.report.draft import ReportDraft
from unteach.report.result import ChannelResult, Report

Seen = TypeVar("Seen", bound=Record)
Scans = Mapping[ChannelName, Scan]

RECORD_STEP = "Record the request in the ledger."
_MOST_NAMED_IN_AN_ERROR = 20
_DEPLOYMENT = (
    "Whether the tools are behind the guard where the agent really runs. The verdict holds only if the guard is there."
)
_THROUGH_THE_GUARD = (
    "This verdict holds only while the tools are behind the guard, as they are in the agent file. Wherever the agent "
    "runs, put `unteach guard mcp` or `unteach.Guard` in front of them."
)


@dataclass(frozen=True)
class StageResults(Generic[Seen]):
    """Everything that the stages of one run returned."""

    agent: Agent
    """As it is now, after any change."""
    scans: Scans
    """Each channel's scan from before any change."""
    rescans: Scans
    before: Seen | None = None
    after: Seen | None = None
    plan: Plan | None = None
    """The plan that was confirmed. An audit has none."""
    applied: Mapping[ChannelName, ChannelChange] = field(default_factory=dict)

    @cached_property
    def rescan(self) -> Scan:
        return joined(Scan, self.rescans.values())

    @property
    def stores(self) -> list[StoreSummary]:
        """What was changed in each store or, in an audit, what an erasure would change."""
        scans = [each for each in self.rescans.values() if isinstance(each, ChannelScan)]
        return [store for each in scans for store in (each.changed if self.plan else each.found)]


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """One command on one kind of target. As it stands here it asks no model, so the last scan decides."""

    heading: ReportDraft
    """The part of the report that is known before the run."""
    targets: Sequence[Target]
    agent: Agent
    options: AuditOptions
    changes: ForgetOptions = field(default_factory=ForgetOptions)
    work: WorkFolder | None = None
    """Set in the job that `prepare` returns."""

    @abstractmethod
    def channels(self) -> Sequence[Channel]:
        """In the order in which they are changed."""

    def scan(self, agent: Agent) -> Scans:
        return {channel.name: channel.scan(agent) for channel in self.channels()}

    def plan(self, of_channels: Plan, scans: Scans) -> Plan:
        """Adds the job's own steps and warnings to those of its channels."""
        return of_channels.model_copy(update={"steps": (*of_channels.steps, "Scan again.")})

    def prepare(self, work: WorkFolder, requests: Sequence[Request], scans: Scans) -> Self:
        """Does what may cost or send something, and so waits for the confirmation. Returns the job to go on with."""
        return replace(self, work=work)

    def conclude(self, run: StageResults[Any]) -> ReportDraft:
        """A part of the agent that none of the job's channels scans may hold the target, so it is inconclusive."""
        rescan, environment = run.rescan, run.agent.environment
        parts = dict.fromkeys([*_channels_of(run.agent), *(["memory"] if environment and environment.memory else [])])
        unscanned = [
            f"The agent's {name} may hold the target: Unteach cannot scan that channel for this kind of target."
            for name in parts
            if name not in run.rescans
        ]
        if not parts:
            unscanned = ["Nothing was scanned: the agent has no memory, instructions, tools or model. Name them."]
        return replace(
            self.heading,
            assessment=Assessment.of_scan(rescan).merge(
                Assessment(inconclusive=unscanned, passed=["The last scan finds nothing of the target in the agent."])
            ),
            findings=rescan.findings,
            unfinished=rescan.unreadable,
            stores=run.stores,
            not_checked=(*rescan.unchecked, "Backups and other copies of the agent's data."),
        )


class ProbingJob(Job, Generic[Seen]):
    """A job that also runs probes on the agent, before and after the change."""

    evidence_type: ClassVar[type[Record]]

    @abstractmethod
    def inputs(self) -> object:
        """All that the result depends on, apart from the targets. A run resumes only work done on equal inputs."""

    @abstractmethod
    def probe(self, agent: Agent, *, is_final: bool) -> Seen | None:
        """None if the agent could not be probed."""

    def refilled(self, after: Seen) -> bool:
        """Whether the probes put the target back into memory."""
        return False


def forget(job: Job) -> Report:
    agent, home = job.agent, job.options.home
    scans = job.scan(agent)
    plan = job.plan(joined(Plan, [channel.plan(agent, scans[channel.name]) for channel in job.channels()]), scans)
    if job.changes.dry_run:
        return replace(job.heading, plan=plan).build()
    _confirm(plan, job)
    requests = record_requests(home, job.targets)
    ids = tuple(request.id for request in requests)
    # The work folder is named after the requests' random ids, since a digest of a name can be guessed back.
    with open_work(home, "forget", ids, job.inputs() if isinstance(job, ProbingJob) else None) as opened:
        job = job.prepare(opened, requests, scans)
        # A guard would already be keeping the new request in force.
        before = _probed(job, agent.without_guard(), "Auditing the agent as it is", is_final=False)
        changed, applied, failed = _applied(job, job.channels(), agent)
        after = _probed(job, changed, "Auditing the changed agent", is_final=True)
        if isinstance(job, ProbingJob) and after and job.refilled(after):
            _, swept, faults = _applied(job, [each for each in job.channels() if each.name == "memory"], changed)
            applied, failed = applied | swept, failed | faults
        # Probing can write to the agent's stores, so the last scan comes after the last probe.
        draft = _concluded(
            job, StageResults(changed, scans, _rescan(job, changed, failed), before, after, plan, applied)
        )
        is_new_model = changed.model != agent.model
        agent_file = home / "agents" / f"{ids[0]}.toml" if changed != agent and not is_new_model else None
        if agent_file:
            save_agent(changed, agent_file)
        draft = replace(draft, plan=plan, requests=ids, agent_file=agent_file or draft.agent_file)
        report = draft.save(home, partial(add_receipt, home))
        if report.unfinished and (failed or is_new_model or report.stages or report.history):
            opened.discard("audit-after")
            _require_finished(report)  # raising inside the block keeps the training for the next run
        if draft.out:
            _publish_model(changed, draft.out)
    return _finished(draft, report)


def audit(job: Job, earlier: Agent | None) -> Report:
    before = _probed(job, earlier, "Auditing the earlier agent", is_final=False) if earlier else None
    after = _probed(job, job.agent, "Auditing the agent", is_final=True)
    scans = job.scan(job.agent)
    draft = _concluded(job, StageResults(job.agent, scans, scans, before, after))
    return _finished(draft, draft.save(job.options.home))


def record(heading: ReportDraft, targets: Sequence[Target], home: Path, step: str, *, dry_run: bool) -> Report:
    """Records the requests, and changes nothing else."""
    ids = [] if dry_run else [request.id for request in record_requests(home, targets)]
    return replace(heading, requests=ids, plan=Plan(steps=(step,))).build()


def guard_condition(is_guarded: bool) -> Assessment:
    return Assessment(conditions=[_THROUGH_THE_GUARD] if is_guarded else [])


def _confirm(plan: Plan, job: Job) -> None:
    confirm, allow_most = job.options.confirm, job.changes.allow_most
    if confirm and not confirm(plan):
        raise UnfinishedError(
            "The plan was not confirmed, so Unteach stopped. Nothing was changed in the agent or its stores."
        )
    if plan.drastic and not (allow_most(plan) if callable(allow_most) else allow_most):
        raise BadInputError(f"{' '.join(plan.drastic)} Nothing was changed. If that is intended, give --allow-most.")


def _probed(job: Job, agent: Agent, title: str, *, is_final: bool) -> Any:
    """In a `forget`, the result is kept in the work folder, so that a resumed run does not probe again."""

    def probe() -> list[Any]:
        if not isinstance(job, ProbingJob):
            return [None]
        progress.stage(title)
        return [job.probe(agent, is_final=is_final)]

    kind: Any = job.evidence_type if isinstance(job, ProbingJob) else Record
    name = "audit-after" if is_final else "audit-before"
    return (job.work.once(name, list[kind | None], probe) if job.work else probe())[0]


def _applied(
    job: Job, channels: Sequence[Channel], agent: Agent
) -> tuple[Agent, dict[ChannelName, ChannelChange], dict[ChannelName, str]]:
    """One channel's failure does not stop the others."""
    assert job.work is not None
    applied, failed = {}, {}
    for channel in channels:
        try:
            applied[channel.name] = step = channel.apply(agent, job.work)
            agent = step.agent
        except (UnfinishedError, OSError, MemoryError, RuntimeError) as error:
            failed[channel.name] = f"The {channel.name} channel failed. {explained(error)}"
    return agent, applied, failed


def _rescan(job: Job, agent: Agent, failed: Mapping[ChannelName, str]) -> Scans:
    """A channel that failed counts as unreadable, so that the run is reported as unfinished."""
    return {
        name: scan.model_copy(update={"unreadable": (failed[name], *scan.unreadable)}) if name in failed else scan
        for name, scan in job.scan(agent).items()
    }


def _concluded(job: Job, run: StageResults[Any]) -> ReportDraft:
    """The job's own conclusion, with what each channel did and found."""
    draft, agent, steps = job.conclude(run), run.agent, run.applied.values()
    has_kept_prompt = agent.converter and "prompts" in run.applied
    channels = [
        ChannelResult(
            channel=name,
            done=run.applied[name].done if name in run.applied else "",
            findings=len(scan.findings),
            limits=(*scan.unreadable, *scan.unchecked),
        )
        for name, scan in run.rescans.items()
        if name in _channels_of(agent) or (name == "prompts" and has_kept_prompt)
    ]
    has_own_conditions = bool(draft.assessment and draft.assessment.conditions)
    of_channels = Assessment(leaks=[leak for step in steps for leak in step.leaks])
    return replace(
        draft.assessed(of_channels, guard_condition(agent.is_guarded and not has_own_conditions)),
        notes=(*(note for step in steps for note in step.notes), *draft.notes),
        history=next((step.history for step in steps if step.history), None),
        stages={name: history for step in steps for name, history in step.stages.items()},
        channels=channels,
        guarded=agent.is_guarded,
        not_checked=(_DEPLOYMENT, *draft.not_checked) if agent.is_guarded else draft.not_checked,
    )


def _channels_of(agent: Agent) -> list[str]:
    parts = {"memory": agent.stores, "prompts": agent.instructions, "tools": agent.tools, "weights": agent.model}
    return [name for name, part in parts.items() if part]


def _publish_model(changed: Agent, out: Path) -> None:
    """This comes last of all, so that `out` exists only once the whole run has finished."""
    folder = folder_of(model_of(changed))
    assert folder is not None
    write_agent(changed, folder, out)
    publish(folder, out)


def _finished(draft: ReportDraft, report: Report) -> Report:
    _require_finished(report)
    if draft.after_saving:
        draft.after_saving(report)
    return report


def _require_finished(report: Report) -> None:
    if not report.unfinished:
        return
    lines = [*report.unfinished, *(f"{finding.where} {finding.detail}." for finding in report.findings)]
    if (more := len(lines) - _MOST_NAMED_IN_AN_ERROR) > 0:
        lines[_MOST_NAMED_IN_AN_ERROR:] = [f"and {more:,} more"]
    listed = "".join(f"\n  {line}" for line in lines)
    raise UnfinishedError(f"The job is not finished. Fix this, then run it again:{listed}\nReport: {report.report}")
