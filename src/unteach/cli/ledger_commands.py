"""The commands on what the ledger keeps: `requests`, `review` and `prompts`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

import unteach
from unteach.cli.options import TRAINING, AgentFlags, Yes, agent_flags, command, helper_flags, keywords
from unteach.cli.output import CommandOutput
from unteach.core import progress
from unteach.core.settings import Home, Option, Seed, Training
from unteach.core.work import find_home
from unteach.ledger.requests import read_in_force
from unteach.ledger.review import open_review
from unteach.pipeline.options import ForgetArguments, Reveal
from unteach.policy.prompts import compose
from unteach.report import terminal

if TYPE_CHECKING:
    from unteach import Request

requests = typer.Typer(no_args_is_help=True)
review = typer.Typer(no_args_is_help=True)
prompts = typer.Typer(no_args_is_help=True)

_RequestId = Annotated[str, Argument(help="The request's id, from `unteach requests list`.", metavar="ID")]
_ItemIds = Annotated[list[str], Argument(help="The open items' ids, from `unteach review list`.", metavar="ID...")]


@requests.command("list")
@command()
def list_requests(output: CommandOutput, reveal: Reveal = False, home: Home = None) -> None:
    """List the requests, each with its verdict after the latest forget, replay or review."""
    with open_review(find_home(home)) as state:
        statuses = state.statuses()
    verdicts = {name: {"verdict": each.verdict, "hidden": each.hidden} for name, each in statuses.items()}
    no_run = {"verdict": None, "hidden": ()}
    rows = [_values(request, reveal) | verdicts.get(name, no_run) for name, request in state.requests.items()]
    output.result({"requests": rows}, lambda console: terminal.show_requests(console, rows))


@requests.command()
@command()
def show(output: CommandOutput, request_id: _RequestId, reveal: Reveal = False, home: Home = None) -> None:
    """Show a request and its receipts."""
    ledger = unteach.Ledger(home)
    request, receipts = _values(ledger.request(request_id), reveal), ledger.receipts(request_id)
    listed = [each.model_dump(mode="json") | {"why": each.why if reveal else None} for each in receipts]
    values = request | {"receipts": listed}
    output.result(values, lambda console: terminal.show_request(console, request, receipts, reveal))


@requests.command()
@command()
def verify(output: CommandOutput, home: Home = None) -> None:
    """Check that no entry in the ledger was changed, removed or inserted afterwards."""
    problems = unteach.Ledger(home).verify()
    message = " ".join(["The ledger was tampered with.", *problems]) if problems else "The ledger is intact."
    output.text({"whole": not problems, "problems": problems}, message)
    raise typer.Exit(1 if problems else 0)


@requests.command()
@command(
    agent=agent_flags("agent", "memory", "embedder"),
    options=keywords(ForgetArguments, "orphans", "reveal", "dry_run", "allow_most", "home"),
)
def replay(output: CommandOutput, agent: AgentFlags, options: dict[str, Any], yes: Yes = False) -> None:
    """Erase every subject in force again. Run this after restoring a store from a backup."""
    options["allow_most"] = options["allow_most"] or output.confirm_most(yes)
    output.finish(unteach.replay(agent.describe(), confirm=output.confirm(yes), **options))


@requests.command()
@command()
def revoke(output: CommandOutput, request_id: _RequestId, home: Home = None) -> None:
    """Stop enforcing a request. What was erased stays erased."""
    request = unteach.Ledger(home).revoke(request_id)
    output.text(_values(request, False), f"Request {request.id} is revoked. What was erased stays erased.")


@requests.command()
@command()
def shred(output: CommandOutput, request_id: _RequestId, home: Home = None) -> None:
    """Destroy a request's kept probes, its reports made with --reveal and, once it is revoked, its identifiers."""
    request = unteach.Ledger(home).shred(request_id)
    fate = "were destroyed too" if request.shredded else "are kept to enforce it; to destroy them, revoke it first"
    message = (
        f"Destroyed the stored audit questions and --reveal reports of request {request.id}. Its identifiers {fate}."
    )
    output.text(_values(request, False), message)


def _values(request: "Request", reveal: bool) -> dict[str, Any]:
    is_shown = request.target is not None and (reveal or request.kind == "tool")
    prompt = {"prompt": request.kept.prompt} if is_shown and request.kept.prompt else {}
    return request.model_dump(mode="json") | {"target": request.target.stored_values() if is_shown else None} | prompt


@review.command("list")
@command(helpers=agent_flags(*helper_flags("judge")))
def list_items(
    output: CommandOutput, helpers: AgentFlags, reveal: Reveal = False, yes: Yes = False, home: Home = None
) -> None:
    """List the open items of the requests in force. With --judge, those most likely about the subject come first."""
    items = unteach.Review(home).items(reveal=reveal, judge=helpers.helper("judge"), confirm=output.confirm(yes))
    values = {"open_items": [item.model_dump(mode="json") for item in items]}
    output.result(values, lambda console: terminal.show_review(console, items))


@review.command()
@command(agent=agent_flags("agent", "memory"), options=keywords(ForgetArguments, "reveal", "dry_run", "allow_most"))
def erase(
    output: CommandOutput,
    ids: _ItemIds,
    agent: AgentFlags,
    options: dict[str, Any],
    yes: Yes = False,
    home: Home = None,
) -> None:
    """Erase open items from their stores. --agent or --memory is needed only for a store that has a password."""
    options["allow_most"] = options["allow_most"] or output.confirm_most(yes)
    output.finish(unteach.Review(home).erase(ids, agent.describe_if_given(), confirm=output.confirm(yes), **options))


@review.command()
@command()
def keep(
    output: CommandOutput,
    ids: _ItemIds,
    why: Annotated[str, Option("Why the data may stay. The reason is stored, encrypted, in the ledger.")],
    home: Home = None,
) -> None:
    """Record that open items may stay as they are."""
    output.finish(unteach.Review(home).keep(ids, why=why))


@prompts.command()
@command()
def export(output: CommandOutput, home: Home = None) -> None:
    """Print the prompts in force, as the guard adds them to the instructions. They may name the targets."""
    text, left_out = compose(read_in_force(find_home(home))[0])
    if not text and not left_out:
        progress.stage("No request in force has a prompt.")
    if left_out:
        progress.stage(f"The prompts of these requests are left out, being over the size limit: {', '.join(left_out)}")
    output.text({"prompts": text, "left_out": left_out}, text)


@prompts.command()
@command(runs_model=True, hardware=agent_flags("device", "precision"), training=TRAINING)
def train(
    output: CommandOutput,
    hardware: AgentFlags,
    training: Training,
    model: Annotated[str, Option("The conversion model to start from: a hub name or a folder.")],
    out: Annotated[Path, Option("A new folder for the trained model. Later, give it as --converter.")],
    seed: Seed = 0,
    home: Home = None,
) -> None:
    """Train a local conversion model, by DPO, on which prompts worked and which did not."""
    tuned = unteach.train_converter(hardware.local_model(model), out=out, training=training, seed=seed, home=home)
    message = f"Trained on {tuned.preferences} preference pairs. {tuned.history.summary()}\nModel: {tuned.out}"
    output.text(tuned.model_dump(mode="json"), message)
