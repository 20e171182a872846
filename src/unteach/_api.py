"""The public functions. Each checks its arguments, and loads and starts only its own job."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from unteach.agent.description import Agent, Embedder, Environment, Memory, Tools
from unteach.agent.file import AGENT_FILE, find_agent
from unteach.agent.kept_notes import Notes
from unteach.agent.sources import open_toolbox
from unteach.channels.memory.stores.custom import Store, StoreRecord
from unteach.channels.protocol import Finding, Plan, Scan
from unteach.core.api_map import ApiMap
from unteach.core.behaviour import Behaviour
from unteach.core.errors import BadInputError, UnfinishedError, UnteachError
from unteach.core.paths import expanded
from unteach.core.settings import (
    DEFAULT_BUDGET,
    DEFAULT_CANDIDATES,
    DEFAULT_REPLY_TOKENS,
    Access,
    Exploring,
    Testing,
    Training,
)
from unteach.core.target import Subject, Tool
from unteach.data.map_file import read_map
from unteach.data.subjects import read_subjects
from unteach.guard.in_process import Guard
from unteach.ledger.requests import Ledger, Receipt, Request, record_requests
from unteach.models.protocol import Model
from unteach.models.ranks.launch import together
from unteach.pipeline import main_job
from unteach.pipeline.models import new_folder, trainable
from unteach.pipeline.options import Asking, Changing, PathLike, channels_named
from unteach.pipeline.subject_job import SubjectJob
from unteach.pipeline.tool_examples import ToolExamples
from unteach.report.junit import write_junit
from unteach.report.result import Evolved, Found, Played, Report, Taught, Tuned
from unteach.storage.atomic import writable_file
from unteach.storage.work import find_home

if TYPE_CHECKING:
    from unteach.pipeline.behaviour_runs import BehaviourRun

__all__ = [
    "Agent",
    "ApiMap",
    "BadInputError",
    "Behaviour",
    "Embedder",
    "Environment",
    "Evolved",
    "Exploring",
    "Finding",
    "Found",
    "Guard",
    "Ledger",
    "Memory",
    "Model",
    "Notes",
    "Plan",
    "Played",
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
    "Tuned",
    "UnfinishedError",
    "UnteachError",
    "adapt",
    "audit",
    "category",
    "evolve",
    "forget",
    "init",
    "play",
    "read_subjects",
    "replay",
    "rescore",
    "scan",
    "teach",
    "train_converter",
]

Targets = Tool | Behaviour | Subject | Sequence[Subject]
_JUNIT, _RUN = "<", '{"format_version"'


def scan(
    target: Targets, agent: Agent | PathLike | None = None, *, reveal: bool = False, home: PathLike | None = None
) -> Scan:
    """Where the target lives, outside the weights. Changes nothing, runs no model, and calls only read-only tools."""
    if behaviour := _behaviour(target):
        return _run_of(behaviour, find_agent(agent), Asking(find_home(home))).scan()
    if not isinstance(target, Tool):
        subjects, agent = _subjects(target), find_agent(agent)
        return main_job.scan_all(SubjectJob(subjects, agent, find_home(home), "audit", reveal=reveal).channels(), agent)
    from unteach.pipeline.tool_runs import ToolRun

    return ToolRun(target, find_agent(agent), Asking(find_home(home))).scan()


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
    behaviour = _behaviour(target)
    if not enforce and (record_only or not behaviour):
        raise BadInputError("--no-enforce is for a behaviour, and needs a prompt to be found for it.")
    if record_only and behaviour:
        described = find_agent(agent) if agent or Path(AGENT_FILE).exists() else Agent()
        return _run_of(behaviour, described, Asking(find_home(home))).record(dry_run)
    if record_only:
        return _record(target, find_home(home), dry_run)
    from unteach.auditing.attacks import effort_of
    from unteach.pipeline.subject_runs import SubjectRun
    from unteach.pipeline.tool_runs import ToolRun

    results, testing = writable_file(junit, _JUNIT), Testing(budget=budget, reply_tokens=reply_tokens)
    effort = effort_of(access, attacks, thorough, max_calls)
    asking = Asking(
        find_home(home),
        data,
        retain,
        probes,
        testing,
        effort,
        seed,
        reveal,
        confirm,
        writable_file(save_run, _RUN),
        _for_a_tool(target, unseen, "--unseen"),
    )
    changing = Changing(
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
        return _with_junit(_run_of(behaviour, find_agent(agent), asking).forget(changing), results)
    if isinstance(target, Tool):
        return _with_junit(ToolRun(target, find_agent(agent), asking).forget(changing), results)
    return _with_junit(SubjectRun(_subjects(target), find_agent(agent), asking).forget(changing), results)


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
    from unteach.pipeline import replay  # it loads Gymnasium

    asking = Asking(find_home(home), reveal=reveal, confirm=confirm)
    return replay.replay(find_agent(agent), asking, Changing(dry_run=dry_run, allow_most=allow_most, orphans=orphans))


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
    from unteach.pipeline import trace_audit
    from unteach.pipeline.every_request import audit_every_request
    from unteach.pipeline.subject_runs import SubjectRun
    from unteach.pipeline.tool_runs import ToolRun

    results, testing = writable_file(junit, _JUNIT), Testing(budget=budget, reply_tokens=reply_tokens)
    effort = effort_of(access, attacks, thorough, max_calls)
    asking = Asking(
        find_home(home),
        data,
        retain,
        None,
        testing,
        effort,
        seed,
        reveal,
        confirm,
        writable_file(save_run, _RUN),
        _for_a_tool(target, unseen, "--unseen"),
    )
    described = Agent() if traces and agent is None else find_agent(agent)
    if traces and (described != Agent(audit_judge=described.audit_judge) or isinstance(before, Agent)):
        raise BadInputError("--traces takes the place of an agent, and --before is then an earlier file of traces.")
    if traces and (attacks or thorough or unseen or access == "weights"):
        raise BadInputError("--traces reads what was recorded, so no attack can be run on it.")
    if base and not unseen:
        raise BadInputError("In an audit, --base serves only the attack lira, with --unseen.")
    earlier = find_agent(before) if before and not traces else None

    def one(each: Targets, asking: Asking) -> Report:
        if behaviour := _behaviour(each):
            if traces:
                raise BadInputError("--traces is for a subject or a tool. A behaviour is audited on an agent.")
            return _run_of(behaviour, described, asking).audit(earlier, is_one_of_many=target is None)
        if traces:
            files = Path(traces), Path(str(before)) if before else None
            if isinstance(each, Tool):
                return trace_audit.of_a_tool(each, *files, asking)
            return trace_audit.of_subjects(_subjects(each), *files, asking, described.audit_judge)
        if not isinstance(each, Tool):
            return SubjectRun(_subjects(each), described, asking).audit(earlier, is_one_of_many=target is None)
        run = ToolRun(each, described, asking)
        return run.audit(earlier, base) if target is not None or asking.data else run.audit_without_probes()

    return _with_junit(audit_every_request(one, asking) if target is None else one(target, asking), results)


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

    results, asking = writable_file(junit, _JUNIT), Asking(find_home(home), data, reveal=reveal)
    limit = None if budget is None else Testing(budget=budget).budget
    return _with_junit(saved_runs.rescore(Path(run), asking, audit_judge, limit), results)


def adapt(old: PathLike | Tools | Agent, new: PathLike | Tools | Agent, *, out: PathLike | None = None) -> ApiMap:
    """Maps one version of an API to the next. What a person has changed in an earlier map at `out` is kept."""
    from unteach.pipeline import adapt_job

    return adapt_job.adapt(old, new, expanded(out) if out else None)


@together
def evolve(
    agent: Agent | PathLike | None = None,
    *,
    data: PathLike,
    out: PathLike,
    map: ApiMap | PathLike | None = None,
    forget_old: bool = False,
    exploring: Exploring | None = None,
    training: Training | None = None,
    seed: int = 0,
    home: PathLike | None = None,
) -> Evolved:
    """Trains the agent's model to recover when its tools change (ToolEVO), into a new folder."""
    if forget_old and not map:
        raise BadInputError("--forget-old needs --map, which says what is old.")
    agent, exploring, at_home = find_agent(agent), exploring or Exploring(), find_home(home)
    folder = new_folder(out, trainable(agent))
    mapped = map if map is None or isinstance(map, ApiMap) else read_map(expanded(map))
    from unteach.pipeline.evolve_job import EvolveJob
    from unteach.pipeline.evolve_tasks import Tasks

    with open_toolbox(agent) as toolbox:
        tasks = Tasks.read(expanded(data), agent, toolbox, mapped, exploring.hints, seed, at_home)
        return EvolveJob(agent, tasks, exploring, training or Training(), forget_old, folder).run(at_home)


