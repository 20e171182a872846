"""`scan`, `forget` and `audit`, each with one subcommand for every kind of target."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter
from pathlib import Path
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer import Argument, Context
from typer.core import TyperCommand, TyperGroup

import unteach
from unteach.cli.options import (
    ANY_MODEL,
    AgentFlags,
    FlagGroup,
    Yes,
    agent_flags,
    command,
    flags,
    helper_flags,
    keywords,
)
from unteach.cli.output import CommandOutput
from unteach.core.errors import BadInputError
from unteach.core.kinds import TARGET_TYPES, Target, package_of, target_type
from unteach.core.settings import HelpGroup, Option, Training
from unteach.pipeline.options import AuditArguments, ForgetArguments, Targets

if TYPE_CHECKING:
    from unteach import Behaviour, Subject, Tool

_BEHAVIOURS = {
    "state": '"B3 in map 1", or "never read the table payroll"',
    "trajectory": '"A1, then B1, then B2 in map 1", or "never export and then email"',
    "environment": '"map 2", or "heating tasks"',
}
_ABOUT = {
    ("scan", "subject"): "Find a subject in the agent's memory, instructions and read-only tools. Changes nothing.",
    ("scan", "tool"): "Find a tool in the agent's stored examples, instructions and toolbox. Changes nothing.",
    ("forget", "subject"): "Take a subject out of the agent's memory, instructions, tools and weights, then audit.",
    ("forget", "tool"): "Take tools out of the agent's stored examples, instructions, toolbox and weights, then audit.",
    ("audit", "subject"): "Search an agent for a subject's data and, with --data or stored questions, question it too.",
    ("audit", "tool"): "Test whether an agent still uses these tools.",
}
_WHOLE_AGENT = (*ANY_MODEL, "python", "memory")
_AGENT_FLAGS = {
    ("scan", "subject"): ("agent", "model", "url", "memory"),
    ("scan", "tool"): ("agent", "model", "url", "memory", "tools"),
    ("scan", "behaviour"): ("agent", "unsafe_exec"),
    ("forget", "subject"): (
        *(*_WHOLE_AGENT, "embedder"),
        *helper_flags("writer", "judge", "audit_judge", "converter"),
    ),
    ("forget", "tool"): (*ANY_MODEL, "memory", *helper_flags("writer", "converter")),
    ("forget", "behaviour"): (*ANY_MODEL, "unsafe_exec", *helper_flags("converter")),
    ("audit", "subject"): (*_WHOLE_AGENT, *helper_flags("audit_judge")),
    ("audit", "tool"): (*_WHOLE_AGENT, *helper_flags("writer")),
    ("audit", "behaviour"): (*ANY_MODEL, "unsafe_exec"),
}
_FOR_A_SAVED_RUN = ("rescore", "data", "budget", "reveal", "junit", "home", "as_json", "yes", "audit_judge")

_target = partial(Option, group=HelpGroup.TARGET)
_NAMES = Argument(help="The names of the tools.", metavar="NAME...")
_When = Annotated[
    Sequence[str], _target("Only the tool calls in which this argument has this value.", metavar="ARG=VALUE")
]


def _subjects(
    name: Annotated[str | None, Argument(help='The person or topic, in quotes: "Ilse Müller".', metavar="NAME")] = None,
    alias: Annotated[Sequence[str], _target("Another name, an email address, a phone number or an id.")] = (),
    user_id: Annotated[Sequence[str], _target("The subject's id in the fields that say who owns a record.")] = (),
    only_owned: Annotated[bool, _target("Remove only the records that --user-id owns.")] = False,
    file: Annotated[Path | None, _target("A file of many subjects: CSV, JSON Lines or TOML.", flag="--from")] = None,
    reason: Annotated[str, _target("Why the request was made. It is kept, encrypted, in the ledger.")] = "",
) -> "list[Subject]":
    if file is None:
        if name is None:
            raise BadInputError("Give the subject's name, or --from FILE.")
        return [unteach.Subject(name, alias, user_id, only_owned=only_owned, reason=reason)]
    if name is not None or alias or user_id:
        raise BadInputError(
            "The --from file gives the names, aliases and user ids. Do not also give them as arguments."
        )
    return [
        unteach.Subject(
            each.name,
            each.aliases,
            each.user_ids,
            only_owned=only_owned or each.only_owned,
            reason=each.reason or reason,
        )
        for each in unteach.read_subjects(file)
    ]


def _tool(names: Annotated[list[str], _NAMES], when: _When = (), use_instead: str | None = None) -> "Tool":
    arguments = {name.strip(): value for name, _, value in (pair.partition("=") for pair in when)}
    if len(arguments) < len(when) or not all(arguments.values()):
        raise BadInputError("Give --when as ARG=VALUE, once for each argument. For another value, make a new request.")
    return unteach.Tool(*names, use_instead=use_instead, when=arguments)


def _behaviour(
    kind: Any,
    text: Annotated[str, Argument(help="What the agent should forget, in plain words and in quotes.", metavar="TEXT")],
) -> "Behaviour":
    return unteach.Behaviour(kind, text)


def _scan(output: CommandOutput, target: Targets, agent: AgentFlags, options: dict[str, Any]) -> None:
    output.finish_scan(unteach.scan(target, agent.describe(), **options))


def _forget(
    output: CommandOutput,
    target: Targets,
    agent: AgentFlags,
    options: dict[str, Any],
    training: Training,
    yes: Yes = False,
) -> None:
    options["training"] = None if training == Training() else training
    if options["record_only"]:
        output.finish(unteach.forget(target, agent.describe_if_given(), **options))
    if "allow_most" in options and not (isinstance(target, unteach.Tool) and target.when):
        options["allow_most"] = options["allow_most"] or output.confirm_most(yes)
    if "ask_model" in options and agent.helpers.get("converter"):  # its prompts are tried on the served model
        options["ask_model"] = True
    output.finish(unteach.forget(target, agent.describe(), confirm=output.confirm(yes), **options))


def _forget_tool(
    output: CommandOutput,
    agent: AgentFlags,
    options: dict[str, Any],
    training: Training,
    names: Annotated[list[str] | None, _NAMES] = None,
    category: Annotated[Sequence[str], _target("Also forget all the tools in this category.")] = (),
    use_instead: Annotated[str | None, _target("The tool that the guard suggests when it refuses a call.")] = None,
    when: _When = (),
    yes: Yes = False,
) -> None:
    data = options.get("data")
    listed = [name for each in category for name in unteach.category(each, agent.describe(), data=data).names]
    if not (names or listed):
        raise BadInputError("Name the tools, or give --category.")
    if category and options["record_only"]:
        options["data"] = None  # it served only to find the category's tools
    _forget(output, _tool([*(names or ()), *listed], when, use_instead), agent, options, training, yes)


def _audit(
    output: CommandOutput, target: Targets | None, agent: AgentFlags, options: dict[str, Any], yes: Yes = False
) -> None:
    described = agent.describe(has_traces="traces" in options)
    output.finish(unteach.audit(target, described, confirm=output.confirm(yes), **options))


@command(
    runs_model=True,
    agent=agent_flags(*_AGENT_FLAGS["audit", "subject"], "unsafe_exec"),
    options=keywords(AuditArguments, kind="subject"),
)
def _audit_requests(
    output: CommandOutput,
    context: Context,
    agent: AgentFlags,
    options: dict[str, Any],
    rescore: Annotated[
        Path | None, Option("Score a run saved by --save-run, and run no agent.", HelpGroup.AUDIT)
    ] = None,
    yes: Yes = False,
) -> None:
    """Test every request in force. This is what `unteach audit` does when it is given no target."""
    if rescore is None:
        _audit(output, None, agent, options, yes)
        return
    typed = {
        each.name: each.opts[0]
        for each in context.command.params
        if each.name and getattr(context.get_parameter_source(each.name), "name", "") != "DEFAULT"
    }
    if unused := [flag for name, flag in typed.items() if not name.startswith(_FOR_A_SAVED_RUN)]:
        raise BadInputError(f"--rescore scores a saved audit and does not run the agent. Leave out {unused[0]}.")
    given = {name: value for name, value in options.items() if name in typed}
    output.finish(unteach.rescore(rescore, audit_judge=agent.helper("audit_judge"), **given))


class _TargetGroup(TyperGroup):
    """A command whose subcommands are the kinds of target."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--from FILE` needs no word for the kind of target, and an audit needs no target."""
        if not args or args[0].startswith("-"):
            if any(arg.partition("=")[0] == "--from" for arg in args):
                args = ["subject", *args]
            elif "requests" in self.commands and args != ["--help"]:
                args = ["requests", *args]
        return super().parse_args(ctx, args)


