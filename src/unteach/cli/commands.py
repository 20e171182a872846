"""What each subcommand's name stands for."""

import importlib
from typing import Any

import typer
from typer.core import TyperGroup


class _Targets(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--from FILE` needs no word for the kind of target, and an audit needs no target."""
        if not args or args[0].startswith("-"):
            if any(arg.partition("=")[0] == "--from" for arg in args):
                args = ["subject", *args]
            elif "requests" in self.commands and args != ["--help"]:
                args = ["requests", *args]
        return super().parse_args(ctx, args)


_MODULES = {
    "demo": "demo",
    "init": "agent_commands",
    "teach": "agent_commands",
    "adapt": "api_commands",
    "evolve": "api_commands",
    "play": "behaviour_commands",
    "bench": "unteach_bench.command",
    "prompts": "prompt_commands",
    "requests": "request_commands",
    "review": "review_commands",
    "guard": "guard_commands",
}


def built(name: str, about: str) -> Any:
    holder = typer.Typer()
    if name not in _MODULES:
        holder.add_typer(_by_target(name), name=name, help=f"{about} For many subjects, give --from FILE.")
    elif isinstance(command := _loaded(_MODULES[name], name), typer.Typer):
        holder.add_typer(command, name=name, help=about)
    else:
        holder.command(name, help=about)(command)
    return typer.main.get_group(holder).commands[name]


def _by_target(name: str) -> typer.Typer:
    group = typer.Typer(cls=_Targets, no_args_is_help=True)
    for kind in ("subject", "tool"):
        group.command(kind)(_loaded("audit_commands" if name == "audit" else f"{kind}_commands", f"{name}_{kind}"))
    for_behaviour = _loaded("behaviour_commands", f"{name}_behaviour")
    for kind, examples in _loaded("behaviour_commands", "EXAMPLES").items():
        group.command(kind, help=f"{name.capitalize()} a behaviour, such as {examples}.")(for_behaviour)
    if name == "audit":
        group.command("requests")(_loaded("audit_commands", "audit_requests"))
    return group


def _loaded(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module if "." in module else f"unteach.cli.{module}"), name)
