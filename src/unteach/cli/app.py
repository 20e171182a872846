"""The `unteach` command. It loads a subcommand only when that is asked for, so that it starts quickly."""

import io
import sys
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup

from unteach.core.version import VERSION

_ABOUT = {
    "demo": "Make a small real model forget a customer, and then a tool, and audit each result.",
    "init": "Look for stores and MCP configurations in a folder, and write unteach.toml.",
    "scan": "Find where a target lives. Changes nothing.",
    "forget": "Make an agent forget a target, and show the evidence.",
    "audit": "Test whether an agent still shows a target; with none, every request in force.",
    "requests": "The ledger of requests and receipts.",
    "review": "List what an erasure left open, and erase or keep it.",
    "guard": "Keep the requests in force at run time, as a proxy.",
    "prompts": "The prompts that are kept with the requests.",
    "adapt": "Map one version of an API to the next.",
    "evolve": "Train a model to recover when its tools change. Run it again to resume.",
    "teach": "Fine-tune a model on conversations or facts.",
    "play": "Let the agent play in its environment and remember it, with the requests in force.",
    "bench": "Run a paper's experiment. Run it again to resume.",
}


class _Unloaded(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        listed = {name: TyperCommand(name, help=about) for name, about in _ABOUT.items()}
        settings["commands"] = listed
        super().__init__(**settings)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in _ABOUT:
            from unteach.cli.commands import built

            self.commands[name] = built(name, _ABOUT[name])
        return super().resolve_command(ctx, args)


app = typer.Typer(cls=_Unloaded, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"unteach {VERSION}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Make an LLM agent forget a person, a tool or a behaviour, and show the evidence."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must not crash a terminal that cannot show it
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="unteach")
