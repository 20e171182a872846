"""ToolEVO's experiment, with the comparisons that its reviewers asked for."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

from unteach.core import progress
from unteach.core.chat import Conversation, Message, Reply
from unteach.core.errors import BadInputError, all_known
from unteach.core.settings import Exploring, Training
from unteach.core.work import WorkFolder
from unteach.envs.drift import ApiChange
from unteach.migrate.tasks import ApiTask
from unteach.migrate.training import EvolveTrainingData
from unteach.migrate.tree_search import SearchTree, TreeSearch, greedy, is_won
from unteach.models.local import LocalModel
from unteach.models.protocol import Model, SamplingSettings, identity
from unteach_bench.atu import Figures, rate_of
from unteach_bench.experiment_folder import ExperimentFolder
from unteach_bench.toolevo_arms import ARMS, Changes, ExperimentArm, Trained, prepared

_EPOCHS = 2
_BETWEEN_REVIEWS, _TRACES = 13, 8


class TaskSet(Protocol):
    """The tasks of an experiment, and the servers that they meet."""

    @property
    def pool(self) -> Sequence[ApiTask]:
        """To train on."""

    @property
    def tests(self) -> Mapping[str, Sequence[ApiTask]]:
        """By suite."""

    @property
    def servers(self) -> Mapping[str, ApiChange]: ...

    def in_training(self, changes: Changes, seed: str) -> ApiChange: ...

    def warm_start(self, episodes: int, *, holds_out: bool) -> list[Conversation]: ...


@dataclass(frozen=True, eq=False)
class Evolution:
    """Trains and tests each arm of ToolEVO's experiment."""

    model: Model
    task_set: TaskSet
    workspace: ExperimentFolder
    training: Training
    exploring: Exploring

    def run(self, arms: Sequence[str] = (), servers: Sequence[str] = ()) -> Figures:
        arms, servers = (
            all_known(arms or [*ARMS], [*ARMS], "arm"),
            all_known(servers, [*self.task_set.servers], "server"),
        )
        tested = self.task_set.tests
        metrics: Figures = {}
        for name in arms:
            for suite, tasks in tested.items():
                row = {s: self._tested(name, tasks, s) for s in servers or ARMS[name].servers}
                metrics[name if len(tested) == 1 else f"{name}, {suite}"] = row
        models = dict.fromkeys(("untuned", *(ARMS[name].model for name in arms)))
        return {
            "model": self.model.name,
            "seed": self.workspace.seed,
            "settings": self.exploring.model_dump() | self.training.model_dump(),
            "sizes": {suite: len(tasks) for suite, tasks in tested.items()},
            "metrics": metrics,
            "training": {name: self._trained(name)[1] for name in models},
        }

    def _tested(self, name: str, tasks: Sequence[ApiTask], server: str) -> Figures:
        arm, model, drift = ARMS[name], self._trained(ARMS[name].model)[0], self.task_set.servers[server]

        def test() -> Figures:
            meter = _Meter(model)
            earlier = [replace(task, drift=drift) for task in self.task_set.pool[-_TRACES:]]
            trees = self._played(meter, arm, prepared(arm, drift, tasks, lambda: self._histories(meter, earlier)))
            turns = sum(tree.samples for tree in trees) / max(len(trees), 1)
            return {"solved": rate_of(map(is_won, trees)), "turns": turns, **meter.figures()}

        inputs = name, server, [(task.prompt.query, task.wanted) for task in tasks], self.exploring
        return self.workspace.measured(f"{name} on {server}", model, inputs, Figures, test)

    def _histories(self, meter: "_Meter", tasks: Sequence[ApiTask]) -> list[list[Message]]:
        return [tree.history(len(tree.nodes) - 1) for tree in greedy(meter, self.exploring, tasks)]

    def _played(self, meter: "_Meter", arm: ExperimentArm, tasks: Sequence[ApiTask]) -> list[SearchTree]:
        if not arm.keeps_notes or not tasks:
            return greedy(meter, self.exploring, tasks)
        trees, notebook = list[SearchTree](), tasks[0].notebook
        for start in range(0, len(tasks), _BETWEEN_REVIEWS):
            some = [replace(task, notebook=notebook) for task in tasks[start : start + _BETWEEN_REVIEWS]]
            for task, tree in zip(some, greedy(meter, self.exploring, some), strict=True):
                notebook = notebook.after(task.prompt.followed_by(*tree.history(len(tree.nodes) - 1)))
                trees.append(tree)
        return trees

    @cache  # noqa: B019 - one experiment runs in a process
    def _trained(self, name: Trained) -> tuple[Model, Figures]:
        arm, seed = ARMS[name], self.workspace.seed
        warm, figures = self._warmed(holds_out=arm.searches_on == "held-out")
        if name == "untuned":
            return warm, figures
        tasks = [
            arm.on(task, self.task_set.in_training(arm.searches_on, f"{seed} {number}"))
            for number, task in enumerate(self.task_set.pool[: self.exploring.trees])
        ]
        if not tasks:
            raise BadInputError("These suites have no training questions. Add --suite coffee-easy.")
        work = self.workspace.work(name, identity(warm), self.exploring, self.training, [task.prompt for task in tasks])
        progress.stage(f"Searching: {name}")
        searched, trees, cost = self._searched(name, warm, tasks, work)
        solved = {task.prompt.query for task, tree in zip(searched, trees, strict=True) if is_won(tree)}
        model, figures = self._taught(warm, EvolveTrainingData.of(searched, trees), work, _EPOCHS)
        return model, {"solved": rate_of(task.prompt.query in solved for task in tasks), "search": cost} | figures

    @cache  # noqa: B019
    def _warmed(self, *, holds_out: bool) -> tuple[Model, Figures]:
        examples = self.task_set.warm_start(self.exploring.warm_start, holds_out=holds_out)
        work = self.workspace.work("warm", identity(self.model), self.training, examples)
        return self._taught(self.model, EvolveTrainingData(examples), work, 1)

    def _searched(
        self, name: Trained, warm: Model, tasks: list[ApiTask], work: WorkFolder
    ) -> tuple[list[ApiTask], list[SearchTree], Figures]:
        def grown() -> tuple[list[SearchTree], Figures]:
            search, trees = TreeSearch(meter := _Meter(warm), self.exploring, self.workspace.seed), list[SearchTree]()
            if name != "rejection-sampling":
                trees = search.run(tasks, work)
            while name == "rejection-sampling" and sum(tree.samples for tree in trees) < budget:
                trees += search.walk(tasks, len(trees))
            return trees, {"replies": sum(tree.samples for tree in trees), **meter.figures()}

        budget = self._trained("toolevo")[1]["search"]["replies"] if name == "rejection-sampling" else 0
        trees, cost = work.once("searched", tuple[list[SearchTree], Figures], grown)
        return tasks * (len(trees) // len(tasks)), trees, cost

    def _taught(self, model: Model, data: EvolveTrainingData, work: WorkFolder, epochs: int) -> tuple[Model, Figures]:
        sizes: Figures = {"conversations": len(data.conversations), "pairs": len(data.pairs)}
        if not data.conversations:
            return model, sizes
        started = time.monotonic()
        taught, history = data.teach(model, self.training, self.workspace.seed, work, epochs)
        seconds = work.once("seconds", float, lambda: round(time.monotonic() - started, 1))
        return taught, sizes | {"history": history.summary(), "seconds": seconds}


class _Meter:
    """A model that counts tokens as a server would bill them: each prompt whole."""

    def __init__(self, model: Model) -> None:
        self._model, self._read, self._written, self._started = LocalModel.load(model), 0, 0, time.monotonic()

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
        replies = self._model.reply(prompts, sampling)
        self._read += sum(
            len(self._model.renderer.prompt(p)) for p, r in zip(prompts, replies, strict=True) if not r.error
        )
        self._written += sum(len(reply.token_ids) for reply in replies)
        return replies

    def figures(self) -> Figures:
        return {
            "tokens_in": self._read,
            "tokens_out": self._written,
            "seconds": round(time.monotonic() - self._started, 1),
        }
