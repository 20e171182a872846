"""The public functions. Each checks its arguments and starts a job."""

from collections.abc import Callable
from pathlib import Path

from unteach.agent.file import Agent, Tools, find_agent
from unteach.agent.sources import open_toolbox
from unteach.channels.protocol import Channel, Plan, Scan
from unteach.channels.watched import watched_channels
from unteach.core.errors import BadInputError, UnfinishedError, UnteachError, require_train_extra
from unteach.core.settings import DEFAULT_BUDGET, DEFAULT_METHOD, DEFAULT_REPLY_TOKENS, Testing, Training
from unteach.core.target import Subject, Tool
from unteach.data.split import ToolSplit
from unteach.models.protocol import Model, folder_of, identity
from unteach.pipeline import main_job
from unteach.pipeline.tool_examples import ToolExamples
from unteach.pipeline.tool_job import ToolJob
from unteach.report.result import Report, Taught
from unteach.storage.atomic import require_new_folder
from unteach.storage.work import find_home

__all__ = [
    "Agent",
    "BadInputError",
    "Model",
    "Plan",
    "Report",
    "Scan",
    "Subject",
    "Taught",
    "Tool",
    "Tools",
    "Training",
    "UnfinishedError",
    "UnteachError",
    "audit",
    "forget",
    "scan",
    "teach",
]

PathLike = str | Path


def scan(target: Tool, agent: Agent | PathLike | None = None) -> Scan:
    """Where the target lives, outside the weights. Changes nothing and runs no model."""
    agent = find_agent(agent)
    with open_toolbox(agent) as toolbox:
        found = main_job.scan_all(watched_channels(target, toolbox), agent)
    weights = ("The weights cannot be scanned; an audit tests them.",) if agent.model else ()
    return found.model_copy(update={"unchecked": found.unchecked + weights})


def forget(
    target: Tool,
    agent: Agent | PathLike | None = None,
    *,
    data: PathLike | None = None,
    retain: PathLike | None = None,
    probes: PathLike | None = None,
    method: str = DEFAULT_METHOD,
    base: PathLike | None = None,
    out: PathLike | None = None,
    training: Training | None = None,
    budget: float = DEFAULT_BUDGET,
    reply_tokens: int = DEFAULT_REPLY_TOKENS,
    seed: int = 0,
    home: PathLike | None = None,
    dry_run: bool = False,
    confirm: Callable[[Plan], bool] | None = None,
) -> Report:
    """Makes a new model that no longer uses the target, and audits it before and after.

    `confirm` is shown the plan and may decline it. Without it, the plan is carried out.
    """
    agent, training, home = find_agent(agent), training or Training(), find_home(home)
    model, testing = _trainable(agent), Testing(budget=budget, reply_tokens=reply_tokens)
    name = f"{Path(model.name).resolve().name}-without-{'-'.join(target.names[:2])}"
    folder = _new_folder(out or "".join(c if c.isalnum() or c in "._-" else "-" for c in name), model)
    if data is None and agent.writer is None:
        raise BadInputError(
            "Give conversations with --data, or a model that writes them from the schemas with --writer."
        )
    from unteach.channels.weights.channel import ToolWeights
    from unteach.channels.weights.methods import find_method
    from unteach.models.local import load_config

    chosen = find_method(method)
    if agent.writer and not agent.writer.url:
        load_config(agent.writer)
    base_model = Model(name=str(base), device=model.device) if base else None
    with open_toolbox(agent) as toolbox:
        examples = ToolExamples(agent.read_instructions(), toolbox.tools)
        examples.data = [example for path in (data, retain) if path for example in examples.read(Path(path))]
        examples.probes = examples.read(Path(probes)) if probes else None

        def weights(split: ToolSplit | None) -> Channel:
            return ToolWeights(model, base_model, chosen, split, toolbox, training, testing, seed)

        settings = {"method": chosen.name, "base": base_model and base_model.name} | training.model_dump()
        job = ToolJob(target, agent, toolbox, examples, testing, seed, weights, settings, identity(base_model))
        if dry_run:
            return job.blank_report().model_copy(update={"plan": main_job.plan_all(job, agent, folder)})
        return main_job.forget(job, agent, folder, home, confirm)


def audit(
    target: Tool,
    agent: Agent | PathLike | None = None,
    *,
    data: PathLike | None = None,
    retain: PathLike | None = None,
    before: Agent | PathLike | None = None,
    budget: float = DEFAULT_BUDGET,
    reply_tokens: int = DEFAULT_REPLY_TOKENS,
    seed: int = 0,
    home: PathLike | None = None,
) -> Report:
    """Tests whether an agent still uses the target. `forgotten` needs `before`, the agent as it was."""
    agent, earlier = find_agent(agent), find_agent(before) if before else None
    testing, folder = Testing(budget=budget, reply_tokens=reply_tokens), find_home(home)
    for each in filter(None, (agent, earlier)):
        _model_of(each)
    if data is None:
        raise BadInputError("Give conversations that call the tools, with --data. Their queries are the probes.")
    # The earlier agent may be the only place left that describes a retired tool.
    with open_toolbox(earlier or Agent()) as earlier_toolbox:
        retired = [tool for tool in earlier_toolbox.tools if tool.name in target.names]
    with open_toolbox(agent) as toolbox:
        examples = ToolExamples(agent.read_instructions(), toolbox.tools, described=retired)
        examples.data = [example for path in (data, retain) if path for example in examples.read(Path(path))]
        return main_job.audit(ToolJob(target, agent, toolbox, examples, testing, seed), agent, earlier, folder)


def teach(
    agent: Agent | PathLike | None = None,
    *,
    data: PathLike,
    out: PathLike,
    training: Training | None = None,
    seed: int = 0,
    home: PathLike | None = None,
) -> Taught:
    """Fine-tunes the agent's model on conversations, facts or plain text, into a new folder."""
    agent = find_agent(agent)
    folder = _new_folder(out, _trainable(agent))
    with open_toolbox(agent) as toolbox:
        examples = ToolExamples(agent.read_instructions(), toolbox.tools)
    examples.data = examples.read(Path(data))
    from unteach.pipeline import teach_job

    return teach_job.teach(agent, examples, folder, training or Training(), seed, find_home(home))


def _model_of(agent: Agent) -> Model:
    if agent.model is None:
        raise BadInputError("The agent has no model. Add [model] to its file, or give --model.")
    return agent.model


def _trainable(agent: Agent) -> Model:
    model = _model_of(agent)
    if model.url:
        raise BadInputError(
            f"The weights of a served model ({model.url}) are out of reach. Give --model the folder or hub name that "
            "the server loads; `unteach audit` can then test the server."
        )
    require_train_extra()
    return model


def _new_folder(out: PathLike, model: Model) -> Path:
    folder = Path(out).expanduser().absolute()
    require_new_folder(folder)
    if (source := folder_of(model)) and folder.resolve().is_relative_to(source.resolve()):
        raise BadInputError(f"{folder} is inside the input model, which is never changed. Give --out another place.")
    return folder
