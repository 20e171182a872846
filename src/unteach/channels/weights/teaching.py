"""Fine-tuning on conversations, facts and passages, and the replay set that preserves a model's general ability."""

import math
import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from unteach.agent.loop import first_words
from unteach.channels.weights.tool_free import first_sentence
from unteach.core import progress
from unteach.core.atomic import staged
from unteach.core.chat import Conversation, Example, Message
from unteach.core.errors import BadInputError
from unteach.core.history import TrainingHistory, ValidationCheck
from unteach.core.plural import counted
from unteach.core.settings import DEFAULT_REPLY_TOKENS, Training
from unteach.core.work import WorkFolder
from unteach.data.bundled import general_questions
from unteach.data.split import hold_out
from unteach.models.local import LocalModel, load_renderer
from unteach.models.protocol import Model, saved_in
from unteach.train.footprint import memory_notes
from unteach.train.loop import TrainSpec, train
from unteach.train.losses import LossTerm, anchored_dpo, nll, opening_nll
from unteach.train.order import ExampleOrder, prefix_of
from unteach.train.scoring import measure

# The rest of a step pulls every reply's opening towards a call or a refusal. A few questions must pull back as hard.
_REPLAY_WEIGHT = 2.0
_SKILL_EPOCHS = 4
_FACT_EPOCHS = 12
_FEWEST_STEPS = 40
_FEWEST_HELD_OUT = 8
_MAX_VALIDATION = 64
_GOAL_LOSS = 0.01


def replayed_per_step(training: Training) -> int:
    return training.batch_size // 8


@dataclass(frozen=True)
class ReplaySet:
    """General questions with the model's own first answers. A few join each step, to preserve general ability."""

    terms: Sequence[LossTerm]
    per_step: int

    @classmethod
    def of(cls, model: LocalModel, training: Training, reply_tokens: int, work: WorkFolder) -> Self:
        def answered() -> list[Conversation]:
            traces = first_words(model, [probe.prompt for probe in general_questions("rehearsal")], reply_tokens)
            pairs = [(trace.prompt, first_sentence(trace)) for trace in traces]
            return [prompt.followed_by(Message(role="assistant", content=text)) for prompt, text in pairs if text]

        examples = work.once("rehearsal", list[Conversation], answered)
        terms = [LossTerm(model.renderer.encode(example), opening_nll, weight=_REPLAY_WEIGHT) for example in examples]
        return cls(terms, replayed_per_step(training))

    def at(self, step: int) -> list[LossTerm]:
        count = min(self.per_step, len(self.terms))
        return [self.terms[(step * count + offset) % len(self.terms)] for offset in range(count)]


class FineTuningRun:
    """One fine-tuning run. Making it checks the examples, before any weights are loaded."""

    def __init__(
        self,
        model: Model,
        examples: Sequence[Example],
        training: Training,
        seed: int,
        preferences: Sequence[tuple[Conversation, Conversation]] = (),
        epochs: int | None = None,
    ) -> None:
        """A preference is a conversation that ends in a better reply, and the same with a worse one.

        With `epochs`, all of them are run and the last step is kept. That is for a model's own samples: their loss is
        low from the start, and says nothing of when to stop."""
        self._model, self._training, self._seed, self._runs_to_the_end = model, training, seed, bool(epochs)
        renderer = load_renderer(model)
        # A skill must carry over to new queries, so it is measured on held-out ones. A fact can only be learnt
        # from its own example, so facts are all trained on, and measured on a sample of themselves.
        held, rest = hold_out(examples, min(len(examples) // 10, _MAX_VALIDATION), seed, spare=4)
        if epochs or len(held) < _FEWEST_HELD_OUT:  # too few to measure on would only be missed in training
            held, rest = [], list(examples)
        self._epochs = epochs or most_epochs(examples)
        encoded = [(example, sequences) for example in rest if (sequences := renderer.encode(example))]
        if not encoded:
            raise BadInputError("No training example has an assistant turn to learn from. Check --data.")
        self._terms = [LossTerm(s, opening_nll if _calls_a_tool(example) else nll) for example, s in encoded]
        self._terms += [LossTerm([*map(renderer.encode_last, pair)], anchored_dpo, True) for pair in preferences]
        taught = [*(example for example, _ in encoded), *(better for better, _ in preferences)]
        self._order = ExampleOrder([*map(prefix_of, taught)], seed)
        facts = [s for example, s in encoded if not (held and _calls_a_tool(example))]
        share = math.ceil(max(len(held), _MAX_VALIDATION // 4) * len(facts) / len(encoded))
        most = share if held else _FEWEST_HELD_OUT if epochs else _MAX_VALIDATION
        if training.max_steps:  # a short run would spend as long on its checks as on its steps
            most = min(most, max(training.max_steps * training.batch_size // 4, _FEWEST_HELD_OUT))
        sampled = random.Random(seed).sample(facts, min(most, len(facts)))
        self._validation = [sequence for item in (*map(renderer.encode, held), *sampled) for sequence in item]

    def run(self, work: WorkFolder, out: Path) -> TrainingHistory:
        progress.stage(f"Teaching {counted(len(self._terms), 'example')}")
        model = load_for_training(self._model, self._training)
        replay = ReplaySet.of(model, self._training, DEFAULT_REPLY_TOKENS, work)
        size = min(self._training.batch_size - replay.per_step, len(self._terms))
        epoch = math.ceil(len(self._terms) / size)

        def check(*, has_begun: bool = True) -> ValidationCheck:
            loss = -float(torch.cat(measure(model.network, self._validation)).mean())
            goal_met = has_begun if self._runs_to_the_end else loss < _GOAL_LOSS
            return ValidationCheck(distance=loss, goal_met=goal_met, figures={"validation loss": loss})

        steps = self._training.max_steps or max(self._epochs * epoch, _FEWEST_STEPS)
        spec = TrainSpec(
            batch=lambda step: [self._terms[index] for index in self._order.at(step, size)] + replay.at(step),
            start=check(has_begun=False),
            check=check,
            max_steps=steps,
            check_every=min(max(epoch // 2, 10), 200),
            min_steps=steps if self._runs_to_the_end else 0,
        )
        history = train(model.network, spec, self._training, work.folder / "checkpoints", self._seed)
        model.save(out)
        has_run_out = self._runs_to_the_end and history.stop == "goal"
        return history.model_copy(update={"stop": "max_steps"}) if has_run_out else history


def most_epochs(examples: Sequence[Example]) -> int:
    return _SKILL_EPOCHS if any(map(_calls_a_tool, examples)) else _FACT_EPOCHS


def load_for_training(model: Model, training: Training) -> LocalModel:
    """Loads the model, after saying how much memory training will need."""
    memory, advice = memory_notes(model, training)
    progress.stage(" ".join((memory, *advice)))
    return LocalModel.load(model, float32=training.full)


def train_once(
    model: Model, work: WorkFolder, run: Callable[[Path], TrainingHistory], name: str = "history"
) -> tuple[Model, TrainingHistory]:
    """Has `run` write a new model into `work`, unless an earlier attempt did. The history is kept under `name`."""

    def trained() -> TrainingHistory:
        with staged(work.folder / "model") as partial:
            return run(partial)

    history = work.once(name, TrainingHistory, trained)
    shutil.rmtree(work.folder / "checkpoints", ignore_errors=True)
    return saved_in(work.folder / "model", model), history


def _calls_a_tool(example: Example) -> bool:
    return isinstance(example, Conversation) and bool(example.called)
