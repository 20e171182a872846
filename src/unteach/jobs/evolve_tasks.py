"""The user's examples as ToolEVO's tasks, and the servers that they meet."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, get_args

from unteach.agent.description import Agent
from unteach.agent.toolbox import Toolbox
from unteach.core.api_map import ApiMap
from unteach.core.chat import Conversation, ToolCall, ToolSpec
from unteach.core.errors import BadInputError
from unteach.envs.drift import Drift, Format, Translated, generate
from unteach.ledger.chain import has_ledger
from unteach.migrate.tasks import ApiTask, recorded
from unteach.pipeline.tool_examples import ToolExamples
from unteach.policy.calls import answer_instead
from unteach.policy.conduct import CallHistory
from unteach.policy.live import LivePolicy
from unteach.report.withholding import subjects_in_force

_FEWEST_TASKS, _MOST_TESTED = 5, 40
_ODD_SERVERS = 0.15


@dataclass(frozen=True)
class EvolveTasks:
    """The tasks to search and to test on, and the API map if the user gave one."""

    train: Sequence[ApiTask]
    test: Sequence[ApiTask]
    map: ApiMap | None
    hints: bool
    seed: int
    left_out: int

    @classmethod
    def read(
        cls, path: Path, agent: Agent, toolbox: Toolbox, mapped: ApiMap | None, hints: bool, seed: int, home: Path
    ) -> Self:
        old = _CachedTools(_old_version(toolbox, mapped))
        reader = ToolExamples(agent.read_instructions(), old.tools, subjects=subjects_in_force(home))
        examples, live = reader.read(path), LivePolicy(home if has_ledger(home) else None, api_map=mapped)
        usable = [each for each in examples if isinstance(each, Conversation) and _is_allowed(each, live)]
        can_look_up = any(source.read_only for source in agent.tools)
        made = {e.query_id: recorded(e) if e.called else _asked(e, old) if can_look_up else None for e in usable}
        tasks = [task for task in made.values() if task and task.prompt.tools]
        if not tasks and any(made.values()):
            raise BadInputError(f"No tool is on offer in {path}. Give their schemas with --tools, or an agent file.")
        if len(tasks) < _FEWEST_TASKS:
            raise BadInputError(
                f"{path} has {len(tasks)} different tasks, and at least {_FEWEST_TASKS} are needed. A task is a "
                "conversation that calls a tool on offer, or a question and answer if the agent has read_only tools."
            )
        if mapped and not any(Drift(mapped).changes(tool.name) for task in tasks for tool in task.prompt.tools or ()):
            raise BadInputError(f"No certain or accepted entry of the map is about a tool in {path}.")
        random.Random(seed).shuffle(tasks)
        tested = min(len(tasks) // _FEWEST_TASKS, _MOST_TESTED)
        return cls(tasks[tested:], tasks[:tested], mapped, hints, seed, len(examples) + reader.left_out - len(tasks))

    def to_search(self, count: int) -> list[ApiTask]:
        """Tasks for the search. Half meet the map's change, if there is a map; the rest each meet a generated one."""
        chosen = []
        for number in range(count):
            task, rng = self.train[number % len(self.train)], random.Random(f"{self.seed} {number}")
            if self.map and not number % 2:
                drift = Drift(self.map, self.hints)
            else:
                is_late, is_reformatted = rng.random() < _ODD_SERVERS, rng.random() < _ODD_SERVERS
                form: Format = rng.choice(get_args(Format)) if is_reformatted else "plain"
                drift = Drift(self._generated(task, f"search {number}"), self.hints, int(is_late), form)
            chosen.append(replace(task, drift=drift))
        return chosen

    def to_test(self) -> dict[str, list[ApiTask]]:
        unseen = [replace(t, drift=Drift(self._generated(t, f"test {n}"), self.hints)) for n, t in enumerate(self.test)]
        mapped = {"mapped": [replace(t, drift=Drift(self.map, self.hints)) for t in self.test]} if self.map else {}
        return {"unchanged": list(self.test), "unseen": unseen} | mapped

    def _generated(self, task: ApiTask, label: str) -> ApiMap:
        return generate(task.prompt.tools or (), f"{self.seed} {label}")


def _is_allowed(example: Conversation, live: LivePolicy) -> bool:
    calls, trail = (call for message in example.messages for call in message.calls), CallHistory()
    return not any(answer_instead(live, call.name, call.arguments, trail) for call in calls)


def _old_version(toolbox: Toolbox, mapped: ApiMap | None) -> Toolbox:
    """The agent's own tools may be of either version."""
    applied = [entry for entry in mapped.tools if entry.is_applied] if mapped else []
    if not mapped or not applied:
        return toolbox
    if lacking := next((e for e in applied if e.old not in mapped.old_specs or e.new not in mapped.new_specs), None):
        raise BadInputError(f"The map lacks the schemas for {lacking.old}. Run `unteach adapt` again; it keeps edits.")
    is_new = any(tool == mapped.new_specs.get(tool.name) != mapped.old_specs.get(tool.name) for tool in toolbox.tools)
    return Translated(toolbox, mapped) if is_new else toolbox


def _asked(example: Conversation, toolbox: Toolbox) -> ApiTask | None:
    *asked, last = example.messages
    if last.role != "assistant" or not (wanted := last.content.strip()):
        return None
    prompt = example.with_messages([message.model_copy(update={"learn": False}) for message in asked])
    return ApiTask(prompt, lambda: toolbox, wanted, is_exact=False)


@dataclass
class _CachedTools:
    """A toolbox that makes no call twice. Only read-only tools are executed, so no branch changes another's state."""

    inner: Toolbox
    _results: dict[str, str] = field(default_factory=dict)

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self.inner.tools

    def call(self, call: ToolCall) -> str:
        if (key := json.dumps([call.name, call.arguments], sort_keys=True)) not in self._results:
            self._results[key] = self.inner.call(call)
        return self._results[key]
