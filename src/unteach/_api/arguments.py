"""The arguments that several public functions share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unteach.agent.description import Agent
from unteach.core.atomic import writable_file
from unteach.core.behaviour import Behaviour
from unteach.core.errors import BadInputError
from unteach.core.target import Subject, Tool
from unteach.pipeline.options import AuditOptions, PathLike
from unteach.report.junit import write_junit
from unteach.report.result import Report

if TYPE_CHECKING:
    from unteach.targets.behaviour.runs import BehaviourRun

Targets = Tool | Behaviour | Subject | Sequence[Subject]


def behaviour_of(target: object) -> Behaviour | None:
    if isinstance(target, Tool) and target.when:
        return target.as_a_behaviour()
    return target if isinstance(target, Behaviour) else None


def behaviour_run(behaviour: Behaviour, agent: Agent, asking: AuditOptions) -> "BehaviourRun":
    from unteach.targets.behaviour.runs import BehaviourRun  # it loads Gymnasium

    return BehaviourRun(behaviour, agent, asking)


def subjects_of(target: object) -> list[Subject]:
    subjects: list[Any] = list(target) if isinstance(target, list | tuple) else [target]
    if not subjects or not all(isinstance(subject, Subject) for subject in subjects):
        raise BadInputError('The target must be Tool("name"), Behaviour(...), Subject("name"), or a list of subjects.')
    return subjects


def for_a_tool(target: object, path: PathLike | None, option: str) -> PathLike | None:
    if path and not (isinstance(target, Tool) and not target.when):
        raise BadInputError(f"{option} is for a tool.")
    return path


def junit_file(path: PathLike | None, *, is_dry: bool = False) -> Path | None:
    """An earlier result goes at once, or it would pass for that of a run that fails."""
    if (file := writable_file(path, "<")) and not is_dry and file.is_file() and b'name="unteach"' in file.read_bytes():
        file.unlink(missing_ok=True)
    return file


def run_file(path: PathLike | None) -> Path | None:
    return writable_file(path, '{"format_version"')


def with_junit(report: Report, path: Path | None) -> Report:
    if path and report.verdict:
        write_junit(report, path)
    return report
