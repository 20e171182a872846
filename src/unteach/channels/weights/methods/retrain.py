"""Retrain: teach the base model the retained examples, and nothing else. The standard that the others approach."""

from unteach.channels.weights.methods.protocol import ModelBuildContext, ModelBuilder
from unteach.channels.weights.teaching import FineTuningRun
from unteach.core.history import TrainingHistory


def _make(context: ModelBuildContext) -> TrainingHistory:
    assert context.base is not None
    return FineTuningRun(context.base, context.retained, context.training, context.seed).run(context.work, context.out)


RETRAIN = ModelBuilder("retrain", "Teach the base model the retained examples alone", _make, needs_base=True)
