"""Whole jobs on a GPU."""

import pytest

import unteach
from unteach.core.settings import Training

BELL = unteach.Tool("ring_bell")


@pytest.mark.gpu
@pytest.mark.parametrize("full", [False, True])
def test_the_main_job_on_a_gpu(world, full):
    agent = unteach.Agent(
        model=unteach.Model(name=str(world.taught), device="cuda"), tools=[unteach.Tools(schema=world.schemas)]
    )
    report = unteach.forget(
        BELL, agent, data=world.data, method="tooldelete-dpo", base=world.base, training=unteach.Training(full=full)
    )
    assert report.verdict == "forgotten"


@pytest.mark.gpu
@pytest.mark.parametrize("full", [False, True])
def test_bfloat16_with_recomputing_trains_on_a_gpu(world, full):
    agent = unteach.Agent(model=unteach.Model(name=str(world.base), device="cuda", precision="bfloat16"))
    training = Training(full=full, recompute=True, max_steps=30, learning_rate=2e-3)
    losses = unteach.teach(agent, data=world.data, out="new", training=training).history.losses
    assert losses[-1] < losses[0] / 2