@together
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


@together
def train_converter(
    model: Model | PathLike,
    *,
    out: PathLike,
    training: Training | None = None,
    seed: int = 0,
    home: PathLike | None = None,
) -> Tuned:
    """Trains a local conversion model, by DPO, on how the ledger's prompts fared. It goes into a new folder."""
    from unteach.pipeline.prompt_jobs import tune_converter

    start = model if isinstance(model, Model) else Model(name=str(model))
    return tune_converter(start, Path(out), training or Training(), seed, find_home(home))


@together
def play(
    agent: Agent | PathLike | None = None,
    *,
    tasks: Sequence[str] = (),
    episodes: int | None = None,
    explore: bool = False,
    reply_tokens: int = DEFAULT_REPLY_TOKENS,
    seed: int = 0,
    home: PathLike | None = None,
) -> Played:
    """Lets the agent play in its environment and remember it, with the requests in force."""
    from unteach.pipeline import play_job

    named, tokens = [tasks] if isinstance(tasks, str) else list(tasks), Testing(reply_tokens=reply_tokens).reply_tokens
    if episodes is not None and episodes < 1:
        raise BadInputError("Give at least one episode.")
    return play_job.play(find_agent(agent), find_home(home), named, episodes, explore, tokens, seed)


def init(folder: PathLike = ".") -> Found:
    """Looks for stores, MCP configurations and instructions in a folder, and writes an agent file there."""
    from unteach.pipeline import init_job

    return init_job.init(Path(folder))


