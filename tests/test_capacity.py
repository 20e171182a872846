"""What decides speed on a GPU and can be counted on a CPU: sizes, retries, waits for the device and dtypes."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import Qwen2Config

from support.miniature import limit, network, trainer
from unteach.core.settings import Training
from unteach.models import capacity, generation
from unteach.models.capacity import CEILINGS, capacity_of
from unteach.models.kv_cache import DecodeCache
from unteach.models.layers import DeviceAndPrecision, place
from unteach.models.local import pick_precision
from unteach.models.protocol import Model, SamplingSettings
from unteach.models.renderer import EncodedSequence
from unteach.train.gradients import gradient_of
from unteach.train.losses import LossTerm, nll
from unteach.train.scoring import measure, passes

GB = 1 << 30
SEQUENCES = [EncodedSequence.continuing((*range(20), *range(n, n + 40)), (7, 8, 9)) for n in range(12)]
TERMS = [LossTerm([each], nll) for each in SEQUENCES]


def seven_billion():
    config = Qwen2Config(hidden_size=3584, intermediate_size=18944, num_hidden_layers=28, attn_implementation="sdpa")
    return SimpleNamespace(config=config, dtype=torch.bfloat16, placement=DeviceAndPrecision("cuda"))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts, self.product_types = Counter(), set()

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        self.counts[name := operator.overloadpacket.__name__] += 1
        if name in ("mm", "addmm", "addmm_"):
            self.product_types.add(arguments[-1].dtype)
        return operator(*arguments, **options or {})


@pytest.mark.parametrize(("free", "tokens", "cache", "count"), [(70, 4096, 14, 1), (25, 1536, 5, 3), (5, 256, 1, 16)])
def test_sizes_follow_the_free_memory(monkeypatch, free, tokens, cache, count):
    monkeypatch.setattr(capacity, "free_bytes", lambda _: free * GB)
    sizes = capacity_of(seven_billion())
    assert (sizes.pass_tokens, sizes.cache_bytes, sizes.decode_rows) == (tokens, cache * GB, 256)
    assert sizes.block_tokens <= tokens
    step = [[EncodedSequence((n,) * 200, (199,))] for n in range(16)]
    assert len(passes(seven_billion(), step)) == count


def short_of_memory(model, most_tokens):
    """Fails in the last layer, and only once some work has succeeded."""
    calls = []

    def check(_, inputs):
        calls.append(inputs[0].shape[1])
        if len(calls) > 1 and calls[-1] > most_tokens:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.model.norm.register_forward_pre_hook(check)
    return model


def stepped(model):
    run = trainer(model, Training(full=True))
    return run.backpropagate(TERMS), [weight.grad for weight in run.weights.values()]


def replied(model):
    replies = generation.generate(model, [each.ids for each in SEQUENCES], SamplingSettings(6, 1.0), {0}, 512)
    return [each.ids for each in replies]


@pytest.mark.parametrize("work", [stepped, replied, lambda model: measure(model, SEQUENCES)])
def test_work_that_runs_out_of_memory_is_done_again_in_smaller_pieces(monkeypatch, work):
    limit(monkeypatch, pass_tokens=200)
    model = short_of_memory(network(), 110)
    torch.testing.assert_close(work(model), work(network()))
    assert capacity.shortages(model) > 0
    with pytest.raises(torch.OutOfMemoryError):
        work(short_of_memory(network(), 0))


def decoded_without_values(temperature, heads=2):
    """The meta device has no values, so reading one fails."""
    model = network(num_attention_heads=2 * heads, num_key_value_heads=heads).to("meta")
    tables = dict.fromkeys(range(2), torch.empty(2, heads, 9, 16, device="meta"))
    cache = DecodeCache(tables, [[0, 1, 2, 3], [0, 1, 4], [5, 6, 7, 8]], model.device)
    logits, draws = torch.empty(3, 600, device="meta"), torch.empty(3, 8, device="meta")
    with torch.no_grad(), Operators() as seen:
        picked, _ = generation.decode(model, cache, logits, temperature, draws)
    assert picked.shape == (3, 8)
    return seen.counts


@pytest.mark.parametrize("temperature", [0, 1])
def test_decoding_neither_waits_for_the_device_nor_loops_over_heads(temperature):
    counts = decoded_without_values(temperature)
    assert not counts["lift_fresh"]  # a copy from the host
    assert decoded_without_values(temperature, heads=8) == counts


def test_on_a_gpu_the_host_looks_at_the_replies_once_in_eight_tokens(monkeypatch):
    model, looks, decode = network(), [], generation.decode
    expected = generation.generate(model, [(5, 6), (5, 7)], SamplingSettings(48, 1.0), {-1}, 512)
    limit(monkeypatch, decode_steps=CEILINGS["cuda"].decode_steps)
    monkeypatch.setattr(generation, "decode", lambda *given: looks.append(1) or decode(*given))
    assert generation.generate(model, [(5, 6), (5, 7)], SamplingSettings(48, 1.0), {-1}, 512) == expected
    assert len(looks) == 6


@pytest.mark.parametrize("full", [False, True])
def test_a_bfloat16_step_has_no_float32_product_and_reads_no_value(full):
    model = place(network(), DeviceAndPrecision("cpu", is_mixed=True)) if full else network().bfloat16()
    run = trainer(model, Training(full=full))
    with Operators() as seen:
        run.backpropagate(TERMS)
    assert seen.product_types == {torch.bfloat16}
    assert not {"_local_scalar_dense", "nonzero", "_unique2"} & seen.counts.keys()
    assert {each.dtype for weight in run.weights.values() for each in (weight, weight.grad)} == {torch.float32}


def test_a_full_gradient_is_summed_in_float32(monkeypatch):
    limit(monkeypatch, decode_rows=1)
    model = network().bfloat16()
    gradient = gradient_of(model, TERMS, lambda name: ".mlp." in name)
    assert len(gradient) == 6 and all((each != each.bfloat16()).any() for each in gradient.values())
    exact = gradient_of(model.float(), TERMS, lambda name: ".mlp." in name)
    assert all((gradient[name] - each).norm() < 0.03 * each.norm() for name, each in exact.items())


def test_float32_weights_are_converted_once_for_a_whole_reply():
    model, converted = place(network(), DeviceAndPrecision("cpu", is_mixed=True)), []

    class Conversions(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
            converted.append("to" in operator.__name__ and arguments[0] is model.lm_head.weight)
            return operator(*arguments, **options or {})

    with Conversions():
        (reply,) = generation.generate(model, [(5, 6, 7)], SamplingSettings(10), {-1}, 512)
    assert (len(reply.ids), sum(converted)) == (10, 1)


def test_cudnn_attention_is_off_on_a_gpu():
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        assert torch.backends.cuda.cudnn_sdp_enabled()
        place(network(), DeviceAndPrecision("cuda"))
        assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("saved", "device", "has_bfloat16", "expected"),
    [
        (torch.bfloat16, "cpu", True, torch.bfloat16),
        (torch.bfloat16, "cpu", False, torch.float32),
        (torch.float32, "cpu", True, torch.float32),
        (torch.float16, "cpu", True, torch.float32),
        (torch.float16, "cuda", False, torch.float16),
    ],
)
def test_the_default_precision_is_the_checkpoints_where_that_is_fast(
    monkeypatch, saved, device, has_bfloat16, expected
):
    monkeypatch.setattr("unteach.models.local._has_bfloat16", lambda: has_bfloat16)
    network().to(saved).save_pretrained("model")
    assert pick_precision(Model(name="model"), device) == expected


@pytest.mark.parametrize("room", [0, GB])
def test_frozen_layers_see_each_sequence_once_and_change_no_gradient(monkeypatch, room):
    def run(*, keeps):
        model, tokens = network("gemma2", num_hidden_layers=3, sliding_window=5), []
        trained = trainer(model, Training(layers=1))
        model.frozen_layers = model.frozen_layers if keeps else None
        model.model.layers[1].mlp.register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0].shape[1]))
        for terms in (TERMS[:4], TERMS[2:6], TERMS[1:5]):
            trained.step([LossTerm(term.sequences, nll, needs_reference=True) for term in terms], 0.1)
        return trained.weights, tokens

    limit(monkeypatch, cache_bytes=room)
    (weights, tokens), (expected, all_tokens) = run(keeps=True), run(keeps=False)
    torch.testing.assert_close(weights, expected)
    assert tokens == ([20 + 4 * 42, 20 + 2 * 42] if room else all_tokens)
