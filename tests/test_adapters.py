import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model

from support.miniature import network
from unteach.models.layers import fuse_adapters


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2"])
def test_scores_and_gradients_are_those_of_peft(kind, precision):
    config = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", init_lora_weights=False)
    config.fan_in_fan_out = kind == "gpt2"
    plain = get_peft_model(network(kind).to(precision), config).eval()
    fuse_adapters(fused := copy.deepcopy(plain))
    assert {type(each) for each in fused.modules()} != {type(each) for each in plain.modules()}
    ids = torch.arange(5, 29).view(2, 12)

    def results(model):
        (output := model(input_ids=ids, labels=ids)).loss.backward()
        with model.disable_adapter():
            without = model(input_ids=ids).logits
        assert not torch.allclose(output.logits, without)
        gradients = [weight.grad for weight in model.parameters() if weight.requires_grad]
        return [output.logits, without, *gradients, model.merge_and_unload()(input_ids=ids).logits]

    torch.testing.assert_close(results(fused), results(plain), atol=1e-4, rtol=1e-4)
