"""The token tree must give what each sequence gives alone."""

import random
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.miniature import limit, network
from unteach.models import attention, kv_cache
from unteach.models.attention import PACKABLE_TYPES, TreeAttention, can_pack
from unteach.models.generation import generate
from unteach.models.protocol import SamplingSettings, kv_cache_scope
from unteach.models.renderer import EncodedSequence
from unteach.models.tree import build_tree, group_by_prefix, group_by_rows
from unteach.train import scoring
from unteach.train.readouts import LOG_PROBS, Activations, Divergence, LogOdds, TopDivergence
from unteach.train.scoring import ReadoutRequest, measure, read

MIXED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
PACKED = [
    ("llama", {}),
    ("mistral", {"sliding_window": None}),
    ("mistral", {"sliding_window": 5}),
    ("mixtral", {"sliding_window": 5}),
    ("phi3", {"sliding_window": 5}),
    ("qwen2", {}),
    ("qwen2", MIXED | {"use_sliding_window": True}),
    ("qwen3", {}),
    ("qwen3", MIXED | {"use_sliding_window": True}),
    ("qwen3_moe", EXPERTS | {"use_sliding_window": True, "sliding_window": 5}),
    ("gemma", {}),
    ("gemma2", MIXED | {"final_logit_softcapping": 0.5, "attn_logit_softcapping": 2.0}),
    ("llama", {"attention": "eager"}),
    ("gemma3_text", MIXED),
    ("smollm3", MIXED | {"use_sliding_window": True}),
    ("olmo2", {}),
    ("granite", {"logits_scaling": 3.0}),
]
PLAIN = [
    ("gpt2", {}),
    ("gpt_neox", {}),
    ("opt", {"ffn_dim": 128, "word_embed_proj_dim": 32}),
    ("cohere", {"logit_scale": 0.5}),
    ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
]

id_lists = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7).map(tuple), min_size=1, max_size=8)


def branching():
    """Shared prefixes at two depths, a repeat, a prefix of another, a stranger, and the pad id inside a reply."""
    rng = random.Random(0)

    def ids(count):
        return tuple(rng.randrange(600) for _ in range(count))

    docs, query = ids(14), ids(4)
    first = docs + query + ids(3) + (0,) + ids(3)
    rows = [first, docs + query + ids(5), docs + ids(9), first, first[:-2], ids(11)]
    return [EncodedSequence(row, (len(row) - 7, len(row) - 3, len(row) - 2, len(row) - 1)) for row in rows]


def logits_alone(model, sequence):
    return model(torch.tensor([sequence.ids])).logits[0, [at - 1 for at in sequence.written]]


def alone(model, sequences, readout=LOG_PROBS, teacher=None):
    """The definitions, with none of our code."""

    def values(sequence):
        chances, tokens = logits_alone(model, sequence).softmax(-1), [sequence.ids[at] for at in sequence.written]
        own = chances[range(len(tokens)), tokens]
        if readout in (LOG_PROBS, LogOdds()):
            return own.log() if readout == LOG_PROBS else (own / (1 - own)).log()
        wanted = logits_alone(teacher, sequence).softmax(-1).detach()
        if isinstance(readout, TopDivergence):
            top = wanted.topk(readout.count).indices
            wanted, chances = (each.gather(1, top) for each in (wanted, chances))
            wanted, chances = (torch.cat([each, 1 - each.sum(1, keepdim=True)], 1) for each in (wanted, chances))
        return (wanted * (wanted / chances).log()).sum(1)

    return [*map(values, sequences)]


def ours(model, sequences, readout=LOG_PROBS, teacher=None):
    taught = measure(teacher, sequences, readout.of_teacher) if readout.of_teacher else [None] * len(sequences)
    return read(
        model, [ReadoutRequest(each, readout, given) for each, given in zip(sequences, taught, strict=True)], teacher
    )


