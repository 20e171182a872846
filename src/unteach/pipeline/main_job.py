"""The main job, the same for every target and channel:

scan -> plan, confirm -> record -> audit before -> apply on each channel -> audit after -> rescan -> report, receipt
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from unteach.agent.description import Agent
from unteach.agent.file import save_agent
from unteach.channels.protocol import Applied, Channel, Plan, Scan
from unteach.core.errors import BadInputError, UnfinishedError, explained
from unteach.core.record import Record
from unteach.core.target import ChannelName, Target
from unteach.core.work import Work, open_work
from unteach.ledger.requests import Request, add_receipt, record_requests
from unteach.report.html import save_report
from unteach.report.result import ChannelResult, Report

Part = TypeVar("Part", bound=Record)
Seen = TypeVar("Seen", bound=Record)
Confirm = Callable[[Plan], bool]

_MOST_NAMED_IN_AN_ERROR = 20
_DEPLOYMENT = "That the tools are behind the guard where the agent really runs. The verdict holds only if they are."
_THROUGH_THE_GUARD = (
    "This holds only while the tools are behind the guard, as the agent file has them. Wherever the agent runs, put "
    "`unteach guard mcp` or `unteach.Guard` in front of them."
)


class Job(Protocol[Seen]):
    """All that depends on the kind of target."""

    @property
    def targets(self) -> Sequence[Target]: ...

    @property
    def seen(self) -> type[Seen]:
        """What `probe` gives."""

    def inputs(self) -> object:
        """All but the targets that the result depends on. A run resumes only work done on equal inputs."""

    def channels(self) -> Sequence[Channel]:
        """In the order in which they are changed."""

    def plan(self, of_channels: Plan) -> Plan: ...

    def prepare(self, work: Work, requests: Sequence[Request]) -> Work:
        """Work that may cost or send something, and so waits for the confirmation. It may seal `work`."""

    def probe(self, agent: Agent, title: str, *, is_final: bool) -> Seen | None: ...

    def refilled(self, after: Seen) -> bool:
        """Whether the probes put the target back into memory."""

    def blank_report(self) -> Report: ...

    def judged(self, before: Seen | None, after: Seen | None, rescan: Scan) -> Report: ...

    def deliver(self, changed: Agent) -> None:
        """Puts a new model where the user asked for it."""


def scan_all(channels: Sequence[Channel], agent: Agent) -> Scan:
    return joined(Scan, [channel.scan(agent) for channel in channels])


def plan_all(job: Job[Any], agent: Agent) -> Plan:
    return job.plan(joined(Plan, [channel.plan(agent, channel.scan(agent)) for channel in job.channels()]))


def joined(kind: type[Part], parts: Sequence[Part]) -> Part:
    return kind(**{name: tuple(item for part in parts for item in getattr(part, name)) for name in kind.model_fields})


def dry_run(job: Job[Any], agent: Agent) -> Report:
    return job.blank_report().model_copy(update={"plan": plan_all(job, agent)})


def forget(
    job: Job[Seen], agent: Agent, home: Path, confirm: Confirm | None, allow_most: bool | Confirm = False
) -> Report:
    plan = plan_all(job, agent)
    _confirm(plan, confirm, allow_most)
    requests = record_requests(home, job.targets)
    ids = tuple(request.id for request in requests)
    # The work folder is named after the requests' random ids, since a digest of a name can be guessed back.
    with open_work(home, "forget", ids, job.inputs()) as opened:
        work = job.prepare(opened, requests)
        # A guard would already be keeping the new request in force.
        before = _probed(job, agent.without_guard(), work, "before", "Auditing the agent as it is")
        changed, applied, failed = _applied(job.channels(), agent, work)
        after = _probed(job, changed, work, "after", "Auditing the changed agent")
        if after and job.refilled(after):
            _, swept, faults = _applied([each for each in job.channels() if each.name == "memory"], changed, work)
            applied, failed = applied | swept, failed | faults
        # Probing can write to the agent's stores, so the last scan comes after the last probe.
        report = _judged(job, changed, before, after, applied, failed)
        lone_file = home / "agents" / f"{ids[0]}.toml" if changed != agent and changed.model == agent.model else None
        extra = {
            "plan": plan,
            "requests": ids,
            "agent_file": lone_file or report.agent_file,
            "notes": (*(note for step in applied.values() for note in step.notes), *report.notes),
            "history": next((step.history for step in applied.values() if step.history), None),
            "stages": {name: history for step in applied.values() for name, history in step.stages.items()},
        }
        if lone_file:
            save_agent(changed, lone_file)
        report = save_report(report.model_copy(update=extra), home, lambda report: _receipted(report, home))
        if report.unfinished and (failed or report.stages or report.history):
            work.discard("audit-after")
            _finished(report)  # raises here, so that the training is kept for the next run
        job.deliver(changed)
    return _finished(report)


def audit(job: Job[Seen], agent: Agent, earlier: Agent | None, home: Path) -> Report:
    before = job.probe(earlier, "Auditing the earlier agent", is_final=False) if earlier else None
    after = job.probe(agent, "Auditing the agent", is_final=True)
    return _finished(save_report(_judged(job, agent, before, after, {}, {}), home))


def _confirm(plan: Plan, confirm: Confirm | None, allow_most: bool | Confirm) -> None:
    if confirm and not confirm(plan):
        raise UnfinishedError("The plan was not confirmed. Nothing was changed.")
    if plan.drastic and not (allow_most(plan) if callable(allow_most) else allow_most):
        raise BadInputError(f"{' '.join(plan.drastic)} Nothing was changed. If that is right, give --allow-most.")


def _probed(job: Job[Seen], agent: Agent, work: Work, when: str, title: str) -> Seen | None:
    kind: Any = job.seen
    seen: list[Seen | None] = work.once(
        f"audit-{when}", list[kind | None], lambda: [job.probe(agent, title, is_final=when == "after")]
    )
    return seen[0]


def _applied(
    channels: Sequence[Channel], agent: Agent, work: Work
) -> tuple[Agent, dict[ChannelName, Applied], dict[ChannelName, str]]:
    """One channel's failure does not stop the others."""
    applied, failed = {}, {}
    for channel in channels:
        try:
            applied[channel.name] = step = channel.apply(agent, work)
            agent = step.agent
        except (UnfinishedError, OSError, MemoryError, RuntimeError) as error:
            failed[channel.name] = f"The {channel.name} channel failed. {explained(error)}"
    return agent, applied, failed


