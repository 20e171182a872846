"""Finding a target, forgetting it, auditing the result, and reviewing what was left open."""

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from pathlib import Path
from typing import Literal, ParamSpec, TypeVar, get_type_hints

from unteach._api.checks import check_audit, check_forget, target_of
from unteach.agent.description import Agent
from unteach.agent.file import find_agent
from unteach.agent.sources import open_toolbox
from unteach.channels.protocol import Plan, ReviewItem, Scan
from unteach.core.atomic import writable_file
from unteach.core.errors import BadInputError
from unteach.core.settings import AuditLimits
from unteach.core.target import Tool
from unteach.core.work import find_home
from unteach.ledger.chain import has_ledger
from unteach.models.protocol import Model
from unteach.models.ranks.launch import leader_only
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
from unteach.targets.commands import commands_for, package_for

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
    resolved = target_of(target)
    return commands_for(resolved).scan(resolved, find_agent(agent), AuditOptions(home, reveal=reveal))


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
    commands = commands_for(target := target_of(given.target))
    if given.record_only:
        return commands.record(target, given.agent, AuditOptions(find_home(given.home)), given.dry_run)
    changes, options, agent = given.forget_options(), _audit_options(given), find_agent(given.agent)
    if changes.method is not None:
        trainable(agent)  # raises if there are no weights to train, rather than ignore the method
    return _with_junit(commands.forget(target, agent, options, changes), junit)


@leader_only
@_takes(AuditArguments)
def audit(given: AuditArguments) -> Report:
    """Tests whether an agent still shows the target or, with no target, any request in force.

    For a model, `forgotten` needs `before`, the agent as it was. A model is asked about a subject only if there is
    `data`, or probes that `forget` kept; those need no `before`. An agent that is a callable needs `confirm`.
    With `traces`, recorded conversations are read in place of an agent, and `before` is an earlier file of traces.
    An option that does not apply to this kind of target raises `BadInputError`.
    """
    junit = _junit_file(given.junit)
    check_audit(given)
    options, traces, before = _audit_options(given), given.traces, given.before
    agent = Agent() if traces and given.agent is None else find_agent(given.agent)
    if traces and (agent != Agent(audit_judge=agent.audit_judge) or isinstance(before, Agent)):
        raise BadInputError(
            "--traces audits recorded conversations in place of an agent. Do not give an agent too, and give "
            "--before only as an earlier file of traces."
        )
    earlier = find_agent(before) if before and not traces else None

    def audit_one(each: Targets, options: AuditOptions) -> Report:
        commands = commands_for(target := target_of(each))
        if traces and not hasattr(commands, "audit_traces"):
            raise BadInputError(
                f"The ledger has a request to forget a {package_for(target)}, which --traces cannot audit. Name the "
                "subject or tool to audit."
            )
        if traces:
            earlier_traces = Path(str(before)) if before else None
            return commands.audit_traces(target, Path(traces), earlier_traces, options, agent.audit_judge)
        return commands.audit(target, agent, options, earlier)

    if given.target is not None:
        return _with_junit(audit_one(given.target, options), junit)
    from unteach.jobs.every_request import audit_every_request

    return _with_junit(audit_every_request(audit_one, options), junit)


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
    from unteach.jobs import rescore

    results, options = _junit_file(junit), AuditOptions(find_home(home), data, reveal=reveal)
    limit = None if budget is None else AuditLimits(budget=budget).budget
    return _with_junit(rescore.rescore(Path(run), options, audit_judge, limit), results)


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
    from unteach.jobs.every_request import replay

    changes = ForgetOptions(dry_run=dry_run, allow_most=allow_most, orphans=orphans)
    return replay(find_agent(agent), AuditOptions(find_home(home), reveal=reveal, confirm=confirm), changes)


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


def _audit_options(given: AuditArguments | ForgetArguments) -> AuditOptions:
    from unteach.auditing.attacks import effort_of

    return AuditOptions(
        home=find_home(given.home),
        data=given.data,
        retain=given.retain,
        probes=given.probes if isinstance(given, ForgetArguments) else None,
        testing=AuditLimits(budget=given.budget, reply_tokens=given.reply_tokens),
        effort=effort_of(given.access, given.attacks, given.thorough, given.max_calls),
        seed=given.seed,
        reveal=given.reveal,
        confirm=given.confirm,
        save_run=writable_file(given.save_run, '{"format_version"'),
        unseen=given.unseen,
        base=given.base,
        training_set=given.training_set,
    )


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