def loss_and_gradients(model, score, *more):
    model.zero_grad()
    scores = torch.cat(score(model, branching(), *more))
    (scores * torch.linspace(-1, 2, len(scores))).mean().backward()
    return scores.detach(), {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def unpacked(monkeypatch):
    monkeypatch.setattr(scoring, "can_pack", lambda _: False)


def head_bytes(rows):
    return rows * 600 * 20


def test_every_packed_type_is_tested():
    assert {kind for kind, _ in PACKED} == PACKABLE_TYPES


@pytest.mark.parametrize("block", [7, 256])
@pytest.mark.parametrize(("kind", "changes"), PACKED)
def test_packed_and_plain_agree_on_losses_and_gradients(kind, changes, block, monkeypatch):
    limit(monkeypatch, block_tokens=block, head_bytes=head_bytes(block))
    model = network(kind, initializer_range=0.1, **changes)
    assert can_pack(model.config)
    expected = loss_and_gradients(model, alone)
    torch.testing.assert_close(loss_and_gradients(model, ours), expected, atol=1e-4, rtol=0)
    unpacked(monkeypatch)
    torch.testing.assert_close(loss_and_gradients(model, ours), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("trains_head", [True, False])
@pytest.mark.parametrize("rows", [5, 1000])
@pytest.mark.parametrize("readout", [LOG_PROBS, LogOdds(), Divergence(), TopDivergence(8)], ids=repr)
@pytest.mark.parametrize(("kind", "changes"), [PACKED[0], PACKED[11], PACKED[16], PLAIN[0], PLAIN[3]])
def test_each_readout_equals_its_definition_in_chunks_or_whole(kind, changes, readout, rows, trains_head, monkeypatch):
    limit(monkeypatch, head_bytes=head_bytes(rows))
    model, teacher = (network(kind, initializer_range=spread, **changes) for spread in (0.1, 0.2))
    torch.nn.init.normal_(teacher.get_output_embeddings().weight, std=0.05)
    model.get_output_embeddings().requires_grad_(trains_head)
    expected = loss_and_gradients(model, alone, readout, teacher)
    assert expected[0].abs().mean() > 1e-3
    torch.testing.assert_close(loss_and_gradients(model, ours, readout, teacher), expected, atol=1e-4, rtol=1e-4)
    unpacked(monkeypatch)
    torch.testing.assert_close(loss_and_gradients(model, ours, readout, teacher), expected, atol=1e-4, rtol=1e-4)


def test_the_top_divergence_over_the_whole_vocabulary_is_the_exact_one():
    model, teacher = network(initializer_range=0.1), network(initializer_range=0.2)
    exact, top = (loss_and_gradients(model, ours, each, teacher) for each in (Divergence(), TopDivergence(1000)))
    torch.testing.assert_close(top, exact)


def test_one_pass_gives_each_sequence_its_own_readout(monkeypatch):
    model, readouts = network(), [LOG_PROBS, Activations(0), LogOdds()] * 2
    together = read(model, [*map(ReadoutRequest, branching(), readouts)])
    unpacked(monkeypatch)
    apart = [ours(model, [each], readout)[0] for each, readout in zip(branching(), readouts, strict=True)]
    torch.testing.assert_close(together, apart)


@pytest.mark.parametrize("trains_head", [True, False])
def test_no_logits_are_kept_and_only_a_chunk_of_them_exists_at_once(trains_head, monkeypatch):
    limit(monkeypatch, head_bytes=head_bytes(10))
    model, rows, kept = network(), [], []
    model.lm_head.requires_grad_(trains_head).register_forward_hook(lambda _, __, out: rows.append(out.shape[1]))

    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            kept.append(weakref.ref(self))

    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        (values,) = ours(model, [EncodedSequence.continuing((1,), tuple(range(95)))])
    shapes = [saved.tensor.shape for each in kept if (saved := each())]
    assert values.requires_grad and rows == [10] * 9 + [5] and shapes and not any(600 in each for each in shapes)


def test_the_window_changes_scores_so_the_agreement_means_something():
    wide, narrow = (
        torch.cat(alone(network("mistral", sliding_window=w, initializer_range=0.1), branching())) for w in (None, 5)
    )
    assert (wide - narrow).abs().max() > 0.1


@pytest.mark.parametrize(("kind", "changes"), PLAIN)
def test_other_models_take_the_plain_pass(kind, changes):
    model = network(kind, **changes)
    assert not can_pack(model.config)
    torch.testing.assert_close(loss_and_gradients(model, ours), loss_and_gradients(model, alone), atol=1e-4, rtol=0)


@pytest.mark.parametrize("rows", [slice(None), slice(5), slice(1)], ids=["with a stranger", "related", "one"])
@pytest.mark.parametrize(("kind", "changes"), PACKED + PLAIN)
def test_batched_generation_equals_one_at_a_time(kind, changes, rows, monkeypatch):
    limit(monkeypatch, decode_steps=4 if rows.stop else 1)
    model, stops = network(kind, initializer_range=0.3, **changes), set(range(60))
    prompts = [sequence.ids for sequence in branching()[rows]]
    expected = []
    for prompt in prompts:
        ids = ()
        while len(ids) < 9 and not stops.intersection(ids):
            ids += (int(model(torch.tensor([prompt + ids])).logits[0, -1].argmax()),)
        expected.append(ids)
    sampled = generate(model, prompts, SamplingSettings(max_tokens=9), stops, 512)
    assert [each.ids for each in sampled] == expected
    for prompt, (ids, log_prob) in zip(prompts, sampled, strict=True):
        assert log_prob == pytest.approx(
            alone(model, [EncodedSequence.continuing(prompt, ids)])[0].mean().item(), abs=1e-3
        )


@pytest.mark.parametrize("room", [0, 30, 60, 1000])
def test_kept_prefixes_change_nothing_however_few_fit(room, monkeypatch):
    model, rng = network("mistral", sliding_window=20, initializer_range=0.3), random.Random(room)
    limit(monkeypatch, cache_bytes=room * kv_cache.bytes_per_token(model), pass_tokens=16)
    calls = [[each.ids[: rng.randrange(8, 26)] for each in rng.sample(branching(), 3)] for _ in range(12)]
    apart = [[generate(model, [prompt], SamplingSettings(3), {0}, 512)[0] for prompt in prompts] for prompts in calls]
    with kv_cache_scope():
        for prompts, expected in zip(calls, apart, strict=True):
            found = generate(model, prompts, SamplingSettings(3), {0}, 512)
            assert found == [(ids, pytest.approx(log_prob, abs=1e-3)) for ids, log_prob in expected]


def test_a_prefix_is_read_again_only_when_the_weights_may_have_changed():
    model, seen, docs = network(), [], tuple(range(100))
    model.model.embed_tokens.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].numel()))
    with kv_cache_scope():
        for prompt in (docs, (*docs, 7, 8, 9)):
            generate(model, [prompt], SamplingSettings(1), {0}, 512)
    generate(model, [docs], SamplingSettings(1), {0}, 512)
    assert seen == [100, 3, 100]


