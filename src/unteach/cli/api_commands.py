"""`unteach adapt` and `unteach evolve`: for when an API changes."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import unteach
from unteach.cli import options
from unteach.cli.output import running, running_together
from unteach.cli.training import NONE_GIVEN, TrainingOptions, trains
from unteach.core.settings import Exploring

_SEARCH = Exploring()
_MAP = Path("api-map.json")
_SOURCE = "A file of tools or OpenAPI, an agent file, an MCP server's URL, or 'stdio:COMMAND'."


def adapt(
    old: Annotated[str, Argument(help=f"The version that callers know. {_SOURCE}")],
    new: Annotated[str, Argument(help="The version that replaces it.")],
    out: Annotated[Path | None, Option(help=f"The map, as JSON or YAML; by default {_MAP}. Edits are kept.")] = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 on a breaking change, and write a map only with --out.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    with running(as_json) as output:
        from unteach.report.api_map import show_map

        path = out or (None if check else _MAP)
        mapped = unteach.adapt(old, new, out=path)
        output.result(mapped.summary(), lambda console: show_map(console, mapped, path))
    raise typer.Exit(int(check and mapped.breaking))


@trains
def evolve(
    data: Annotated[Path, Option(help="Conversations that call the old tools, or questions with answers.")],
    out: Annotated[Path, Option(help="A new folder for the model.")],
    api_map: Annotated[Path | None, Option("--map", help="A real change to practise, beside generated ones.")] = None,
    forget_old: Annotated[bool, Option("--forget-old", help="Then unlearn the names that --map replaces.")] = False,
    hints: Annotated[bool, Option(help="Whether an old call is told the new signature.")] = True,
    trees: options.Trees = _SEARCH.trees,
    iterations: options.Iterations = _SEARCH.iterations,
    warm_start: options.WarmStart = _SEARCH.warm_start,
    samples: options.Samples = _SEARCH.samples,
    depth: Annotated[int, Option(help="The most turns.", rich_help_panel=options.SEARCH)] = _SEARCH.depth,
    temperature: options.Temperature = _SEARCH.temperature,
    reply_tokens: options.ReplyTokens = _SEARCH.reply_tokens,
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    tools: options.Schemas = None,
    device: options.Device = None,
    precision: options.Precision = None,
    training: TrainingOptions = NONE_GIVEN,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    with running_together(as_json) as output:
        from unteach.report.terminal import show_evolved

        evolved = unteach.evolve(
            options.agent_from(agent, model, device=device, precision=precision, schemas=tools),
            data=data,
            out=out,
            map=api_map,
            forget_old=forget_old,
            exploring=Exploring(
                trees=trees,
                iterations=iterations,
                samples=samples,
                depth=depth,
                temperature=temperature,
                reply_tokens=reply_tokens,
                warm_start=warm_start,
                hints=hints,
            ),
            training=training.chosen(),
            seed=seed,
            home=home,
        )
        output.result(evolved.model_dump(mode="json"), lambda console: show_evolved(console, evolved))
