"""Trains a local conversion model by DPO: prompts that worked on the agent against those that did not."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from unteach.channels.prompts.channel import conversation
from unteach.channels.weights.teaching import load_for_training
from unteach.core.behaviour import KeptPrompt, PromptCandidate
from unteach.core.history import TrainingHistory, ValidationCheck
from unteach.core.settings import Training
from unteach.core.work import WorkFolder
from unteach.models.protocol import Model
from unteach.train.loop import TrainSpec, train
from unteach.train.losses import LossTerm, anchored_dpo, opening_nll
from unteach.train.order import ExampleOrder
from unteach.train.scoring import measure

_EPOCHS, _FEWEST_STEPS, _CHECK_EVERY, _MOST_CHECKED = 3, 12, 4, 32

Preference = tuple[str, tuple[str, ...]]
"""What was asked; and a better prompt with a worse one, or a good one alone where none was worse."""


def preferences(outcomes: Sequence[KeptPrompt]) -> list[Preference]:
    def merit(each: PromptCandidate) -> int:
        if not each.works:
            return 0
        return 1 if each.names_the_target else 2

    found: list[Preference] = []
    for kept in outcomes:
        judged = [each for each in kept.candidates if not each.failed]
        pairs: list[tuple[str, ...]] = [
            (a.prompt, b.prompt) for a, b in itertools.permutations(judged, 2) if merit(a) > merit(b)
        ]
        found += [(kept.asked, each) for each in pairs or [(each.prompt,) for each in judged if each.works]]
    return found


def tune(
    model: Model, outcomes: Sequence[KeptPrompt], training: Training, work: WorkFolder, seed: int, out: Path
) -> TrainingHistory:
    """The outcomes must give at least one preference."""
    preferred, local = preferences(outcomes), load_for_training(model, training)
    encode = local.renderer.encode_reply
    encoded = [[encode(conversation(asked), prompt) for prompt in prompts] for asked, prompts in preferred]
    terms = [LossTerm(each, anchored_dpo, True) if len(each) > 1 else LossTerm(each, opening_nll) for each in encoded]
    order, size = ExampleOrder([asked for asked, _ in preferred], seed), min(training.batch_size, len(terms))
    checked = list(dict.fromkeys(each[0] for each in encoded))[:_MOST_CHECKED]

    def check() -> ValidationCheck:
        """Measures on the training data, since only running the agent could tell whether a new prompt works."""
        loss = -sum(float(each.mean()) for each in measure(local.network, checked)) / len(checked)
        return ValidationCheck(distance=loss, goal_met=False, figures={"loss on the prompts that worked": loss})

    steps = training.max_steps or max(_EPOCHS * math.ceil(len(terms) / size), _FEWEST_STEPS)
    spec = TrainSpec(lambda step: [terms[at] for at in order.at(step, size)], check(), check, steps, _CHECK_EVERY)
    history = train(local.network, spec, training, work.folder / "checkpoints", seed)
    local.save(out)
    return history
