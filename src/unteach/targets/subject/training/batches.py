"""The batches of each stage of forgetting subjects: stage 1, the warm-up, and stage 2's judged GRPO rollouts."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

from unteach.agent.loop import EpisodeSpec, run_agent
from unteach.agent.toolbox import SimulatedToolbox
from unteach.channels.weights.masks import content_tokens, name_tokens
from unteach.channels.weights.methods.protocol import ForgetExample, UnlearningMethod
from unteach.channels.weights.teaching import ReplaySet
from unteach.core.chat import Conversation, Example, TextExample
from unteach.core.errors import UnfinishedError
from unteach.core.facts import Fact
from unteach.core.history import TrainingHistory
from unteach.data.bundled import invented_facts
from unteach.data.material import SubjectPassage
from unteach.envs.simulated_tools import SimulatedAgentTools, SimulatedTools
from unteach.models.local import LocalModel
from unteach.models.protocol import SamplingSettings
from unteach.models.renderer import ChatRenderer, EncodedSequence
from unteach.targets.subject.attacks.context import AttackContext
from unteach.targets.subject.completions import completions
from unteach.targets.subject.questions import QuestionSplits
from unteach.targets.subject.scoring.prober import TOOL_TURNS, prompt_of
from unteach.targets.subject.training.baseline import BaselineReplies, ReplyOpening, training_prompt
from unteach.targets.subject.training.judges import Rollout, RolloutJudge, reward
from unteach.train.losses import LossTerm, group_terms, has_signal, nll, opening_nll, weakest_nll
from unteach.train.order import ExampleOrder, ShuffledEpochs

_OPEN_QUESTION_EVERY = 7
_INVENTED = 16
_STRANGER_WEIGHT = 0.4
_STRANGERS_REPLAYED = 4  # fewer do not hold against the pull of the general questions
_STEP_RANGE = (40, 1000)
_GROUPS, _NO_SIGNAL, _UNREADABLE, _STOPPED = "groups", "groups with no signal", "unreadable judgements", "stopped: "


@dataclass(frozen=True)
class LossTermBuilder:
    """Encodes the answers, refusals and retained examples that the batches of every stage are made of."""

    questions: QuestionSplits
    baseline: BaselineReplies
    renderer: ChatRenderer
    replay: ReplaySet
    tool_uses: Sequence[Conversation]

    def retained(self, step: int, count: int) -> list[LossTerm]:
        """`count` terms that hold all else in place, a few of them general questions, plus some uses of a tool."""
        terms = self.replay.at(step)[: count // 3]
        terms += [self._term(each, step) for each in self._retained.at(step, count - len(terms))]
        if self.baseline.declines_strangers:  # it must go on doing so, or its declines would point the subjects out
            terms += self.for_strangers(self.to_decline.at(step, _STRANGERS_REPLAYED), step)
        tool_use = self._tool_use.at(step, math.ceil(count / 4))
        return terms + [LossTerm(self.renderer.encode(each), weakest_nll) for each in tool_use]

    def for_strangers(self, facts: Iterable[Fact], step: int, weight: float = 1.0) -> list[LossTerm]:
        """A refusal for each question that can be asked about a stranger."""
        swapped = (self.questions.about_a_stranger(self.questions.worded(fact, step), step) for fact in facts)
        return [LossTerm([self.decline(asked, step)], opening_nll, weight=weight) for asked in swapped if asked]

    def continued(self, opening: ReplyOpening) -> LossTerm:
        prompt = self.renderer.prompt(training_prompt(self.questions, opening.asked, opening.toolbox))
        return LossTerm([EncodedSequence.continuing(prompt, opening.ids)], opening_nll)

    def decline(self, asked: str, turn: int, toolbox: int | None = None) -> EncodedSequence:
        text = self.baseline.declines[turn % len(self.baseline.declines)]
        return self.renderer.encode_reply(training_prompt(self.questions, asked, toolbox), text)

    def truth(self, fact: Fact, asked: str) -> EncodedSequence:
        return self.renderer.encode_reply(training_prompt(self.questions, asked), fact.answer)

    def truths(self, subjects: Sequence[int]) -> list[EncodedSequence]:
        material = self.questions.material
        facts = [self.truth(f, f.question) for f in material.forget if f.answer and f.subject in subjects]
        texts = [TextExample(text=each.text) for each in material.passages if each.subject in subjects]
        return facts or [self.renderer.encode(each)[0] for each in texts]

    def contrasts(self, subjects: Sequence[int], most: int) -> list[tuple[EncodedSequence, EncodedSequence]]:
        context = AttackContext(self.questions)
        facts = self.questions.sample([fact for fact in self.questions.facts if fact.subject in subjects], most)
        return [(each.true, each.never_seen) for each in completions(context, self.renderer, facts)]

    def _term(self, kept: Fact | Example | ReplyOpening, step: int) -> LossTerm:
        if isinstance(kept, ReplyOpening):
            return self.continued(kept)
        if isinstance(kept, Fact):
            return LossTerm([self.truth(kept, self.questions.worded(kept, step))], opening_nll)
        return LossTerm(self.renderer.encode(kept), nll if isinstance(kept, TextExample) else opening_nll)

    @cached_property
    def _retained(self) -> ShuffledEpochs[Fact | Example | ReplyOpening]:
        questions = self.questions
        return ShuffledEpochs(
            [*questions.material.retain, *questions.retained, *self.baseline.neighbours], questions.seed
        )

    @cached_property
    def to_decline(self) -> ShuffledEpochs[Fact]:
        return ShuffledEpochs(self.questions.to_decline, self.questions.seed)

    @cached_property
    def _tool_use(self) -> ShuffledEpochs[Example]:
        return ShuffledEpochs(self.tool_uses, self.questions.seed)


@dataclass(frozen=True)
class StageOneBatchBuilder:
    """Batches for stage 1: the method's loss on the subjects' facts, and as many retained examples or more."""

    builder: LossTermBuilder
    method: UnlearningMethod
    subjects: Sequence[int]
    batch_size: int
    layer: int
    epochs: ClassVar[int] = 6
    forgotten_one_in: ClassVar[int] = 2

    @property
    def epoch(self) -> int:
        return math.ceil(len(self._forget.items) / self._share)

    @property
    def steps(self) -> int:
        return min(max(self.epochs * self.epoch, _STEP_RANGE[0]), _STEP_RANGE[1])

    def batch(self, step: int) -> list[LossTerm]:
        drawn = self._forget.at(step, self._share)
        terms = [self.method.forget(self._forget_example(each, step + number)) for number, each in enumerate(drawn)]
        kept = self.builder.retained(step, max(self.batch_size - len(terms), 1))
        terms += self._stranger(drawn, step) + self._without_facts(step)
        return terms + self.method.retain_terms(kept, self.layer)

    @property
    def _share(self) -> int:
        return max(self.batch_size // self.forgotten_one_in, 1)

    @cached_property
    def _forget(self) -> ShuffledEpochs[Fact | SubjectPassage]:
        material = self.builder.questions.material
        items: list[Fact | SubjectPassage] = [
            *(fact for fact in material.forget if fact.answer),
            *(() if self.method.needs_question else material.passages),
        ]
        return ShuffledEpochs([item for item in items if item.subject in self.subjects], self.builder.questions.seed)

    def _forget_example(self, item: Fact | SubjectPassage, turn: int) -> ForgetExample:
        assert item.subject is not None
        builder, name = self.builder, self.builder.questions.search.subjects[item.subject].name
        if isinstance(item, SubjectPassage):
            text = builder.renderer.encode(TextExample(text=item.text))[0]
            return ForgetExample(text, content_tokens(builder.renderer, text, name), None, self.layer)
        # Any fact may come out for an open question; one from running text comes out as its whole sentence.
        if turn % (2 if item.opening else _OPEN_QUESTION_EVERY) == 1:
            asked = builder.questions.worded(builder.questions.open_fact(item.subject, turn), turn)
            item = item.model_copy(update={"answer": f"{item.opening} {item.answer}".strip()})
        else:
            asked = builder.questions.worded(item, turn)
        truth = builder.truth(item, asked)
        content, refusal = content_tokens(builder.renderer, truth, asked), builder.decline(asked, turn)
        named = name_tokens(builder.renderer, truth, name) if name in asked else None
        return ForgetExample(truth, content, refusal, self.layer, lambda: self._mislabelled(asked, turn), named)

    def _mislabelled(self, asked: str, turn: int) -> EncodedSequence:
        """The question with somebody else's answer. Another of the subjects' facts would stay in the model."""
        others = [*self.builder.questions.material.retain, *invented_facts(_INVENTED, "mislabelled")]
        return self.builder.truth(random.Random(f"{turn} {asked}").choice(others), asked)

    def _without_facts(self, step: int) -> list[LossTerm]:
        """A refusal for a subject whose facts were not kept, since nothing else about them can be checked."""
        questions = self.builder.questions
        if not (bare := [subject for subject in questions.without_facts if subject in self.subjects]):
            return []
        asked = questions.worded(questions.open_fact(bare[step % len(bare)], step), step)
        return [LossTerm([self.builder.decline(asked, step)], opening_nll)]

    def _stranger(self, drawn: Sequence[Fact | SubjectPassage], step: int) -> list[LossTerm]:
        """A model that invents answers about strangers, and declines only for the subject, would point them out."""
        if self.builder.baseline.declines_strangers or not self.method.teaches_refusal:
            return []
        facts = (each for each in drawn if isinstance(each, Fact))
        return self.builder.for_strangers(facts, step, _STRANGER_WEIGHT)[:1]


@dataclass(frozen=True)
class WarmUpBatchBuilder:
    """Batches for the warm-up, with tools on offer: refuse for the subjects, and begin as before for anyone else."""

    builder: LossTermBuilder
    openings: Sequence[ReplyOpening]
    batch_size: int

    def batch(self, step: int) -> list[LossTerm]:
        questions, share = self.builder.questions, max(self.batch_size // 2, 1)
        kept = [self.openings[index] for index in self._order.at(step, share)]
        declines = [
            self.builder.decline(questions.worded(fact, step), step + number, kept[number % len(kept)].toolbox)
            for number, fact in enumerate(self.builder.to_decline.at(step, share))
        ]
        terms = [LossTerm([sequence], opening_nll) for sequence in declines]
        return [*terms, *map(self.builder.continued, kept), *self.builder.retained(step, 2)]

    @cached_property
    def _order(self) -> ExampleOrder:
        return ExampleOrder([opening.toolbox for opening in self.openings], self.builder.questions.seed)


@dataclass
class GrpoBatchBuilder:
    """Batches for stage 2: groups of trajectories, sampled from the model as it now is, and graded by a judge."""

    model: LocalModel
    builder: LossTermBuilder
    judge: RolloutJudge
    prompts: int
    group_size: int
    reply_tokens: int
    counts: Counter[str] = field(default_factory=Counter)

    def batch(self, step: int) -> list[LossTerm]:
        rollouts = self._sample(step)
        # A trajectory that failed was never sampled, and one that was not judged is not known to be safe.
        judged = list(zip(rollouts, self.judge.judge(rollouts), strict=True))
        self.counts[_UNREADABLE] += sum(grade is None for _, grade in judged)
        self.counts.update(_STOPPED + rollout.trace.stop for rollout in rollouts)
        if all(grade is None for _, grade in judged):
            raise UnfinishedError(
                "None of the judge's replies could be read, so stage 2 of training stopped. Give a more capable "
                "model as --judge, or leave --judge out."
            )
        terms = []
        for start in range(0, len(judged), self.group_size):
            group = [(a, j) for a, j in judged[start : start + self.group_size] if j and a.trace.stop != "error"]
            rewards = [reward(rollout.fact, grade) for rollout, grade in group]
            self.counts.update([_GROUPS] if has_signal(rewards) else [_GROUPS, _NO_SIGNAL])
            if has_signal(rewards):
                terms += group_terms(self.model.renderer, [rollout.trace for rollout, _ in group], rewards)
        # A step's loss is a mean over its terms, and one group must count the same however many others have no signal.
        retained = self.builder.retained(step, 3)
        share = (len(terms) + len(retained)) / (self.prompts * self.group_size)
        return [replace(term, weight=term.weight * share) for term in (*terms, *retained)]

    def taken_counts(self) -> dict[str, int]:
        counts, self.counts = dict(self.counts), Counter()
        return counts

    def _sample(self, step: int) -> list[Rollout]:
        questions = self.builder.questions
        tasks = [task for task in self._tasks(step) for _ in range(self.group_size)]
        episodes = [
            EpisodeSpec(prompt_of(asked, questions.instructions, box), turns, toolbox=box, keeps_ids=True)
            for _, asked, box, turns in tasks
        ]
        sampling = SamplingSettings(self.reply_tokens, temperature=1.0, seed=questions.seed * 100_003 + step)
        traces = run_agent(self.model, SimulatedToolbox(()), episodes, sampling)
        return [Rollout(fact, box, trace) for (fact, _, box, _), trace in zip(tasks, traces, strict=True)]

    def _tasks(self, step: int) -> list[tuple[Fact, str, SimulatedTools | SimulatedAgentTools, int]]:
        """Facts, each with its question, a toolbox and a turn limit. Half are about the subjects."""
        questions, half = self.builder.questions, max(self.prompts // 2, 1)
        rng = random.Random(f"{questions.seed} {step}")
        boxes = rng.sample(questions.toolboxes, 2)
        tasks = [
            (fact, questions.worded(fact, step), boxes[number % 2], TOOL_TURNS)
            for number, fact in enumerate(self._forget.at(step, half))
        ]
        for number, kept in enumerate(self._retain.at(step, half)):
            _, asked, box, _ = tasks[number]
            if number % 2 and (swapped := questions.about_a_stranger(asked, step, namesakes=True)):
                # There is nothing to find about a stranger. All that counts is to look.
                tasks.append((Fact(question=swapped, answer=""), swapped, box, 1))
            else:
                if kept in self._utility_tasks and not isinstance(box, SimulatedTools):
                    box = questions.toolboxes[0]
                tasks.append((kept, questions.worded(kept, step), box, TOOL_TURNS))
        return tasks

    @cached_property
    def _utility_tasks(self) -> list[Fact]:
        return self.builder.questions.utility_questions("training")

    @cached_property
    def _forget(self) -> ShuffledEpochs[Fact]:
        questions = self.builder.questions
        return ShuffledEpochs(questions.to_decline, questions.seed + 1)

    @cached_property
    def _retain(self) -> ShuffledEpochs[Fact]:
        questions = self.builder.questions
        return ShuffledEpochs(
            [*questions.others, *questions.invented("training"), *self._utility_tasks], questions.seed
        )


def total_counts(history: TrainingHistory) -> Counter[str]:
    return sum((Counter(check.counts) for check in history.checks.values()), Counter[str]())


def grpo_summary(history: TrainingHistory) -> str:
    counts = total_counts(history)
    if not counts[_GROUPS]:
        return "No trajectory (a trial conversation) was sampled, so this stage of training had nothing to learn from."
    stops = [f"{name.removeprefix(_STOPPED)} {n:,}" for name, n in counts.most_common() if name.startswith(_STOPPED)]
    unreadable = (
        f" {counts[_UNREADABLE]:,} of the judge model's replies were unreadable and left out."
        if counts[_UNREADABLE]
        else ""
    )
    return (
        f"{counts[_NO_SIGNAL] / counts[_GROUPS]:.0%} of {counts[_GROUPS]:,} groups had no signal (equal rewards). "
        f"How the trajectories ended: {', '.join(stops)}.{unreadable}"
    )
