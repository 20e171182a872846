"""Finding a target, forgetting it, auditing the result, and reviewing what was left open."""

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Literal, ParamSpec, TypeVar, get_type_hints

from unteach._api.checks import behaviour_of, check_audit, check_forget, subjects_of
from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE, find_agent
from unteach.agent.sources import open_toolbox
from unteach.channels.protocol import Plan, ReviewItem, Scan
from unteach.core.atomic import writable_file
from unteach.core.behaviour import Behaviour
from unteach.core.errors import BadInputError
from unteach.core.settings import Testing
from unteach.core.target import Tool
from unteach.core.work import find_home
from unteach.ledger.chain import has_ledger
from unteach.ledger.requests import record_requests
from unteach.models.protocol import Model
from unteach.models.ranks.launch import leader_only
from unteach.pipeline import main_job
from unteach.pipeline.models import trainable
from unteach.pipeline.options import (
    AuditArguments,
    AuditOptions,
    ForgetArguments,
    ForgetOptions,
    PathLike,
    Targets,
    as_list,
)
from unteach.pipeline.tool_examples import ToolExamples
from unteach.report.junit import write_junit
from unteach.report.result import Report
from unteach.targets.subject.job import SubjectJob

if TYPE_CHECKING:
    from unteach.targets.behaviour.runs import BehaviourRun

Parameters = ParamSpec("Parameters")
Arguments = TypeVar("Arguments")


def _takes(
    declaration: Callable[Parameters, Arguments],
) -> Callable[[Callable[[Arguments], Report]], Callable[Parameters, Report]]:
    """Gives a function the parameters of a dataclass, for callers, type checkers and `help` alike."""

    def decorate(function: Callable[[Arguments], Report]) -> Callable[Parameters, Report]:
        def public(*positional: Parameters.args, **keywords: Parameters.kwargs) -> Report:
            return function(declaration(*positional, **keywords))

        types, declared = get_type_hints(declaration), inspect.signature(declaration).parameters.values()
        parameters = [each.replace(annotation=types[each.name]) for each in declared]
        update_wrapper(public, function)
        public.__signature__ = inspect.Signature(parameters, return_annotation=Report)  # type: ignore[attr-defined]
        public.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": Report}
        return public

    return decorate


def scan(
    target: Targets, agent: Agent | PathLike | None = None, *, reveal: bool = False, home: PathLike | None = None
) -> Scan:
    """Finds the target outside the weights. Changes nothing, runs no model, and calls only read-only tools."""
    check_audit(AuditArguments(target, reveal=reveal, home=home))
    has_ledger(home := find_home(home))  # raises if the ledger was lost
    if behaviour := behaviour_of(target):
        return _behaviour_run(behaviour, find_agent(agent), AuditOptions(home)).scan()
    if isinstance(target, Tool):
        from unteach.targets.tool.runs import ToolRun

        return ToolRun(target, find_agent(agent), AuditOptions(home)).scan()
    job = SubjectJob(subjects_of(target), agent := find_agent(agent), home, "audit", reveal=reveal)
    return job.items.added_to(main_job.scan_all(job.channels(), agent))


@leader_only
@_takes(ForgetArguments)
def forget(given: ForgetArguments) -> Report:
    """Takes the target out of every channel that the agent has, or only out of `channels`. Audits the result.

    `confirm` is shown the plan and may decline it. Without `confirm` the plan is carried out, unless it would delete
    most of a large store, which needs `allow_most`, or call an agent that is a callable.
    An option that does not apply to this kind of target raises `BadInputError`.
    """
    junit = _junit_file(given.junit, keep_earlier=given.dry_run or given.record_only)
    check_forget(given)
    if given.record_only:
        return _record(given)
    from unteach.targets.subject.runs import SubjectRun
    from unteach.targets.tool.runs import ToolRun

    target, changes, options = given.target, given.forget_options(), _audit_options(given, given.probes)
    agent = find_agent(given.agent)
    if behaviour := behaviour_of(target):
        return _with_junit(_behaviour_run(behaviour, agent, options).forget(changes), junit)
    if changes.method is not None:
        trainable(agent)  # raises if there are no weights to train, rather than ignore the method
    if isinstance(target, Tool):
        return _with_junit(ToolRun(target, agent, options).forget(changes), junit)
    return _with_junit(SubjectRun(subjects_of(target), agent, options).forget(changes), junit)


