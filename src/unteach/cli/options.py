"""Turns declared options into a command's flags, and declares the flags that describe an agent."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, get_args, get_origin

import typer

from unteach.cli.output import running, running_together
from unteach.core.errors import BadInputError
from unteach.core.paths import resolved
from unteach.core.settings import HelpGroup, Option, Training, option_of
from unteach.pipeline.options import reads

if TYPE_CHECKING:
    from unteach.agent.description import Agent
    from unteach.models.protocol import Model

Yes = Annotated[bool, Option("Do not ask for confirmation.", flag="--yes -y")]
_Json = Annotated[bool, Option("Print the result as one JSON object.", flag="--json")]

_agent = partial(Option, group=HelpGroup.AGENT)
_HELPERS = {
    "writer": "A model that writes training examples.",
    "judge": "A model that grades tool use in training, or ranks open items.",
    "audit_judge": "A model that checks the agent's replies for reworded facts.",
    "converter": "A model that turns a request to forget into prompts.",
}
_HELPER_URL = "The URL of this helper model's OpenAI-compatible server."
_HELPER_KEY = "The environment variable that holds this helper model's API key."

LOCAL_MODEL = ("agent", "model", "tools", "device", "precision")
ANY_MODEL = (*LOCAL_MODEL, "url", "api_key_env")


@dataclass(frozen=True)
class AgentFlags:
    """The flags that describe an agent and its helper models. Each command offers those that it can use."""

    agent: Annotated[Path | None, _agent("The agent file; by default ./unteach.toml.")] = None
    memory: Annotated[Sequence[str], _agent("A memory store, by its path or URL.")] = ()
    embedder: Annotated[str | None, _agent("MODULE:FUNCTION that computes new embeddings for edited records.")] = None
    tools: Annotated[Sequence[Path], _agent("A JSON file of tool schemas.")] = ()
    model: Annotated[str | None, _agent("A Hugging Face model or a folder; with --url, the server's model name.")] = (
        None
    )
    url: Annotated[str | None, _agent("The URL of the OpenAI-compatible server that runs the model.")] = None
    api_key_env: Annotated[str | None, _agent("The environment variable that holds the API key for --url.")] = None
    python: Annotated[str | None, _agent("MODULE:NAME of a callable that is the whole agent.")] = None
    device: Annotated[str | None, _agent("Run the model on cpu, cuda or mps; by default the fastest present.")] = None
    precision: Annotated[
        Literal["float32", "bfloat16"] | None,
        _agent("The model's number format; by default the checkpoint's own, if the device is fast in it."),
    ] = None
    unsafe_exec: Annotated[bool, _agent("Run code that the model writes even if there is no sandbox.")] = False
    helpers: Mapping[str, str] = field(default_factory=dict)
    """The values of the `helper_flags` that were given."""

    def describe(self, *, has_traces: bool = False) -> "Agent":
        """Flags add to `--agent`. Without it, `--model` or `--memory` describes a whole agent, and no file is read."""
        from unteach.agent.description import Agent, Embedder, Tools
        from unteach.agent.file import AGENT_FILE, find_agent

        is_whole = self.model or self.python or self.memory or (self.tools and not Path(AGENT_FILE).exists())
        agent = self._with_model(Agent() if (is_whole or has_traces) and not self.agent else find_agent(self.agent))
        memory = agent.memory + Agent.model_validate({"memory": self.memory}).memory
        if self.embedder:
            embedder = Embedder(python=self.embedder)
            memory = tuple(store.model_copy(update={"embedder": store.embedder or embedder}) for store in memory)
        changes: dict[str, Any] = {role: model for role in _HELPERS if (model := self.helper(role))}
        if self.unsafe_exec and agent.environment:
            changes["environment"] = agent.environment.model_copy(update={"unsafe_exec": True})
        listed = {resolved(Path(), source.schema_file) for source in agent.tools if source.schema_file}
        given = {resolved(Path(), path): path for path in self.tools}
        tools = agent.tools + tuple(Tools(schema=path) for file, path in given.items() if file not in listed)
        return agent.model_copy(update=changes | {"tools": tools, "memory": memory})

    def describe_if_given(self) -> "Agent | None":
        return None if self == AgentFlags() else self.describe()

    def helper(self, role: str) -> "Model | None":
        from unteach.models.protocol import Model

        name, url, key = map(self.helpers.get, helper_flags(role))
        if url and not name:
            flag = role.replace("_", "-")
            raise BadInputError(f"--{flag}-url needs --{flag}, the name by which the server knows the model.")
        return Model(name=name, url=url, api_key_env=key) if name else None

    def local_model(self, name: str) -> "Model":
        from unteach.models.protocol import Model

        return Model(name=name, **self._given("device", "precision"))

    def _with_model(self, agent: "Agent") -> "Agent":
        from unteach.models.protocol import Model

        changes = self._given("url", "api_key_env", "device", "precision")
        if self.python and (self.model or self.url):
            raise BadInputError("--python gives the whole agent, including its model. Leave out --model and --url.")
        if self.python:
            return agent.with_model(Model(python=self.python))
        if self.model:
            return agent.with_model(Model(name=self.model, **changes))
        if self.url:
            raise BadInputError("--url needs --model, the name by which the server knows the model.")
        return agent.with_model(Model(**{**agent.model.model_dump(), **changes})) if agent.model else agent

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name))}


def helper_flags(*roles: str) -> tuple[str, ...]:
    return tuple(f"{role}{end}" for role in roles for end in ("", "_url", "_key_env"))


class FlagGroup(NamedTuple):
    """Several flags that reach a command as one argument, which `build` makes from their values."""

    build: Callable[..., Any]
    parameters: Sequence[inspect.Parameter]


def flags(declaration: Callable[..., Any], *names: str, kind: str | None = None) -> FlagGroup:
    """The parameters of a class or function: those that are named, and are options for that kind of target."""
    chosen = [each for each in inspect.signature(declaration).parameters.values() if each.name in names or not names]
    if kind:
        chosen = [each for each in chosen if (option := option_of(each)) and reads(kind, each.name, option)]
    return FlagGroup(declaration, [each for each in chosen if each.kind is not each.VAR_KEYWORD])


def keywords(declaration: Callable[..., Any], *names: str, kind: str | None = None) -> FlagGroup:
    """As `flags`, but the command gets a dictionary, to pass on to a public function."""
    return flags(declaration, *names, kind=kind)._replace(build=dict)


def agent_flags(*names: str) -> FlagGroup:
    """The named fields of `AgentFlags`, and the named flags of helper models. Every helper has the same three."""
    parameters = list(flags(AgentFlags, *names).parameters)
    for role, about in _HELPERS.items():
        for name, text in zip(helper_flags(role), (about, _HELPER_URL, _HELPER_KEY), strict=True):
            if name in names:
                parameters.append(_flag(name, Annotated[str | None, Option(text, HelpGroup.HELPERS)], None))

    def build(**given: Any) -> AgentFlags:
        helpers = {name: given.pop(name) for name in helper_flags(*_HELPERS) if name in given}
        return AgentFlags(**given, helpers=helpers)

    return FlagGroup(build, parameters)


TRAINING = flags(Training, kind="tool")
"""For a command that has no stage 2."""


def command(*, runs_model: bool = False, **groups: FlagGroup) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Makes a function a command. Each parameter named in `groups` is shown to typer as that group's flags.

    A function with a parameter `output` also gets `--json`, and its failures become a message and an exit code.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        own = dict(inspect.signature(function).parameters)
        has_output = own.pop("output", None) is not None

        def call(typed: dict[str, Any], **arguments: Any) -> None:
            # Typer passes None or an empty list for a flag that was left out. The declared default then applies.
            given = {name: value for name, value in typed.items() if value not in (None, [])}
            for name, group in groups.items():
                names = [each.name for each in group.parameters if each.name in given]
                arguments[name] = group.build(**{each: given.pop(each) for each in names})
            function(**given, **arguments)

        def run(**given: Any) -> None:
            if not has_output:
                return call(given)
            with (running_together if runs_model else running)(given.pop("as_json")) as output:
                return call(given, output=output)

        shown = [each for name in own for each in (groups[name].parameters if name in groups else [own[name]])]
        if has_output:
            shown.append(_flag("as_json", _Json, False))
        shown = [_for_typer(each) for each in sorted(shown, key=_place_in_help)]
        update_wrapper(run, function)
        run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in shown}
        return run

    return decorate


def _flag(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _place_in_help(parameter: inspect.Parameter) -> int:
    """Typer lists the groups in the order of their first flags."""
    group = option.group if (option := option_of(parameter)) else None
    return list(HelpGroup).index(group) if isinstance(group, HelpGroup) else -1


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    parameter = parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
    if not (option := option_of(parameter)):
        return parameter
    kind = option.flag_type or get_args(parameter.annotation)[0]
    if get_origin(kind) is Sequence:
        kind, parameter = list[get_args(kind)[0]] | None, parameter.replace(default=None)  # type: ignore[misc]
    elif Path in get_args(kind):
        kind = Path | None
    # A switch that is on by default is left to typer, which gives it both --NAME and --no-NAME.
    names = [] if parameter.default is True and not option.flag else (option.flag or option.flag_of(parameter)).split()
    details: dict[str, Any] = {"help": option.help, "metavar": option.metavar, "min": option.min, "max": option.max}
    return parameter.replace(annotation=Annotated[kind, typer.Option(*names, rich_help_panel=option.group, **details)])
