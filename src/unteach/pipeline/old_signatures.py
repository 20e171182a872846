"""ToolDelete on the names that an API map replaces. The new calls are what it retains."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.core.api_map import ApiMap
from unteach.core.chat import Conversation, openai_messages
from unteach.core.errors import BadInputError
from unteach.core.settings import Training
from unteach.core.target import Tool
from unteach.envs.drift.server import Drift
from unteach.evolving.tasks import ApiTask
from unteach.evolving.warm_start import demonstrated
from unteach.models.protocol import Model
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.pipeline.tool_runs import ToolRun
from unteach.policy.translating import UntranslatableError
from unteach.report.result import Forgetting
from unteach.storage.atomic import write_text
from unteach.storage.work import Work

REPORT = "old-signatures.html"


@dataclass(frozen=True)
class OldSignatures:
    tasks: Sequence[ApiTask]
    map: ApiMap
    training: Training
    seed: int
    work: Work

    def check(self, model: Model) -> None:
        """So that too little data shows before the search."""
        self._run(model).forget(self._changing(dry_run=True))

    def forget(self, model: Model) -> Forgetting:
        """The new model is the folder `model` in `work`."""

        def run() -> Forgetting:
            report = self._run(model).forget(self._changing())
            if not report.out:
                shutil.copytree(model.name, self.work.folder / "model", dirs_exist_ok=True)
            if report.report:
                shutil.copy(report.report, self.work.folder / "model" / REPORT)
            return Forgetting(tools=self._names, verdict=report.verdict, reasons=report.reasons)

        if not self.work.kept("forgetting", Forgetting):
            shutil.rmtree(self.work.folder / "model", ignore_errors=True)
        return self.work.once("forgetting", Forgetting, run)

    @property
    def _names(self) -> tuple[str, ...]:
        called = {call.name for task in self.tasks for turn in task.solution for call in turn.calls}
        replaced = called - {*self.map.by_new, *self.map.unchanged}
        if not (names := tuple(sorted(filter(Drift(self.map).changes, replaced)))):
            raise BadInputError("--forget-old needs conversations that call a tool which the map renames.")
        return names

    def _run(self, model: Model) -> ToolRun:
        """In a home of its own: in the user's ledger the tools would be retired, under their new names too."""
        rows = (
            {"messages": openai_messages(each.messages), "tools": [tool.as_openai() for tool in each.tools or ()]}
            for each in self._in_both_versions()
        )
        write_text(data := self.work.folder / "data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        return ToolRun(
            Tool(*self._names), Agent(model=model), AuditOptions(self.work.folder / "home", data, seed=self.seed)
        )

    def _changing(self, *, dry_run: bool = False) -> ForgetOptions:
        out: Path = self.work.folder / ("unused" if dry_run else "model")
        # The default would also teach it to decline a renamed tool, which is just what it has learnt to call.
        return ForgetOptions(method="tooldelete-sft", out=out, training=self.training, dry_run=dry_run)

    def _in_both_versions(self) -> Iterator[Conversation]:
        drift = Drift(self.map)
        for task in (each for each in self.tasks if each.solution):
            yield task.prompt.followed_by(*task.solution)
            new = replace(task, drift=drift).documented(drift.next_version(task.prompt.tools or ()))
            with suppress(UntranslatableError):
                yield new.prompt.followed_by(*demonstrated(new, is_told=True))
