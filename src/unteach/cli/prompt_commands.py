"""`unteach prompts`: the prompts that the ledger keeps."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Option

import unteach
from unteach.cli import options
from unteach.cli.output import running
from unteach.cli.tool_commands import DEFAULTS
from unteach.core import progress
from unteach.core.settings import Training

prompts = typer.Typer(help="The prompts that are kept with the requests.", no_args_is_help=True)


@prompts.command()
def export(home: options.Home = None, as_json: options.Json = False) -> None:
    """Print the prompts in force, as the guard adds them to the instructions. They may name the targets."""
    with running(as_json) as output:
        from unteach.ledger.requests import read_in_force
        from unteach.policy.prompts import compose
        from unteach.report.terminal import say
        from unteach.storage.work import find_home

        text, left_out = compose(read_in_force(find_home(home))[0])
        if not text and not left_out:
            progress.stage("No request in force has a prompt.")
        if left_out:
            progress.stage(f"Left out, past the budget: {', '.join(left_out)}")
        output.result({"prompts": text, "left_out": left_out}, lambda console: say(console, text))


@prompts.command()
def train(
    model: Annotated[str, Option(help="The conversion model to start from: a hub name or a folder.")],
    out: Annotated[Path, Option(help="A new folder for the model. Give it as --converter.")],
    device: options.Device = None,
    full: options.Full = False,
    layers: options.Layers = None,
    rank: options.Rank = DEFAULTS.rank,
    learning_rate: options.LearningRate = None,
    batch_size: options.BatchSize = DEFAULTS.batch_size,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Train a local conversion model, by DPO, on which prompts worked and which did not."""
    with running(as_json) as output:
        from unteach.report.terminal import say

        training = Training(
            full=full, layers=layers, rank=rank, learning_rate=learning_rate, batch_size=batch_size, max_steps=max_steps
        )
        start = unteach.Model(name=model, device=cast(Any, device or "auto"))
        tuned = unteach.train_converter(start, out=out, training=training, seed=seed, home=home)
        said = f"Trained on {tuned.preferences} preferences. {tuned.history.summary()}\nModel: {tuned.out}"
        output.result(tuned.model_dump(mode="json"), lambda console: say(console, said))
