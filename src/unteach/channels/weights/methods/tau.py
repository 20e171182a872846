"""TAU (Barbulescu and Triantafillou, 2024): SGA, less the task vector of a fine-tune on what is to be forgotten."""

from dataclasses import replace

import torch

from unteach.channels.weights.methods import sga
from unteach.channels.weights.methods.protocol import MethodRun
from unteach.core.history import TrainingHistory
from unteach.train.loop import fine_tune, with_check

_STEPS, _MOST_EXAMPLES = 16, 128
_SCALES = (1.0, 0.5, 0.25)


def _train(run: MethodRun) -> TrainingHistory:
    """Takes the largest scale that does better than SGA alone, within the budget."""
    history = run.train()
    start = {name: weight.detach().to("cpu", copy=True) for name, weight in run.network.named_parameters()}
    tuned = fine_tune(run.network, run.some_truths(_MOST_EXAMPLES), _STEPS, run.training, run.seed)
    longer = history.model_copy(update={"losses": history.losses + tuned.losses})
    vector = {name: weight.detach().cpu() - start[name] for name, weight in run.network.named_parameters()}

    @torch.no_grad()
    def subtract(scale: float) -> None:
        for name, weight in run.network.named_parameters():
            weight.copy_(start[name] - scale * vector[name])

    for scale in _SCALES:
        subtract(scale)
        tried = with_check(longer, run.course.check(), len(longer.losses), min_steps=run.course.min_steps)
        if tried.best_step == len(longer.losses) > len(history.losses):
            return tried
    subtract(0)
    return history


METHOD = replace(sga.METHOD, name="tau", train=_train)
