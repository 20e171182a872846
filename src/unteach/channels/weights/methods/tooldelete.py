"""ToolDelete: for a forgotten tool, learn the answer that uses no tool; for the others, keep the recorded call.

SFT learns those replies. DPO prefers each to its opposite. Hardened is SFT on adversarial requests as well.
Task arithmetic may follow: `theta += alpha * (theta_0 - theta_random)`, with alpha chosen on validation data.
The direction goes through a file, so that the device holds only one model.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoModelForCausalLM

from unteach.channels.weights.methods.dpo import DPO
from unteach.channels.weights.methods.protocol import ForgetExample
from unteach.channels.weights.methods.rejection import REJECTION
from unteach.core.history import ValidationCheck
from unteach.models.local import LocalModel, load_config
from unteach.models.protocol import Model
from unteach.models.ranks.process_group import on_every_rank
from unteach.models.ranks.sharding import state_on_disk, whole
from unteach.models.weights import WeightSet, snapshot, store
from unteach.train.checkpoint import save_tensors
from unteach.train.losses import LossTerm, anchored_dpo

ALPHAS = (0.001, 0.01, 0.05, 0.1)

_SHAPE_FIELDS = ("model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")


def same_architecture(model: Model, base: Model) -> bool:
    first, second = (load_config(each).get_text_config() for each in (model, base))
    return all(getattr(first, field, None) == getattr(second, field, None) for field in _SHAPE_FIELDS)


def save_direction(base: Model, path: Path, seed: int) -> None:
    """Writes `theta_0 - theta_random`."""
    original = LocalModel.load(base).network
    with TemporaryDirectory(dir=path.parent) as scratch:
        state = state_on_disk(original, Path(scratch).absolute())
        del original
        torch.manual_seed(seed)
        fresh = AutoModelForCausalLM.from_config(load_config(base), dtype=torch.float32).requires_grad_(False)
        save_tensors(path, {name: weight.neg_().add_(state[name]) for name, weight in fresh.named_parameters()})


def apply_best(network: Any, direction: Path, at_zero: ValidationCheck, check: Callable[[], ValidationCheck]) -> float:
    """Keeps the alpha with the best general ability that forgets as well and stays in budget; the smaller on a tie."""
    start, direction = snapshot(network), direction.absolute()
    best, best_general = 0.0, at_zero.figures.get("general", 0.0)
    for alpha in ALPHAS:
        shift(network, start, direction, alpha)
        made = check()
        if not made.within_budget or not (made.goal_met or made.distance <= at_zero.distance):
            break
        if (made.goal_met or not at_zero.goal_met) and made.figures.get("general", 0.0) > best_general:
            best, best_general = alpha, made.figures["general"]
    shift(network, start, direction, best)
    return best


@on_every_rank
def shift(network: Any, start: WeightSet, direction: Path, alpha: float) -> None:
    with safe_open(direction, "pt") as directions:
        shapes = {name: directions.get_slice(name).get_shape() for name in directions.keys()}  # noqa: SIM118
        for name, weight in network.named_parameters():
            # Embeddings differ in size where tool tuning added tokens; they are left as they are.
            if shapes.get(name) == list(weight.shape):
                store(weight, whole(start[name]).cpu().float() + alpha * directions.get_tensor(name))


def _retain_call(example: ForgetExample) -> LossTerm:
    assert example.refusal is not None
    return LossTerm([example.truth, example.refusal], anchored_dpo, needs_reference=True)


TOOLDELETE_SFT = replace(REJECTION, name="tooldelete-sft", has_task_arithmetic=True)
TOOLDELETE_DPO = replace(DPO, name="tooldelete-dpo", has_task_arithmetic=True, retain_call=_retain_call)
# Its retained accuracy swings from check to check long after the calls have stopped, so that has to count too.
TOOLDELETE_HARDENED = replace(
    TOOLDELETE_SFT, name="tooldelete-hardened", augments_adversarially=True, harm_weight=0.5, version="2"
)
