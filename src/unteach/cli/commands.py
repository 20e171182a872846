"""What each subcommand's name stands for."""

from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperGroup

from unteach.cli.agent_commands import init, teach
from unteach.cli.api_commands import adapt, evolve
from unteach.cli.audit_commands import audit_requests, audit_subject, audit_tool
from unteach.cli.behaviour_commands import EXAMPLES, audit_behaviour, forget_behaviour, play, scan_behaviour
from unteach.cli.bench_command import bench
from unteach.cli.demo import demo
from unteach.cli.guard_commands import guard
from unteach.cli.prompt_commands import prompts
from unteach.cli.request_commands import requests
from unteach.cli.subject_commands import forget_subject, scan_subject
from unteach.cli.tool_commands import forget_tool, scan_tool


class _Targets(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--from FILE` needs no word for the kind of target, and an audit needs no target."""
        if not args or args[0].startswith("-"):
            if any(arg.partition("=")[0] == "--from" for arg in args):
                args = ["subject", *args]
            elif "requests" in self.commands and args != ["--help"]:
                args = ["requests", *args]
        return super().parse_args(ctx, args)


_SINGLE: dict[str, Callable[..., None]] = {
    each.__name__: each for each in (demo, init, adapt, evolve, teach, play, bench)
}
_GROUPS = {"prompts": prompts, "requests": requests, "guard": guard}
_BY_TARGET: dict[str, tuple[Callable[..., None], ...]] = {
    "scan": (scan_subject, scan_tool, scan_behaviour),
    "forget": (forget_subject, forget_tool, forget_behaviour),
    "audit": (audit_subject, audit_tool, audit_behaviour),
}


def built(name: str, about: str) -> Any:
    holder = typer.Typer()
    if name in _SINGLE:
        holder.command(name, help=about)(_SINGLE[name])
    elif name in _GROUPS:
        holder.add_typer(_GROUPS[name], name=name, help=about)
    else:
        holder.add_typer(_by_target(name), name=name, help=f"{about} For many subjects, give --from FILE.")
    return typer.main.get_group(holder).commands[name]


def _by_target(name: str) -> typer.Typer:
    for_subject, for_tool, for_behaviour = _BY_TARGET[name]
    group = typer.Typer(cls=_Targets, no_args_is_help=True)
    group.command("subject")(for_subject)
    group.command("tool")(for_tool)
    for kind, examples in EXAMPLES.items():
        group.command(kind, help=f"{name.capitalize()} a behaviour, such as {examples}.")(for_behaviour)
    if name == "audit":
        group.command("requests")(audit_requests)
    return group
