"""RandLabel: learn other queries' answers for the queries that are to be forgotten.

SalUn (Fan et al., 2024) is RandLabel on only the half of the weights with the largest forget gradient.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor

from unteach.channels.weights.methods.protocol import ForgetExample, MethodRun, UnlearningMethod
from unteach.core.history import TrainingHistory
from unteach.train.gradients import accumulate
from unteach.train.losses import LossTerm, nll
from unteach.train.trainable_weights import TrainableWeights

_MOST_EXAMPLES, _MOST_RANKED = 64, 10_000_000


def _forget(example: ForgetExample) -> LossTerm:
    assert example.mislabelled is not None
    return LossTerm([example.mislabelled()], nll)


RAND_LABEL = UnlearningMethod("rand-label", _forget, needs_question=True)


def salient(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Masks of the gradients above the median size. The median of a large model is taken from an even sample."""
    every = max(sum(each.numel() for each in gradients) // _MOST_RANKED, 1)
    median = torch.cat([each.flatten()[::every].abs() for each in gradients]).median()
    return [each.abs() > median for each in gradients]


def _train_salun(run: MethodRun) -> TrainingHistory:
    network, terms = run.network, [LossTerm([truth], nll) for truth in run.some_truths(_MOST_EXAMPLES)]
    accumulate(network, TrainableWeights(network, run.training), terms)
    weights = list(network.parameters())
    masks = salient([torch.zeros_like(each) if each.grad is None else each.grad for each in weights])
    network.zero_grad()
    with ExitStack() as hooks:
        for weight, mask in zip(weights, masks, strict=True):
            hooks.enter_context(weight.register_hook(mask.mul))
        return run.train()


# An adapter starts with half of its gradient at zero, so saliency says nothing about it.
SALUN = replace(RAND_LABEL, name="salun", train=_train_salun, trains_all_weights=True)
