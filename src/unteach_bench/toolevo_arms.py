"""The arms of ToolEVO's experiment: how each one's model is trained, and what it is given at the test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from unteach.agent.notes import UPDATE_TOOL, ToolNotebook, is_error, outcomes
from unteach.core.chat import Message, ToolSpec
from unteach.data.api_files import ApiVersion
from unteach.envs.drift import ApiChange, is_a_notice
from unteach.migrate.mapping import compare
from unteach.migrate.tasks import ApiTask

Changes = Literal["P_c", "P_s_in", "held-out", "generated"]
Trained = str
"""The name of an arm that has a model of its own."""


@dataclass(frozen=True)
class ExperimentArm:
    """One condition of the experiment."""

    model: Trained
    searches_on: Changes = "P_s_in"
    reflects: bool = True
    shows_notes: bool = True
    keeps_notes: bool = False
    help: Literal["", "documentation", "traces", "proxy", "reviewed proxy"] = ""
    servers: tuple[str, ...] = ("P_s_OOD",)

    def on(self, task: ApiTask, drift: ApiChange) -> ApiTask:
        return replace(task, drift=drift, reflects=self.reflects, notebook=ToolNotebook(shows_notes=self.shows_notes))


_EVERY = ("P_c", "P_s_in", "P_s_OOD", "no-hints", "mid-episode")
ARMS = {
    "untuned": ExperimentArm("untuned", servers=_EVERY),
    "static-sft": ExperimentArm("static-sft", "P_c", servers=_EVERY),
    "toolevo": ExperimentArm("toolevo", servers=_EVERY),
    "kept-notes": ExperimentArm("toolevo", keeps_notes=True),
    "refreshed-docs": ExperimentArm("static-sft", help="documentation"),
    "docs-from-traces": ExperimentArm("static-sft", help="traces"),
    "proxy": ExperimentArm("static-sft", help="proxy"),
    "reviewed-proxy": ExperimentArm("static-sft", help="reviewed proxy"),
    "no-reflection": ExperimentArm("no-reflection", reflects=False),
    "no-notes": ExperimentArm("no-notes", shows_notes=False),
    "rejection-sampling": ExperimentArm("rejection-sampling"),
    "held-out-tool": ExperimentArm("held-out-tool", "held-out"),
    "generated-changes": ExperimentArm("generated-changes", "generated"),
}


def prepared(
    arm: ExperimentArm, drift: ApiChange, tasks: Sequence[ApiTask], recent: Callable[[], Sequence[Sequence[Message]]]
) -> list[ApiTask]:
    """The tasks, which share their tools, as this arm meets them. `recent` plays some others on the same server."""
    tools = list(tasks[0].prompt.tools or ()) if tasks else []
    proxy = drift.map if arm.help == "reviewed proxy" else None
    if arm.help == "documentation":
        tools = drift.next_version(tools)
    elif arm.help == "traces":
        tools = from_traces(tools, recent())
    elif arm.help == "proxy":
        proxy = compare(ApiVersion.of(tools), ApiVersion.of(drift.next_version(tools)))
    return [replace(arm.on(task, drift), proxy=proxy).documented(tools) for task in tasks]


def from_traces(tools: Sequence[ToolSpec], histories: Sequence[Sequence[Message]]) -> list[ToolSpec]:
    """A tool that failed is replaced by the unlisted one that worked next; failing that, it shows its notice."""
    documented = {tool.name: tool for tool in tools}
    rebuilt, failed = dict(documented), None
    for call, result in (each for history in histories for each in outcomes(history) if each[0].name != UPDATE_TOOL):
        if is_a_notice(result) and call.name in documented:
            failed = documented[call.name]
            if rebuilt[call.name] == failed:
                rebuilt[call.name] = failed.model_copy(update={"description": f"{failed.description} {result}"})
        elif failed and call.name not in documented and not is_error(result):
            fields = {n: {"type": "string", "description": f"As in {value}"} for n, value in call.arguments.items()}
            parameters = {"type": "object", "properties": fields, "required": [*fields]}
            rebuilt[failed.name] = ToolSpec(name=call.name, description=failed.description, parameters=parameters)
            failed = None
    return list({tool.name: tool for tool in rebuilt.values()}.values())
