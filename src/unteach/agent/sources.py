"""Opens an agent's model and tools. This is the only way to the tools, and it always applies `read_only`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import cast

from unteach.agent.callable import CallableAgent
from unteach.agent.description import Agent, GuardSettings, Tools
from unteach.agent.python_tools import PythonTools
from unteach.agent.toolbox import (
    CombinedToolbox,
    GuardedToolbox,
    ProxiedToolbox,
    ReadOnlyToolbox,
    SimulatedToolbox,
    Toolbox,
)
from unteach.core.errors import BadInputError, suggestion
from unteach.data.schemas import distinct_tools, read_schemas
from unteach.ledger.chain import LEDGER_FILE
from unteach.models.opening import open_model
from unteach.models.protocol import ChatModel, Model
from unteach.policy.live import LivePolicy

_NEEDED_BY_THE_GUARD = ("XDG_CONFIG_HOME", "UNTEACH_KEY_FILE", "PYTHONPATH")


@contextmanager
def open_toolbox(agent: Agent) -> Iterator[CombinedToolbox]:
    """Opens one toolbox for each of the agent's tool sources, in their order."""
    with ExitStack() as stack:
        toolbox = CombinedToolbox([_open_behind(agent.guard, source, stack) for source in agent.tools])
        distinct_tools(toolbox.tools, "The agent's tools")
        yield toolbox


def open_agents_model(model: Model) -> ChatModel:
    return CallableAgent.of(model) if model.is_callable else open_model(model)


def _open_behind(guard: GuardSettings | None, source: Tools, stack: ExitStack) -> Toolbox:
    """Opens a source behind the guard, if there is one. A command runs behind the real MCP proxy."""
    homes = [home.absolute() for home in guard.home] if guard else []
    if lost := next((home for home in homes if not (home / LEDGER_FILE).exists()), None):
        raise BadInputError(f"The agent file's [guard] names {lost}, which holds no ledger. Fix or remove that table.")
    policies = [LivePolicy(home) for home in homes]
    if not (homes and (command := source.command)):
        return reduce(GuardedToolbox, policies, _read_only(_open(source, stack), source))
    for home in homes:
        command = (sys.executable, "-m", "unteach", "guard", "mcp", "--home", str(home), "--", *command)
    behind = {"command": command, "pass_env": (*source.pass_env, *_NEEDED_BY_THE_GUARD)}
    return _read_only(_open(source.model_copy(update=behind), stack), source, policies)


def _open(source: Tools, stack: ExitStack) -> Toolbox:
    if source.schema_file:
        return SimulatedToolbox(read_schemas(source.schema_file))
    if source.python:
        return PythonTools.imported(source.python, source.folder)
    from unteach.agent.mcp_tools import connect

    server = stack.enter_context(connect(source))
    return server if source == source.without_guard() else ProxiedToolbox(server)


def _read_only(box: Toolbox, source: Tools, policies: Sequence[LivePolicy] = ()) -> Toolbox:
    """Applies `read_only`. Behind a guard a listed name may be missing, since retired tools are hidden."""
    names = [tool.name for tool in box.tools]
    for name in source.read_only:
        if name not in names and source == source.without_guard():
            raise BadInputError(f"read_only names {name!r}, which {source.describe()} lacks.{suggestion(name, names)}")
    return ReadOnlyToolbox(box, source.read_only, reduce(GuardedToolbox, policies, cast(Toolbox, SimulatedToolbox(()))))
