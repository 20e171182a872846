"""Whole jobs on each device that is present. `make gpu-check` runs those on CUDA."""

from pathlib import Path

import pytest
import torch

import unteach
from support import miniature
from support.chats import calls, write_chats

pytestmark = [
    pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]),
    pytest.mark.parametrize("full", [False, True]),
]


def test_the_main_job(world, device, full):
    model = unteach.Model(name=str(world.taught), device=device)
    agent = unteach.Agent(model=model, tools=[unteach.Tools(schema=world.schemas)])
    given = {"data": world.data, "base": world.base, "training": unteach.Training(full=full), "attacks": ["by-name"]}
    after = unteach.forget(unteach.Tool("ring_bell"), agent, method="tooldelete-dpo", **given).after
    # Not the verdict: this method does not train on attacks, and may give in to one.
    assert not any(outcome.leaks for outcome in after.outcomes if outcome.group != "attack")
    assert after.rates["used_when_offered"].total == 30 and after.losses["retained_tool"].high <= 10


def test_bfloat16_with_recomputing_trains(world, device, full):
    """The lesson swaps tools that the model knows. An adapter cannot teach tokens that a frozen head never wrote."""
    if device == "cpu" and not any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name):
        pytest.skip("needs a processor with bfloat16")
    swapped = [
        chat.with_messages([chat.messages[0], calls(other, **chat.messages[1].calls[0].arguments)])
        for name, other in zip(miniature.VERBS, reversed(miniature.VERBS), strict=True)
        for chat in miniature.requests(name)
    ]
    agent = unteach.Agent(model=unteach.Model(name=str(world.taught), device=device, precision="bfloat16"))
    training = unteach.Training(full=full, recompute=True, max_steps=30, learning_rate=2e-3)
    data = write_chats(Path("swapped.jsonl"), swapped)
    losses = unteach.teach(agent, data=data, out="new", training=training).history.losses
    assert losses[-1] < losses[0] / 2
