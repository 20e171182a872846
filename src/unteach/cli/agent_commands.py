"""The commands that set up or train an agent: `init`, `teach`, `play`, `adapt` and `evolve`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

import unteach
from unteach.cli.options import LOCAL_MODEL, TRAINING, AgentFlags, agent_flags, command, flags, keywords
from unteach.cli.output import CommandOutput
from unteach.core.settings import Exploring, Option, Training
from unteach.pipeline.options import AuditArguments
from unteach.report import terminal

_MAP = Path("api-map.json")
_SOURCE = "A file of tools or OpenAPI, an agent file, an MCP server's URL, or 'stdio:COMMAND'."

_SEED_AND_HOME = keywords(AuditArguments, "seed", "home")
_Out = Annotated[Path, Option("A new folder for the trained model.")]


@command()
def init(output: CommandOutput, folder: Annotated[Path, Argument(help="The agent's folder.")] = Path()) -> None:
    output.record(unteach.init(folder), terminal.show_found)


@command(runs_model=True, agent=agent_flags(*LOCAL_MODEL), training=TRAINING, options=_SEED_AND_HOME)
def teach(
    output: CommandOutput,
    agent: AgentFlags,
    options: dict[str, Any],
    training: Training,
    data: Annotated[Path, Option("The training data: chat JSON Lines, a question and answer table, or plain text.")],
    out: _Out,
) -> None:
    taught = unteach.teach(agent.describe(), data=data, out=out, training=training, **options)
    output.record(taught, terminal.show_taught)


@command(
    runs_model=True,
    agent=agent_flags("agent", "unsafe_exec"),
    options=keywords(AuditArguments, "reply_tokens", "seed", "home"),
)
def play(
    output: CommandOutput,
    agent: AgentFlags,
    options: dict[str, Any],
    task: Annotated[Sequence[str], Option("The id, place or category of a task to run; by default all.")] = (),
    episodes: Annotated[int | None, Option("How many episodes to run; by default one per task.", min=1)] = None,
    explore: Annotated[bool, Option("Have an agent with no model try actions that it has not tried.")] = False,
) -> None:
    from unteach.report.tables import show_played

    played = unteach.play(agent.describe(), tasks=task, episodes=episodes, explore=explore, **options)
    output.record(played, show_played)


@command()
def adapt(
    output: CommandOutput,
    old: Annotated[str, Argument(help=f"The version that callers know. {_SOURCE}")],
    new: Annotated[str, Argument(help="The new version of the API, which replaces the old one.")],
    out: Annotated[
        Path | None, Option(f"Where to write the API map, as JSON or YAML; by default {_MAP}. Your edits are kept.")
    ] = None,
    check: Annotated[bool, Option("Exit with 1 on a breaking API change; write no map without --out.")] = False,
) -> None:
    from unteach.report.terminal import show_map

    path = out or (None if check else _MAP)
    mapped = unteach.adapt(old, new, out=path)
    output.result(mapped.summary(), lambda console: show_map(console, mapped, path))
    raise typer.Exit(1 if check and mapped.breaking else 0)


@command(
    runs_model=True,
    agent=agent_flags(*LOCAL_MODEL),
    exploring=flags(Exploring),
    training=TRAINING,
    options=_SEED_AND_HOME,
)
def evolve(
    output: CommandOutput,
    agent: AgentFlags,
    options: dict[str, Any],
    exploring: Exploring,
    training: Training,
    data: Annotated[Path, Option("Conversations that call the old tools, or questions with answers.")],
    out: _Out,
    map: Annotated[Path | None, Option("A map of a real API change to train on, besides generated changes.")] = None,
    forget_old: Annotated[bool, Option("Afterwards, unlearn the tool names that --map replaces.")] = False,
) -> None:
    evolved = unteach.evolve(
        agent.describe(),
        data=data,
        out=out,
        map=map,
        forget_old=forget_old,
        exploring=exploring,
        training=training,
        **options,
    )
    output.record(evolved, terminal.show_evolved)
