"""`unteach requests`: the ledger."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

import unteach
from unteach.cli import options
from unteach.cli.asking import confirm, confirm_most, finish
from unteach.cli.output import Output, running

if TYPE_CHECKING:
    from unteach import Request

requests = typer.Typer(no_args_is_help=True)

Id = Annotated[str, Argument(help="The request's id, from `unteach requests list`.", metavar="ID")]


@requests.command("list")
def list_requests(reveal: options.Reveal = False, home: options.Home = None, as_json: options.Json = False) -> None:
    """List the requests, each with the verdict of its latest forget or replay and the decisions since."""
    with running(as_json) as output:
        from unteach.ledger.review import open_review
        from unteach.report.terminal import show_requests

        with open_review(unteach.Ledger(home).home) as state:
            statuses = state.statuses()
        verdicts = {name: {"verdict": each.verdict, "hidden": each.hidden} for name, each in statuses.items()}
        no_run = {"verdict": None, "hidden": ()}
        rows = [_values(request, reveal) | verdicts.get(name, no_run) for name, request in state.requests.items()]
        output.result({"requests": rows}, lambda console: show_requests(console, rows))


@requests.command()
def show(
    request_id: Id, reveal: options.Reveal = False, home: options.Home = None, as_json: options.Json = False
) -> None:
    """Show a request and its receipts."""
    with running(as_json) as output:
        from unteach.report.terminal import show_request

        ledger = unteach.Ledger(home)
        request, receipts = _values(ledger.request(request_id), reveal), ledger.receipts(request_id)
        listed = [each.model_dump(mode="json") | {"why": each.why if reveal else None} for each in receipts]
        values = request | {"receipts": listed}
        output.result(values, lambda console: show_request(console, request, receipts, reveal))


@requests.command()
def verify(home: options.Home = None, as_json: options.Json = False) -> None:
    """Check that nothing in the ledger was changed, removed or put in afterwards."""
    with running(as_json) as output:
        problems = unteach.Ledger(home).verify()
        said = " ".join(["The ledger was tampered with.", *problems]) if problems else "The ledger is whole."
        _say(output, {"whole": not problems, "problems": problems}, said)
    raise typer.Exit(1 if problems else 0)


@requests.command()
def replay(
    orphans: options.Orphans = None,
    reveal: options.Reveal = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    allow_most: options.AllowMost = False,
    agent: options.AgentFile = None,
    memory: options.Stores = None,
    embedder: options.EmbedderName = None,
    home: options.Home = None,
    as_json: options.Json = False,
) -> None:
    """Erase every subject in force again, as is needed after a restore from backup."""
    with running(as_json) as output:
        report = unteach.replay(
            options.agent_from(agent, None, stores=memory, embedder=embedder),
            orphans=orphans,
            reveal=reveal,
            home=home,
            dry_run=dry_run,
            confirm=lambda plan: confirm(plan, output, yes),
            allow_most=allow_most or (lambda _: confirm_most(yes)),
        )
        finish(report, output)


@requests.command()
def revoke(request_id: Id, home: options.Home = None, as_json: options.Json = False) -> None:
    """Take a request out of force. What was erased stays erased."""
    with running(as_json) as output:
        request = unteach.Ledger(home).revoke(request_id)
        _say(output, _values(request, False), f"{request.id} is revoked. What was erased stays erased.")


@requests.command()
def shred(request_id: Id, home: options.Home = None, as_json: options.Json = False) -> None:
    """Destroy a request's kept probes, its revealing reports and, once it is revoked, its identifiers."""
    with running(as_json) as output:
        request = unteach.Ledger(home).shred(request_id)
        rest = "So are its identifiers." if request.shredded else "Its identifiers are needed until it is revoked."
        _say(
            output,
            _values(request, False),
            f"The kept probes and revealing reports of {request.id} are destroyed. {rest}",
        )


def _values(request: "Request", reveal: bool) -> dict[str, Any]:
    from unteach.ledger.requests import values_of

    is_shown = request.target is not None and (reveal or request.kind == "tool")
    prompt = {"prompt": request.kept.prompt} if is_shown and request.kept.prompt else {}
    return request.model_dump(mode="json") | {"target": values_of(request.target) if is_shown else None} | prompt


def _say(output: Output, values: dict[str, Any], text: str) -> None:
    from unteach.report.terminal import say

    output.result(values, lambda console: say(console, text))
