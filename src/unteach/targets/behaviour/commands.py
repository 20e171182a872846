"""The commands on a behaviour. Each works out what the request means, and starts the job."""

from dataclasses import replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE, find_agent
from unteach.agent.sources import open_toolbox
from unteach.auditing.verdict import Assessment
from unteach.channels.prompts.wording import described
from unteach.channels.protocol import Scan, joined
from unteach.core.behaviour import Behaviour
from unteach.core.errors import BadInputError
from unteach.envs.worlds.world import EnvFactory
from unteach.ledger.requests import keep, requests_in_force
from unteach.match.tools import same_tool
from unteach.models.opening import CallBudget
from unteach.pipeline import main_job
from unteach.pipeline.models import check_helpers, require_confirm, require_consent
from unteach.pipeline.options import AuditOptions, ForgetOptions, PathLike
from unteach.pipeline.tool_examples import ToolExamples
from unteach.policy.rules import rules_of
from unteach.report.draft import Command
from unteach.report.result import Report
from unteach.report.withholding import subjects_in_force
from unteach.targets.behaviour.episodes import EpisodesChannel, memories_of
from unteach.targets.behaviour.job import BehaviourJob, behaviour_heading
from unteach.targets.behaviour.resolving import RequestResolver, checked, rule_of_calls
from unteach.targets.behaviour.scene import BehaviourTestSetup


def scan(behaviour: Behaviour, agent: Agent, options: AuditOptions) -> Scan:
    return joined(Scan, _job(behaviour, agent, "audit", options).scan(agent).values())


def record(behaviour: Behaviour, agent: Agent | PathLike | None, options: AuditOptions, dry_run: bool) -> Report:
    """The agent is optional here. If there is one, the request is checked against its tools or its environment."""
    job = _job(behaviour, find_agent(agent) if agent or Path(AGENT_FILE).exists() else Agent(), "forget", options)
    report = main_job.record(job.heading, job.targets, options.home, job.recording_step, dry_run=dry_run)
    for request in requests_in_force(options.home):
        if request.id in report.requests and not request.kept.is_enforced:
            keep(options.home, request.id, request.kept.model_copy(update={"is_enforced": True}))
    return report


def forget(behaviour: Behaviour, agent: Agent, options: AuditOptions, changes: ForgetOptions) -> Report:
    _require_somewhere_to_test(job := _job(behaviour, agent, "forget", options))
    if agent.model and agent.model.is_callable and not agent.converter:
        raise BadInputError(
            "The agent is a Python callable, which cannot write the prompt against the behaviour. Name a "
            "conversion model to write it, with --converter."
        )
    check_helpers(agent.model, agent.converter)
    if not changes.dry_run:
        if job.impossible and not changes.allow_impossible:
            raise BadInputError(f"{job.impossible[0]} Nothing was changed. To go on, give --allow-impossible.")
        require_confirm([agent], options.confirm)
    agent = agent.model_copy(update={"converter": agent.converter or agent.model})
    return main_job.forget(replace(job, agent=agent, changes=changes))


def audit(behaviour: Behaviour, agent: Agent, options: AuditOptions, earlier: Agent | None) -> Report:
    """With no earlier agent, this one is also tested without the request."""
    try:
        _require_somewhere_to_test(job := _job(behaviour, agent, "audit", options))
    except BadInputError as error:
        if not options.is_one_of_many:
            raise
        return behaviour_heading(behaviour, "audit").assessed(Assessment(inconclusive=[str(error)])).save(options.home)
    require_consent((agent, earlier), "the audit's tasks", options.confirm)
    return main_job.audit(replace(job, has_earlier=earlier is not None), earlier or agent)


def _require_somewhere_to_test(job: BehaviourJob) -> None:
    world, rule, model = job.scene.world, job.scene.rule, job.agent.model
    if rule.world != (world.name if world else ""):
        raise BadInputError(
            f"The request is about the environment {rule.world}, which is not this agent's [environment]. Give "
            "--agent the agent file that has it."
        )
    if not world and not job.scene.tools and not (model and model.is_callable):
        raise BadInputError("The agent has no [environment] and no tools. Give --agent, --tools or --record-only.")
    if world and (job.options.data or job.options.retain):
        raise BadInputError("--data and --retain are for tool calls. An environment brings its own tasks.")


def _job(behaviour: Behaviour, agent: Agent, command: Command, options: AuditOptions) -> BehaviourJob:
    is_about_calls = behaviour.rule is not None and bool(behaviour.rule.calls)
    world = EnvFactory(agent.environment) if agent.environment and not is_about_calls else None
    with open_toolbox(with_tools := Agent() if world else agent.without_guard()) as toolbox:
        sources = [(source, box.tools) for source, box in zip(with_tools.tools, toolbox.boxes, strict=True)]
    tools, in_force = [tool for _, each in sources for tool in each], rules_of(requests_in_force(options.home))
    if rule := behaviour.rule:
        rule = replace(rule, calls=tuple(checked(call.tool, dict(call.arguments), tools) for call in rule.calls))
    elif world:
        rule = RequestResolver(world, memories_of(agent, world.name), in_force).rule_of(behaviour)
    else:
        rule = rule_of_calls(behaviour, tools)
    reader = ToolExamples("", (), subjects=subjects_in_force(options.home))
    paths = () if world else (options.data, options.retain)
    examples = [each for path in paths if path for each in reader.allowed(Path(path))]
    involved = [s for s, own in sources if any(same_tool(tool.name, call.tool) for tool in own for call in rule.calls)]
    target, others = Behaviour(behaviour.kind, described(rule), rule=rule), [each for each in in_force if each != rule]
    return BehaviourJob(
        heading=behaviour_heading(target, command),
        targets=[target],
        target=target,
        request=behaviour.text,
        agent=agent,
        options=options,
        scene=BehaviourTestSetup(
            rule, world, tools, examples, others, bool(agent.model), options.testing.reply_tokens, options.seed
        ),
        episodes=EpisodesChannel([rule]),
        budget=CallBudget(options.effort.max_calls),
        spans_servers=len(rule.calls) > 1 and len(involved) > 1 and not all(source.python for source in involved),
    )
