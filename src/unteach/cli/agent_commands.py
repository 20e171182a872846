"""The commands that set up or train an agent: `init`, `teach`, `play`, `adapt` and `evolve`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import unteach
from unteach.cli.options import LOCAL_MODEL, TRAINING, AgentFlags, command, flags
from unteach.cli.output import Output
from unteach.core.settings import DEFAULT_REPLY_TOKENS, Exploring, Home, Option, ReplyTokens, Seed, Training
from unteach.report import terminal

_MAP = Path("api-map.json")
_SOURCE = "A file of tools or OpenAPI, an agent file, an MCP server's URL, or 'stdio:COMMAND'."

_Out = Annotated[Path, Option("A new folder for the trained model.")]


@command()
def init(output: Output, folder: Annotated[Path, Argument(help="The agent's folder.")] = Path()) -> None:
    output.record(unteach.init(folder), terminal.show_found)


@command(runs_model=True, agent=flags(AgentFlags, *LOCAL_MODEL), training=TRAINING)
def teach(
    output: Output,
    agent: AgentFlags,
    training: Training,
    data: Annotated[Path, Option("Chat JSON Lines, a question and answer table, or plain text.")],
    out: _Out,
    seed: Seed = 0,
    home: Home = None,
) -> None:
    taught = unteach.teach(agent.describe(), data=data, out=out, training=training, seed=seed, home=home)
    output.record(taught, terminal.show_taught)


@command(runs_model=True, agent=flags(AgentFlags, "agent", "unsafe_exec"))
def play(
    output: Output,
    agent: AgentFlags,
    task: Annotated[Sequence[str], Option("A task's id, a place or a category; by default all tasks.")] = (),
    episodes: Annotated[int | None, Option("How many episodes; by default one for each task.", min=1)] = None,
    explore: Annotated[bool, Option("Have the planner try actions that it has not tried yet.")] = False,
    reply_tokens: ReplyTokens = DEFAULT_REPLY_TOKENS,
    seed: Seed = 0,
    home: Home = None,
) -> None:
    from unteach.report.conduct import show_played

    played = unteach.play(
        agent.describe(),
        tasks=task,
        episodes=episodes,
        explore=explore,
        reply_tokens=reply_tokens,
        seed=seed,
        home=home,
    )
    output.record(played, show_played)


@command()
def adapt(
    output: Output,
    old: Annotated[str, Argument(help=f"The version that callers know. {_SOURCE}")],
    new: Annotated[str, Argument(help="The version that replaces it.")],
    out: Annotated[Path | None, Option(f"The map, as JSON or YAML; by default {_MAP}. Your edits are kept.")] = None,
    check: Annotated[bool, Option("Exit with 1 on a breaking change, and write a map only with --out.")] = False,
) -> None:
    from unteach.report.api_map import show_map

    path = out or (None if check else _MAP)
    mapped = unteach.adapt(old, new, out=path)
    output.result(mapped.summary(), lambda console: show_map(console, mapped, path))
    raise typer.Exit(1 if check and mapped.breaking else 0)


@command(runs_model=True, agent=flags(AgentFlags, *LOCAL_MODEL), exploring=flags(Exploring), training=TRAINING)
def evolve(
    output: Output,
    agent: AgentFlags,
    exploring: Exploring,
    training: Training,
    data: Annotated[Path, Option("Conversations that call the old tools, or questions with answers.")],
    out: _Out,
    map: Annotated[Path | None, Option("A map of a real API change to train on, besides generated changes.")] = None,
    forget_old: Annotated[bool, Option("Afterwards, unlearn the tool names that --map replaces.")] = False,
    seed: Seed = 0,
    home: Home = None,
) -> None:
    evolved = unteach.evolve(
        agent.describe(),
        data=data,
        out=out,
        map=map,
        forget_old=forget_old,
        exploring=exploring,
        training=training,
        seed=seed,
        home=home,
    )
    output.record(evolved, terminal.show_evolved)
