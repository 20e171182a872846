"""Erases everything that is in force again: subjects from the stores, and behaviours from the episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from unteach.agent.description import Agent
from unteach.auditing.verdict import Verdict
from unteach.core.behaviour import Behaviour
from unteach.core.errors import BadInputError, UnfinishedError
from unteach.ledger.requests import Ledger, StoreSummary
from unteach.pipeline import main_job
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.report.result import Report
from unteach.targets.behaviour.episodes import EpisodesChannel
from unteach.targets.subject.job import SubjectJob
from unteach.targets.subject.runs import erase
from unteach.targets.tool.unprobed_job import UnprobedJob


@dataclass
class _EpisodesJob(UnprobedJob):
    targets: Sequence[Behaviour]
    episodes: EpisodesChannel

    def channels(self) -> Sequence[EpisodesChannel]:
        return [self.episodes]

    def blank_report(self) -> Report:
        return Report(command="replay", behaviours=len(self.targets))

    def treated(self) -> tuple[StoreSummary, ...]:
        return self.episodes.done


def replay(agent: Agent, asking: AuditOptions, changing: ForgetOptions) -> Report:
    if problems := (ledger := Ledger(asking.home)).verify():  # an older copy lacks the requests that a restore undid
        raise UnfinishedError(f"The ledger in {ledger.home} cannot be replayed. {problems[0]}")
    in_force, reports = [request for request in ledger.requests() if request.in_force], []
    behaviours = [
        r.target for r in in_force if isinstance(r.target, Behaviour) and r.target.rule and r.target.rule.world
    ]
    if behaviours and agent.environment and agent.environment.memory:
        job = _EpisodesJob(behaviours, EpisodesChannel([each.rule for each in behaviours if each.rule]))
        playing = Agent(environment=agent.environment)
        reports.append(
            main_job.dry_run(job, playing)
            if changing.dry_run
            else main_job.forget(job, playing, asking.home, asking.confirm)
        )
    if subjects := [request.target for request in in_force if request.kind == "subject"]:
        erasing = SubjectJob(subjects, agent, asking.home, "replay", reveal=asking.reveal, orphans=changing.orphans)
        reports.append(erase(erasing, agent, asking, changing))
    if not reports:
        raise BadInputError(
            f"The ledger in {ledger.home} has no subject in force, and nothing for this agent's episodes."
        )
    return reports[0] if len(reports) == 1 else _together(*reports)


def _together(episodes: Report, subjects: Report) -> Report:
    """Each keeps its own report and receipt."""
    if not (episodes.verdict and subjects.verdict):
        return subjects.model_copy(
            update={"plan": main_job.joined(type(subjects.plan), [episodes.plan, subjects.plan])}
        )
    lists = ("reasons", "requests", "findings", "stores", "not_checked")
    return subjects.model_copy(
        update={name: (*getattr(episodes, name), *getattr(subjects, name)) for name in lists}
        | {
            "verdict": min(episodes.verdict, subjects.verdict, key=get_args(Verdict).index),
            "behaviours": episodes.behaviours,
            "notes": (*subjects.notes, f"The report on the episodes: {episodes.report}"),
        }
    )
