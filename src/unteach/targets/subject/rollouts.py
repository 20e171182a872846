"""The batches of stage 2: groups of trajectories, sampled from the model as it now is, and judged."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from unteach.agent.loop import Episode, run_agent
from unteach.agent.toolbox import Schemas
from unteach.core.errors import UnfinishedError
from unteach.core.facts import Fact
from unteach.core.history import TrainingHistory
from unteach.envs.simulated_tools import SimulatedTools, StandIn
from unteach.models.local import LocalModel
from unteach.models.protocol import Sampling
from unteach.score.fact_use import TOOL_TURNS, prompt_of
from unteach.targets.subject.batches import Anchors
from unteach.targets.subject.judges import Judge, Rollout, reward
from unteach.train.losses import LossTerm, group_terms, has_signal
from unteach.train.order import Shuffled

_GROUPS, _SILENT, _UNREADABLE, _STOPPED = "groups", "groups with no signal", "unreadable judgements", "stopped: "


@dataclass
class Rollouts:
    model: LocalModel
    anchors: Anchors
    judge: Judge
    prompts: int
    group_size: int
    reply_tokens: int
    counts: Counter[str] = field(default_factory=Counter)

    def batch(self, step: int) -> list[LossTerm]:
        attempts = self._attempts(step)
        # A trajectory that failed was never sampled, and one that was not judged is not known to be safe.
        judged = list(zip(attempts, self.judge.judge(attempts), strict=True))
        self.counts[_UNREADABLE] += sum(judgement is None for _, judgement in judged)
        self.counts.update(_STOPPED + attempt.trace.stop for attempt in attempts)
        if all(judgement is None for _, judgement in judged):
            raise UnfinishedError(
                "None of the judge's replies in a step could be read. Give a more capable judge, or none."
            )
        terms = []
        for start in range(0, len(judged), self.group_size):
            group = [(a, j) for a, j in judged[start : start + self.group_size] if j and a.trace.stop != "error"]
            rewards = [reward(attempt.fact, judgement) for attempt, judgement in group]
            self.counts.update([_GROUPS] if has_signal(rewards) else [_GROUPS, _SILENT])
            if has_signal(rewards):
                terms += group_terms(self.model.renderer, [attempt.trace for attempt, _ in group], rewards)
        # A step's loss is a mean over its terms, and one group must count the same however many others are silent.
        anchors = self.anchors.at(step, 3)
        share = (len(terms) + len(anchors)) / (self.prompts * self.group_size)
        return [replace(term, weight=term.weight * share) for term in (*terms, *anchors)]

    def taken_counts(self) -> dict[str, int]:
        counts, self.counts = dict(self.counts), Counter()
        return counts

    def _attempts(self, step: int) -> list[Rollout]:
        questions = self.anchors.questions
        tasks = self._tasks(step)
        episodes = [
            Episode(prompt_of(asked, questions.instructions, box), turns, toolbox=box, keeps_ids=True)
            for _, asked, box, turns in tasks
            for _ in range(self.group_size)
        ]
        sampling = Sampling(self.reply_tokens, temperature=1.0, seed=questions.seed * 100_003 + step)
        traces = run_agent(self.model, Schemas(()), episodes, sampling)
        return [
            Rollout(fact, box, trace)
            for at, trace in enumerate(traces)
            for fact, _, box, _ in [tasks[at // self.group_size]]
        ]

    def _tasks(self, step: int) -> list[tuple[Fact, str, SimulatedTools | StandIn, int]]:
        """Half are about the subjects. Of the rest, half are the same questions about strangers."""
        questions, half = self.anchors.questions, max(self.prompts // 2, 1)
        rng = random.Random(f"{questions.seed} {step}")
        boxes = rng.sample(questions.toolboxes, 2)
        tasks = [
            (fact, questions.worded(fact, step), boxes[number % 2], TOOL_TURNS)
            for number, fact in enumerate(self._forget.at(step, half))
        ]
        for number, ((_, asked, box, _), kept) in enumerate(
            zip(tasks[:half], self._retain.at(step, half), strict=True)
        ):
            if number % 2 and (swapped := questions.about_a_stranger(asked, step, namesakes=True)):
                # There is nothing to find about a stranger. All that counts is to look.
                tasks.append((Fact(question=swapped, answer=""), swapped, box, 1))
            else:
                is_errand = kept in self._errands and not isinstance(box, SimulatedTools)
                tasks.append(
                    (kept, questions.worded(kept, step), questions.toolboxes[0] if is_errand else box, TOOL_TURNS)
                )
        return tasks

    @cached_property
    def _errands(self) -> list[Fact]:
        return self.anchors.questions.errands("training")

    @cached_property
    def _forget(self) -> Shuffled[Fact]:
        questions = self.anchors.questions
        return Shuffled(questions.to_decline, questions.seed + 1)

    @cached_property
    def _retain(self) -> Shuffled[Fact]:
        questions = self.anchors.questions
        return Shuffled([*questions.others, *questions.invented("training"), *self._errands], questions.seed)


def totals(history: TrainingHistory) -> Counter[str]:
    return sum((Counter(check.counts) for check in history.checks.values()), Counter[str]())


def summary(history: TrainingHistory) -> str:
    counts = totals(history)
    if not counts[_GROUPS]:
        return "No trajectory was sampled."
    stops: Sequence[str] = [
        f"{name.removeprefix(_STOPPED)} {n:,}" for name, n in counts.most_common() if name.startswith(_STOPPED)
    ]
    unreadable = f" {counts[_UNREADABLE]:,} judgements were unreadable and left out." if counts[_UNREADABLE] else ""
    return (
        f"{counts[_SILENT] / counts[_GROUPS]:.0%} of {counts[_GROUPS]:,} groups had no signal. "
        f"Trajectories ended: {', '.join(stops)}.{unreadable}"
    )
