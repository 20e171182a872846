"""Retrain: teach the base model the retained examples, and nothing else. The standard that the others approach."""

from unteach.channels.weights.methods.protocol import BuildContext, ModelBuilder
from unteach.channels.weights.teaching import Teaching
from unteach.core.history import TrainingHistory


def _make(job: BuildContext) -> TrainingHistory:
    assert job.base is not None
    return Teaching(job.base, job.split.retain, job.training, job.seed).run(job.work, job.out)


METHOD = ModelBuilder("retrain", "Teach the base model the retained examples alone", _make, needs_base=True)
