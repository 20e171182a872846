"""The whitened edit, the search for its step, and the repair's teacher."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.miniature import network
from unteach.channels.weights.key_phrases import KeyPhrases
from unteach.core.history import ValidationCheck
from unteach.core.settings import Training
from unteach.models.renderer import EncodedSequence
from unteach.train import edit
from unteach.train.edit import RetainSequences, WeightEdit, smallest_step, whitened
from unteach.train.gradients import gradient_of
from unteach.train.loop import TrainSpec, train
from unteach.train.losses import LossTerm, nll, token_mean
from unteach.train.readouts import TopDivergence
from unteach.train.scoring import measure

TEXTS = [EncodedSequence.continuing((5, 6, 7 + n), (20 + n, 21, 30 + n)) for n in range(6)]


@pytest.fixture(autouse=True)
def narrow_models_are_spared_too(monkeypatch):
    monkeypatch.setattr(edit, "_NARROWEST_SPARING", 0)


def weights_of(model):
    return {name: weight.detach().clone() for name, weight in model.named_parameters()}


def test_whitening_turns_the_largest_components_into_the_smallest():
    left, right = (torch.linalg.qr(torch.randn(n, 3, generator=torch.manual_seed(n))).Q for n in (12, 9))
    result = whitened(left * torch.tensor([8.0, 4, 2]) @ right.T, 3)
    torch.testing.assert_close(result, left * torch.tensor([0.5, 1, 2]) @ right.T)


def test_a_gradient_of_low_rank_is_not_whitened_away():
    gradient = torch.diag(torch.tensor([8.0, 4, 2, 1, 0, 0, 0, 0, 0, 0]))
    torch.testing.assert_close(whitened(gradient, 8).diag()[:5], torch.tensor([0.5, 1, 2, 1, 0]))


def test_a_gradient_of_zero_stays_zero():
    assert not whitened(torch.zeros(2, 6, 5), 4).any()


@settings(derandomize=True, max_examples=60)
@given(st.floats(1e-4, 10))
def test_the_step_is_found_to_within_a_tenth(needed):
    low, high = smallest_step(lambda step: step >= needed)
    assert low < needed <= high <= 1.1 * low


@pytest.mark.parametrize("kind", ["llama", "gpt2", "mixtral"])
def test_an_edit_lowers_the_text_by_the_top_mlps_alone_and_can_be_taken_back(kind, tmp_path):
    model = network(kind).eval()
    start, likelihood = weights_of(model), torch.cat(measure(model, TEXTS)).mean()
    made = WeightEdit.against(model, TEXTS, RetainSequences(), 1, tmp_path)
    made.set_step(0.01)
    moved = {name: weight - start[name] for name, weight in weights_of(model).items() if (weight != start[name]).any()}
    assert moved and all(".1.mlp." in name for name in moved)
    assert torch.cat(measure(model, TEXTS)).mean() < likelihood
    norms = [torch.cat([each[name].flatten() for name in moved]).norm() for each in (moved, start)]
    assert norms[0] / norms[1] == pytest.approx(0.01, rel=0.02)
    made.set_step(0)
    torch.testing.assert_close(weights_of(model), start, rtol=0, atol=0)


def test_spared_text_moves_far_less_for_the_same_fall_of_the_rest(tmp_path):
    texts = [EncodedSequence.continuing((5, 6, 7 + n), (*range(20 + n, 28 + n),)) for n in range(12)]
    gone, kept, divergence = texts[::2], texts[1::2], TopDivergence(8)

    def moved(spared):
        model = network(initializer_range=0.2).eval()
        start, teacher = torch.cat(measure(model, gone)).mean(), measure(model, kept, divergence.of_teacher)
        made = WeightEdit.against(model, gone, spared, None, tmp_path)

        def has_fallen(step):
            made.set_step(step)
            return torch.cat(measure(model, gone)).mean() < start - 1

        made.set_step(smallest_step(has_fallen)[1])
        return torch.cat(measure(model, kept, divergence, teacher)).mean()

    assert moved(RetainSequences(similar=kept)) < moved(RetainSequences()) / 2


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_inputs_are_spared_however_a_matrix_is_stored(kind, tmp_path):
    def change_in_outputs(spared):
        model, seen = network(kind).eval(), []
        layer = next(module for name, module in model.named_modules() if name.endswith(("1.mlp.c_fc", "1.mlp.up_proj")))
        hook = layer.register_forward_hook(lambda _, given, __: seen.append(given[0]))
        model(torch.tensor([kept.ids[:-1]]))
        hook.remove()
        start = layer(seen[0])[0, 2:]
        WeightEdit.against(model, TEXTS, spared, 1, tmp_path).set_step(0.01)
        return (layer(seen[0])[0, 2:] - start).norm()

    kept = EncodedSequence.continuing((5, 6, 14), (*range(40, 52),))
    others = change_in_outputs(RetainSequences(general=[kept])), change_in_outputs(RetainSequences())
    assert change_in_outputs(RetainSequences(similar=[kept])) < 0.8 * min(others)


def test_general_text_keeps_its_log_odds(tmp_path):
    kept = [EncodedSequence.continuing((5, 6, 14 + n), (40 + n, 21, 50 + n)) for n in range(6)]

    def fall(spared):
        start = torch.cat(measure(model := network().eval(), kept)).sum()
        WeightEdit.against(model, TEXTS, spared, None, tmp_path).set_step(0.01)
        return start - torch.cat(measure(model, kept)).sum()

    assert abs(fall(RetainSequences(general=kept))) < fall(RetainSequences()) / 2


def test_short_memory_gives_the_same_edit_in_parts(tmp_path, monkeypatch):
    def edited(name):
        (folder := tmp_path / name).mkdir()
        (
            made := WeightEdit.against(
                model := network().eval(), TEXTS[:4], RetainSequences(TEXTS[4:], TEXTS[5:]), None, folder
            )
        ).set_step(0.05)
        return len(made.files), weights_of(model)

    (one, whole), _ = edited("whole"), monkeypatch.setattr(edit, "own_free_bytes", lambda _: 1)
    parts, pieced = edited("parts")
    assert (one, parts) == (1, 6)
    torch.testing.assert_close(pieced, whole)


def test_a_teacher_in_the_term_equals_a_frozen_one():
    teacher, readout = network(initializer_range=0.2).eval(), TopDivergence(8)
    taught = measure(teacher, TEXTS, readout.of_teacher)
    carried = [LossTerm([s], token_mean, readout=readout, teacher=[t]) for s, t in zip(TEXTS, taught, strict=True)]
    asked = [LossTerm([each], token_mean, readout=readout) for each in TEXTS]
    torch.testing.assert_close(
        dict(gradient_of(network(), carried)), dict(gradient_of(network(), asked, bool, teacher))
    )
    assert torch.cat(measure(teacher, TEXTS, readout, taught)).abs().max() < 1e-5


def test_a_later_stage_cannot_bring_the_phrases_back():
    def retaught(guard):
        model, start = network().eval(), ValidationCheck(distance=1, goal_met=False)
        spec = TrainSpec(
            lambda _: [LossTerm(TEXTS, nll, weight=0.05)],
            start,
            lambda: ValidationCheck(distance=0, goal_met=True),
            40,
            40,
        )
        spec = guard(KeyPhrases.of(model, [(each, each) for each in TEXTS]), spec)
        history = train(model, spec, Training(full=True, learning_rate=0.01), None, 0)
        return history.best_step, float(torch.cat(measure(model, TEXTS)).mean())

    untrained = float(torch.cat(measure(network(), TEXTS)).mean())
    assert retaught(lambda _, spec: spec)[1] > -1
    assert retaught(KeyPhrases.watched) == (0, pytest.approx(untrained))
    kept, held = retaught(lambda phrases, spec: phrases.held_down(spec, 0))
    assert kept == 40 and held < untrained + 1