@leader_only
@_takes(AuditArguments)
def audit(given: AuditArguments) -> Report:
    """Tests whether an agent still shows the target or, with no target, any request in force.

    For a model, `forgotten` needs `before`, the agent as it was. A model is asked about a subject only if there is
    `data`, or probes that `forget` kept; those need no `before`. An agent that is a callable needs `confirm`.
    With `traces`, recorded conversations are read in place of an agent, and `before` is an earlier file of traces.
    An option that does not apply to this kind of target raises `BadInputError`.
    """
    from unteach.jobs import trace_audit
    from unteach.jobs.every_request import audit_every_request
    from unteach.targets.subject.runs import SubjectRun
    from unteach.targets.tool.runs import ToolRun

    junit = _junit_file(given.junit)
    check_audit(given)
    options, traces, before, is_one_of_many = _audit_options(given), given.traces, given.before, given.target is None
    agent = Agent() if traces and given.agent is None else find_agent(given.agent)
    if traces and (agent != Agent(audit_judge=agent.audit_judge) or isinstance(before, Agent)):
        raise BadInputError("--traces takes the place of an agent, and --before is then an earlier file of traces.")
    earlier = find_agent(before) if before and not traces else None

    def audit_one(target: Targets, options: AuditOptions) -> Report:
        if behaviour := behaviour_of(target):
            if traces:
                raise BadInputError(
                    "--traces is for a subject or a tool, and a behaviour is in force. Name the target."
                )
            return _behaviour_run(behaviour, agent, options).audit(earlier, is_one_of_many=is_one_of_many)
        if traces:
            files = Path(traces), Path(str(before)) if before else None
            if isinstance(target, Tool):
                return trace_audit.of_a_tool(target, *files, options)
            return trace_audit.of_subjects(subjects_of(target), *files, options, agent.audit_judge)
        if not isinstance(target, Tool):
            return SubjectRun(subjects_of(target), agent, options).audit(earlier, is_one_of_many=is_one_of_many)
        run = ToolRun(target, agent, options)
        return run.audit_without_probes() if is_one_of_many and not options.data else run.audit(earlier, given.base)

    report = audit_every_request(audit_one, options) if given.target is None else audit_one(given.target, options)
    return _with_junit(report, junit)


def rescore(
    run: PathLike,
    *,
    data: PathLike | None = None,
    audit_judge: Model | None = None,
    budget: float | None = None,
    reveal: bool = False,
    junit: PathLike | None = None,
    home: PathLike | None = None,
) -> Report:
    """Scores a run that `save_run` saved, with today's detectors and perhaps more facts, a judge or another budget."""
    from unteach.pipeline import saved_runs

    results, options = _junit_file(junit), AuditOptions(find_home(home), data, reveal=reveal)
    limit = None if budget is None else Testing(budget=budget).budget
    return _with_junit(saved_runs.rescore(Path(run), options, audit_judge, limit), results)


def category(name: str, agent: Agent | PathLike | None = None, *, data: PathLike | None = None) -> Tool:
    """All the tools that the agent's schemas or `data` put in this category."""
    with open_toolbox(find_agent(agent).without_guard()) as toolbox:
        examples = ToolExamples("", toolbox.tools)
    examples.data = examples.allowed(Path(data)) if data else []
    return Tool(*examples.in_category(name))


