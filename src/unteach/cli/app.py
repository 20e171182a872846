"""The `unteach` command. It loads a subcommand only when that is asked for, so that it starts quickly."""

import importlib
import io
import sys
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup

from unteach.core.version import VERSION

_TARGET, _AGENT, _LEDGER = (f"unteach.cli.{name}_commands" for name in ("target", "agent", "ledger"))
_COMMANDS = {
    "demo": ("unteach.cli.demo", "Make a small real model forget a customer, and then a tool, and audit each result."),
    "init": (_AGENT, "Look for stores and MCP configurations in a folder, and write unteach.toml."),
    "scan": (_TARGET, "Find where an agent holds a person, a tool or a behaviour. Changes nothing."),
    "forget": (_TARGET, "Make an agent forget a person, a tool or a behaviour, and show the evidence."),
    "audit": (
        _TARGET,
        "Test whether an agent has forgotten a person, tool or behaviour; by default, all those in the ledger.",
    ),
    "requests": (_LEDGER, "List, verify, replay or revoke the requests to forget that the ledger records."),
    "review": (_LEDGER, "List what an erasure left for a person to decide, and erase or keep it."),
    "guard": ("unteach.cli.guard_commands", "Run a proxy that keeps forgotten data and tools from a running agent."),
    "prompts": (_LEDGER, "Export the prompts that enforce the requests, or train the model that writes them."),
    "adapt": (_AGENT, "Compare two versions of an API, and write a map from the old tools to the new."),
    "evolve": (_AGENT, "Train a model to recover when its tools change. Run it again to resume."),
    "teach": (_AGENT, "Fine-tune a model on conversations or facts."),
    "play": (_AGENT, "Run episodes in the agent's environment, under the requests in force, and store them."),
    "bench": ("unteach_bench.command", "Reproduce an experiment from an unlearning paper. Run it again to resume."),
}
"""Each command's module, which defines it under its name, and its line of help."""


class _LazyGroup(TyperGroup):
    """Lists every command, but imports only the one that is run."""

    def __init__(self, **settings: Any) -> None:
        settings["commands"] = {name: TyperCommand(name, help=about) for name, (_, about) in _COMMANDS.items()}
        super().__init__(**settings)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in _COMMANDS:
            self.commands[name] = _load(name, *_COMMANDS[name])
        return super().resolve_command(ctx, args)


def _load(name: str, module_name: str, about: str) -> Any:
    holder, module = typer.Typer(), importlib.import_module(module_name)
    if module_name == _TARGET:
        holder.add_typer(module.by_target(name), name=name, help=f"{about} For many subjects, give --from FILE.")
    elif isinstance(command := getattr(module, name), typer.Typer):
        holder.add_typer(command, name=name, help=about)
    else:
        holder.command(name, help=about)(command)
    return typer.main.get_group(holder).commands[name]


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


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
