"""Testing whether a target is gone."""

from collections.abc import Callable, Sequence
from pathlib import Path

from unteach._api.arguments import (
    Targets,
    behaviour_of,
    behaviour_run,
    for_a_tool,
    junit_file,
    run_file,
    subjects_of,
    with_junit,
)
from unteach.agent.description import Agent
from unteach.agent.file import find_agent
from unteach.channels.protocol import Plan
from unteach.core.errors import BadInputError
from unteach.core.settings import (
    DEFAULT_BUDGET,
    DEFAULT_REPLY_TOKENS,
    Access,
    Testing,
)
from unteach.core.target import Tool
from unteach.core.work import find_home
from unteach.models.protocol import Model
from unteach.models.ranks.launch import together
from unteach.pipeline.options import AuditOptions, PathLike
from unteach.report.result import Report


@together
def audit(
    target: Targets | None = None,
    agent: Agent | PathLike | None = None,
    *,
    data: PathLike | None = None,
    retain: PathLike | None = None,
    before: Agent | PathLike | None = None,
    budget: float = DEFAULT_BUDGET,
    reply_tokens: int = DEFAULT_REPLY_TOKENS,
    seed: int = 0,
    home: PathLike | None = None,
    reveal: bool = False,
    traces: PathLike | None = None,
    access: Access = "tools",
    attacks: Sequence[str] = (),
    thorough: bool = False,
    max_calls: int | None = None,
    confirm: Callable[[Plan], bool] | None = None,
    junit: PathLike | None = None,
    save_run: PathLike | None = None,
    base: PathLike | None = None,
    unseen: PathLike | None = None,
) -> Report:
    """Tests whether an agent still shows the target or, with none, any request in force.

    For a model, `forgotten` needs `before`, the agent as it was. A model is asked about a subject only if there is
    `data`, or probes that `forget` kept; those need no `before`. An agent that is a callable needs `confirm`.
    With `traces`, recorded conversations are read in place of an agent, and `before` is an earlier file of them.
    """
    from unteach.auditing.attacks import effort_of
    from unteach.jobs import trace_audit
    from unteach.jobs.every_request import audit_every_request
    from unteach.targets.subject.runs import SubjectRun
    from unteach.targets.tool.runs import ToolRun

    results, testing = junit_file(junit), Testing(budget=budget, reply_tokens=reply_tokens)
    effort = effort_of(access, attacks, thorough, max_calls)
    asking = AuditOptions(
        find_home(home),
        data,
        retain,
        None,
        testing,
        effort,
        seed,
        reveal,
        confirm,
        run_file(save_run),
        for_a_tool(target, unseen, "--unseen"),
    )
    described = Agent() if traces and agent is None else find_agent(agent)
    if traces and (described != Agent(audit_judge=described.audit_judge) or isinstance(before, Agent)):
        raise BadInputError("--traces takes the place of an agent, and --before is then an earlier file of traces.")
    if traces and (attacks or thorough or unseen or access == "weights"):
        raise BadInputError("--traces reads what was recorded, so no attack can be run on it.")
    if base and not unseen:
        raise BadInputError("In an audit, --base serves only the attack lira, with --unseen.")
    earlier = find_agent(before) if before and not traces else None

    def one(each: Targets, asking: AuditOptions) -> Report:
        if behaviour := behaviour_of(each):
            if traces:
                raise BadInputError("--traces is for a subject or a tool. A behaviour is audited on an agent.")
            return behaviour_run(behaviour, described, asking).audit(earlier, is_one_of_many=target is None)
        if traces:
            files = Path(traces), Path(str(before)) if before else None
            if isinstance(each, Tool):
                return trace_audit.of_a_tool(each, *files, asking)
            return trace_audit.of_subjects(subjects_of(each), *files, asking, described.audit_judge)
        if not isinstance(each, Tool):
            return SubjectRun(subjects_of(each), described, asking).audit(earlier, is_one_of_many=target is None)
        run = ToolRun(each, described, asking)
        return run.audit(earlier, base) if target is not None or asking.data else run.audit_without_probes()

    return with_junit(audit_every_request(one, asking) if target is None else one(target, asking), results)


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
    """Scores what `save_run` saved again: with today's detectors, and perhaps more facts, a judge or another budget."""
    from unteach.pipeline import saved_runs

    results, asking = junit_file(junit), AuditOptions(find_home(home), data, reveal=reveal)
    limit = None if budget is None else Testing(budget=budget).budget
    return with_junit(saved_runs.rescore(Path(run), asking, audit_judge, limit), results)
