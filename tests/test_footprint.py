"""Memory: recomputed activations, the estimate, and the advice."""

import re
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from transformers import LlamaConfig

import unteach
from support.miniature import network, trainer
from unteach.core.settings import Training
from unteach.models import capacity
from unteach.models.layers import DeviceAndPrecision, place
from unteach.models.ranks.process_group import PROCESS_GROUP
from unteach.models.ranks.sharding import frozen_copy
from unteach.models.renderer import EncodedSequence
from unteach.train import footprint
from unteach.train.footprint import MemoryFootprint
from unteach.train.losses import LossTerm, nll
from unteach.train.readouts import LOG_PROBS, Activations
from unteach.train.scoring import measure
from unteach.train.trainer import Trainer

SEQUENCES = [EncodedSequence.continuing(tuple(range(n, n + 60)), (7, 8, 9)) for n in range(4)]
LLAMA_2_7B = LlamaConfig()
GPU = capacity.CEILINGS["cuda"]


def stepped(kind, training, layer=None):
    """The gradients, and the bytes that were kept for them."""
    model, kept = network(kind, num_hidden_layers=6), {}
    run, own = trainer(model, training), {each.data_ptr() for each in model.parameters()}

    def keep(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in own:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        run.backpropagate(
            [LossTerm([each], nll, readout=LOG_PROBS if layer is None else Activations(layer)) for each in SEQUENCES]
        )
    return [weight.grad for weight in run.weights.values()], sum(kept.values())


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2"])
@pytest.mark.parametrize(("settings", "layer"), [({}, None), ({"layers": 5}, None), ({"full": True}, None), ({}, 4)])
def test_recomputing_gives_the_same_gradients_from_less_memory(kind, settings, layer):
    usual, much = stepped(kind, Training(**settings), layer)
    recomputed, little = stepped(kind, Training(**settings, recompute=True), layer)
    torch.testing.assert_close(recomputed, usual)
    assert any(each is not None and each.any() for each in recomputed) and little < much / 5


def test_a_pass_that_would_not_fit_is_recomputed_unasked(monkeypatch):
    _, needed = stepped("llama", Training())
    monkeypatch.setattr(capacity, "free_bytes", lambda _: needed * 2)
    assert stepped("llama", Training())[1] == needed
    monkeypatch.setattr(capacity, "free_bytes", lambda _: needed)
    assert stepped("llama", Training())[1] < needed / 5


def test_the_weights_and_state_of_a_7b_model_by_hand():
    count, layer = 6_738_415_616, 202_383_360
    adapter = 32 * 16 * (4 * 2 * 4096 + 3 * (4096 + 11008))
    assert MemoryFootprint.of(LLAMA_2_7B, Training(), torch.bfloat16, GPU).held == 2 * count + 16 * adapter
    assert MemoryFootprint.of(LLAMA_2_7B, Training(full=True), torch.bfloat16, GPU).held == 16 * count
    sharded = MemoryFootprint.of(LLAMA_2_7B, Training(full=True), torch.bfloat16, GPU, shards=8)
    assert sharded.held == 16 * count / 8 + 4 * (count - 30 * layer)


def test_the_plan_gives_the_estimate_and_advice_if_it_will_not_fit(world, monkeypatch):
    def plan():
        given = {"data": world.data, "training": Training(full=True), "dry_run": True}
        return unteach.forget(unteach.Tool("ring_bell"), world.agent, **given).plan

    assert "GB of memory." in " ".join(plan().steps) and "too little" not in " ".join(plan().warnings)
    monkeypatch.setattr(capacity, "free_bytes", lambda _: 1000)
    assert "To make it fit: use a larger machine." in " ".join(plan().warnings)


@pytest.fixture
def large_model(tmp_path):
    LLAMA_2_7B.save_pretrained(tmp_path)
    save_file({"unread": torch.zeros(1)}, tmp_path / "model.safetensors")
    return unteach.Model(name=str(tmp_path), device="cpu")


@pytest.mark.parametrize(
    ("full", "free_gb", "has_bfloat16", "advice"),
    [
        (True, 40, True, "drop --full, or "),
        (True, 20, True, "drop --full and give --precision bfloat16, or "),
        (False, 20, True, "give --precision bfloat16, or "),
        (False, 20, False, ""),
        (True, 10, True, ""),
    ],
)
def test_only_a_change_that_is_enough_is_advised(large_model, monkeypatch, full, free_gb, has_bfloat16, advice):
    monkeypatch.setattr(capacity, "free_bytes", lambda _: free_gb * 1e9)
    monkeypatch.setattr("unteach.models.local._has_bfloat16", lambda: has_bfloat16)
    _, (warning,) = footprint.memory_notes(large_model, Training(full=full))
    assert warning.endswith(f"To make it fit: {advice}use a larger machine.")


def test_processes_on_one_cpu_need_more_memory_together_unless_they_hold_shards(large_model):
    def gigabytes(**team):
        token = PROCESS_GROUP.set(SimpleNamespace(**{"size": 1, "local_size": 1, "is_sharded": False} | team))
        estimate, _ = footprint.memory_notes(large_model, Training(full=True, recompute=True))
        PROCESS_GROUP.reset(token)
        return float(re.search(r"[\d.]+", estimate)[0])

    alone = gigabytes()
    assert gigabytes(size=8, local_size=2) == pytest.approx(2 * alone, abs=0.2)
    assert gigabytes(size=4, local_size=4, is_sharded=True) < 1.2 * alone


def test_running_out_of_memory_names_the_setting_and_the_run_resumes_with_it(world, cli, monkeypatch):
    steps, step = [], Trainer.step

    def failing(*arguments):
        steps.append(1)
        if len(steps) == 12:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return step(*arguments)

    monkeypatch.setattr(Trainer, "step", failing)
    command = "teach", "--agent", world.base / "unteach.toml", "--data", world.data, "--out", "new", "--max-steps", 14
    failed = cli(*command)
    assert failed.exit_code == 4 and "give --recompute" in failed.output
    assert cli(*command, "--recompute").exit_code == 0 and len(steps) == 12 + 4


def test_a_copy_of_a_network_in_mixed_precision_uses_its_own_weights():
    model = place(network(), DeviceAndPrecision("cpu", is_mixed=True))
    frozen, before = frozen_copy(model), measure(model, SEQUENCES[:1])
    torch.nn.init.zeros_(model.lm_head.weight)
    torch.testing.assert_close(measure(frozen, SEQUENCES[:1]), before)
