"""The guard inside the agent's own process. A framework is imported only when its adapter is asked for."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from unteach.agent.python_tools import PythonTools
from unteach.agent.toolbox import GuardedToolbox, RenamingToolbox
from unteach.core.chat import ToolCall
from unteach.core.errors import BadInputError
from unteach.guard.opening import open_policy
from unteach.policy.calls import described
from unteach.policy.history import for_a_model
from unteach.policy.items import called
from unteach.policy.prompts import with_prompts

Same = TypeVar("Same")


class GuardedTools:
    """Python functions as tools, for an agent loop of your own."""

    def __init__(self, toolbox: GuardedToolbox) -> None:
        self._toolbox = toolbox

    def schemas(self) -> list[dict[str, Any]]:
        """The schemas of the tools that are not retired now, in the chat completions format."""
        return [tool.as_openai() for tool in self._toolbox.tools]

    def call(self, name: str, arguments: str | Mapping[str, Any] | None = None) -> str:
        """The result as text. A refusal or a tool's failure is a result too, for the model to read."""
        try:
            given = json.loads(arguments or "{}") if isinstance(arguments, str) else dict(arguments or {})
            call = ToolCall(name=name, arguments=given)
        except ValueError:
            return "Error: the arguments are not a JSON object."
        return self._toolbox.call(call)


class Guard:
    """Keeps the requests of a ledger in force. Every method raises while the ledger cannot be read."""

    def __init__(self, home: str | Path | None = None, *, map: str | Path | None = None) -> None:
        """With the file of an API `map`, requests hold under a tool's new name, and `toolbox` takes old calls too."""
        self._live = open_policy(home, map)

    def toolbox(self, functions: Iterable[Callable[..., Any]]) -> GuardedTools:
        named = {function.__name__: function for function in functions}
        tools = PythonTools(named, is_supervised=False)
        return GuardedTools(
            GuardedToolbox(RenamingToolbox(tools, self._live) if self._live.renaming else tools, self._live)
        )

    def offered(self, tools: Iterable[Same]) -> list[Same]:
        """The tools that are not retired now: functions, a framework's tools or OpenAI-style schemas."""
        policy = self._live.now()
        left = (tool for tool in tools if not policy.is_retired(_name_of(tool)))
        return [policy.clean_message(tool) if isinstance(tool, dict) else described(tool, policy) for tool in left]

    def history(self, messages: Sequence[Any]) -> list[Any]:
        """A conversation as a model may read it: chat messages, Responses items or LangChain messages."""
        if all(isinstance(each, dict) or type(each).__module__.startswith("openai.") for each in messages):
            rows = [each if isinstance(each, dict) else each.model_dump(exclude_unset=True) for each in messages]
            return for_a_model(rows, self._live.now())
        from unteach.guard import langgraph

        return langgraph.history(messages, self._live)

    def memory(self, memory: Same) -> Same:
        """Guards a LangGraph checkpointer or store, or an Agents SDK session. Use the object that is returned."""
        if hasattr(memory, "add_items"):
            from unteach.guard.agents_sdk import guard_session

            return guard_session(memory, self._live)
        if not hasattr(memory, "put_writes") and not hasattr(memory, "abatch"):
            raise BadInputError(
                "The guard cannot wrap this kind of memory. Give a LangGraph checkpointer or store, or a session of "
                "the OpenAI Agents SDK."
            )
        from unteach.guard import langgraph

        return cast(Same, langgraph.guard_memory(memory, self._live))

    def tool_node(self, tools: Sequence[Any], **options: Any) -> Any:
        """LangGraph's `ToolNode`, with its options."""
        from unteach.guard import langgraph

        return langgraph.tool_node(tools, self._live, options)

    def agent(self, agent: Same) -> Same:
        """Guards the tools of an agent of the OpenAI Agents SDK, and of those that it hands off to."""
        from unteach.guard.agents_sdk import guard_agent

        return guard_agent(agent, self._live)

    def run_config(self, **options: Any) -> Any:
        """That SDK's `RunConfig`, with its options. It cleans the model's input, and answers a retired tool's call."""
        from unteach.guard.agents_sdk import run_config

        return run_config(self._live, options)

    def instructions(self, instructions: str = "") -> str:
        """A system message as a model may read it: without the subjects, and with the kept prompts."""
        policy = self._live.now()
        return with_prompts(policy.cut_instructions(instructions), policy.prompts.text)

    def environment(self, env: Any, actions: Sequence[str] = ()) -> Any:
        """A Gymnasium environment in which no forbidden action is taken. `actions` are as in the agent file."""
        from unteach.envs.playing.limits import RestrictedEnv
        from unteach.envs.worlds.base import UniformInfoEnv

        return RestrictedEnv(UniformInfoEnv(env, actions), lambda: self._live.now().rules)

    def counters(self) -> dict[str, int]:
        return self._live.counters()

    def old_names(self) -> dict[str, int]:
        """The number of translated calls, by old tool name."""
        return {name: sum(callers.values()) for name, callers in self._live.old_names().items()}


def _name_of(tool: Any) -> object:
    return called(tool)[0] if isinstance(tool, dict) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
