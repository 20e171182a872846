"""ToolEVO's experiment on ToolQA-D, with the comparisons that its reviewers asked for."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from unteach.bench.atu import Figures, rate_of
from unteach.bench.toolqa_arms import ARMS, HELD_OUT, SERVERS, Arm, Trained, prepared
from unteach.bench.workshop import Workshop
from unteach.core import progress
from unteach.core.chat import Conversation, Message
from unteach.core.errors import BadInputError, all_known
from unteach.core.settings import Exploring, Training
from unteach.core.trace import Reply
from unteach.envs.toolqa import coffee
from unteach.envs.toolqa.api import TOOLS
from unteach.envs.toolqa.questions import SUITES, Question, read_suite
from unteach.envs.toolqa.tools import Corpus, ToolQa
from unteach.envs.worlds.sandbox import Sandbox
from unteach.evolving.search import Search, greedy, is_won
from unteach.evolving.tasks import Task
from unteach.evolving.training import Course
from unteach.evolving.tree import Tree
from unteach.evolving.warm_start import demonstrations
from unteach.models.local import LocalModel
from unteach.models.protocol import Model, Sampling, identity
from unteach.storage.work import Work

_WORKED = "coffee-easy"
_EPOCHS = 2
_BETWEEN_REVIEWS, _TRACES = 13, 8


@dataclass(frozen=True, eq=False)
class ToolQaD:
    model: Model
    data: Path
    workshop: Workshop
    training: Training
    exploring: Exploring
    suites: Sequence[str] = ()
    arms: Sequence[str] = ()
    servers: Sequence[str] = ()
    rows: int | None = None
    unsafe_exec: bool = False

    def run(self) -> Figures:
        arms, servers = all_known(self.arms or [*ARMS], [*ARMS], "arm"), all_known(self.servers, [*SERVERS], "server")
        tested = {suite: self._suite(suite)[1][: self.rows] for suite in self._suites}
        metrics: Figures = {}
        for name in arms:
            for suite, questions in tested.items():
                row = {s: self._tested(name, questions, s) for s in servers or ARMS[name].servers}
                metrics[name if len(tested) == 1 else f"{name}, {suite}"] = row
        models = dict.fromkeys(("untuned", *(ARMS[name].model for name in arms)))
        return {
            "model": self.model.name,
            "seed": self.workshop.seed,
            "settings": self.exploring.model_dump() | self.training.model_dump(),
            "sizes": {suite: len(questions) for suite, questions in tested.items()},
            "metrics": metrics,
            "training": {name: self._trained(name)[1] for name in models},
        }

    def _tested(self, name: str, questions: Sequence[Question], server: str) -> Figures:
        arm, model = ARMS[name], self._trained(ARMS[name].model)[0]

        def test() -> Figures:
            meter = _Meter(model)
            earlier = [replace(task, drift=SERVERS[server]) for task in self._pool[-_TRACES:]]
            ready = prepared(arm, SERVERS[server], lambda: self._histories(meter, earlier))
            trees = self._played(meter, arm, [ready(self._task(each)) for each in questions])
            turns = sum(tree.samples for tree in trees) / max(len(trees), 1)
            return {"solved": rate_of(map(is_won, trees)), "turns": turns, **meter.figures()}

        inputs = name, server, [(each.text, each.answer) for each in questions], self.exploring
        return self.workshop.measured(f"{name} on {server}", model, inputs, Figures, test)

    def _histories(self, meter: "_Meter", tasks: Sequence[Task]) -> list[list[Message]]:
        return [tree.history(len(tree.nodes) - 1) for tree in greedy(meter, self.exploring, tasks)]

    def _played(self, meter: "_Meter", arm: Arm, tasks: Sequence[Task]) -> list[Tree]:
        if not arm.keeps_notes or not tasks:
            return greedy(meter, self.exploring, tasks)
        trees, notebook = list[Tree](), tasks[0].notebook
        for start in range(0, len(tasks), _BETWEEN_REVIEWS):
            some = [replace(task, notebook=notebook) for task in tasks[start : start + _BETWEEN_REVIEWS]]
            for task, tree in zip(some, greedy(meter, self.exploring, some), strict=True):
                notebook = notebook.after(task.prompt.followed_by(*tree.history(len(tree.nodes) - 1)))
                trees.append(tree)
        return trees

    @cache  # noqa: B019 - one experiment runs in a process
    def _trained(self, name: Trained) -> tuple[Model, Figures]:
        seed, inputs = self.workshop.seed, (identity(self.model), self.exploring.warm_start, self.training)
        if name == "untuned":
            lessons = demonstrations(self._worked(), self.exploring.warm_start, seed, HELD_OUT)
            return self._taught(self.model, Course(lessons), self.workshop.work("warm", *inputs, lessons), 1)
        warm, arm = self._trained("untuned")[0], ARMS[name]
        tasks = [arm.in_training(task, f"{seed} {n}") for n, task in enumerate(self._pool[: self.exploring.trees])]
        if not tasks:
            raise BadInputError("These suites have no training questions. Add --suite coffee-easy.")
        work = self.workshop.work(name, identity(warm), self.exploring, self.training, [task.prompt for task in tasks])
        progress.stage(f"Searching: {name}")
        searched, trees, cost = self._searched(name, warm, tasks, work)
        solved = {task.prompt.query for task, tree in zip(searched, trees, strict=True) if is_won(tree)}
        model, figures = self._taught(warm, Course.of(searched, trees), work, _EPOCHS)
        return model, {"solved": rate_of(task.prompt.query in solved for task in tasks), "search": cost} | figures

    def _searched(
        self, name: Trained, warm: Model, tasks: list[Task], work: Work
    ) -> tuple[list[Task], list[Tree], Figures]:
        def grown() -> tuple[list[Tree], Figures]:
            search, trees = Search(meter := _Meter(warm), self.exploring, self.workshop.seed), list[Tree]()
            if name != "rejection-sampling":
                trees = search.run(tasks, work)
            while name == "rejection-sampling" and sum(tree.samples for tree in trees) < budget:
                trees += search.walk(tasks, len(trees))
            return trees, {"replies": sum(tree.samples for tree in trees), **meter.figures()}

        budget = self._trained("toolevo")[1]["search"]["replies"] if name == "rejection-sampling" else 0
        trees, cost = work.once("searched", tuple[list[Tree], Figures], grown)
        return tasks * (len(trees) // len(tasks)), trees, cost

    def _taught(self, model: Model, course: Course, work: Work, epochs: int) -> tuple[Model, Figures]:
        sizes: Figures = {"conversations": len(course.conversations), "pairs": len(course.pairs)}
        if not course.conversations:
            return model, sizes
        started = time.monotonic()
        taught, history = course.teach(model, self.training, self.workshop.seed, work, epochs)
        seconds = work.once("seconds", float, lambda: round(time.monotonic() - started, 1))
        return taught, sizes | {"history": history.summary(), "seconds": seconds}

    def _worked(self) -> list[Task]:
        """Questions from the far end of the pool, so that the search meets others."""
        if not (count := self.exploring.warm_start):
            return []
        tasks = [self._task(each) for each in self._shuffled(self._suite(_WORKED)[0])[::-1][:count]]
        worked = (replace(task, solution=coffee.solution(task.prompt.query, task.tools())) for task in tasks)
        return [task for task in worked if task.solution and task.reward(task.solution) == 1]

    @cached_property
    def _pool(self) -> list[Task]:
        return [self._task(q) for q in self._shuffled([q for suite in self._suites for q in self._suite(suite)[0]])]

    def _shuffled(self, questions: Sequence[Question]) -> list[Question]:
        return random.Random(self.workshop.seed).sample(questions, len(questions))

    def _task(self, question: Question) -> Task:
        prompt = Conversation(messages=(Message(role="user", content=question.text),), tools=TOOLS)
        return Task(prompt, lambda: ToolQa(self._corpus), question.answer)

    @cache  # noqa: B019
    def _suite(self, suite: str) -> tuple[list[Question], list[Question]]:
        return read_suite(self.data / "toolqa_d", suite, self._corpus)

    @cached_property
    def _suites(self) -> list[str]:
        return all_known(self.suites or [_WORKED], SUITES, "suite")

    @cached_property
    def _corpus(self) -> Corpus:
        return Corpus(self.data / "toolqa" / "external_corpus", Sandbox(is_unsafe_allowed=self.unsafe_exec))


class _Meter:
    """Counts the tokens as a server would bill them: each prompt whole."""

    def __init__(self, model: Model) -> None:
        self._model, self._read, self._written, self._started = LocalModel.load(model), 0, 0, time.monotonic()

    def reply(self, prompts: Sequence[Conversation], sampling: Sampling) -> list[Reply]:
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
