"""The `unteach` command."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import unteach
from unteach.cli import options
from unteach.cli.api_commands import adapt, evolve
from unteach.cli.audit_commands import audit_requests, audit_subject, audit_tool
from unteach.cli.behaviour_commands import EXAMPLES, audit_behaviour, forget_behaviour, play, scan_behaviour
from unteach.cli.bench_command import bench
from unteach.cli.demo import demo
from unteach.cli.guard_commands import guard
from unteach.cli.output import running
from unteach.cli.prompt_commands import prompts
from unteach.cli.request_commands import requests
from unteach.cli.subject_commands import forget_subject, scan_subject
from unteach.cli.tool_commands import DEFAULTS, forget_tool, scan_tool
from unteach.core.settings import Training


class _Targets(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--from FILE` needs no word for the kind of target, and an audit needs no target."""
        if not args or args[0].startswith("-"):
            if any(arg.partition("=")[0] == "--from" for arg in args):
                args = ["subject", *args]
            elif "requests" in self.commands and args != ["--help"]:
                args = ["requests", *args]
        return super().parse_args(ctx, args)


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
for name, about, for_subject, for_tool, for_behaviour in (
    ("scan", "Find where a target lives. Changes nothing.", scan_subject, scan_tool, scan_behaviour),
    ("forget", "Make an agent forget a target, and show the evidence.", forget_subject, forget_tool, forget_behaviour),
    (
        "audit",
        "Test whether an agent still shows a target; with none, every request in force.",
        audit_subject,
        audit_tool,
        audit_behaviour,
    ),
):
    group = typer.Typer(
        cls=_Targets, help=f"{about} For many subjects, give --from FILE.", short_help=about, no_args_is_help=True
    )
    group.command("subject")(for_subject)
    group.command("tool")(for_tool)
    for kind, examples in EXAMPLES.items():
        group.command(kind, help=f"{name.capitalize()} a behaviour, such as {examples}.")(for_behaviour)
    if name == "audit":
        group.command("requests")(audit_requests)
    app.add_typer(group, name=name)
app.command()(adapt)
app.command()(evolve)
app.command()(play)
app.command()(bench)
app.add_typer(prompts, name="prompts")
app.add_typer(requests, name="requests")
app.add_typer(guard, name="guard")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"unteach {unteach.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Make an LLM agent forget a person, a tool or a behaviour, and show the evidence."""


@app.command()
def init(folder: Annotated[Path, Argument(help="The agent's folder.")] = Path(), as_json: options.Json = False) -> None:
    """Look for stores and MCP configurations in a folder, and write unteach.toml."""
    with running(as_json) as output:
        from unteach.report.terminal import show_found

        found = unteach.init(folder)
        output.result(found.model_dump(mode="json"), lambda console: show_found(console, found))


@app.command()
def teach(
    data: Annotated[Path, Option(help="Chat JSON Lines, a question and answer table, or plain text.")],
    out: Annotated[Path, Option(help="A new folder for the model.")],
    agent: options.AgentFile = None,
    model: options.ModelName = None,
    tools: options.Schemas = None,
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
    """Fine-tune a model on conversations or facts."""
    with running(as_json) as output:
        from unteach.report.terminal import show_taught

        training = Training(
            full=full, layers=layers, rank=rank, learning_rate=learning_rate, batch_size=batch_size, max_steps=max_steps
        )
        described = options.agent_from(agent, model, device=device, schemas=tools)
        taught = unteach.teach(described, data=data, out=out, training=training, seed=seed, home=home)
        output.result(taught.model_dump(mode="json"), lambda console: show_taught(console, taught))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must not crash a terminal that cannot show it
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="unteach")
