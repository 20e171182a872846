"""Describing an agent, teaching it, and moving it to a new API."""

from collections.abc import Sequence
from pathlib import Path

from unteach.agent.description import Agent, Tools
from unteach.agent.file import find_agent
from unteach.agent.sources import open_toolbox
from unteach.core.api_map import ApiMap
from unteach.core.errors import BadInputError
from unteach.core.paths import expanded
from unteach.core.settings import DEFAULT_REPLY_TOKENS, AuditLimits, Exploring, Training
from unteach.core.work import find_home
from unteach.data.api_files import read_map
from unteach.models.protocol import Model
from unteach.models.ranks.launch import leader_only
from unteach.pipeline.models import new_folder, trainable
from unteach.pipeline.options import PathLike, as_list, check_target
from unteach.pipeline.tool_examples import ToolExamples
from unteach.report.result import Evolved, Found, Played, Taught, Tuned


def init(folder: PathLike = ".") -> Found:
    """Looks for stores, MCP configurations and instructions in a folder, and writes an agent file there."""
    from unteach.jobs import init

    return init.init(Path(folder))


@leader_only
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
    agent, training = find_agent(agent), _checked(training, "teach")
    folder = new_folder(out, trainable(agent))
    with open_toolbox(agent) as toolbox:
        examples = ToolExamples(agent.read_instructions(), toolbox.tools)
    examples.data = examples.read(Path(data))
    from unteach.jobs import teach

    return teach.teach(agent, examples, folder, training, seed, find_home(home))


@leader_only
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
    """Runs episodes in the agent's environment, under the requests in force, and stores them in its memory."""
    from unteach.jobs import play

    tokens = AuditLimits(reply_tokens=reply_tokens).reply_tokens
    if episodes is not None and episodes < 1:
        raise BadInputError("--episodes must be at least 1.")
    return play.play(find_agent(agent), find_home(home), as_list(tasks), episodes, explore, tokens, seed)


@leader_only
def train_converter(
    model: Model | PathLike,
    *,
    out: PathLike,
    training: Training | None = None,
    seed: int = 0,
    home: PathLike | None = None,
) -> Tuned:
    """Trains a local conversion model, by DPO, on which of the ledger's prompts worked, into a new folder."""
    from unteach.jobs.prompts import tune_converter

    start = model if isinstance(model, Model) else Model(name=str(model))
    return tune_converter(start, Path(out), _checked(training, "prompts train"), seed, find_home(home))


def adapt(old: PathLike | Tools | Agent, new: PathLike | Tools | Agent, *, out: PathLike | None = None) -> ApiMap:
    """Maps one version of an API to the next. Manual edits to an earlier map at `out` are kept."""
    from unteach.jobs import adapt

    return adapt.adapt(old, new, expanded(out) if out else None)


@leader_only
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
        raise BadInputError("--forget-old needs --map, which says which tool names are the old ones.")
    training = _checked(training, "evolve")
    agent, exploring, home = find_agent(agent), exploring or Exploring(), find_home(home)
    folder = new_folder(out, trainable(agent))
    mapped = map if map is None or isinstance(map, ApiMap) else read_map(expanded(map))
    from unteach.jobs.evolve import EvolveJob, EvolveTasks

    with open_toolbox(agent) as toolbox:
        tasks = EvolveTasks.read(expanded(data), agent, toolbox, mapped, exploring.hints, seed, home)
        return EvolveJob(agent, tasks, exploring, training, forget_old, folder).run(home)


def _checked(training: Training | None, command: str) -> Training:
    """These commands train as for a tool: they have no stage 2."""
    training = training or Training()
    check_target(training, "tool", f"`{command}`")
    return training
