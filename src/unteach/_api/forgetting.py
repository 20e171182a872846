"""Finding a target, and taking it out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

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
from unteach.agent.file import AGENT_FILE, find_agent
from unteach.agent.sources import open_toolbox
from unteach.channels.protocol import Plan, Scan
from unteach.core.errors import BadInputError
from unteach.core.settings import (
    DEFAULT_BUDGET,
    DEFAULT_CANDIDATES,
    DEFAULT_REPLY_TOKENS,
    Access,
    Testing,
    Training,
)
from unteach.core.target import Tool
from unteach.core.work import find_home
from unteach.ledger.chain import has_ledger
from unteach.ledger.requests import record_requests
from unteach.models.ranks.launch import together
from unteach.pipeline import main_job
from unteach.pipeline.options import AuditOptions, ForgetOptions, PathLike, channels_named
from unteach.pipeline.tool_examples import ToolExamples
from unteach.report.result import Report
from unteach.targets.subject.job import SubjectJob


def scan(
    target: Targets, agent: Agent | PathLike | None = None, *, reveal: bool = False, home: PathLike | None = None
) -> Scan:
    """Where the target lives, outside the weights. Changes nothing, runs no model, and calls only read-only tools."""
    has_ledger(find_home(home))  # a lost one is an error
    if behaviour := behaviour_of(target):
        return behaviour_run(behaviour, find_agent(agent), AuditOptions(find_home(home))).scan()
    if not isinstance(target, Tool):
        subjects, agent = subjects_of(target), find_agent(agent)
        job = SubjectJob(subjects, agent, find_home(home), "audit", reveal=reveal)
        return job.items.added_to(main_job.scan_all(job.channels(), agent))
    from unteach.targets.tool.runs import ToolRun

    return ToolRun(target, find_agent(agent), AuditOptions(find_home(home))).scan()


@together
def forget(
    target: Targets,
    agent: Agent | PathLike | None = None,
    *,
    data: PathLike | None = None,
    retain: PathLike | None = None,
    probes: PathLike | None = None,
    method: str | Callable[..., Any] | None = None,
    base: PathLike | None = None,
    out: PathLike | None = None,
    training: Training | None = None,
    budget: float = DEFAULT_BUDGET,
    reply_tokens: int = DEFAULT_REPLY_TOKENS,
    seed: int = 0,
    home: PathLike | None = None,
    dry_run: bool = False,
    confirm: Callable[[Plan], bool] | None = None,
    record_only: bool = False,
    reveal: bool = False,
    allow_most: bool | Callable[[Plan], bool] = False,
    orphans: Literal["erase", "keep"] | None = None,
    keep_probes: bool = False,
    skip_weights: bool = False,
    ask_model: bool = False,
    channels: Sequence[str] = (),
    access: Access = "tools",
    attacks: Sequence[str] = (),
    thorough: bool = False,
    max_calls: int | None = None,
    junit: PathLike | None = None,
    save_run: PathLike | None = None,
    candidates: int = DEFAULT_CANDIDATES,
    enforce: bool = True,
    allow_impossible: bool = False,
    unseen: PathLike | None = None,
) -> Report:
    """Takes the target out of every channel that the agent has, or only out of `channels`. Audits the result.

    `confirm` is shown the plan and may decline it. Without it, the plan is carried out, unless it would delete most
    of a large store, which needs `allow_most`, or call an agent that is a callable.
    """
    behaviour = behaviour_of(target)
    if not enforce and (record_only or not behaviour):
        raise BadInputError("--no-enforce is for a behaviour, and needs a prompt to be found for it.")
    if record_only and behaviour:
        described = find_agent(agent) if agent or Path(AGENT_FILE).exists() else Agent()
        return behaviour_run(behaviour, described, AuditOptions(find_home(home))).record(dry_run)
    if record_only:
        return _record(target, find_home(home), dry_run)
    from unteach.auditing.attacks import effort_of
    from unteach.targets.subject.runs import SubjectRun
    from unteach.targets.tool.runs import ToolRun

    results, testing = junit_file(junit, is_dry=dry_run), Testing(budget=budget, reply_tokens=reply_tokens)
    effort = effort_of(access, attacks, thorough, max_calls)
    asking = AuditOptions(
        find_home(home),
        data,
        retain,
        probes,
        testing,
        effort,
        seed,
        reveal,
        confirm,
        run_file(save_run),
        for_a_tool(target, unseen, "--unseen"),
    )
    changing = ForgetOptions(
        channels_named(channels),
        method,
        base,
        out,
        training,
        dry_run,
        allow_most,
        orphans,
        keep_probes,
        skip_weights,
        ask_model,
        candidates,
        enforce,
        allow_impossible,
    )
    if behaviour:
        return with_junit(behaviour_run(behaviour, find_agent(agent), asking).forget(changing), results)
    if isinstance(target, Tool):
        return with_junit(ToolRun(target, find_agent(agent), asking).forget(changing), results)
    return with_junit(SubjectRun(subjects_of(target), find_agent(agent), asking).forget(changing), results)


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

    asking = AuditOptions(find_home(home), reveal=reveal, confirm=confirm)
    return replay.replay(
        find_agent(agent), asking, ForgetOptions(dry_run=dry_run, allow_most=allow_most, orphans=orphans)
    )


def _record(target: Targets, home: Path, dry_run: bool) -> Report:
    targets = [target] if isinstance(target, Tool) else subjects_of(target)
    tools = target.names if isinstance(target, Tool) else ()
    ids = () if dry_run else tuple(request.id for request in record_requests(home, targets))
    plan = Plan(steps=("Record the request in the ledger.",))
    return Report(command="forget", tools=tools, subjects=0 if tools else len(targets), requests=ids, plan=plan)
