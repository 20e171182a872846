"""`init` and `teach`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import unteach
from unteach.cli import options
from unteach.cli.output import running, running_together
from unteach.cli.training import NONE_GIVEN, TrainingOptions, trains


def init(folder: Annotated[Path, Argument(help="The agent's folder.")] = Path(), as_json: options.Json = False) -> None:
    with running(as_json) as output:
        from unteach.report.terminal import show_found

        found = unteach.init(folder)
        output.result(found.model_dump(mode="json"), lambda console: show_found(console, found))


@trains
def teach(
    data: Annotated[Path, Option(help="Chat JSON Lines, a question and answer table, or plain text.")],
    out: Annotated[Path, Option(help="A new folder for the model.")],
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
        from unteach.report.terminal import show_taught

        chosen = training.chosen()
        described = options.agent_from(agent, model, device=device, precision=precision, schemas=tools)
        taught = unteach.teach(described, data=data, out=out, training=chosen, seed=seed, home=home)
        output.result(taught.model_dump(mode="json"), lambda console: show_taught(console, taught))