def replay(
    agent: Agent | PathLike | None = None,
    *,
    home: PathLike | None = None,
    dry_run: bool = False,
    confirm: Callable[[Plan], bool] | None = None,
    reveal: bool = False,
    allow_most: bool | Callable[[Plan], bool] = False,
    orphans: Literal["erase", "keep"] | None = None,
) -> Report:
    """Erases every subject and behaviour that is in force again, in one pass over each store."""
    from unteach.jobs import replay

    changes = ForgetOptions(dry_run=dry_run, allow_most=allow_most, orphans=orphans)
    return replay.replay(find_agent(agent), AuditOptions(find_home(home), reveal=reveal, confirm=confirm), changes)


class Review:
    """The open items of the ledger in a home folder: by default `$UNTEACH_HOME`, else `./.unteach`."""

    def __init__(self, home: PathLike | None = None) -> None:
        self.home = find_home(home)

    def items(
        self, *, reveal: bool = False, judge: Model | None = None, confirm: Callable[[Plan], bool] | None = None
    ) -> list[ReviewItem]:
        """Lists the items. A `judge` sorts those most likely about the subject first; a served one needs `confirm`."""
        from unteach.jobs.review import list_items

        return list_items(self.home, reveal=reveal, judge=judge, confirm=confirm)

    def erase(
        self,
        ids: str | Sequence[str],
        agent: Agent | PathLike | None = None,
        *,
        dry_run: bool = False,
        confirm: Callable[[Plan], bool] | None = None,
        reveal: bool = False,
        allow_most: bool | Callable[[Plan], bool] = False,
    ) -> Report:
        """Erases the items. `agent` is needed only for a store that has a password, or that was given as an object."""
        from unteach.jobs.review import erase_items

        options = AuditOptions(self.home, reveal=reveal, confirm=confirm)
        changes = ForgetOptions(dry_run=dry_run, allow_most=allow_most)
        return erase_items(as_list(ids), find_agent(agent) if agent else None, options, changes)

    def keep(self, ids: str | Sequence[str], *, why: str) -> Report:
        """Records that the items may stay as they are."""
        from unteach.jobs.review import keep_items

        return keep_items(self.home, as_list(ids), why)


def _record(given: ForgetArguments) -> Report:
    target, home = given.target, find_home(given.home)
    if behaviour := behaviour_of(target):
        agent = find_agent(given.agent) if given.agent or Path(AGENT_FILE).exists() else Agent()
        return _behaviour_run(behaviour, agent, AuditOptions(home)).record(given.dry_run)
    targets = [target] if isinstance(target, Tool) else subjects_of(target)
    tools = target.names if isinstance(target, Tool) else ()
    ids = () if given.dry_run else tuple(request.id for request in record_requests(home, targets))
    plan = Plan(steps=("Record the request in the ledger.",))
    return Report(command="forget", tools=tools, subjects=0 if tools else len(targets), requests=ids, plan=plan)


def _audit_options(given: AuditArguments | ForgetArguments, probes: PathLike | None = None) -> AuditOptions:
    from unteach.auditing.attacks import effort_of

    return AuditOptions(
        home=find_home(given.home),
        data=given.data,
        retain=given.retain,
        probes=probes,
        testing=Testing(budget=given.budget, reply_tokens=given.reply_tokens),
        effort=effort_of(given.access, given.attacks, given.thorough, given.max_calls),
        seed=given.seed,
        reveal=given.reveal,
        confirm=given.confirm,
        save_run=writable_file(given.save_run, '{"format_version"'),
        unseen=given.unseen,
    )


def _behaviour_run(behaviour: Behaviour, agent: Agent, options: AuditOptions) -> "BehaviourRun":
    from unteach.targets.behaviour.runs import BehaviourRun  # it loads Gymnasium

    return BehaviourRun(behaviour, agent, options)


def _junit_file(path: PathLike | None, *, keep_earlier: bool = False) -> Path | None:
    """Deletes an earlier result first, so that it cannot pass for the result of a run that fails or is refused."""
    file = writable_file(path, "<")
    if file and not keep_earlier and file.is_file() and b'name="unteach"' in file.read_bytes():
        file.unlink(missing_ok=True)
    return file


def _with_junit(report: Report, path: Path | None) -> Report:
    if path and report.verdict:
        write_junit(report, path)
    return report
