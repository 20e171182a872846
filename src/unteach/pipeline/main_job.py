"""The main job, the same for every target and channel:

scan -> plan, confirm -> audit before -> apply on each channel -> audit after -> rescan -> report
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from unteach.agent.file import AGENT_FILE, Agent, write_agent
from unteach.channels.protocol import Applied, Channel, Plan, Scan
from unteach.core.errors import UnfinishedError
from unteach.models.protocol import describe, folder_of
from unteach.report.files import save_report
from unteach.report.result import Evidence, Report
from unteach.storage.atomic import publish, require_new_folder
from unteach.storage.work import Work, open_work


class Job(Protocol):
    """All that depends on the kind of target."""

    def inputs(self) -> object:
        """Everything that the result depends on. A run resumes only work done on equal inputs."""

    def channels(self) -> Sequence[Channel]: ...

    def plan(self, of_channels: Plan) -> Plan: ...

    def prepare(self, work: Work) -> None:
        """Work that may cost or send something, and so waits for the confirmation."""

    def probe(self, agent: Agent, title: str) -> Evidence: ...

    def blank_report(self) -> Report: ...

    def judged(self, before: Evidence | None, after: Evidence, rescan: Scan) -> Report: ...


def scan_all(channels: Sequence[Channel], agent: Agent) -> Scan:
    scans = [channel.scan(agent) for channel in channels]
    return Scan(
        findings=tuple(finding for scan in scans for finding in scan.findings),
        unchecked=tuple(part for scan in scans for part in scan.unchecked),
        notes=tuple(note for scan in scans for note in scan.notes),
    )


def plan_all(job: Job, agent: Agent, out: Path) -> Plan:
    require_new_folder(out)
    plans = [channel.plan(agent, channel.scan(agent)) for channel in job.channels()]
    steps = (
        *(step for plan in plans for step in plan.steps),
        f"Save the new, merged model and its agent file in {out}.",
    )
    return job.plan(Plan(steps=steps, warnings=tuple(warning for plan in plans for warning in plan.warnings)))


def forget(job: Job, agent: Agent, out: Path, home: Path, confirm: Callable[[Plan], bool] | None) -> Report:
    plan = plan_all(job, agent, out)
    if confirm and not confirm(plan):
        raise UnfinishedError("The plan was not confirmed. Nothing was changed.")
    with open_work(home, "forget", job.inputs(), out) as work:
        job.prepare(work)
        before = work.once("audit-before", Evidence, lambda: job.probe(agent, "Auditing the agent as it is"))
        changed, applied = agent, []
        for channel in job.channels():
            applied.append(work.once(f"applied-{channel.name}", Applied, partial(channel.apply, changed, work)))
            changed = applied[-1].agent
        after = work.once("audit-after", Evidence, lambda: job.probe(changed, "Auditing the saved model"))
        # Probing can write to the agent's stores, so the last scan comes after the last probe.
        report = job.judged(before, after.model_copy(update={"model": str(out)}), scan_all(job.channels(), changed))
        folder = folder_of(changed.model) if changed.model else None
        assert agent.model is not None and folder is not None
        warning = f"The input model, {describe(agent.model)}, is unchanged and still holds what it knew."
        extra = {
            "plan": plan,
            "notes": (*(note for step in applied for note in step.notes), *report.notes, warning),
            "history": next((step.history for step in applied if step.history), None),
            "out": out,
            "agent_file": out / AGENT_FILE,
        }
        report = save_report(report.model_copy(update=extra), home)
        write_agent(changed, folder, out)
        # Last of all, so that `out` exists only when the whole run has finished.
        publish(folder, out)
    return report


def audit(job: Job, agent: Agent, earlier: Agent | None, home: Path) -> Report:
    before = job.probe(earlier, "Auditing the earlier agent") if earlier else None
    after = job.probe(agent, "Auditing the agent")
    return save_report(job.judged(before, after, scan_all(job.channels(), agent)), home)
