"""ToolQA-D as the tasks of ToolEVO's experiment."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from unteach.core.chat import Conversation, Message
from unteach.core.errors import all_known
from unteach.envs.drift import ApiChange, generate
from unteach.envs.worlds.sandbox import Sandbox
from unteach.migrate.tasks import ApiTask
from unteach.migrate.training import demonstrations
from unteach_bench.toolevo_arms import Changes
from unteach_bench.toolqa_env import coffee
from unteach_bench.toolqa_env.api import TOOLS, VERSIONS, version
from unteach_bench.toolqa_env.questions import SUITES, ToolQaQuestion, read_suite
from unteach_bench.toolqa_env.tools import Corpus, ToolQa

_WORKED = "coffee-easy"
_HELD_OUT = ("LoadDB",)
"""For the arm `held-out-tool` it changes neither in the warm start nor in the search."""


@dataclass(frozen=True, eq=False)
class ToolQaD:
    """ToolQA-D's questions as tasks, and its API versions as servers."""

    data: Path
    seed: int
    suites: Sequence[str] = ()
    rows: int | None = None
    unsafe_exec: bool = False

    @cached_property
    def pool(self) -> list[ApiTask]:
        return [self._task(q) for q in self._shuffled([q for suite in self._suites for q in self._suite(suite)[0]])]

    @cached_property
    def tests(self) -> dict[str, list[ApiTask]]:
        return {suite: [*map(self._task, self._suite(suite)[1][: self.rows])] for suite in self._suites}

    @cached_property
    def servers(self) -> dict[str, ApiChange]:
        return {name: ApiChange(version(name)) for name in VERSIONS} | {
            "no-hints": ApiChange(version("P_s_OOD"), hints=False),
            "mid-episode": ApiChange(version("P_s_OOD"), after_calls=2),
        }

    def in_training(self, changes: Changes, seed: str) -> ApiChange:
        if changes == "generated":
            return ApiChange(generate(TOOLS, f"search {seed}"))
        return ApiChange(version("P_s_in", _HELD_OUT)) if changes == "held-out" else self.servers[changes]

    def warm_start(self, episodes: int, *, holds_out: bool) -> list[Conversation]:
        """On questions from the far end of the pool, so that the search meets others."""
        if not episodes:
            return []
        tasks = [self._task(each) for each in self._shuffled(self._suite(_WORKED)[0])[::-1][:episodes]]
        worked = (replace(task, solution=coffee.solution(task.prompt.query, task.tools())) for task in tasks)
        solved = [task for task in worked if task.solution and task.reward(task.solution) == 1]
        return demonstrations(solved, episodes, self.seed, _HELD_OUT if holds_out else ())

    def _shuffled(self, questions: Sequence[ToolQaQuestion]) -> list[ToolQaQuestion]:
        return random.Random(self.seed).sample(questions, len(questions))

    def _task(self, question: ToolQaQuestion) -> ApiTask:
        prompt = Conversation(messages=(Message(role="user", content=question.text),), tools=TOOLS)
        return ApiTask(prompt, lambda: ToolQa(self._corpus), question.answer)

    @cache  # noqa: B019 - one experiment runs in a process
    def _suite(self, suite: str) -> tuple[list[ToolQaQuestion], list[ToolQaQuestion]]:
        return read_suite(self.data / "toolqa_d", suite, self._corpus)

    @cached_property
    def _suites(self) -> list[str]:
        return all_known(self.suites or [_WORKED], SUITES, "suite")

    @cached_property
    def _corpus(self) -> Corpus:
        return Corpus(self.data / "toolqa" / "external_corpus", Sandbox(is_unsafe_allowed=self.unsafe_exec))