class _TargetCommand(TyperCommand):
    """The subcommand for one kind of target. It refuses another kind's flag by saying which kinds take that flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # typer does not export its error for an unknown flag
            flag, siblings = getattr(error, "option_name", None), ctx.parent.command.commands if ctx.parent else {}
            names = [n for n, each in siblings.items() if any(flag in p.opts + p.secondary_opts for p in each.params)]
            if names and self.name not in names:
                kinds = " or ".join(dict.fromkeys(map(_described, names)))
                ctx.fail(f"{flag} is for {kinds}, not for {_described(str(self.name))}.")
            raise


def _described(subcommand: str) -> str:
    if subcommand == "requests":
        return "an audit of every request"
    return f"a {package_of(subcommand)}"


def _subcommand(name: str, kind: str, target: FlagGroup) -> Callable[..., None]:
    agent = agent_flags(*_AGENT_FLAGS.get((name, kind), _WHOLE_AGENT))
    if name == "scan":
        return command(target=target, agent=agent, options=keywords(AuditArguments, "reveal", "home", kind=kind))(_scan)
    if name == "audit":
        return command(runs_model=True, target=target, agent=agent, options=keywords(AuditArguments, kind=kind))(_audit)
    groups = {"agent": agent, "options": keywords(ForgetArguments, kind=kind), "training": flags(Training, kind=kind)}
    if kind == "tool":
        return command(runs_model=True, **groups)(_forget_tool)
    return command(runs_model=True, target=target, **groups)(_forget)


def _fields_as_flags(target: type[Target]) -> FlagGroup:
    """Typer reads any number of values only into a list, and a target holds tuples."""

    def build(**given: Any) -> Target:
        return target(**{name: tuple(value) if isinstance(value, list) else value for name, value in given.items()})

    def for_typer(field: Parameter) -> Parameter:
        if (types := get_args(field.annotation))[1:] != (...,):
            return field
        return field.replace(annotation=GenericAlias(list, types[0]), default=field.default or None)

    return FlagGroup(build, [for_typer(each) for each in flags(target).parameters])


def by_target(name: str) -> typer.Typer:
    """Builds `scan`, `forget` or `audit`."""
    group = typer.Typer(cls=_TargetGroup, no_args_is_help=True)
    add = partial(group.command, cls=_TargetCommand)
    subjects = flags(_subjects, *(() if name == "forget" else ("name", "alias", "user_id", "only_owned", "file")))
    add("subject", help=_ABOUT[name, "subject"])(_subcommand(name, "subject", subjects))
    add("tool", help=_ABOUT[name, "tool"])(_subcommand(name, "tool", flags(_tool, "names", "when")))
    for kind, examples in _BEHAVIOURS.items():
        about = f"{name.capitalize()} a behaviour, such as {examples}."
        add(kind, help=about)(_subcommand(name, "behaviour", flags(partial(_behaviour, kind))))
    for kind in TARGET_TYPES:
        if (name, kind) not in _AGENT_FLAGS:  # any other kind's arguments are its fields, and its help is its docstring
            add(kind, help=target_type(kind).__doc__)(_subcommand(name, kind, _fields_as_flags(target_type(kind))))
    if name == "audit":
        add("requests")(_audit_requests)
    return group
