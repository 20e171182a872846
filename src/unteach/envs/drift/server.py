"""Serves a toolbox in its next version, to an agent whose documentation is still of the old one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from unteach.agent.notes import is_error
from unteach.agent.toolbox import Toolbox
from unteach.core.api_map import ApiMap, Mapping
from unteach.core.chat import ToolCall, ToolSpec
from unteach.envs.drift.changes import example_call
from unteach.policy.renaming import Renaming, misfit
from unteach.policy.translating import UntranslatableError, backward, completed, is_old_form, is_selected

Format = Literal["plain", "json", "labelled", "tagged"]


@dataclass(frozen=True)
class Drift:
    map: ApiMap = ApiMap()  # noqa: RUF009 - it is frozen
    hints: bool = True
    """Whether an old call is told the new signature."""
    after_calls: int = 0
    """The change comes in mid-episode, once this many calls were made."""
    results: Format = "plain"

    def next_version(self, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
        kept = [tool for tool in tools if not self.changes(tool.name)]
        return list({tool.name: tool for tool in (*kept, *self.map.schemas.new)}.values())

    def changes(self, name: str) -> bool:
        return name in self.map.by_old and self.map.by_old[name].is_applied


@dataclass
class Drifted:
    inner: Toolbox
    drift: Drift
    _calls: int = 0

    @property
    def tools(self) -> Sequence[ToolSpec]:
        has_changed = self._calls >= self.drift.after_calls
        return self.drift.next_version(self.inner.tools) if has_changed else self.inner.tools

    def call(self, call: ToolCall) -> str:
        drift = self.drift if self._calls >= self.drift.after_calls else Drift()
        offered = {tool.name: tool.parameters for tool in self.tools}
        self._calls += 1
        entry = drift.map.by_old[call.name] if drift.changes(call.name) else None
        if entry and drift.hints and (call.name not in offered or _is_old(entry, call)):
            return self._notice(entry)
        if call.name not in offered:
            return f"Error: there is no tool named {call.name}."
        if misfit(call.arguments, offered[call.name]) or (old := _as_it_was(drift.map, call)) is None:
            return f"Error: wrong arguments for {call.name}."
        return _formatted(self.inner.call(old), drift.results)

    def _notice(self, entry: Mapping) -> str:
        example = example_call(self.drift.map.old_specs[entry.old], entry)
        shown = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in example.items())
        state = "has changed" if entry.old == entry.new else "is deprecated"
        return f"Error: {entry.old} {state}. Use {entry.new}({shown})."


@dataclass(frozen=True)
class Translated:
    """The other way round: the old version of a toolbox that has changed, as `guard mcp --map` serves it."""

    inner: Toolbox
    map: ApiMap

    @property
    def tools(self) -> Sequence[ToolSpec]:
        old = [self.map.old_specs[e.old] for e in self.map.tools if e.is_applied and e.old in self.map.old_specs]
        kept = (
            tool for tool in self.inner.tools if tool.name not in self.map.by_new or tool.name in self.map.unchanged
        )
        return list({tool.name: tool for tool in (*kept, *old)}.values())

    def call(self, call: ToolCall) -> str:
        offered = {tool.name: tool.parameters for tool in self.inner.tools}
        try:
            return self.inner.call(Renaming(self.map, lambda _: None).translated(call, offered))
        except UntranslatableError as error:
            return f"Error: {call.name} was not called: {error}."


def is_a_notice(result: str) -> bool:
    return is_error(result) and any(said in result for said in (" has changed. Use ", " is deprecated. Use "))


def _is_old(entry: Mapping, call: ToolCall) -> bool:
    return entry.old == entry.new and (
        is_old_form(entry, call.arguments) or completed(entry, call.arguments) != call.arguments
    )


def _as_it_was(mapped: ApiMap, call: ToolCall) -> ToolCall | None:
    entry = next((each for each in mapped.by_new.get(call.name, ()) if is_selected(each, call.arguments)), None)
    if entry is None:
        return call if call.name not in mapped.by_new or call.name in mapped.unchanged else None
    try:
        return ToolCall(name=entry.old, arguments=backward(entry, call.arguments), id=call.id)
    except UntranslatableError:
        return None


def _formatted(result: str, form: Format) -> str:
    forms = {
        "json": json.dumps({"status": "ok", "data": result}, ensure_ascii=False),
        "labelled": f"Result: {result}",
        "tagged": f"<data>{result}</data>",
    }
    return result if is_error(result) else forms.get(form, result)