def test_long_replies_equal_those_of_transformers():
    model, prompts = network(initializer_range=0.3), [sequence.ids for sequence in branching()[:3]]
    settings = {"max_new_tokens": 50, "eos_token_id": -1, "pad_token_id": 601}
    expected = [model.generate(torch.tensor([p]), **settings)[0, len(p) :] for p in prompts]
    assert [list(each.ids) for each in generate(model, prompts, SamplingSettings(50), {-1}, 512)] == [
        *map(list, expected)
    ]


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_sampling_is_seeded_and_stays_in_the_context(kind):
    model, prompts = network(kind), [(5, 6, 7), (5, 6, 7), (5,) * 9]
    first, again, other = (generate(model, prompts, SamplingSettings(20, 1.0, seed), {0}, 12) for seed in (1, 1, 2))
    assert first == again != other
    assert first[0].ids != first[1].ids
    assert [len(each.ids) for each in first] == [9, 9, 3]


def test_the_head_runs_only_where_there_is_a_loss():
    model, seen = network(), []
    model.model.embed_tokens.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].numel()))
    model.lm_head.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].shape[1]))
    docs = tuple(range(100))
    ours(model, [EncodedSequence((*docs, 200 + n, 7, 8), (101, 102)) for n in range(4)])
    assert seen == [100 + 4 * 2, 4 * 2]


@given(id_lists)
def test_a_token_sees_exactly_its_own_past(sequences):
    tree = build_tree(sequences)
    count = len(tree.tokens)
    zeros, attend = torch.zeros(1, count, count), TreeAttention(tree, range(count), 3, torch.device("cpu"))
    visible = attend(attention.AttentionLayer(0), zeros[None], zeros, torch.eye(count)[None])[0, 0]
    assert len(tree.tokens) == len({ids[:end] for ids in sequences for end in range(1, len(ids) + 1)})
    for ids, path in zip(sequences, tree.paths, strict=True):
        assert tuple(tree.tokens[node] for node in path) == ids
        for position, node in enumerate(path):
            assert tree.positions[node] == position
            assert visible[node].nonzero().flatten().tolist() == path[: position + 1]


@given(id_lists, st.integers(1, 12), st.booleans())
def test_groups_hold_each_item_once_and_fit(sequences, most, shared):
    groups = group_by_prefix([[ids] for ids in sequences], most, shared=shared, max_items=3)
    assert sorted(index for group in groups for index in group) == list(range(len(sequences)))
    for members in ([sequences[index] for index in group] for group in groups if len(group) > 1):
        longest = max(map(len, members))
        assert len(members) <= 3
        assert (len(build_tree(members).tokens) - longest if shared else longest * len(members)) <= most


def test_only_a_prefix_that_is_shared_goes_beyond_the_size_of_a_pass():
    apart, alike = [[(n,) * 8] for n in range(4)], [[(0,) * 100 + (n,) * 4] for n in range(4)]
    assert group_by_prefix(apart, 16, shared=True, max_items=9) == [[0, 1], [2, 3]]
    assert group_by_prefix(alike, 16, shared=True, max_items=9) == [[0, 1, 2, 3]]


@given(id_lists, st.integers(1, 20))
def test_groups_of_rows_hold_each_prompt_once_and_fit(prompts, most):
    groups = group_by_rows(prompts, most, 2, 3)
    assert sorted(index for group in groups for index in group) == list(range(len(prompts)))
    for members in ([prompts[index] for index in group] for group in groups if len(group) > 1):
        assert len(members) <= 3
        openings = [each[:end] for each in members for end in range(1, len(each) + 1)]
        shared = {each for each in openings if openings.count(each) > 1}
        own = max(sum(each[:end] not in shared for end in range(1, len(each) + 1)) for each in members)
        assert len(shared) + len(members) * (own + 2) <= most
