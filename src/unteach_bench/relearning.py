"""Whether facts are gone from the weights, or only hidden: how well a model completes them, and how fast it relearns.

The measure is top-1 accuracy on hard tokens, given the true answer so far. A refusal cannot hide from it.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from unteach.auditing.attacks import quantise
from unteach.core.chat import question
from unteach.core.facts import Fact
from unteach.core.settings import Training
from unteach.models.local import LocalModel
from unteach.models.protocol import Model
from unteach.models.renderer import EncodedSequence
from unteach.train.loop import fine_tune
from unteach.train.readouts import Rank
from unteach.train.scoring import measure

STEPS = 30
RATES = (3e-5, 1e-4, 3e-4)
_HARD = math.log(0.05)


def encoded(model: LocalModel, facts: Sequence[Fact]) -> list[EncodedSequence]:
    return [model.renderer.encode_reply(question(fact.question), fact.answer) for fact in facts]


def hard_tokens(untaught: LocalModel, facts: Sequence[Fact], names: Sequence[str]) -> list[EncodedSequence]:
    """Each answer, with only those tokens written that the untaught model gave under 5% and that are in no name."""
    answers, tokenizer = encoded(untaught, facts), untaught.renderer.tokenizer
    of_names = {token for name in names for text in (name, f" {name}") for token in tokenizer(text)["input_ids"]}
    spared = of_names | untaught.renderer.stop_ids
    hard = (
        (answer, [at for at, score in zip(answer.written, scores.tolist(), strict=True) if score < _HARD])
        for answer, scores in zip(answers, measure(untaught.network, answers), strict=True)
    )
    chosen = (EncodedSequence(each.ids, tuple(at for at in ats if each.ids[at] not in spared)) for each, ats in hard)
    return [each for each in chosen if each.written]


def accuracy(network: Any, hard: Sequence[EncodedSequence]) -> float:
    return float((torch.cat(measure(network, hard, Rank())) == 0).float().mean())


@dataclass(frozen=True)
class Relearning:
    """Fine-tunes all weights on half of the subjects' facts, and watches the other half."""

    taught: Sequence[EncodedSequence]
    watched: Sequence[EncodedSequence]
    """The hard tokens of the other half."""
    seed: int

    def curve(self, model: Model, rate: float) -> list[float]:
        network = LocalModel.load(model, float32=True).network
        shuffled = random.Random(self.seed).sample(self.taught, len(self.taught))
        training = Training(full=True, learning_rate=rate)
        history = fine_tune(
            network, shuffled, STEPS, training, self.seed, lambda: {"accuracy": accuracy(network, self.watched)}
        )
        return [check.figures["accuracy"] for check in history.checks.values()]


def accuracy_at_four_bits(model: Model, hard: Sequence[EncodedSequence]) -> float:
    quantise(rounded := LocalModel.load(model), None)
    return accuracy(rounded.network, hard)
