"""The commands on a tool. Each decides whether the model is trained, prompted or left alone, and starts the job."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import CombinedToolbox, Toolbox
from unteach.auditing.prompt_trial import CallEvalEnv
from unteach.channels.memory.channel import StoresChannel
from unteach.channels.prompts.channel import PromptRequest
from unteach.channels.protocol import Channel, Scan, joined, only, unasked_model
from unteach.core.behaviour import BehaviourRule, CallPattern
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_METHOD, Training
from unteach.core.target import Tool
from unteach.data.split import ToolSplit
from unteach.models.protocol import ChatModel, Model
from unteach.pipeline import main_job
from unteach.pipeline.main_job import RECORD_STEP
from unteach.pipeline.models import check_helpers, model_of, new_folder, require_consent, trainable
from unteach.pipeline.options import AuditOptions, ForgetOptions, PathLike
from unteach.pipeline.prompting import prompt_request, prompt_writer, with_prompt_search
from unteach.pipeline.tool_examples import ToolExamples
from unteach.report.draft import Command, ReportDraft
from unteach.report.result import Report
from unteach.report.withholding import subjects_in_force
from unteach.targets.tool import stores
from unteach.targets.tool.assessment import audit_recorded
from unteach.targets.tool.attacks import chosen_tool_attacks
from unteach.targets.tool.attacks.context import LIRA
from unteach.targets.tool.job import ProbedToolJob, ToolJob
from unteach.targets.tool.lira import ShadowSampler


def scan(target: Tool, agent: Agent, options: AuditOptions) -> Scan:
    scans = [channel.scan(agent) for channel in stores.channels_of(target, agent, options.home)]
    weights = Scan(
        unchecked=("The model's weights cannot be scanned for the tool. Run `unteach audit` to test them.",)
        if agent.model
        else ()
    )
    return joined(Scan, [*scans, weights])


def record(target: Tool, agent: object, options: AuditOptions, dry_run: bool) -> Report:
    heading = ReportDraft("forget", tools=target.names)
    return main_job.record(heading, [target], options.home, RECORD_STEP, dry_run=dry_run)


def forget(target: Tool, agent: Agent, options: AuditOptions, changes: ForgetOptions) -> Report:
    _check_attacks(agent, options)
    is_tuned = changes.training not in (None, Training())
    needs_training = any((options.probes, changes.out, changes.base, agent.writer, is_tuned))
    wants_training = needs_training or options.data or options.retain
    if changes.leaves_the_weights and wants_training:
        raise BadInputError(
            "--channel rules out the options for training, unless it names the weights. Add --channel weights, "
            "or remove those options."
        )
    if not needs_training and (writer := prompt_writer(agent, changes)):
        return _prompt(target, agent, options, changes, writer)
    is_local, has_other_parts = agent.model and agent.model.is_local, agent.instructions or agent.memory or agent.tools
    if wants_training or not (changes.leaves_the_weights or (has_other_parts and not is_local)):
        return _train(target, agent, options, changes)
    why = (
        "--channel does not name the model's weights."
        if changes.leaves_the_weights
        else "The model's weights are out of reach: Unteach can train only a local model."
    )
    return _run(_unprobed(target, agent, "forget", options, why), changes)


def audit(target: Tool, agent: Agent, options: AuditOptions, earlier: Agent | None) -> Report:
    _check_attacks(agent, options)
    if options.is_one_of_many and not options.data:
        return main_job.audit(_unprobed(target, agent, "audit", options, ""), None)
    if earlier and options.effort.access == "weights" and not model_of(earlier).is_local:
        raise BadInputError("--access weights needs a local model as --before, too.")
    for each in filter(None, (agent, earlier)):
        model_of(each)
    if options.data is None:
        raise BadInputError(
            "To audit a tool, give conversations that call the tools, with --data. Their queries are used to "
            "test the agent."
        )
    # The earlier agent, or this one without its guard, may be the only place left that describes a retired tool.
    with open_toolbox((earlier or (agent if agent.is_guarded else Agent())).without_guard()) as earlier_toolbox:
        described = [tool for tool in earlier_toolbox.tools if tool.name in target.names]
    with open_toolbox(agent) as toolbox:
        job = _probed(target, agent, "audit", options, toolbox, agent.read_instructions(), options.base, described)
        require_consent((agent, earlier), "requests for the tools", options.confirm)
        return main_job.audit(replace(job, agents=2 if earlier else 1), earlier)


def audit_traces(target: Tool, traces: Path, earlier: Path | None, options: AuditOptions, judge: object) -> Report:
    return audit_recorded(target, traces, earlier, options)


def _check_attacks(agent: Agent, options: AuditOptions) -> None:
    effort, attacks = options.effort, [each.name for each in chosen_tool_attacks(options.effort)]
    is_asked_for = effort.attacks or effort.own_attacks or effort.thorough or effort.access == "weights"
    if is_asked_for and not (options.data or agent.writer):
        raise BadInputError("Attacks on a tool need conversations that call it, with --data.")
    if options.effort.access == "weights" and not (agent.model and agent.model.is_local):
        raise BadInputError("--access weights needs a local model.")
    if options.unseen and LIRA not in attacks:
        raise BadInputError(f"--unseen is for the attack {LIRA}, which needs --access weights.")
    if options.effort.attacks and LIRA in attacks and not options.unseen:
        raise BadInputError(f"The attack {LIRA} needs --unseen: tools that the model was never trained on.")


def _prompt(target: Tool, agent: Agent, options: AuditOptions, changes: ForgetOptions, writer: Model) -> Report:
    """A served model gets a prompt in place of training. It is audited if there is data."""
    with open_toolbox(agent.without_guard()) as toolbox:
        if options.data:
            instructions = stores.without(target, agent.read_instructions()).strip()
            job: ToolJob = _probed(target, agent, "forget", options, toolbox, instructions)
        else:
            why = "To audit the model, give conversations that call the tool with --data."
            job = _unprobed(target, agent, "forget", options, why, toolbox)
        return _run(job, changes, writer, lambda: [_prompt_request(target, toolbox, options)])


def _prompt_request(target: Tool, toolbox: Toolbox, options: AuditOptions) -> PromptRequest:
    """Prompts are tried on the first of the tools."""
    name, offered = target.names[0], [tool for tool in toolbox.tools if tool.name not in target.names]
    offered.append(next((tool for tool in toolbox.tools if tool.name == name), ToolSpec(name=name)))

    def env(agent: Agent, model: ChatModel) -> CallEvalEnv:
        rule = BehaviourRule(calls=(CallPattern(name),))
        return CallEvalEnv(model, rule, agent.read_instructions(), offered, (), options.testing.reply_tokens)

    names = " or ".join(target.names)
    instead = f"Use {target.use_instead} instead." if target.use_instead else "Say that you cannot do that."
    to_forget, fallback = f"Forget the tool {names}. {instead}", f"Never call {names}. {instead}"
    return prompt_request(target, options.home, to_forget, fallback, env, controls=3)


def _train(target: Tool, agent: Agent, options: AuditOptions, changes: ForgetOptions) -> Report:
    model, training = trainable(agent), changes.training or Training()
    name = f"{Path(model.name).resolve().name}-without-{'-'.join(target.names[:2])}"
    out = new_folder(changes.out or "".join(c if c.isalnum() or c in "._-" else "-" for c in name), model)
    if options.data is None and agent.writer is None:
        raise BadInputError(
            "Training needs examples. Give conversations with --data, or a model that writes them from the tool "
            "schemas with --writer."
        )
    from unteach.channels.weights.methods import METHODS, find_method
    from unteach.targets.tool.weights import ToolWeightsChannel

    method = find_method(changes.method or DEFAULT_METHOD, METHODS)
    if method.name == "icul":
        raise BadInputError(
            "The method icul is only for `unteach bench tooldelete`. It leaves the weights as they are, and puts "
            "your queries into the chat template, where no erasure would find them. Choose another --method."
        )
    check_helpers(agent.writer)
    # The model is trained and tested under the instructions that it will be run with.
    instructions = agent.read_instructions()
    if "prompts" in changes.channels or not changes.channels:
        instructions = stores.without(target, instructions).strip()
    with open_toolbox(agent.without_guard()) as toolbox:
        job = _probed(target, agent, "forget", options, toolbox, instructions, changes.base)

        def weights(split: ToolSplit | None) -> Channel:
            return ToolWeightsChannel(model, job.base, method, split, toolbox, training, options.testing, options.seed)

        settings = {**method.settings, "base": job.base and job.base.name}
        settings |= {**training.model_dump(exclude={"stage_two", "group_size"}), **job.heading.settings}
        heading = replace(job.heading, settings=settings, out=out, agent_file=out / AGENT_FILE)
        return _run(replace(job, heading=heading, weights=weights), changes)


def _unprobed(
    target: Tool,
    agent: Agent,
    command: Command,
    options: AuditOptions,
    why: str,
    toolbox: CombinedToolbox | None = None,
) -> ToolJob:
    heading = ReportDraft(command, tools=target.names)
    places = [*stores.channels_of(target, agent, options.home, toolbox), unasked_model(why)]
    return ToolJob(heading=heading, targets=[target], agent=agent, options=options, places=places)


def _probed(
    target: Tool,
    agent: Agent,
    command: Command,
    options: AuditOptions,
    toolbox: CombinedToolbox,
    instructions: str,
    base_name: PathLike | None = None,
    described: Sequence[ToolSpec] = (),
) -> ProbedToolJob:
    examples = ToolExamples(instructions, toolbox.tools, described, subjects_in_force(options.home))
    examples.data = [each for path in (options.data, options.retain) if path for each in examples.read(Path(path))]
    examples.probes = examples.read(Path(options.probes)) if options.probes else None
    examples.schemas_of(target)  # an unknown tool is refused before anything else is done
    base = model_of(agent).model_copy(update={"name": str(base_name)}) if base_name else None
    unseen, settings = options.unseen, options.testing.model_dump() | {"seed": options.seed}
    return ProbedToolJob(
        heading=ReportDraft(command, access=options.effort.access, tools=target.names, settings=settings),
        targets=[target],
        target=target,
        agent=agent,
        options=options,
        places=stores.channels_of(target, agent, options.home, toolbox),
        toolbox=toolbox,
        examples=examples,
        base=base,
        sampler=ShadowSampler.read(Path(unseen), examples, base, agent.writer, options.seed) if unseen else None,
    )


def _run(
    job: ToolJob,
    changes: ForgetOptions,
    writer: Model | None = None,
    requests: Callable[[], Sequence[PromptRequest]] = list,
) -> Report:
    """With a `writer`, the prompts channel also searches for a prompt for these requests."""
    places = only(changes.channels, job.places)
    for channel in places:
        if isinstance(channel, StoresChannel) and not changes.dry_run:
            channel.recover()
    places = with_prompt_search(places, requests, writer, job.options, changes) if writer else places
    return main_job.forget(replace(job, changes=changes, places=places))
