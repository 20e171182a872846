"""The simulated tools as plain functions, which an agent file can name."""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path

from pydantic import TypeAdapter

from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.facts import Document
from unteach.envs.simulated_tools import DocumentIndex, SimulatedTools


def tools_over(corpus: Path) -> dict[str, Callable[..., str]]:
    toolbox = SimulatedTools(DocumentIndex(TypeAdapter(list[Document]).validate_json(corpus.read_bytes())))

    def function_for(tool: ToolSpec) -> Callable[..., str]:
        def run(**arguments: str) -> str:
            return toolbox.call(ToolCall(name=tool.name, arguments=arguments))

        (key,) = tool.parameters["properties"]
        signature = Signature([Parameter(key, Parameter.KEYWORD_ONLY, annotation=str)])
        vars(run)["__signature__"] = signature
        run.__doc__, run.__annotations__ = tool.description, {key: str}
        return run

    return {tool.name: function_for(tool) for tool in toolbox.tools}