def _behaviour(target: object) -> Behaviour | None:
    if isinstance(target, Tool) and target.when:
        return target.as_a_behaviour()
    return target if isinstance(target, Behaviour) else None


def _run_of(behaviour: Behaviour, agent: Agent, asking: Asking) -> "BehaviourRun":
    from unteach.pipeline.behaviour_runs import BehaviourRun  # it loads Gymnasium

    return BehaviourRun(behaviour, agent, asking)


def _subjects(target: object) -> list[Subject]:
    subjects: list[Any] = list(target) if isinstance(target, list | tuple) else [target]
    if not subjects or not all(isinstance(subject, Subject) for subject in subjects):
        raise BadInputError('The target must be Tool("name"), Behaviour(...), Subject("name"), or a list of subjects.')
    return subjects


def _record(target: Targets, home: Path, dry_run: bool) -> Report:
    targets = [target] if isinstance(target, Tool) else _subjects(target)
    tools = target.names if isinstance(target, Tool) else ()
    ids = () if dry_run else tuple(request.id for request in record_requests(home, targets))
    plan = Plan(steps=("Record the request in the ledger.",))
    return Report(command="forget", tools=tools, subjects=0 if tools else len(targets), requests=ids, plan=plan)


def _for_a_tool(target: object, path: PathLike | None, option: str) -> PathLike | None:
    if path and not (isinstance(target, Tool) and not target.when):
        raise BadInputError(f"{option} is for a tool.")
    return path


def _with_junit(report: Report, path: Path | None) -> Report:
    if path and report.verdict:
        write_junit(report, path)
    return report
