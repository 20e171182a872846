"""Guards the agents, runs and sessions of the OpenAI Agents SDK."""

import copy
import inspect
from typing import Any, TypeVar

from agents import Agent, FunctionTool, RunConfig, ToolInputGuardrail, ToolOutputGuardrail
from agents import ToolGuardrailFunctionOutput as GuardrailOutput
from agents.run_config import ModelInputData

from unteach.guard.writes import WriteFilter
from unteach.policy.calls import answer_instead, as_plain, described, shown
from unteach.policy.history import clean_history, for_a_model
from unteach.policy.live import LivePolicy
from unteach.policy.prompts import with_prompts
from unteach.policy.redactor import rest
from unteach.policy.rules import NOTHING_FOUND
from unteach.policy.schemas import fitted
from unteach.recognition.eraser import RecordEraser
from unteach.values import json_text
from unteach.values.owners import ids_in_key
from unteach.values.removed import Removed

Same = TypeVar("Same")

_BLOCKS = ("text", "image", "file")


def guard_agent(agent: Same, live: LivePolicy) -> Same:
    """Patches the agent. The SDK asks for tools before each turn, so MCP tools and new requests are covered too."""
    guarded: Any = agent
    if "get_all_tools" in vars(guarded):
        return agent
    all_tools = guarded.get_all_tools

    async def get_all_tools(*arguments: Any, **options: Any) -> list[Any]:
        tools, policy = await all_tools(*arguments, **options), live.now()
        offered = (tool for tool in tools if not policy.is_retired(getattr(tool, "name", None)))
        return [_guarded(described(tool, policy), live) if isinstance(tool, FunctionTool) else tool for tool in offered]

    guarded.get_all_tools = get_all_tools
    for other in guarded.handoffs:
        if isinstance(other, Agent):
            guard_agent(other, live)
    return agent


def run_config(live: LivePolicy, options: dict[str, Any]) -> RunConfig:
    their_filter, their_formatter = options.get("call_model_input_filter"), options.get("tool_error_formatter")

    async def filter_input(data: Any) -> ModelInputData:
        given, policy = await _awaited(their_filter(data)) if their_filter else data.model_data, live.now()
        items: Any = for_a_model(given.input, policy)
        instructions = with_prompts(policy.cut_instructions(given.instructions or ""), policy.prompts.text)
        return ModelInputData(items, instructions or None)

    async def format_error(error: Any) -> Any:
        if error.kind == "tool_not_found" and live.now().is_retired(error.tool_name):
            return answer_instead(live, error.tool_name, None)
        return await _awaited(their_formatter(error)) if their_formatter else None

    ours: dict[str, Any] = {"call_model_input_filter": filter_input, "tool_error_formatter": format_error}
    options.setdefault("tool_not_found_behavior", "return_error_to_model")
    return RunConfig(**options | ours)


def guard_session(session: Same, live: LivePolicy) -> Same:
    """Patches the session. The SDK records no user, so the session's id is taken as its owner's id."""
    guarded: Any = session
    add, writes = guarded.add_items, WriteFilter(live)

    is_replying = False

    def cut(items: list[Any], eraser: RecordEraser) -> Any:
        """The replies to a question about a subject need not name them, and come in a later write."""
        nonlocal is_replying
        kept = []
        for item in items:
            if item.get("role") == "user":
                is_replying = clean_history([item], live.now()).asks_about_a_subject
            if not is_replying:
                kept.append(item)
        return rest(eraser.value(items if len(kept) == len(items) else kept))

    async def add_items(items: list[Any], *arguments: Any, **options: Any) -> None:
        name = str(guarded.session_id)
        if not writes.is_owned([name, *ids_in_key(name)]):
            await add(writes.cut(list(items), cut), *arguments, **options)

    guarded.add_items = add_items
    return session


def _guarded(tool: FunctionTool, live: LivePolicy) -> FunctionTool:
    """A copy of the tool. Refusals go through the SDK's guardrails, which the output schema does not constrain."""

    def before(data: Any) -> GuardrailOutput:
        answer = answer_instead(live, tool.name, data.context.tool_arguments)
        return GuardrailOutput.allow() if answer is None else GuardrailOutput.reject_content(answer)

    async def invoke(context: Any, arguments: str) -> Any:
        new = shown(live, result := await tool.on_invoke_tool(context, arguments))
        if new is not result and new is not NOTHING_FOUND:
            new = fitted(new, as_plain(result), getattr(tool, "output_json_schema", None))
        if isinstance(new, Removed):
            return NOTHING_FOUND
        is_blocks = isinstance(new, list) and all(isinstance(b, dict) and b.get("type") in _BLOCKS for b in new)
        return new if new is result or isinstance(new, str) or is_blocks else json_text.compact(new)

    def after(data: Any) -> GuardrailOutput:
        return (
            GuardrailOutput.reject_content(NOTHING_FOUND) if data.output is NOTHING_FOUND else GuardrailOutput.allow()
        )

    guarded = copy.copy(tool)
    guarded.on_invoke_tool = invoke
    guarded.tool_input_guardrails = [ToolInputGuardrail(before), *(tool.tool_input_guardrails or ())]
    guarded.tool_output_guardrails = [ToolOutputGuardrail(after), *(tool.tool_output_guardrails or ())]
    return guarded


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
