"""The adapter equals PEFT's, and its merge keeps what was learnt."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from support.miniature import network, save_untrained
from unteach.core.settings import Training
from unteach.models.layers import DeviceAndPrecision, place
from unteach.models.local import LocalModel
from unteach.models.protocol import Model
from unteach.models.weights import store
from unteach.train.adapter import Adapter

IDS = torch.arange(5, 29).view(2, 12)


def results(model, switched_off, merge):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    torch.manual_seed(0)
    for weight in trained:
        torch.nn.init.normal_(weight, std=0.05)
    (output := model.eval()(input_ids=IDS, labels=IDS)).loss.backward()
    with switched_off():
        without = model(input_ids=IDS).logits
    assert not torch.allclose(output.logits, without, atol=0.05)
    merge()
    return [output.logits, without, *(weight.grad for weight in trained), model(input_ids=IDS).logits]


@pytest.mark.parametrize(("precision", "rounding"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2"])
def test_scores_and_gradients_are_those_of_peft(kind, precision, rounding):
    config = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", fan_in_fan_out=kind == "gpt2")
    plain, ours = get_peft_model(network(kind).to(precision), config), network(kind).to(precision)
    adapter = Adapter(ours, Training(rank=4))
    expected = results(plain, plain.disable_adapter, plain.merge_and_unload)
    torch.testing.assert_close(
        results(ours, adapter.switched_off, adapter.merge), expected, atol=rounding, rtol=rounding
    )
    assert ours.state_dict().keys() == network(kind).state_dict().keys()


@pytest.mark.parametrize("start", [1.5, -1.5])
def test_an_update_below_the_rounding_of_bfloat16_is_kept_on_average(start):
    weight = torch.full((301, 301), start, dtype=torch.bfloat16)
    store(weight, weight.float())
    assert (weight == start).all()
    wanted = weight.float() + 0.001
    assert (wanted.bfloat16() == start).all()
    store(weight, wanted)
    assert weight.float().mean().item() - start == pytest.approx(0.001, rel=0.05)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_small_update_shows_in_the_output_of_bfloat16_arithmetic(is_mixed):
    """Most outputs move by under half a step of bfloat16. Only their sum can show the update."""
    model = network("llama").to(torch.float32 if is_mixed else torch.bfloat16)
    adapter, layer = Adapter(model, Training(rank=4)), model.model.layers[0].mlp.up_proj
    torch.manual_seed(0)
    rows = torch.rand(4096, layer.in_features, dtype=model.dtype)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, is_mixed):
        with adapter.switched_off():
            before = layer(rows).float()
        wanted = before.abs().mean() / 4096
        layer.lora_A.default.weight.fill_(2 / layer.in_features)
        layer.lora_B.default.weight.fill_(wanted / 8)
        assert (layer(rows).float() - before).mean() == pytest.approx(wanted.item(), rel=0.2)


@pytest.mark.parametrize(("is_mixed", "saved_as"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_model_is_saved_in_the_precision_of_its_arithmetic(is_mixed, saved_as, tmp_path):
    model = LocalModel.load(Model(name=str(save_untrained(tmp_path / "old"))), float32=True)
    place(model.network, DeviceAndPrecision("cpu", is_mixed))
    model.save(tmp_path / "new")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "new")
    assert {each.dtype for each in load_file(tmp_path / "new/model.safetensors").values()} == {saved_as}
    assert (loaded.dtype, model.network.dtype) == (saved_as, torch.float32)
    assert all(map(torch.equal, loaded.parameters(), (each.to(saved_as) for each in model.network.parameters())))
