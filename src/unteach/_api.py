"""The public functions. Each checks its arguments and starts a job."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from unteach.agent.file import Agent, Embedder, Memory, Tools, find_agent
from unteach.agent.sources import open_toolbox
from unteach.channels.memory.stores.custom import Store, StoreRecord
from unteach.channels.protocol import Channel, Finding, Plan, Scan
from unteach.channels.watched import watched_channels
from unteach.core.errors import BadInputError, UnfinishedError, UnteachError
from unteach.core.settings import DEFAULT_BUDGET, DEFAULT_METHOD, DEFAULT_REPLY_TOKENS, Testing, Training
from unteach.core.target import Subject, Tool
from unteach.data.split import ToolSplit
from unteach.data.subjects import read_subjects
from unteach.guard.in_process import Guard
from unteach.ledger.requests import Ledger, Receipt, Request, record_requests
from unteach.models.protocol import Model, identity
from unteach.pipeline import init_job, main_job
from unteach.pipeline.models import model_of, new_folder, trainable
from unteach.pipeline.subject_job import SubjectJob
from unteach.pipeline.subject_runs import ModelRun
from unteach.pipeline.tool_examples import ToolExamples
from unteach.pipeline.tool_job import ToolJob
from unteach.report.result import Found, Report, Taught
from unteach.storage.work import find_home

__all__ = [
    "Agent",
    "BadInputError",
    "Embedder",
    "Finding",
    "Found",
    "Guard",
    "Ledger",
    "Memory",
    "Model",
    "Plan",
    "Receipt",
    "Report",
    "Request",
    "Scan",
    "Store",
    "StoreRecord",
    "Subject",
    "Taught",
    "Tool",
    "Tools",
    "Training",
    "UnfinishedError",
    "UnteachError",
    "audit",
    "forget",
    "init",
    "read_subjects",
    "replay",
    "scan",
    "teach",
]

PathLike = str | Path
Targets = Tool | Subject | Sequence[Subject]


def scan(
    target: Targets, agent: Agent | PathLike | None = None, *, reveal: bool = False, home: PathLike | None = None
) -> Scan:
    """Where the target lives, outside the weights. Changes nothing and runs no model."""
    if not isinstance(target, Tool):
        subjects, agent = _subjects(target), find_agent(agent)
        return main_job.scan_all(SubjectJob(subjects, agent, find_home(home), "audit", reveal=reveal).channels(), agent)
    agent = find_agent(agent)
    with open_toolbox(agent) as toolbox:
        found = main_job.scan_all(watched_channels(target, toolbox), agent)
    weights = ("The weights cannot be scanned; an audit tests them.",) if agent.model else ()
    return found.model_copy(update={"unchecked": found.unchecked + weights})


def forget(
    target: Targets,
    agent: Agent | PathLike | None = None,
    *,
    data: PathLike | None = None,
    retain: PathLike | None = None,
    probes: PathLike | None = None,
    method: str | None = None,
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
) -> Report:
    """Takes subjects out of the agent's memory and a local model, or a tool out of the model. Audits the result.

    `confirm` is shown the plan and may decline it. Without it, the plan is carried out, unless it would delete most
    of a large store: that needs `allow_most`.
    """
    if record_only:
        return _record(target, find_home(home), dry_run)
    if not isinstance(target, Tool):
        subjects, agent, home = _subjects(target), find_agent(agent), find_home(home)
        run = ModelRun(
            subjects, agent, home, Testing(budget=budget, reply_tokens=reply_tokens), seed, (data, retain, probes)
        )
        wants_weights = any((data, retain, probes, out, training, keep_probes, method not in (None, DEFAULT_METHOD)))
        if base or (skip_weights and wants_weights):
            raise BadInputError(
                "--base is for a tool." if base else "--skip-weights rules out the options for training."
            )
        erasure = partial(SubjectJob, subjects, agent, home, "forget", reveal=reveal, orphans=orphans)
        if not wants_weights and (obstacle := "--skip-weights was given." if skip_weights else run.obstacle()):
            return _erase(erasure(why_no_model=obstacle), agent, home, dry_run, confirm, allow_most)
        with run.forgetting(method, training or Training(), out, keep_probes) as side:
            report = _erase(erasure(model=side), agent, home, dry_run, confirm, allow_most)
            if not dry_run:
                side.settle_probes()
            return report
    agent, training, home = find_agent(agent), training or Training(), find_home(home)
    model, testing = trainable(agent), Testing(budget=budget, reply_tokens=reply_tokens)
    name = f"{Path(model.name).resolve().name}-without-{'-'.join(target.names[:2])}"
    folder = new_folder(out or "".join(c if c.isalnum() or c in "._-" else "-" for c in name), model)
    if data is None and agent.writer is None:
        raise BadInputError(
            "Give conversations with --data, or a model that writes them from the schemas with --writer."
        )
    from unteach.channels.weights.channel import ToolWeights
    from unteach.channels.weights.methods import METHODS, find_method
    from unteach.models.local import load_config

    chosen = find_method(method or DEFAULT_METHOD, METHODS)
    if agent.writer and not agent.writer.url:
        load_config(agent.writer)
    base_model = Model(name=str(base), device=model.device) if base else None
    with open_toolbox(agent) as toolbox:
        examples = ToolExamples(agent.read_instructions(), toolbox.tools)
        examples.data = [example for path in (data, retain) if path for example in examples.read(Path(path))]
        examples.probes = examples.read(Path(probes)) if probes else None

        def weights(split: ToolSplit | None) -> Channel:
            return ToolWeights(model, base_model, chosen, split, toolbox, training, testing, seed)

        settings = {"method": chosen.name, "base": base_model and base_model.name} | training.model_dump(
            exclude={"stage_two", "group_size"}
        )
        job = ToolJob(target, agent, toolbox, examples, testing, seed, weights, settings, identity(base_model), folder)
        return main_job.dry_run(job, agent) if dry_run else main_job.forget(job, agent, home, confirm)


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
    """Erases every subject that is in force again, in one pass over each store."""
    agent, ledger = find_agent(agent), Ledger(home)
    if problems := ledger.verify():  # an older copy lacks the very requests that a restore has undone
        raise UnfinishedError(f"The ledger in {ledger.home} cannot be replayed. {problems[0]}")
    subjects = [request.target for request in ledger.requests() if request.in_force and request.kind == "subject"]
    if not subjects:
        raise BadInputError(f"The ledger in {ledger.home} has no subject in force.")
    job = SubjectJob(subjects, agent, ledger.home, "replay", reveal=reveal, orphans=orphans)
    return _erase(job, agent, ledger.home, dry_run, confirm, allow_most)


def audit(
    target: Targets,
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
) -> Report:
    """Tests whether an agent still shows the target. For a model, `forgotten` needs `before`, the agent as it was.

    A model is asked about a subject only if there is `data`, or probes that `forget` kept; those need no `before`.
    """
    agent, earlier = find_agent(agent), find_agent(before) if before else None
    testing, folder = Testing(budget=budget, reply_tokens=reply_tokens), find_home(home)
    if not isinstance(target, Tool):
        subjects = _subjects(target)
        with ModelRun(subjects, agent, folder, testing, seed, (data, retain, None)).auditing(earlier) as side:
            check = SubjectJob(subjects, agent, folder, "audit", reveal=reveal, model=side)
            return main_job.audit(check, agent, earlier, folder)
    for each in filter(None, (agent, earlier)):
        model_of(each)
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
    folder = new_folder(out, trainable(agent))
    with open_toolbox(agent) as toolbox:
        examples = ToolExamples(agent.read_instructions(), toolbox.tools)
    examples.data = examples.read(Path(data))
    from unteach.pipeline import teach_job

    return teach_job.teach(agent, examples, folder, training or Training(), seed, find_home(home))


def init(folder: PathLike = ".") -> Found:
    """Looks for stores, MCP configurations and instructions in a folder, and writes an agent file there."""
    return init_job.init(Path(folder))


def _subjects(target: object) -> list[Subject]:
    subjects: list[Any] = list(target) if isinstance(target, list | tuple) else [target]
    if not subjects or not all(isinstance(subject, Subject) for subject in subjects):
        raise BadInputError('The target must be Tool("name"), Subject("name"), or a list of subjects.')
    return subjects


def _record(target: Targets, home: Path, dry_run: bool) -> Report:
    targets = [target] if isinstance(target, Tool) else _subjects(target)
    tools = target.names if isinstance(target, Tool) else ()
    ids = () if dry_run else tuple(request.id for request in record_requests(home, targets))
    plan = Plan(steps=("Record the request in the ledger.",))
    return Report(command="forget", tools=tools, subjects=0 if tools else len(targets), requests=ids, plan=plan)


def _erase(
    job: SubjectJob,
    agent: Agent,
    home: Path,
    dry_run: bool,
    confirm: Callable[[Plan], bool] | None,
    allow_most: bool | Callable[[Plan], bool],
) -> Report:
    if dry_run:
        return main_job.dry_run(job, agent)
    job.recover()
    return main_job.forget(job, agent, home, confirm, allow_most)
