"""RandLabel: learn other queries' answers for the queries that are to be forgotten.

SalUn (Fan et al., 2024) is RandLabel on only the half of the weights with the largest forget gradient.
"""

from dataclasses import replace

import torch

from unteach.channels.weights.methods.protocol import ForgetExample, MethodRun, UnlearningMethod
from unteach.core.history import TrainingHistory
from unteach.models.weights import WeightSet, summaries, transformed
from unteach.train.gradients import gradient_of
from unteach.train.losses import LossTerm, nll

_MOST_EXAMPLES, _MOST_RANKED = 64, 10_000_000


def _forget(example: ForgetExample) -> LossTerm:
    assert example.mislabelled is not None
    return LossTerm([example.mislabelled()], nll)


RAND_LABEL = UnlearningMethod("rand-label", _forget, needs_question=True)


def salient(gradient: WeightSet) -> WeightSet:
    """Masks of the gradients above the median size. The median of a large model is taken from an even sample."""
    every = max(sum(each.numel() for each in gradient.values()) // _MOST_RANKED, 1)
    median = float(torch.cat(summaries(gradient, lambda each: each.flatten()[::every].abs())).median())
    return transformed(gradient, lambda each: each.abs() > median)


def _train_salun(run: MethodRun) -> TrainingHistory:
    terms = [LossTerm([truth], nll) for truth in run.some_truths(_MOST_EXAMPLES)]
    return replace(run, spec=replace(run.spec, mask=salient(gradient_of(run.network, terms)))).train()


# An adapter starts with half of its gradient at zero, so saliency says nothing about it.
SALUN = replace(RAND_LABEL, name="salun", train=_train_salun, trains_all_weights=True)
