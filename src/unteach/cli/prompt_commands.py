"""`unteach prompts`: the prompts that the ledger keeps."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Option

import unteach
from unteach.cli import options
from unteach.cli.output import running, running_together
from unteach.cli.training import NONE_GIVEN, TrainingOptions, trains
from unteach.core import progress

prompts = typer.Typer(no_args_is_help=True)


@prompts.command()
def export(home: options.Home = None, as_json: options.Json = False) -> None:
    """Print the prompts in force, as the guard adds them to the instructions. They may name the targets."""
    with running(as_json) as output:
        from unteach.core.work import find_home
        from unteach.ledger.requests import read_in_force
        from unteach.policy.prompts import compose
        from unteach.report.terminal import say

        text, left_out = compose(read_in_force(find_home(home))[0])
        if not text and not left_out:
            progress.stage("No request in force has a prompt.")
        if left_out:
            progress.stage(f"Left out, past the budget: {', '.join(left_out)}")
        output.result({"prompts": text, "left_out": left_out}, lambda console: say(console, text))


@prompts.command()
@trains
def train(
    model: Annotated[str, Option(help="The conversion model to start from: a hub name or a folder.")],
    out: Annotated[Path, Option(help="A new folder for the model. Give it as --converter.")],
    device: options.Device = None,
    precision: options.Precision = None,
    training: TrainingOptions = NONE_GIVEN,
    seed: options.Seed = 0,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Train a local conversion model, by DPO, on which prompts worked and which did not."""
    with running_together(as_json) as output:
        from unteach.report.terminal import say

        chosen = training.chosen()
        start = unteach.Model(name=model, device=cast(Any, device or "auto"), precision=precision or "auto")
        tuned = unteach.train_converter(start, out=out, training=chosen, seed=seed, home=home)
        said = f"Trained on {tuned.preferences} preferences. {tuned.history.summary()}\nModel: {tuned.out}"
        output.result(tuned.model_dump(mode="json"), lambda console: say(console, said))
