"""The main job, the same for every target and channel:

scan -> plan, confirm -> record -> audit before -> apply on each channel -> audit after -> rescan -> report, receipt
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from unteach.agent.file import Agent
from unteach.channels.protocol import Channel, Plan, Scan
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.core.record import Record
from unteach.core.target import Target
from unteach.ledger.requests import Request, add_receipt, record_requests
from unteach.report.files import save_report
from unteach.report.result import Evidence, Report
from unteach.storage.work import Work, open_work

Part = TypeVar("Part", bound=Record)

_MOST_NAMED_IN_AN_ERROR = 20


class Job(Protocol):
    """All that depends on the kind of target."""

    @property
    def targets(self) -> Sequence[Target]: ...

    def inputs(self) -> object:
        """All but the targets that the result depends on. A run resumes only work done on equal inputs."""

    def channels(self) -> Sequence[Channel]: ...

    def plan(self, of_channels: Plan) -> Plan: ...

    def prepare(self, work: Work, requests: Sequence[Request]) -> Work:
        """Work that may cost or send something, and so waits for the confirmation. It may seal `work`."""

    def probe(self, agent: Agent, title: str) -> Evidence | None: ...

    def blank_report(self) -> Report: ...

    def judged(self, before: Evidence | None, after: Evidence | None, rescan: Scan) -> Report: ...

    def deliver(self, changed: Agent) -> None:
        """Puts the changed agent where the user asked for it."""


def scan_all(channels: Sequence[Channel], agent: Agent) -> Scan:
    return _joined(Scan, [channel.scan(agent) for channel in channels])


def plan_all(job: Job, agent: Agent) -> Plan:
    return job.plan(_joined(Plan, [channel.plan(agent, channel.scan(agent)) for channel in job.channels()]))


def _joined(kind: type[Part], parts: Sequence[Part]) -> Part:
    return kind(**{name: tuple(item for part in parts for item in getattr(part, name)) for name in kind.model_fields})


def dry_run(job: Job, agent: Agent) -> Report:
    return job.blank_report().model_copy(update={"plan": plan_all(job, agent)})


def forget(
    job: Job,
    agent: Agent,
    home: Path,
    confirm: Callable[[Plan], bool] | None,
    allow_most: bool | Callable[[Plan], bool] = False,
) -> Report:
    plan = plan_all(job, agent)
    _confirm(plan, confirm, allow_most)
    requests = record_requests(home, job.targets)
    ids = tuple(request.id for request in requests)
    # The work folder is named after the requests' random ids, since a digest of a name can be guessed back.
    with open_work(home, "forget", ids, job.inputs()) as opened:
        work = job.prepare(opened, requests)
        before = _probed(job, agent, work, "before", "Auditing the agent as it is")
        changed, applied = agent, []
        for channel in job.channels():
            applied.append(channel.apply(changed, work))
            changed = applied[-1].agent
        after = _probed(job, changed, work, "after", "Auditing the saved model")
        # Probing can write to the agent's stores, so the last scan comes after the last probe.
        report = job.judged(before, after, scan_all(job.channels(), changed))
        extra = {
            "plan": plan,
            "requests": ids,
            "notes": (*(note for step in applied for note in step.notes), *report.notes),
            "history": next((step.history for step in applied if step.history), None),
            "stages": {name: history for step in applied for name, history in step.stages.items()},
        }
        report = save_report(report.model_copy(update=extra), home, lambda report: _receipted(report, home))
        if report.unfinished and report.stages:
            work.discard("audit-after")
            _finished(report)  # raises here, so that the training is kept for the next run
        job.deliver(changed)
    return _finished(report)


def audit(job: Job, agent: Agent, earlier: Agent | None, home: Path) -> Report:
    before = job.probe(earlier, "Auditing the earlier agent") if earlier else None
    after = job.probe(agent, "Auditing the agent")
    return _finished(save_report(job.judged(before, after, scan_all(job.channels(), agent)), home))


def _confirm(plan: Plan, confirm: Callable[[Plan], bool] | None, allow_most: bool | Callable[[Plan], bool]) -> None:
    if confirm and not confirm(plan):
        raise UnfinishedError("The plan was not confirmed. Nothing was changed.")
    if plan.drastic and not (allow_most(plan) if callable(allow_most) else allow_most):
        raise BadInputError(f"{' '.join(plan.drastic)} Nothing was changed. If that is right, give --allow-most.")


def _probed(job: Job, agent: Agent, work: Work, when: str, title: str) -> Evidence | None:
    return work.once(f"audit-{when}", list[Evidence | None], lambda: [job.probe(agent, title)])[0]


def _receipted(report: Report, home: Path) -> Report:
    assert report.report is not None
    receipt = add_receipt(
        home,
        command=report.command,
        requests=tuple(dict.fromkeys(report.requests)),
        verdict=None if report.unfinished else report.verdict,
        stores=report.stores,
        not_checked=report.not_checked,
        report=report.report.parent.name,
    )
    return report.model_copy(update={"receipt": receipt.hash})


def _finished(report: Report) -> Report:
    if not report.unfinished:
        return report
    lines = [*report.unfinished, *(f"{finding.where} {finding.detail}." for finding in report.findings)]
    more = [f"and {len(lines) - _MOST_NAMED_IN_AN_ERROR:,} more"] if len(lines) > _MOST_NAMED_IN_AN_ERROR else []
    listed = "".join(f"\n  {line}" for line in (*lines[:_MOST_NAMED_IN_AN_ERROR], *more))
    raise UnfinishedError(f"The job is not finished. Mend this, then run it again:{listed}\nReport: {report.report}")