def _judged(
    job: Job[Seen],
    agent: Agent,
    before: Seen | None,
    after: Seen | None,
    applied: Mapping[ChannelName, Applied],
    failed: Mapping[ChannelName, str],
) -> Report:
    scans = {channel.name: channel.scan(agent) for channel in job.channels()}
    for name, why in failed.items():
        scans[name] = joined(Scan, [Scan(unreadable=(why,)), scans[name]])
    report = job.judged(before, after, joined(Scan, list(scans.values())))
    if report.verdict != "leaks" and (leaks := [reason for step in applied.values() for reason in step.leaks]):
        leaking = {"verdict": "leaks", "reasons": tuple(leaks), "leak_bound": None, "waits_for_review": False}
        report = report.model_copy(update=leaking)
    is_prompted = agent.instructions or (agent.converter and "prompts" in applied)
    parts = {"memory": agent.stores, "prompts": is_prompted, "tools": agent.tools, "weights": agent.model}
    channels = [
        ChannelResult(
            channel=name,
            done=applied[name].done if name in applied else "",
            findings=len(scan.findings),
            limits=(*scan.unreadable, *scan.unchecked),
        )
        for name, scan in scans.items()
        if parts[name]
    ]
    unseen = (*[_DEPLOYMENT] * agent.is_guarded, *report.not_checked)  # this is what the receipt repeats
    found = {"channels": tuple(channels), "guarded": agent.is_guarded, "not_checked": unseen}
    return with_guard_said(report.model_copy(update=found))


def with_guard_said(report: Report) -> Report:
    has_its_own_conditions = report.conduct and report.conduct.conditions
    is_needed = report.guarded and report.verdict == "forgotten" and not has_its_own_conditions
    return report.model_copy(update={"reasons": (*report.reasons, _THROUGH_THE_GUARD)}) if is_needed else report


def _receipted(report: Report, home: Path) -> Report:
    return report.model_copy(update={"receipt": add_receipt(home, **receipt_fields(report)).hash})


def receipt_fields(report: Report) -> dict[str, Any]:
    assert report.report is not None
    return {
        "command": report.command,
        "requests": tuple(dict.fromkeys(report.requests)),
        "verdict": None if report.unfinished else report.verdict,
        "stores": report.stores,
        "not_checked": report.not_checked,
        "report": report.report.parent.name,
        "open_items": len(report.open_items),
        "waits_for_review": report.waits_for_review and not report.unfinished,
        "hidden": report.hidden,
        "decisions": report.decisions,
    }


def _finished(report: Report) -> Report:
    if not report.unfinished:
        return report
    lines = [*report.unfinished, *(f"{finding.where} {finding.detail}." for finding in report.findings)]
    more = [f"and {len(lines) - _MOST_NAMED_IN_AN_ERROR:,} more"] if len(lines) > _MOST_NAMED_IN_AN_ERROR else []
    listed = "".join(f"\n  {line}" for line in (*lines[:_MOST_NAMED_IN_AN_ERROR], *more))
    raise UnfinishedError(f"The job is not finished. Mend this, then run it again:{listed}\nReport: {report.report}")
