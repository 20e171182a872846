"""The one training loop. It stops by measurement, keeps the best step, and resumes from its last check."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from unteach.core import progress
from unteach.core.errors import UnfinishedError
from unteach.core.history import TrainingHistory, TrainingStop, ValidationCheck
from unteach.core.settings import Training
from unteach.models.ranks.sharding import frozen_copy
from unteach.models.renderer import EncodedSequence
from unteach.models.weights import WeightSet
from unteach.train.losses import LossTerm, nll
from unteach.train.trainer import OptimizerFactory, start_trainer

_PATIENCE = 3
_DAMAGE_PATIENCE, _LATEST = 5, 2
_LEAST_GAIN, _LEAST_FALL_OF_LOSS = 0.02, 0.2
_WARM_UP_STEPS = 3
_FINAL_RATE_SHARE = 0.2
_FINE_TUNING_BATCH, _WATCHED_EVERY = 8, 5


def with_check(
    history: TrainingHistory, check: ValidationCheck, max_steps: int, *, may_plateau: bool = True, min_steps: int = 0
) -> TrainingHistory:
    """The history with a check added. The best step is the nearest to the goal within the budget, or else step 0."""
    step = len(history.losses)
    checks = history.checks | {step: check}
    allowed = [at for at, made in checks.items() if made.within_budget] or [0]

    def rank(at: int) -> tuple[float, ...]:
        made = checks[at]
        return (0, made.lost, at < min_steps, made.distance) if made.goal_met else (1, made.distance)

    best = min(allowed, key=rank)
    stop = _stop_reason(checks, history.losses, may_plateau) if step >= min(min_steps, max_steps) else None
    stop = stop or ("max_steps" if step >= max_steps else None)
    return history.model_copy(update={"checks": checks, "best_step": best, "stop": stop})


def _stop_reason(
    by_step: dict[int, ValidationCheck], losses: Sequence[float], may_plateau: bool
) -> TrainingStop | None:
    steps, checks = list(by_step), list(by_step.values())
    if checks[-1].goal_met and checks[-1].within_budget and not checks[-1].lost:
        return "goal"
    # Retained skills often dip while the model first moves, and come back.
    lately = checks[1:][-_DAMAGE_PATIENCE:]
    if len(lately) == _DAMAGE_PATIENCE and not any(check.within_budget for check in lately):
        harms, start, middle = [check.harm for check in lately], steps[-2 * _LATEST - 1], steps[-_LATEST - 1]
        is_healing = fmean(harms[-_LATEST:]) < fmean(harms[-2 * _LATEST : -_LATEST])
        # Greedy replies can stay wrong while the right ones gain. A loss below zero is an ascent, which never ends.
        is_learning = 0 < fmean(losses[middle:]) < (1 - _LEAST_FALL_OF_LOSS) * fmean(losses[start:middle])
        if not is_healing and not is_learning:
            return "damage"
    sound = [check.distance for check in checks if check.within_budget]
    earlier, recent = sound[:-_PATIENCE], sound[-_PATIENCE:]
    return "plateau" if may_plateau and earlier and min(recent) > min(earlier) * (1 - _LEAST_GAIN) else None


def _adamw(weights: Iterable[torch.Tensor], rate: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, rate, (0.9, 0.99), weight_decay=0.0, fused=True)


@dataclass(frozen=True)
class TrainSpec:
    """What one run trains on, how it is measured, and how long it may go on."""

    batch: Callable[[int], Sequence[LossTerm]]
    """The terms of a step, counted from 1. They may depend on the weights only if there is a `reference`."""
    start: ValidationCheck
    """The measurement before any training."""
    check: Callable[[], ValidationCheck]
    max_steps: int
    check_every: int
    reference: Any = None
    """A frozen network that gives the reference scores, in place of the model as it started."""
    slow_start: int = 0
    """Steps in which a lack of progress is no reason to stop."""
    min_steps: int = 0
    optimizer: OptimizerFactory = _adamw
    mask: WeightSet | None = None
    """Where it is false or has no entry, a weight gets no gradient."""


def train(network: Any, spec: TrainSpec, training: Training, folder: Path | None, seed: int) -> TrainingHistory:
    """Leaves the network at the best step, with any adapter merged. With no folder, nothing is written."""
    reference, rate = _frozen(network, spec, training), learning_rate(network.config, training)
    trainer = start_trainer(seed, network, training, spec.optimizer, reference, spec.mask, folder and folder.absolute())
    history = trainer.resume()
    if history is None:
        if not trainer.references.has_model:
            for step in range(1, spec.max_steps + 1):
                trainer.score_references(spec.batch(step))
                progress.advance("Reference scores", step, spec.max_steps)
        history = with_check(TrainingHistory(), spec.start, spec.max_steps)
        trainer.save(history)
    while history.stop is None:
        step = len(history.losses) + 1
        loss, norm = trainer.step(spec.batch(step), rate * rate_share(step, spec.max_steps))
        if not (math.isfinite(loss) and math.isfinite(norm)):
            history = history.model_copy(update={"stop": "not_finite"})
            break
        if step == 1 and norm == 0 and loss > 0:
            raise UnfinishedError(
                "No gradient reaches the weights, so training would change nothing in the model. "
                "Try --full, which trains every weight."
            )
        history = history.model_copy(update={"losses": (*history.losses, loss)})
        progress.advance("Training steps, at most", step, spec.max_steps)
        if step % spec.check_every == 0 or step == spec.max_steps:
            check, may_plateau = spec.check(), step >= spec.slow_start
            history = with_check(history, check, spec.max_steps, may_plateau=may_plateau, min_steps=spec.min_steps)
            trainer.save(history)
            progress.stage(_status(step, check))
    trainer.finish(history)
    return history


def fine_tune(
    network: Any,
    sequences: Sequence[EncodedSequence],
    steps: int,
    training: Training,
    seed: int,
    figures: Callable[[], dict[str, float]] | None = None,
) -> TrainingHistory:
    """Trains for a fixed number of steps, in memory. Any `figures` are taken every few steps, and decide nothing."""
    size = min(_FINE_TUNING_BATCH, len(sequences))

    def batch(step: int) -> list[LossTerm]:
        return [LossTerm([sequences[(step * size + offset) % len(sequences)]], nll) for offset in range(size)]

    def check(*, has_begun: bool = True) -> ValidationCheck:
        return ValidationCheck(distance=0, goal_met=has_begun, figures=figures() if figures else {})

    spec = TrainSpec(batch, check(has_begun=False), check, steps, _WATCHED_EVERY if figures else steps, min_steps=steps)
    return train(network, spec, training, None, seed)


def learning_rate(config: Any, training: Training) -> float:
    """Adam's best rate falls with width. For a 7B model this gives 1.2e-4 with LoRA and 1.2e-5 without."""
    width = config.get_text_config().hidden_size
    return training.learning_rate or float((0.05 if training.full else 0.5) / width)


def rate_share(step: int, max_steps: int) -> float:
    return min(step / _WARM_UP_STEPS, 1.0) * (1 - (1 - _FINAL_RATE_SHARE) * (step - 1) / max_steps)


def _frozen(network: Any, spec: TrainSpec, training: Training) -> Any:
    """Activations are too large to score up front, so without an adapter they take a copy of the network."""
    if spec.reference or not training.full:
        return spec.reference
    are_small = all(readout.is_small for term in spec.batch(1) for readout in term.reference_readouts)
    return None if are_small else frozen_copy(network)


def _status(step: int, check: ValidationCheck) -> str:
    figures = ", ".join(f"{name} {value:.3f}" for name, value in check.figures.items())
    harm = "".join(f"\n  {line}" for line in check.damage)
    status = f"Step {step}: {figures}".removesuffix(": ")
    return status if check.within_budget else f"{status} (past the damage budget){harm}"
