"""The ToolEVO job: a warm start, the search, training on what it found, and a test on changes that it never met."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.file import AGENT_FILE
from unteach.core import progress
from unteach.core.errors import BadInputError
from unteach.core.settings import Exploring, Training
from unteach.evolving.search import TreeSearch, greedy, is_won
from unteach.evolving.tasks import ApiTask
from unteach.evolving.training import EvolveTraining
from unteach.evolving.tree import SearchTree
from unteach.evolving.warm_start import demonstrations
from unteach.models.protocol import Model, identity, open_model
from unteach.pipeline.evolve_tasks import EvolveTasks
from unteach.pipeline.old_signatures import OldSignatures
from unteach.pipeline.teach_job import hand_over
from unteach.report.result import Evolved, Forgetting
from unteach.score.rates import Rate
from unteach.storage.work import Work, open_work

_EPOCHS = 2
_WIDER = "--warm-start, --samples, --temperature or --reply-tokens"


@dataclass(frozen=True)
class EvolveJob:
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
            if not (course := EvolveTraining.of(searched, trees)).conversations:
                raise BadInputError(
                    "No tree reached a solution, so there is nothing to learn from. Teach the model these tools first "
                    f"(`unteach teach`), or raise {_WIDER}."
                )
            evolved, history = course.teach(warm, self.training, tasks.seed, work.part("evolved"), _EPOCHS)
            after = self._tested(evolved, work, "after")
            forgetting = old.forget(evolved) if old else None
            called = {name for each in course.conversations for name in each.called}
            warnings = hand_over(self.agent, old.work.folder / "model" if old else Path(evolved.name), self.out, called)
        return Evolved(
            out=self.out,
            agent_file=self.out / AGENT_FILE,
            solved_trees=Rate.of(map(is_won, trees)),
            conversations=len(course.conversations),
            pairs=len(course.pairs),
            before=before,
            after=after,
            history=history,
            old_signatures=forgetting,
            notes=(
                history.summary(),
                *warnings,
                *self._unpractised(searched, trees),
                *self._notes(before, after, forgetting),
            ),
        )

    def _warmed(self, model: Model, work: Work) -> Model:
        if not (count := self.exploring.warm_start):
            return model
        progress.stage("Warm start")
        lessons = demonstrations(self._with_solutions(model, self.tasks.train[:count], work), count, self.tasks.seed)
        return EvolveTraining(lessons).teach(model, self.training, self.tasks.seed, work, 1)[0] if lessons else model

    def _with_solutions(self, model: Model, tasks: Sequence[ApiTask], work: Work) -> list[ApiTask]:
        """A question comes without calls, so its solution is the model's own on the unchanged server, if it has one."""
        bare = [task for task in tasks if not task.solution]
        trees = (
            work.once("solutions", list[SearchTree], lambda: greedy(open_model(model), self.exploring, bare))
            if bare
            else []
        )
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
        notes = [
            f"It solves fewer tasks than before on the {name} server."
            for name in after
            if after[name].hits < before[name].hits
        ]
        if self.tasks.left_out:
            notes.append(f"{self.tasks.left_out:,} examples were left out as repeats, as no task, or as forgotten.")
        if forgetting:
            notes.append("The test came before the old signatures were forgotten. Show the new model the new tools.")
        return notes
