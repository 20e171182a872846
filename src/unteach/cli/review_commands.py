"""`unteach review`: the open items."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import unteach
from unteach.cli import options
from unteach.cli.asking import confirm, confirm_most, finish
from unteach.cli.output import running

review = typer.Typer(no_args_is_help=True)

Ids = Annotated[list[str], Argument(help="The items' ids, from `unteach review list`.", metavar="ID...")]


@review.command("list")
def list_items(
    reveal: options.Reveal = False,
    judge: Annotated[
        str | None, Option(help="A model that sorts them by how likely they are to be about the subject.")
    ] = None,
    judge_url: options.JudgeUrl = None,
    judge_key_env: options.JudgeKey = None,
    yes: options.Yes = False,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """List the open items of the requests in force."""
    with running(as_json) as output:
        from unteach.report.terminal import show_review

        model = options.helper_from("judge", judge, judge_url, judge_key_env).get("judge")
        items = unteach.Review(home).items(reveal=reveal, judge=model, confirm=lambda plan: confirm(plan, output, yes))
        values = {"open_items": [item.model_dump(mode="json") for item in items]}
        output.result(values, lambda console: show_review(console, items))


@review.command()
def erase(
    ids: Ids,
    reveal: options.Reveal = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    allow_most: options.AllowMost = False,
    agent: Annotated[Path | None, Option(help="An agent file, for a store that needs a password.")] = None,
    memory: Annotated[list[str] | None, Option(help="Such a store, by its URL.")] = None,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Erase open items from their stores."""
    with running(as_json) as output:
        report = unteach.Review(home).erase(
            ids,
            options.agent_from(agent, None, stores=memory) if agent or memory else None,
            dry_run=dry_run,
            reveal=reveal,
            confirm=lambda plan: confirm(plan, output, yes),
            allow_most=allow_most or (lambda _: confirm_most(yes)),
        )
        finish(report, output)


@review.command()
def keep(
    ids: Ids,
    why: Annotated[str, Option(help="The reason, for the receipt, where it is encrypted.")],
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Record that open items may stay as they are."""
    with running(as_json) as output:
        finish(unteach.Review(home).keep(ids, why=why), output)
