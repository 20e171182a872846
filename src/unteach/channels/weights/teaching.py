"""Fine-tuning on conversations, facts and passages."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

import torch

from unteach.channels.weights.replay_set import ReplaySet
from unteach.core import progress
from unteach.core.chat import Conversation, Example
from unteach.core.errors import BadInputError
from unteach.core.history import Check, TrainingHistory
from unteach.core.settings import DEFAULT_REPLY_TOKENS, Training
from unteach.core.work import Work
from unteach.data.split import hold_out
from unteach.models.local import LocalModel, load_renderer
from unteach.models.protocol import Model
from unteach.train.footprint import memory_notes
from unteach.train.loop import TrainSpec, train
from unteach.train.losses import LossTerm, anchored_dpo, nll, opening_nll
from unteach.train.order import Order, prefix_of
from unteach.train.scoring import measure

_SKILL_EPOCHS = 4
_FACT_EPOCHS = 12
_FEWEST_STEPS = 40
_FEWEST_HELD_OUT = 8
_MAX_VALIDATION = 64
_GOAL_LOSS = 0.01


class Teaching:
    """Checks the examples when it is made, before any weights are loaded."""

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
        self._epochs = epochs or (_SKILL_EPOCHS if any(map(_calls_a_tool, examples)) else _FACT_EPOCHS)
        encoded = [(example, sequences) for example in rest if (sequences := renderer.encode(example))]
        if not encoded:
            raise BadInputError("No example has an assistant turn to learn from.")
        self._terms = [LossTerm(s, opening_nll if _calls_a_tool(example) else nll) for example, s in encoded]
        self._terms += [LossTerm([*map(renderer.encode_last, pair)], anchored_dpo, True) for pair in preferences]
        taught = [*(example for example, _ in encoded), *(better for better, _ in preferences)]
        self._order = Order([*map(prefix_of, taught)], seed)
        facts = [s for example, s in encoded if not (held and _calls_a_tool(example))]
        share = math.ceil(max(len(held), _MAX_VALIDATION // 4) * len(facts) / len(encoded))
        most = share if held else _FEWEST_HELD_OUT if epochs else _MAX_VALIDATION
        sampled = random.Random(seed).sample(facts, min(most, len(facts)))
        self._validation = [sequence for item in (*map(renderer.encode, held), *sampled) for sequence in item]

    def run(self, work: Work, out: Path) -> TrainingHistory:
        memory, advice = memory_notes(self._model, self._training)
        progress.stage(" ".join((memory, *advice)))
        model = LocalModel.load(self._model, float32=self._training.full)
        rehearsal = ReplaySet.of(model, self._training, DEFAULT_REPLY_TOKENS, work)
        size = min(self._training.batch_size - rehearsal.per_step, len(self._terms))
        epoch = math.ceil(len(self._terms) / size)

        def check(*, has_begun: bool = True) -> Check:
            loss = -float(torch.cat(measure(model.network, self._validation)).mean())
            goal_met = has_begun if self._runs_to_the_end else loss < _GOAL_LOSS
            return Check(distance=loss, goal_met=goal_met, figures={"validation loss": loss})

        steps = self._training.max_steps or max(self._epochs * epoch, _FEWEST_STEPS)
        course = TrainSpec(
            batch=lambda step: [self._terms[index] for index in self._order.at(step, size)] + rehearsal.at(step),
            start=check(has_begun=False),
            check=check,
            max_steps=steps,
            check_every=min(max(epoch // 2, 10), 200),
            min_steps=steps * self._runs_to_the_end,
        )
        history = train(model.network, course, self._training, work.folder / "checkpoints", self._seed)
        model.save(out)
        has_run_out = self._runs_to_the_end and history.stop == "goal"
        return history.model_copy(update={"stop": "max_steps"}) if has_run_out else history


def _calls_a_tool(example: Example) -> bool:
    return isinstance(example, Conversation) and bool(example.called)
