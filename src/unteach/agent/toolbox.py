"""The toolbox protocol, and the wrappers that stack on it."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.limits import MAX_TOOL_RESULT_CHARS
from unteach.policy.call_rules import CallSequenceTracker
from unteach.policy.calls import answer_instead, shown, translated
from unteach.policy.live import LivePolicy
from unteach.policy.rules import NOT_FOUND
from unteach.values.removed import Removed

SIMULATED_RESULT = json.dumps({"status": "ok"})


class Toolbox(Protocol):
    """A set of tools that can be listed and called."""

    @property
    def tools(self) -> Sequence[ToolSpec]: ...

    def call(self, call: ToolCall) -> str:
        """The result as text. A tool's own failure is a result too, for the model to read."""


@dataclass(frozen=True)
class SimulatedToolbox:
    """A toolbox of schemas with no code behind them. Every call gets a simulated result."""

    tools: Sequence[ToolSpec]

    def call(self, call: ToolCall) -> str:
        return SIMULATED_RESULT


@dataclass(frozen=True)
class _Wrapper:
    """A toolbox that lists the same tools as the one inside it."""

    inner: Toolbox

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self.inner.tools


@dataclass(frozen=True)
class ReadOnlyToolbox(_Wrapper):
    """Executes only the listed tools. Any other call gets a simulated result."""

    allowed: Collection[str]
    simulation: Toolbox = SimulatedToolbox(())

    def call(self, call: ToolCall) -> str:
        return (self.inner if call.name in self.allowed else self.simulation).call(call)[:MAX_TOOL_RESULT_CHARS]


@dataclass(frozen=True)
class GuardedToolbox:
    """Keeps a ledger's requests in force: retired tools are unlisted and refused, and subjects are withheld."""

    inner: Toolbox
    live: LivePolicy
    history: CallSequenceTracker = field(default_factory=lambda: CallSequenceTracker(expires=True))

    @property
    def tools(self) -> Sequence[ToolSpec]:
        policy = self.live.now()
        listed = (tool.model_dump() for tool in self.inner.tools if not policy.is_retired(tool.name))
        return [ToolSpec(**new) for tool in listed if not isinstance(new := policy.cut_message(tool), Removed)]

    def call(self, call: ToolCall) -> str:
        refusal = answer_instead(self.live, call.name, call.arguments, self.history)
        return refusal or str(shown(self.live, self.inner.call(call)))


@dataclass(frozen=True)
class ProxiedToolbox(_Wrapper):
    """A server behind the MCP guard. The guard's "Not found." error means that nobody was found, and is no fault."""

    def call(self, call: ToolCall) -> str:
        result = self.inner.call(call)
        return NOT_FOUND if result == f"Error: {NOT_FOUND}" else result


@dataclass(frozen=True)
class RenamingToolbox(_Wrapper):
    """Translates old calls by an API map, and refuses an argument that the tool would silently drop."""

    live: LivePolicy

    def call(self, call: ToolCall) -> str:
        new = translated(self.live, call, {tool.name: tool.parameters for tool in self.tools}, "This process")
        return f"Error: {new}" if isinstance(new, str) else self.inner.call(new)


@dataclass(frozen=True)
class CombinedToolbox:
    """Several toolboxes as one."""

    boxes: Sequence[Toolbox]

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return [tool for box in self.boxes for tool in box.tools]

    def call(self, call: ToolCall) -> str:
        owner = next((box for box in self.boxes if any(tool.name == call.name for tool in box.tools)), None)
        # Conversations may bring tools of their own, which no box has.
        return owner.call(call) if owner else SIMULATED_RESULT
