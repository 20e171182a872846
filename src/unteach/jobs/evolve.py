"""The ToolEVO job: a warm start, the search, training on what it found, and a test on changes that it never met."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE
from unteach.core import progress
from unteach.core.api_map import ApiMap
from unteach.core.atomic import write_text
from unteach.core.chat import Conversation, openai_messages
from unteach.core.errors import BadInputError
from unteach.core.settings import Exploring, Training
from unteach.core.target import Tool
from unteach.core.work import Work, open_work
from unteach.envs.drift import Drift
from unteach.jobs.evolve_tasks import EvolveTasks
from unteach.jobs.teach import hand_over
from unteach.migrate.tasks import ApiTask
from unteach.migrate.training import EvolveTraining, demonstrated, demonstrations
from unteach.migrate.tree_search import SearchTree, TreeSearch, greedy, is_won
from unteach.models.protocol import Model, identity, open_model
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.policy.translating import UntranslatableError
from unteach.report.result import Evolved, Forgetting
from unteach.score.rates import Rate
from unteach.targets.tool.runs import ToolRun

REPORT = "old-signatures.html"
_EPOCHS = 2
_WIDER = "--warm-start, --samples, --temperature or --reply-tokens"


@dataclass(frozen=True)
class OldSignatures:
    """Makes the evolved model forget the tools that the API map renames (`--forget-old`)."""

    tasks: Sequence[ApiTask]
    map: ApiMap
    training: Training
    seed: int
    work: Work

    def check(self, model: Model) -> None:
        """A dry run, so that too little data is refused before the search."""
        self._run(model).forget(self._options(dry_run=True))

    def forget(self, model: Model) -> Forgetting:
        """The new model is the folder `model` in `work`."""

        def run() -> Forgetting:
            report = self._run(model).forget(self._options())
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
        """A run with a home of its own. The user's ledger would retire the tools under their new names too."""
        rows = (
            {"messages": openai_messages(each.messages), "tools": [tool.as_openai() for tool in each.tools or ()]}
            for each in self._in_both_versions()
        )
        write_text(data := self.work.folder / "data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        options = AuditOptions(self.work.folder / "home", data, seed=self.seed)
        return ToolRun(Tool(*self._names), Agent(model=model), options)

    def _options(self, *, dry_run: bool = False) -> ForgetOptions:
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


@dataclass(frozen=True)
class EvolveJob:
    """One run of `unteach evolve`."""

    agent: Agent
    tasks: EvolveTasks
    exploring: Exploring
    training: Training
    forget_old: bool
    out: Path

    def run(self, home: Path) -> Evolved:
        model, tasks = self.agent.model, self.tasks
        assert model is not None
        examples = [(task.prompt, task.solution, task.wanted) for task in (*tasks.train, *tasks.test)]
        inputs = examples, tasks.map, tasks.seed, self.exploring, self.training, self.forget_old, self.out
        with open_work(home, "evolve", self.agent, identity(model), *inputs) as work:
            old = None
            if self.forget_old and tasks.map:
                old = OldSignatures([*tasks.train, *tasks.test], tasks.map, self.training, tasks.seed, work.part("old"))
                old.check(model)
            before = self._tested(model, work, "before")
            warm, searched = self._warmed(model, work.part("warm")), tasks.to_search(self.exploring.trees)
            progress.stage("Searching")
            trees = TreeSearch(open_model(warm), self.exploring, tasks.seed).run(searched, work)
            if not (found := EvolveTraining.of(searched, trees)).conversations:
                raise BadInputError(
                    "No tree reached a solution, so there is nothing to learn from. Teach the model these tools first "
                    f"(`unteach teach`), or raise {_WIDER}."
                )
            evolved, history = found.teach(warm, self.training, tasks.seed, work.part("evolved"), _EPOCHS)
            after = self._tested(evolved, work, "after")
            forgetting = old.forget(evolved) if old else None
            called = {name for each in found.conversations for name in each.called}
            warnings = hand_over(self.agent, old.work.folder / "model" if old else Path(evolved.name), self.out, called)
        notes = [*warnings, *self._unpractised(searched, trees), *self._notes(before, after, forgetting)]
        return Evolved(
            out=self.out,
            agent_file=self.out / AGENT_FILE,
            solved_trees=Rate.of(map(is_won, trees)),
            conversations=len(found.conversations),
            pairs=len(found.pairs),
            before=before,
            after=after,
            history=history,
            old_signatures=forgetting,
            notes=(history.summary(), *notes),
        )

    def _warmed(self, model: Model, work: Work) -> Model:
        if not (count := self.exploring.warm_start):
            return model
        progress.stage("Warm start")
        examples = demonstrations(self._with_solutions(model, self.tasks.train[:count], work), count, self.tasks.seed)
        return EvolveTraining(examples).teach(model, self.training, self.tasks.seed, work, 1)[0] if examples else model

    def _with_solutions(self, model: Model, tasks: Sequence[ApiTask], work: Work) -> list[ApiTask]:
        """A question comes without calls, so its solution is the model's own on the unchanged server, if it has one."""
        bare = [task for task in tasks if not task.solution]
        if not bare:
            return list(tasks)
        trees = work.once("solutions", list[SearchTree], lambda: greedy(open_model(model), self.exploring, bare))
        found = zip(bare, trees, strict=True)
        solved = [replace(task, solution=tuple(tree.history(win))) for task, tree in found for win in tree.wins()]
        return [task for task in tasks if task.solution] + solved

    def _tested(self, model: Model, work: Work, when: str) -> dict[str, Rate]:
        def test() -> dict[str, Rate]:
            progress.stage(f"Testing, {when} training")
            opened, servers = open_model(model), self.tasks.to_test()
            return {name: Rate.of(map(is_won, greedy(opened, self.exploring, each))) for name, each in servers.items()}

        return work.once(when, dict[str, Rate], test)

    def _unpractised(self, searched: Sequence[ApiTask], trees: Sequence[SearchTree]) -> list[str]:
        mapped = [tree for task, tree in zip(searched, trees, strict=True) if task.drift.map is self.tasks.map]
        if not mapped or any(map(is_won, mapped)):
            return []
        return [f"No tree recovered from the map's change, so the search taught nothing about it. Raise {_WIDER}."]

    def _notes(self, before: dict[str, Rate], after: dict[str, Rate], forgetting: Forgetting | None) -> list[str]:
        worse = (name for name in after if after[name].hits < before[name].hits)
        notes = [f"The new model solves fewer tasks than before on the {name} server." for name in worse]
        if self.tasks.left_out:
            notes.append(f"{self.tasks.left_out:,} examples were left out: repeated, no task, or forgotten earlier.")
        if forgetting:
            notes.append("Tested before the old signatures were forgotten. Give the new model the new tools' schemas.")
        return notes
